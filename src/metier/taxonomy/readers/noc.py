"""Statistics Canada's NOC 2021, in English or French (CNP): the structure and the elements."""

import re

import polars as pl

from metier.taxonomy.genders import split_gendered_terms
from metier.taxonomy.readers.groups import add_digit_hierarchy, build_task_relations
from metier.taxonomy.readers.release import Release
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "noc"
FILE_PATTERN = "(noc|cnp) ?2021.* (structure|[eé]l[eé]ments).*"
_LEVELS = ("broad", "major", "sub-major", "minor", "unit")
_PREFIXES = {"en": "noc", "fr": "cnp"}
_FIRST_COLUMNS = {"en": "Level", "fr": "Niveau"}
_TERM_KINDS = {
    "Illustrative example(s)": "common",
    "Exemple(s) illustratif(s)": "common",
    "All examples": "other",
    "Tous les exemples": "other",
}
_MIN_VERB_COUNT = 4
_DUTY_TYPES = ("Main duties", "Fonctions principales")


def read_release(release: Release) -> TaxonomyTree:
    """Return NOC 2021 in one language, with the titles and duties of its elements file if present."""
    files = {language: release.find_files(f"{prefix} ?2021.*") for language, prefix in _PREFIXES.items()}
    language = release.select_language(files)
    prefix = _PREFIXES[language]
    first_column = _FIRST_COLUMNS[language]
    structure = release.require_file(f"{prefix} ?2021.* structure.*", "the NOC 2021 classification structure")
    # Columns are taken by position: the headers differ by language and version, and one is misspelt.
    table = structure.read_table(first_column)
    code = pl.nth(2).str.zfill(pl.nth(0).cast(pl.UInt8))
    nodes = table.select(code=code, title=pl.nth(3), description=pl.nth(4))
    terms = tasks = None
    if file := release.find_file(f"{prefix} ?2021.* [eé]l[eé]ments"):
        code = pl.nth(1).str.zfill(pl.nth(0).cast(pl.UInt8))
        elements = (
            file.read_table(first_column).select(code=code, type=pl.nth(3), text=pl.nth(4)).drop_nulls()
        )
        kind = pl.col("type").replace_strict(_TERM_KINDS, default=None)
        terms = elements.select("code", "text", kind=kind).drop_nulls()
        tasks = build_task_relations(_drop_duty_headings(elements.filter(pl.col("type").is_in(_DUTY_TYPES))))
    elif file := release.find_file("noc ?2021 example titles"):
        examples = file.read_table("code", "language", "title").filter(language=language)
        terms = examples.select("code", kind=pl.lit("common"), text="title").drop_nulls()
    version = re.search(r"[vV](\d\.\d)", table.columns[2])
    return TaxonomyTree.build(
        name="noc" if language == "en" else f"noc:{language}",
        release=f"2021-v{version[1]}" if version else "2021",
        language=language,
        levels=_LEVELS,
        nodes=add_digit_hierarchy(nodes, _LEVELS),
        terms=None if terms is None else split_gendered_terms(terms),
        relations=tasks,
    )


def _drop_duty_headings(lines: pl.DataFrame) -> pl.DataFrame:
    """Drop the introduction of each group's duties, and the name of the occupation above each list of them.

    Only the last duty of a list ends in a full stop, so a name follows one, or follows the introduction.
    """
    text = pl.col("text")
    previous_text = text.shift().over("code")
    first_word = text.str.extract(r"^(\S+)")
    lines = lines.with_columns(starts_list=previous_text.str.contains(r"[.:]$").fill_null(True))
    # A duty starts with a verb that also starts other duties.
    is_verb = (~pl.col("starts_list")).sum().over(first_word) >= _MIN_VERB_COUNT
    is_name = pl.col("starts_list") & ~text.str.contains(r"[.:]$") & ~is_verb
    lines = lines.with_columns(is_name=is_name, is_later=previous_text.str.ends_with(".").fill_null(False))
    has_several_lists = (pl.col("is_name") & pl.col("is_later")).any().over("code")
    return lines.filter(~text.str.ends_with(":"), ~(pl.col("is_name") & has_several_lists))
