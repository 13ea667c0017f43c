"""The model-written word lists in the package's data directory."""

from functools import cache
from pathlib import Path

from metier.storage import PACKAGE_DATA
from metier.text.normalization import compute_title_keys

WORD_LIST_DIRECTORY = PACKAGE_DATA / "words"


@cache
def read_word_list(name: str, directory: Path = WORD_LIST_DIRECTORY) -> list[str]:
    """Return the lines of the file `name`, without blank lines and comments. The list is shared."""
    lines = (directory / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("# ")]


@cache
def read_foreign_words() -> frozenset[str]:
    """Return the normalised words that mark a title as not English."""
    return frozenset(compute_title_keys(read_word_list("foreign.txt")))
