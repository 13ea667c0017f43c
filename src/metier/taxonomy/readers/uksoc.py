"""The ONS's SOC 2020: volume 1 (structure and descriptions) and volume 2 (the coding index)."""

import re

import polars as pl

from metier.taxonomy.readers.groups import (
    ISCO_LEVELS,
    add_digit_hierarchy,
    build_task_relations,
    extract_list_items,
)
from metier.taxonomy.readers.release import Release, ReleaseFile
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "uksoc"
FILE_PATTERN = "soc ?2020 ?volume ?[12].*"
_CODE_COLUMNS = tuple(f"SOC 2020 {level} Group" for level in ("Major", "Sub-Major", "Minor", "Unit"))
_TITLE_COLUMN = "SOC 2020 Group Title"
_ENTRY_COLUMN = "INDEXOCC - natural word order"


def read_release(release: Release) -> TaxonomyTree:
    """Return SOC 2020 with its descriptions, related titles, tasks and, if present, its coding index."""
    volume = release.require_file(
        "soc ?2020 ?volume ?1.*", "SOC 2020 volume 1, the structure and descriptions"
    )
    table = volume.read_table(
        *_CODE_COLUMNS, _TITLE_COLUMN, "Group Description", "Tasks", "Related Job Titles"
    )
    table = table.with_columns(pl.all().replace("<blank>", None))
    table = table.with_columns(code=pl.coalesce(_CODE_COLUMNS[::-1])).drop_nulls("code")
    nodes = table.select("code", title=_TITLE_COLUMN, description="Group Description")
    terms = [extract_list_items(table, "Related Job Titles", "~").with_columns(kind=pl.lit("common"))]
    version = None
    if index := release.find_file("soc ?2020 ?volume ?2.*"):
        terms.append(_read_index(index))
        version = re.search(r"Version (\d+)", next(index.iter_sheets())[1].head(3).write_csv())
    return TaxonomyTree.build(
        name=PUBLISHER,
        release=f"2020-v{version[1]}" if version else "2020",
        language="en",
        levels=ISCO_LEVELS,
        nodes=add_digit_hierarchy(nodes, ISCO_LEVELS),
        terms=pl.concat(terms, how="diagonal"),
        relations=build_task_relations(extract_list_items(table, "Tasks", "~")),
    )


def _read_index(file: ReleaseFile) -> pl.DataFrame:
    # Rows without a code (`}}}}`) only point to other entries or to notes.
    table = file.read_table("SOC 2020", _ENTRY_COLUMN, "ADD", "IND").filter(
        pl.col("SOC 2020").str.contains(r"^\d{4}$")
    )
    # "nos", not otherwise specified, marks the entry for the bare title.
    qualifier, industry = (
        pl.col(name).str.replace(r"(^|, )nos$", "").replace("", None) for name in ("ADD", "IND")
    )
    return table.select(
        code="SOC 2020",
        kind=pl.lit("index"),
        text=pl.concat_str(_ENTRY_COLUMN, " (" + qualifier + ")", ignore_nulls=True),
        industry=industry.str.replace_all(r"\bmfr\b", "manufacturing"),
    )
