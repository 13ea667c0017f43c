"""The cells of a classification table, and the roles of its columns by heading and by content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables import ReadOptions, open_table, strip_cells
from metier.tables.columns import deduplicate_names, normalize_name, strip_duplicate_suffix

_MAX_ROWS = 1_000_000
_MAX_PREAMBLE_ROWS = 50
_MAX_HEADING_LENGTH = 100
_MAX_INDENTS = 20
_MIN_KIND_FRACTION = 0.8
# A long number as a spreadsheet or R saves it: 1.1E+07, 1,1E+07 or 1e+05.
EXPONENT_PATTERN = r"\d(?:[.,]\d+)?[eE]\+\d\d"
# One word with a digit, or up to three capitals.
CODE_PATTERN = rf"(?:[\w.\-/]{{0,30}}\d[\w.\-/]{{0,30}}|[A-Z]{{1,3}}|{EXPONENT_PATTERN})"
# Patterns for a heading without its case, spaces and punctuation. Earlier patterns have precedence.
_HEADING_PATTERNS = {
    "parent": (
        "(.*parent|broader)(code|id)?|codeparent|parent(soc|isco|noc).*",
        "(c[oó]digo|codice)?(padre|pai)|(übergeordnet|eltern).*",
    ),
    "other": (
        r"(other|alt|alternate|alternative|example|index)(job)?(titles?|labels?|names?)\d*"
        r"|(synonym[es]?|synonymes|sin[oóô]nim(os|i)|alias(es)?|examples?)\d*",
    ),
    "code": (
        "code|codice|c[oó]digo|k[oó]de?|koodi",
        "(?!.*(major|minor|group)).*code|code.*",
        "id",
        "(isco|soc|noc)[0-9]*",
        "(schlüssel|clave|c[oó]digo|codice).*",
    ),
    "title": (
        "title|titel|titre|titolo|t[ií]tulo",
        "(?!.*(major|minor|group))(.*title|title.*)",
        "(preferred)?label|name",
        "occupation(name|label)?|bezeichnung",
        "titles|jobtitles|jobs?|occupations|roles?|positions?|professions?|berufe?"
        "|libellé|intitulé|nom|nome|nombre|naam|navn|namn|nazwa|termo|denominaci[oó]n|denominazione",
    ),
    "description": (
        "description|definition",
        ".*(description|definition)",
        "définition|descripción|descrição|descrizione|beschreibung|omschrijving|.*bemerkungen",
    ),
    "level": ("level|ebene|niveau|n[ií]vel|livello",),
}


class NoLayoutError(MetierError):
    """A sheet lacks a named column, or has neither codes with titles nor a list of titles."""


@dataclass(frozen=True)
class TableOptions:
    """What the user stated about a classification table. The fields are those of `Taxonomy.load`."""

    sheet: str | int | None = None
    code_column: str | None = None
    title_column: str | None = None
    parent_column: str | None = None
    description_column: str | None = None
    parent_taxonomy: str | Path | None = None

    @property
    def columns_by_role(self) -> dict[str, str]:
        """The columns that the user named, by heading or by number."""
        columns = {
            "code": self.code_column,
            "title": self.title_column,
            "parent": self.parent_column,
            "description": self.description_column,
        }
        return {role: str(column) for role, column in columns.items() if column is not None}


def is_nearly_all(count: int, total: int, min_fraction: float) -> bool:
    """Return whether `count` is `min_fraction` of `total`, or in a small table a majority that lacks one."""
    return count * 2 > total and (count >= min_fraction * total or count == total - 1)


def is_code(cell: pl.Expr) -> pl.Expr:
    """Return whether `cell` has the shape of a code. False if it is null."""
    return cell.str.contains(f"^{CODE_PATTERN}$").fill_null(False)


def is_text(cell: pl.Expr) -> pl.Expr:
    """Return whether `cell` has the shape of a title. False if it is null."""
    return cell.str.contains(r"\p{L}").fill_null(False) & ~is_code(cell)


@dataclass(frozen=True)
class Sheet:
    """A table below its header.

    Attributes:
        name: The name in messages.
        cells: Stripped text, with a column for each heading and null for an empty cell.
        first_row: The number of the first row of `cells` in messages.
    """

    name: str
    cells: pl.DataFrame
    first_row: int

    @property
    def row_number(self) -> pl.Expr:
        return pl.int_range(self.first_row, self.first_row + pl.len())

    @cached_property
    def code_columns(self) -> list[str]:
        """The columns that mostly contain codes."""
        return [name for name in self.cells.columns if self._is_mostly(name, is_code(pl.first()))]

    @cached_property
    def text_columns(self) -> list[str]:
        """The columns that mostly contain words."""
        return [name for name in self.cells.columns if self._is_mostly(name, is_text(pl.first()))]

    @cached_property
    def _table_rows(self) -> pl.DataFrame:
        """The rows with several cells, which excludes footnotes, or all rows of a plain list."""
        rows = self.cells.filter(pl.sum_horizontal(pl.all().is_not_null()) > 1)
        return rows if rows.height else self.cells

    def _is_mostly(self, column: str, condition: pl.Expr) -> bool:
        cells = self._table_rows[column].drop_nulls().to_frame()
        return is_nearly_all(cells.filter(condition).height, cells.height, _MIN_KIND_FRACTION)

    def find_named_column(self, role: str, name: str) -> str:
        """Return the column with the heading or the one-based number `name`, or raise `MetierError`."""
        columns = self.cells.columns
        by_number = {str(number): column for number, column in enumerate(columns, 1)}
        by_key = by_number | {normalize_name(column): column for column in reversed(columns)}
        if column := name if name in columns else by_key.get(normalize_name(name)):
            return column
        raise NoLayoutError(
            f'{self.name} has no column "{name}" for `{role}_column`. {self.format_columns()}'
        )

    def format_columns(self) -> str:
        """Return a sentence that lists the columns with their numbers."""
        labels = (f"{' '.join(name.split())[:40]} ({n})" for n, name in enumerate(self.cells.columns, 1))
        return f"Its columns are: {format_items(labels, 20)}."


def read_sheet(path: Path, sheet_name: str | int | None, options: TableOptions, name: str) -> Sheet:
    """Return the table in a file or in one sheet of a workbook, called `name` in messages.

    Raises:
        MetierError: The file is unreadable or has too many rows.
    """
    read_options = ReadOptions(sheet=sheet_name, header_row=0, is_user_configurable=False)
    with open_table(path, read_options) as table:
        batches = []
        row_count = 0
        for batch in table.iter_batches():
            row_count += batch.height
            if row_count > _MAX_ROWS:
                raise MetierError(f"{name} has over {_MAX_ROWS:,} rows, the limit for a taxonomy.")
            batches.append(batch)
    cells = pl.concat(batches).with_columns(pl.col(pl.List(pl.String)).list.join("|"))
    is_headless = table.columns in (["title"], deduplicate_names([""] * cells.width))
    cells = strip_cells(_spread_outline(cells) if is_headless else cells)
    cells = cells.with_columns(
        pl.all().str.normalize().str.replace_all("\xa0", " ").str.strip_chars().replace("", None)
    )
    if not is_headless:
        return Sheet(name, cells, table.first_row)  # The format stores its column names, as Parquet does.
    first_rows = cells.head(_MAX_PREAMBLE_ROWS).rows()
    header_index = _find_header(first_rows, options)
    headings = first_rows[header_index] if header_index >= 0 else [None] * cells.width
    cells.columns = deduplicate_names([heading or "" for heading in headings])
    return Sheet(name, cells.slice(header_index + 1), table.first_row + header_index + 1)


def _spread_outline(cells: pl.DataFrame) -> pl.DataFrame:
    """Move each line of a single column that is indented with spaces or tabs to a column for its indent."""
    if cells.dtypes != [pl.String]:
        return cells
    lines = cells.to_series()
    indents = lines.str.replace_all("\t", "    ").str.extract(r"^( *)\S").str.len_chars() // 2
    # In an outline most lines are indented. In a plain list, a few have stray spaces.
    if (indents > 0).sum() * 2 <= indents.count() or indents.drop_nulls().n_unique() > _MAX_INDENTS:
        return cells
    return cells.select(
        pl.when(indents == indent).then(lines).alias(str(indent))
        for indent in indents.drop_nulls().unique().sort()
    )


def _find_header(rows: Sequence[Sequence[str | None]], options: TableOptions) -> int:
    """Return the index of the header in `rows`, or -1 if there is none."""
    named_keys = {normalize_name(name) for name in options.columns_by_role.values() if not name.isdecimal()}
    filled_rows = {index: cells for index, row in enumerate(rows) if (cells := list(filter(None, row)))}
    title_index = None
    for index, cells in filled_rows.items():
        roles = match_headings(cells)
        has_code_and_title = "code" in roles and bool(roles.keys() & {"title", "description"})
        if named_keys & set(map(normalize_name, cells)) or has_code_and_title:
            return index
        if "title" in roles and title_index is None:
            title_index = index
    data_index = next((index for index, cells in filled_rows.items() if _is_data_row(cells)), None)
    if title_index is not None and (
        data_index is None or (title_index < data_index and len(filled_rows[title_index]) > 1)
    ):
        return title_index
    if data_index is None:
        # Without codes, only a table of several columns has a header whose words are unknown.
        return next((index for index, cells in filled_rows.items() if len(cells) > 1), -1)
    return max((index for index in filled_rows if index < data_index), default=-1)


def _is_data_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` has a code and something else. A heading such as SSYK2012 is no code."""
    codes = [cell for cell in cells if re.fullmatch(CODE_PATTERN, cell)]
    return len(cells) > 1 and any(re.match(r"[^\W\d]{0,2}[-_.]?\d|[A-Z]$", code) for code in codes)


def match_headings(headings: Sequence[str]) -> dict[str, list[str]]:
    """Return the `headings` that name each role: parent, other, code, title, description or level."""
    roles: dict[str, list[str]] = {}
    keys = {
        heading: normalize_name(strip_duplicate_suffix(heading))
        for heading in headings
        if len(heading) <= _MAX_HEADING_LENGTH
    }
    for role, patterns in _HEADING_PATTERNS.items():
        matches = ([name for name, key in keys.items() if re.fullmatch(pattern, key)] for pattern in patterns)
        if matching_names := next(filter(None, matches), None):
            roles[role] = matching_names
            keys = {name: key for name, key in keys.items() if name not in matching_names}
    return roles
