"""ISTAT's CP2021: the workbook with a sheet for each digit, or a table of its units."""

import polars as pl

from metier.errors import MetierError
from metier.taxonomy.readers.release import LayoutError, Release, ReleaseFile
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "cp2021"
FILE_PATTERN = "(?!.*(raccordo|2011|isco)).*cp ?2021.*"
_LEVELS = ("grande-gruppo", "gruppo", "classe", "categoria", "unita")
_SHEET_PREFIXES = ("primo", "secondo", "terzo", "quarto", "quinto", "sesto")
# The sixth digit lists job titles, not nodes.
_TITLE_DEPTH = len(_LEVELS)
_DEPTH = pl.col("code").str.count_matches(".", literal=True)
_PARENT = pl.col("code").str.extract(r"^(.+)\.\d+$")


def read_release(release: Release) -> TaxonomyTree:
    """Return CP2021, with the entries of its sixth digit as terms."""
    file = release.require_file(FILE_PATTERN, "the CP2021 workbook")
    nodes, titles = _read_workbook(file) if file.is_workbook else _read_units(file)
    return TaxonomyTree.build(
        name=PUBLISHER,
        release="2021",
        language="it",
        levels=_LEVELS,
        nodes=nodes.with_columns(
            parent=_PARENT, level=_DEPTH.replace_strict(dict(enumerate(_LEVELS)), default=None)
        ),
        terms=titles.with_columns(kind=pl.lit("common")),
    )


def _read_workbook(file: ReleaseFile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the nodes and the titles from the workbook with one sheet per digit."""
    tables_by_depth = {}
    for name, cells in file.iter_sheets():
        for depth, ordinal in enumerate(_SHEET_PREFIXES):
            if name.lower().startswith(ordinal) and depth not in tables_by_depth:
                tables_by_depth[depth] = _read_sheet(cells, depth, f'The sheet "{name}" of {file.name}')
    if missing_sheets := [
        f"{ordinal}_digit"
        for depth, ordinal in enumerate(_SHEET_PREFIXES[:_TITLE_DEPTH])
        if depth not in tables_by_depth
    ]:
        raise LayoutError(file, f"has no sheet {', '.join(missing_sheets)}")
    rows = pl.concat(tables_by_depth.values())
    return rows.filter(_DEPTH < _TITLE_DEPTH), rows.filter(_DEPTH == _TITLE_DEPTH).select(
        code=_PARENT, text="title"
    )


def _read_sheet(cells: pl.DataFrame, depth: int, sheet_label: str) -> pl.DataFrame:
    """Read by column position, as headers vary by edition: the code, the title, then any description."""
    pattern = rf"^\d(\.\d+){{{depth}}}$"
    # Some codes end in a stray dot.
    cells = cells.with_columns(pl.all().str.replace(r"^(\d(?:\.\d+)*)\.$", "${1}"))
    match_counts = [column.str.contains(pattern).sum() for column in cells.get_columns()[:-1]]
    if not any(match_counts):
        raise MetierError(f"{sheet_label} has no column of codes followed by their names.")
    code_index = match_counts.index(max(match_counts))
    description = pl.nth(code_index + 2) if code_index + 2 < cells.width else pl.lit(None, pl.String)
    rows = cells.select(code=pl.nth(code_index), title=pl.nth(code_index + 1), description=description)
    return rows.filter(pl.col("code").str.contains(pattern))


def _read_units(file: ReleaseFile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the nodes and titles from a table of units. Intermediate groups get placeholder titles."""
    table = file.read_table("code", "title_it", "grande_gruppo_name_it", "description", "examples")
    level_tables = [table.select("code", "description", title="title_it")]
    for level in reversed(_LEVELS[1:4]):
        level_tables.append(
            level_tables[-1]
            .select(code=_PARENT)
            .unique()
            .with_columns(title=f"{level.title()} " + pl.col("code"))
        )
    level_tables.append(table.select(pl.col("code").str.head(1), title="grande_gruppo_name_it").unique())
    titles = table.select("code", text=pl.col("examples").str.split("; ")).explode("text")
    return pl.concat(level_tables, how="diagonal"), titles
