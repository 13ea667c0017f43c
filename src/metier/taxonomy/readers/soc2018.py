"""The BLS's SOC 2018: the definitions or the structure, and the direct match titles."""

from itertools import pairwise

import polars as pl

from metier.taxonomy.readers.groups import SOC_LEVELS
from metier.taxonomy.readers.release import Release, ReleaseFile
from metier.taxonomy.tree import TaxonomyTree

_DEFINITIONS_PATTERN = "soc 2018 definitions"
_STRUCTURE_PATTERN = "soc structure 2018"
_TITLES_PATTERN = "soc 2018 direct match title file"
PUBLISHER = "soc2018"
FILE_PATTERN = f"{_DEFINITIONS_PATTERN}|{_STRUCTURE_PATTERN}|{_TITLES_PATTERN}"
_LEVELS = SOC_LEVELS[:4]
_LEVEL_COLUMNS = ("Major Group", "Minor Group", "Broad Group", "Detailed Occupation")


def read_release(release: Release) -> TaxonomyTree:
    """Return SOC 2018 from its definitions or its structure, with any direct match titles as terms."""
    structure = release.find_file(_STRUCTURE_PATTERN)
    if structure and not release.find_file(_DEFINITIONS_PATTERN):
        nodes = _read_structure(structure)
    else:
        nodes = _read_definitions(release.require_file(_DEFINITIONS_PATTERN, "soc_2018_definitions.xlsx"))
    titles = release.find_file(_TITLES_PATTERN)
    return TaxonomyTree.build(
        name=PUBLISHER,
        release="2018",
        language="en",
        levels=_LEVELS,
        nodes=nodes,
        terms=_read_titles(titles) if titles else None,
    )


def _read_structure(file: ReleaseFile) -> pl.DataFrame:
    table = file.read_table(*_LEVEL_COLUMNS)
    level = pl.coalesce(
        pl.when(pl.col(column).is_not_null()).then(pl.lit(name))
        for column, name in zip(_LEVEL_COLUMNS, _LEVELS, strict=True)
    )
    return _add_parents_by_order(table.select(code=pl.coalesce(_LEVEL_COLUMNS), title=pl.nth(4), level=level))


def _read_definitions(file: ReleaseFile) -> pl.DataFrame:
    table = file.read_table("SOC Group", "SOC Code", "SOC Title", "SOC Definition")
    level = pl.col("SOC Group").str.to_lowercase()
    return _add_parents_by_order(
        table.select(code="SOC Code", title="SOC Title", level=level, description="SOC Definition")
    )


def _add_parents_by_order(nodes: pl.DataFrame) -> pl.DataFrame:
    """Set `parent` to the preceding code of the level above, as a few codes lack their group's prefix."""
    level = pl.col("level")
    parent = pl.coalesce(
        pl.when(level == child_level).then(pl.when(level == parent_level).then("code").forward_fill())
        for parent_level, child_level in pairwise(_LEVELS)
    )
    return nodes.filter(pl.col("code").str.contains(r"^\d\d-\d{4}$")).sort("code").with_columns(parent=parent)


def _read_titles(file: ReleaseFile) -> pl.DataFrame:
    code = "2018 SOC Code"
    title = "2018 SOC Direct Match Title"
    example = "Illustrative Example"
    table = file.read_table(code, title, example)
    examples = table.drop_nulls(example).select(code=code, kind=pl.lit("common"), text=title)
    return pl.concat([examples, table.select(code=code, kind=pl.lit("index"), text=title)])
