"""Distributing a coder or a skill extractor as one file, which each Python worker loads once."""

import hashlib
import pickle
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakKeyDictionary

from pyspark import SparkFiles
from pyspark.sql import SparkSession

from metier.coding.coder import Coder
from metier.coding.loading import load_scorer
from metier.skills.extractor import SkillExtractor

_MAX_LOADED_MODELS = 2

_file_names_by_session: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()
_path_by_model: WeakKeyDictionary[Coder | SkillExtractor, Path] = WeakKeyDictionary()


def broadcast_model(model: Coder | SkillExtractor, session: SparkSession) -> str:
    """Add `model` to `session`'s files unless it is there, and return the name for `load_broadcast_model`."""
    if model not in _path_by_model:
        content = _serialize_coder(model) if isinstance(model, Coder) else pickle.dumps(model)
        digest = hashlib.sha256(content).hexdigest()[:16]
        path = Path(_get_temporary_directory().name) / f"metier-{digest}.pickle"
        if not path.exists():
            path.write_bytes(content)
        _path_by_model[model] = path
    path = _path_by_model[model]
    file_names = _file_names_by_session.setdefault(session, set())
    if path.name not in file_names:
        session.addArtifacts(str(path), file=True)
        file_names.add(path.name)
    return path.name


@lru_cache(maxsize=_MAX_LOADED_MODELS)
def load_broadcast_model(file_name: str) -> Any:
    """Load a model on an executor. The pickle comes from the driver, like every function that Spark runs."""
    return pickle.loads(Path(SparkFiles.get(file_name)).read_bytes())


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    """Return a directory that lives as long as the driver, because executors can start at any time."""
    return TemporaryDirectory(prefix="metier-")


def _serialize_coder(coder: Coder) -> bytes:
    """Pickle `coder`. A trained scorer is rebuilt from its model; a matcher is pickled whole."""
    buffer = BytesIO()
    pickler = pickle.Pickler(buffer)
    if coder.model.scorer != "matcher":
        pickler.dispatch_table = {type(coder.scorer): lambda _: (load_scorer, (coder.model,))}
    pickler.dump(coder)
    return buffer.getvalue()
