"""Coding, skill extraction and imputation on Spark, with the same code and results as on one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metier.errors import import_extra

if TYPE_CHECKING:
    from metier.spark.coding import code
    from metier.spark.imputation import impute
    from metier.spark.skills import extract_skills

__all__ = ["code", "extract_skills", "impute"]

_MODULE_BY_FUNCTION = {
    "code": "metier.spark.coding",
    "extract_skills": "metier.spark.skills",
    "impute": "metier.spark.imputation",
}


def __getattr__(name: str) -> Any:
    """Import on first use, because an executor must import `threads` before Polars."""
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module 'metier.spark' has no attribute {name!r}")
    for module in ("pyspark", "pyarrow"):
        import_extra(module, extra="spark", purpose="Running on Spark")
    return getattr(import_module(_MODULE_BY_FUNCTION[name]), name)
