"""Taxonomy names, and the installed taxonomies: one archive each in Metier's data directory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from metier.errors import MetierError, format_items
from metier.storage import get_data_directory, read_archive, wrap_parse_errors, write_archive
from metier.taxonomy.publishers import PUBLISHERS
from metier.taxonomy.readers.package_data import list_isco_languages
from metier.taxonomy.tree import NODES_MEMBER, TERMS_MEMBER, TaxonomyTree

BUILTIN_NAMES = ("soc", "isco")
_ARCHIVE_KIND = "taxonomy"
_FORMAT_VERSION = 1


def normalize_taxonomy_name(name: str) -> str | None:
    """Return `name` in lower case without a default language (`ESCO:en` is `esco`), or None if invalid."""
    match = re.fullmatch(r"([a-z0-9][a-z0-9_-]{0,59})(?::([a-z]{2}))?", name.strip().lower())
    if not match:
        return None
    base_name, language = match.groups()
    if base_name in PUBLISHERS and language == PUBLISHERS[base_name].default_language:
        return base_name
    return match[0]


def is_builtin(name: str) -> bool:
    """Return whether the normalised `name` loads with nothing installed."""
    base_name, _, language = name.partition(":")
    return name in BUILTIN_NAMES or (base_name == "isco" and language in list_isco_languages())


def list_installed_names() -> list[str]:
    """Return the sorted names of the installed taxonomies."""
    return sorted(path.stem.replace(".", ":") for path in (get_data_directory() / "taxonomies").glob("*.zip"))


def load_installed(name: str) -> TaxonomyTree:
    """Return the installed taxonomy `name`, or raise `MetierError` if its file is damaged."""
    with _open_installed(name) as (header, members):
        return TaxonomyTree.from_archive(header, members)


def read_installed_header(name: str) -> dict[str, Any]:
    """Return the `name`, `release`, `language`, `levels` and `default_level`, without parsing the tables."""
    with _open_installed(name) as (header, _):
        return header


def read_installed_titles(name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the nodes' `code`, `uri`, `level` and `title`, and the terms, without parsing the rest."""
    with _open_installed(name) as (_, members):
        nodes = pl.read_parquet(members[NODES_MEMBER], columns=["code", "uri", "level", "title"])
        return nodes, pl.read_parquet(members[TERMS_MEMBER])


def save_installed(taxonomy: TaxonomyTree) -> None:
    """Install `taxonomy` under its name, atomically replacing any taxonomy of that name."""
    header, members = taxonomy.to_archive()
    path = _get_archive_path(taxonomy.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, kind=_ARCHIVE_KIND, version=_FORMAT_VERSION, header=header, members=members)
    except OSError as error:
        raise MetierError(
            f"Cannot install in {get_data_directory()}: {error.strerror}. "
            "Set METIER_HOME to another directory."
        ) from error


def remove_installed(name: str) -> None:
    """Delete the installed taxonomy `name`, or raise `MetierError` if there is none."""
    normalized_name = normalize_taxonomy_name(name)
    installed_names = list_installed_names()
    if normalized_name is None or normalized_name not in installed_names:
        if normalized_name and is_builtin(normalized_name):
            raise MetierError(f"{normalized_name} is built in, and cannot be removed.")
        raise MetierError(f"{name} is not installed. Installed: {format_items(installed_names) or 'none'}.")
    try:
        _get_archive_path(normalized_name).unlink()
    except OSError as error:
        raise MetierError(
            f"Cannot remove {normalized_name} from {get_data_directory()}: {error.strerror}."
        ) from error


@contextmanager
def _open_installed(name: str) -> Iterator[tuple[dict[str, Any], dict[str, bytes]]]:
    """Yield the archive's header and members, and report a parse error in the block as a damaged file."""
    path = _get_archive_path(name)
    try:
        with wrap_parse_errors(path, _ARCHIVE_KIND):
            yield read_archive(path, kind=_ARCHIVE_KIND, version=_FORMAT_VERSION)
    except MetierError as error:
        raise MetierError(f"{error} To start again, run: metier taxonomy remove {name}") from error


def _get_archive_path(name: str) -> Path:
    # Windows allows no colon in a file name.
    return get_data_directory() / "taxonomies" / f"{name.replace(':', '.')}.zip"
