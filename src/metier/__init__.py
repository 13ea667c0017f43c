"""Metier turns job text into occupation codes, and works with the taxonomies behind them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metier.alignment.aligner import Aligner, align
    from metier.careers.api import Careers
    from metier.coding.coder import Coder
    from metier.coding.embeddings import embed
    from metier.coding.extension import add_occupation
    from metier.crosswalk.crosswalk import Crosswalk
    from metier.errors import MetierError
    from metier.evaluation.api import evaluate
    from metier.evaluation.recalibration import calibrate
    from metier.imputation import impute
    from metier.skills.api import extract_skills
    from metier.tabulation import tabulate
    from metier.taxonomy.taxonomy import Taxonomy
    from metier.training.api import train

__all__ = [
    "Aligner",
    "Careers",
    "Coder",
    "Crosswalk",
    "MetierError",
    "Taxonomy",
    "add_occupation",
    "align",
    "calibrate",
    "embed",
    "evaluate",
    "extract_skills",
    "impute",
    "tabulate",
    "train",
]

_MODULES = {
    "Aligner": "alignment.aligner",
    "Careers": "careers.api",
    "Coder": "coding.coder",
    "Crosswalk": "crosswalk.crosswalk",
    "MetierError": "errors",
    "Taxonomy": "taxonomy.taxonomy",
    "add_occupation": "coding.extension",
    "align": "alignment.aligner",
    "calibrate": "evaluation.recalibration",
    "embed": "coding.embeddings",
    "evaluate": "evaluation.api",
    "extract_skills": "skills.api",
    "impute": "imputation",
    "tabulate": "tabulation",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    """Import each public name on first use, which keeps the start-up of a command short."""
    if name not in _MODULES:
        raise AttributeError(f"module 'metier' has no attribute {name!r}")
    return getattr(import_module(f"metier.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
