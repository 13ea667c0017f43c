"""The disk cache in Metier's data directory. Each subdirectory keeps its most recently used files."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from metier import storage
from metier.errors import MetierError

if TYPE_CHECKING:
    import polars as pl

MAX_FILE_COUNT = 32
_INDEX_KIND = "index"
_INDEX_VERSION = 1


def compute_digest(parameters: str, tables: Iterable[pl.DataFrame]) -> str:
    """Return a 16-digit cache key of the `parameters` and `tables` that a cached value depends on."""
    digest = hashlib.sha256(parameters.encode())
    for table in tables:
        digest.update(table.write_csv().encode())
    return digest.hexdigest()[:16]


def load_or_build[T](
    path: Path, load: Callable[[Path], T | None], build: Callable[[], T], save: Callable[[T, Path], None]
) -> T:
    """Return the value cached at `path`, or else build it and cache it there.

    A cache that cannot be written costs only time.

    Args:
        path: The cache file. Beyond `MAX_FILE_COUNT`, the least recently used of its siblings are deleted.
        load: Reads the file. It returns None if it is stale, and raises `MetierError` or `OSError` if it is
            absent or damaged.
        build: Computes the value.
        save: Writes the value atomically.
    """
    with suppress(MetierError, OSError):
        if (value := load(path)) is not None:
            with suppress(OSError):
                os.utime(path)
            return value
    value = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        save(value, path)
        for unused_path in sorted(path.parent.glob(f"*{path.suffix}"), key=os.path.getmtime)[
            :-MAX_FILE_COUNT
        ]:
            unused_path.unlink()
    return value


def load_or_build_index(name: str, build: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
    """Return the archive members cached as `indexes/{name}.zip`, or else those that `build` returns."""

    def load(path: Path) -> dict[str, bytes]:
        return storage.read_archive(path, kind=_INDEX_KIND, version=_INDEX_VERSION)[1]

    def save(members: dict[str, bytes], path: Path) -> None:
        storage.write_archive(path, kind=_INDEX_KIND, version=_INDEX_VERSION, header={}, members=members)

    return load_or_build(storage.get_data_directory() / "indexes" / f"{name}.zip", load, build, save)
