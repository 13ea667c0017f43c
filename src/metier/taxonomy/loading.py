"""Loading a taxonomy by name or path, and installing one."""

import dataclasses
import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import polars as pl

from metier.errors import MetierError, format_items
from metier.progress import ignore_progress, show_progress
from metier.taxonomy.families import select_parent_taxonomy
from metier.taxonomy.merging import with_titles_from
from metier.taxonomy.publishers import PUBLISHERS, download_files
from metier.taxonomy.readers import cp2021, esco, isco, noc, onet, onet_rdf, skos, soc2018, uksoc
from metier.taxonomy.readers.cells import TableOptions
from metier.taxonomy.readers.package_data import list_isco_languages, read_isco_tree, read_soc_tree
from metier.taxonomy.readers.release import LayoutError, Release, ReleaseFile, list_release_files
from metier.taxonomy.readers.user_table import build_tree, read_user_table
from metier.taxonomy.registry import (
    BUILTIN_NAMES,
    list_installed_names,
    load_installed,
    normalize_taxonomy_name,
    save_installed,
)
from metier.taxonomy.tree import TaxonomyTree

# Each module has `FILE_PATTERN`, which matches the keys of its files, and `read_release`.
_READERS = {
    "onet": onet,
    "esco": esco,
    "isco": isco,
    "soc2018": soc2018,
    "uksoc": uksoc,
    "noc": noc,
    "cp2021": cp2021,
}
_MAX_NAMES_SHOWN = 30
_NO_OPTIONS = TableOptions()

type _ReaderMatches = list[tuple[ModuleType, ReleaseFile]]


class NoReleaseError(MetierError):
    """A directory or zip contains no file that a reader recognises."""


def load_tree(
    source: str | Path, relations: Collection[str] | None = None, options: TableOptions = _NO_OPTIONS
) -> TaxonomyTree:
    """Return the taxonomy that `source` names. The parameters are those of `Taxonomy.load`."""
    if options == _NO_OPTIONS:
        taxonomy = _resolve_source(source, relations)
    else:
        path, language = _split_language(source)
        taxonomy = _read_path(path, language=language, options=options)
    if relations is None:
        return taxonomy
    selected_relations = taxonomy.relations.filter(pl.col("relation").is_in(list(relations)))
    return dataclasses.replace(taxonomy, relations=selected_relations)


def install_tree(
    name: str,
    source: str | Path | None,
    *,
    replace: bool,
    progress: bool,
    options: TableOptions = _NO_OPTIONS,
) -> TaxonomyTree:
    """Install and return a taxonomy. The parameters are those of `Taxonomy.install`."""
    name = _validate_install_name(name)
    if source is None and options != _NO_OPTIONS:
        raise MetierError("The options that name a sheet, a column or a parent taxonomy need a `source`.")
    existing = load_installed(name) if name in list_installed_names() and not replace else None
    if existing and source is None:
        return existing
    taxonomy = _download_release(name, progress) if source is None else _read_for_name(name, source, options)
    taxonomy = dataclasses.replace(taxonomy, name=name)
    if existing and not _has_same_tables(existing, taxonomy):
        raise MetierError(
            f"{name} is already installed (release {existing.release}), and {source} differs from it. "
            "Use `replace`, or install it under another name."
        )
    save_installed(taxonomy)
    return taxonomy


def _resolve_source(source: str | Path, relations: Collection[str] | None) -> TaxonomyTree:
    """Try, in order: `soc`, a path, an installed name, the built-in ISCO-08, and `FIRST+SECOND`."""
    name = normalize_taxonomy_name(source) if isinstance(source, str) else None
    if name == "soc":
        return read_soc_tree()
    base_name, _, name_language = (name or "").partition(":")
    installed_names = list_installed_names()
    path, language = _split_language(source)
    # A path has precedence over an installed name, so that installing never changes what a path loads.
    if str(source) and path.exists():
        try:
            return _read_path(path, language=language, relations=relations)
        except NoReleaseError:
            if name not in installed_names and base_name not in PUBLISHERS:
                raise
    if name and name in installed_names:
        return load_installed(name)
    if base_name == "isco":
        _check_isco_language(name_language or "en")
        return read_isco_tree([name_language or "en"])
    if base_name in PUBLISHERS:
        raise MetierError(f"{name} is not installed. Run: metier taxonomy install {name}")
    first_source, _, second_source = str(source).partition("+")
    if _is_name_or_path(first_source) and _is_name_or_path(second_source):
        return with_titles_from(_resolve_source(first_source, relations), _resolve_source(second_source, ()))
    available_names = format_items(dict.fromkeys([*BUILTIN_NAMES, *installed_names]), _MAX_NAMES_SHOWN)
    raise MetierError(
        f'There is no taxonomy or path "{source}". The names that are ready to use: {available_names}.'
    )


def _check_isco_language(language: str) -> None:
    languages = list_isco_languages()
    if language not in languages:
        raise MetierError(f'isco has no titles in the language "{language}". It has: {", ".join(languages)}.')


def _is_name_or_path(source: str) -> bool:
    return bool(normalize_taxonomy_name(source) or (source and _split_language(source)[0].exists()))


def _split_language(source: str | Path) -> tuple[Path, str | None]:
    """Split `PATH:de` into the path and the language, unless a file has that whole name."""
    match = re.fullmatch(r"(.+):([a-zA-Z]{2})", str(source))
    if match and not Path(source).exists():
        return Path(match[1]).expanduser(), match[2].lower()
    return Path(source).expanduser(), None


def _read_path(
    path: Path,
    *,
    language: str | None = None,
    relations: Collection[str] | None = None,
    publisher: str | None = None,
    options: TableOptions = _NO_OPTIONS,
) -> TaxonomyTree:
    """Read a release or the user's table. If `publisher` is given, only its releases are accepted."""
    if not path.exists():
        raise MetierError(f"There is no file or directory {path}.")
    is_container = path.is_dir() or path.suffix.lower() == ".zip"
    if options != _NO_OPTIONS and (is_container or publisher):
        raise MetierError(
            "The options that name a sheet, a column or a parent taxonomy apply to a single table, "
            f"not to a directory, a zip or a publisher's name: {publisher or path}."
        )
    try:
        release = Release(path, list_release_files(path), language, relations)
        taxonomy = (
            _read_container(release, publisher) if is_container else _read_file(release, publisher, options)
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise MetierError(f"The files at {path} do not have their publisher's layout: {cause}") from error
    if language and taxonomy.language not in (None, language):
        raise MetierError(f'{path} does not have the language "{language}". It has: {taxonomy.language}.')
    return dataclasses.replace(
        taxonomy, release=taxonomy.release or _hash_contents(taxonomy), language=language or taxonomy.language
    )


def _match_readers(release: Release, publisher: str | None) -> _ReaderMatches:
    """Return each file of `release` that a reader recognises, with that reader."""
    readers = [_READERS[publisher]] if publisher else _READERS.values()
    matches = [(reader, file) for reader in readers for file in release.find_files(reader.FILE_PATTERN)]
    if publisher in (None, "onet") and (release.named_file or not matches):
        matches += [(onet_rdf, file) for file in release.find_files(onet_rdf.FILE_PATTERN, onet_rdf.SUFFIXES)]
    return matches


def _read_file(release: Release, publisher: str | None, options: TableOptions) -> TaxonomyTree:
    """Read the release that the named file belongs to, or else that file as SKOS or as a table."""
    named_file = release.named_file
    find_parent_taxonomy = partial(_find_parent_taxonomy, options.parent_taxonomy)
    if options != _NO_OPTIONS:
        return read_user_table(release.path, options, find_parent_taxonomy)
    if named_file and not publisher and skos.is_skos(named_file):
        entries, language = skos.read_skos(named_file, release.language)
        return dataclasses.replace(build_tree(release.path, entries, find_parent_taxonomy), language=language)
    reader = next((reader for reader, file in _match_readers(release, publisher) if file == named_file), None)
    if reader is None and publisher:
        renamed_release = dataclasses.replace(release, renamed_file=ReleaseFile(release.path))
        return _READERS[publisher].read_release(renamed_release)
    if reader is not None:
        try:
            return reader.read_release(release)
        except LayoutError as error:
            # A user's table may have the name of a publisher's file, such as occupations_de.csv.
            if publisher or error.file != named_file:
                raise
    return read_user_table(release.path, options, find_parent_taxonomy)


def _find_parent_taxonomy(
    source: str | Path | None, parents: Collection[str], has_own_roots: bool
) -> TaxonomyTree | None:
    """Return the taxonomy `source`, or else the built-in or installed one that has the codes `parents`."""
    if source is not None:
        return _resolve_source(source, None)
    return select_parent_taxonomy(parents, has_own_roots, _iter_named_taxonomies())


def _iter_named_taxonomies() -> Iterator[TaxonomyTree]:
    yield read_soc_tree()
    installed_names = list_installed_names()
    yield load_installed("isco") if "isco" in installed_names else read_isco_tree(["en"])
    yield from (load_installed(name) for name in installed_names if name != "isco")


def _read_container(release: Release, publisher: str | None) -> TaxonomyTree:
    """Read the one release in a directory or zip. Top-level files have precedence over subdirectories."""
    matches = _match_readers(release, publisher)
    locations = list(dict.fromkeys((reader, file.directory) for reader, file in matches))
    top_locations = [(reader, directory) for reader, directory in locations if directory == release.path]
    locations = top_locations or locations
    if not locations:
        raise NoReleaseError(
            f"{release.path} holds no release of {publisher or ', '.join(_READERS)}. "
            "Keep the publisher's file names; for a zip or a table of your own, name that file."
        )
    if len(locations) > 1:
        descriptions = format_items(
            f"{reader.PUBLISHER} in {directory.name}" for reader, directory in locations
        )
        raise MetierError(
            f"{release.path} holds several releases: {descriptions}. Name the directory or a file of one."
        )
    [(reader, directory)] = locations
    files = [file for file in release.files if file.directory == directory]
    return reader.read_release(dataclasses.replace(release, files=files))


def _hash_contents(taxonomy: TaxonomyTree) -> str:
    content = taxonomy.nodes.write_csv() + taxonomy.terms.sort(pl.all()).write_csv()
    return hashlib.sha256(content.encode()).hexdigest()[:8]


def _validate_install_name(name: str) -> str:
    """Return the normalised `name`, or raise `MetierError` if nothing can be installed under it."""
    normalized_name = normalize_taxonomy_name(name)
    if normalized_name is None:
        raise MetierError(
            f'"{name}" cannot be a name: use up to 60 letters, digits, - and _, then a language if you need '
            "one, as in esco:de. Give a path as `source`."
        )
    base_name, _, language = normalized_name.partition(":")
    if base_name == "soc":
        raise MetierError("soc is built in. The publisher's own release of it is soc2018.")
    if base_name == "isco" and language:
        _check_isco_language(language)
        raise MetierError(
            f"{normalized_name} is built in. The ILO's definitions and index are in English, as isco."
        )
    return normalized_name


def _read_for_name(name: str, source: str | Path, options: TableOptions = _NO_OPTIONS) -> TaxonomyTree:
    """Read `source` with the publisher and language that `name` implies."""
    base_name, _, language = name.partition(":")
    path, source_language = _split_language(source)
    publisher = base_name if base_name in PUBLISHERS else None
    if publisher:
        language = language or PUBLISHERS[publisher].default_language
    if source_language and language and source_language != language:
        raise MetierError(
            f'To install the language "{source_language}", use the name {base_name}:{source_language}.'
        )
    return _read_path(path, language=language or source_language, publisher=publisher, options=options)


def _download_release(name: str, is_progress_shown: bool) -> TaxonomyTree:
    base_name, _, language = name.partition(":")
    command = f"metier taxonomy install {name} --from PATH"
    if base_name not in PUBLISHERS:
        raise MetierError(f"Metier knows {', '.join(PUBLISHERS)}. For a taxonomy of your own, run: {command}")
    publisher = PUBLISHERS[base_name]
    files = publisher.downloads.get(language or publisher.default_language)
    if files is None:
        languages = format_items(publisher.downloads, _MAX_NAMES_SHOWN)
        raise MetierError(f'{base_name} has no language "{language}". It has: {languages}.')
    try:
        if not files:
            raise MetierError(f"Metier has no download address for {name}.")
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory_name:
            directory = Path(directory_name)
            with show_progress() if is_progress_shown else nullcontext(ignore_progress) as progress:
                download_files(files, directory, progress)
            return _read_for_name(name, next(directory.glob("*.zip"), directory))
    except MetierError as error:
        raise MetierError(
            f"{error}\nGet {publisher.file_description} from {publisher.page_url}\n"
            f"Then, with the file or its directory as PATH, run: {command}"
        ) from error


def _has_same_tables(first: TaxonomyTree, second: TaxonomyTree) -> bool:
    return (
        first.nodes.equals(second.nodes)
        and first.terms.equals(second.terms)
        and first.relations.equals(second.relations)
    )
