"""Reading a publisher's or a user's crosswalk into a `LinkTable`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from metier.crosswalk import layouts, review_format
from metier.crosswalk.code_system import (
    ARMED_FORCES_CODES,
    SOC_PATTERN,
    CodeSystem,
    is_isco,
    load_builtin_soc,
)
from metier.crosswalk.layouts import HEADER_NAMES, SideColumns, contains_codes
from metier.crosswalk.link_table import INVERSE_RELATIONS, LINK_SCHEMA, SIDES, LinkTable, merge_links
from metier.crosswalk.review_files import TextCells, parse_review, read_text_cells, to_text_cells
from metier.crosswalk.rows import (
    drop_note_rows,
    fill_sources,
    fill_targets,
    find_continuation_targets,
    split_code_lists,
)
from metier.errors import MetierError, format_items
from metier.formatting import format_count
from metier.tables import ReadOptions, open_table
from metier.tables.columns import normalize_name
from metier.tables.excel import list_sheet_names, open_excel_reader
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.code_variants import normalize_code, parse_date_parts

MAX_LINK_COUNT = 500_000
# A footnote mark after a code, or the mark of a partial link: 1112*, 1112 (a), 1112 p.
_CODE_MARK_PATTERN = re.compile(r"(?<=[0-9])(\s*[*†‡¹²³⁴⁵⁶⁷⁸⁹]+|\s+(\(\w\)|p))$")
# pandas writes a numeric column that has empty cells as floats.
_WHOLE_FLOAT_PATTERN = re.compile(r"[0-9]+\.0")
_NO_RELATION_PATTERN = r"^(no|not|none|norelation|unrelated|differentfrom)$"
_DECIMAL_COMMA_PATTERN = r"^(0,|\d*,(\d{1,2}|\d{4,})\s*%?$)"
_RELATION_SYNONYMS = {
    "exactisco": "exact",
    "equivalentclass": "exact",
    "equivalent": "exact",
    "sameas": "exact",
    "broader": "broad",
    "subclassof": "broad",
    "narrower": "narrow",
}


class _NoLinksError(MetierError):
    """A table has no links. In a workbook, another sheet may have them."""


class _ReversedColumnsError(MetierError):
    """The user's target column has continuation rows. In a workbook, another sheet may have the reverse."""


class _AmbiguousColumnsError(MetierError):
    """A table of `row_count` rows has more than two code columns, so it may contain the links."""

    def __init__(self, message: str, row_count: int = 0) -> None:
        super().__init__(message)
        self.row_count = row_count


def read_link_table(
    source: Any, columns: Sequence[str] | None = None, top: int | None = None, sheet: str | int | None = None
) -> LinkTable:
    """Read one crosswalk.

    Args:
        source: A path, or a pandas, Polars or Arrow table.
        columns: The source and target code columns, or None to detect them.
        top: The highest rank to keep, if the links have ranks.
        sheet: The name or one-based number of a workbook's sheet. None or "" detects it.

    Raises:
        MetierError: The links cannot be identified, or a row is invalid.
    """
    reader = _LinkReader(columns or (), top)
    if sheet not in (None, ""):
        return reader.read_chosen_sheet(source, str(sheet))
    if not isinstance(source, str | Path) or Path(source).suffix.lower() == ".ttl":
        return reader.parse_links(read_text_cells(source, frame_name="the crosswalk"))
    return reader.read_file(source)


@dataclass(frozen=True)
class _LinkReader:
    """The options of `read_link_table`, and the steps that depend on them."""

    columns: Sequence[str]
    top: int | None

    def read_chosen_sheet(self, source: Any, sheet: str) -> LinkTable:
        """Read the sheet of the workbook `source` that has the name or number `sheet`."""
        is_path = isinstance(source, str | Path)
        if is_path and not Path(source).expanduser().exists():
            raise MetierError(f"There is no file {source}.")
        if not is_path or not list_sheet_names(Path(source).expanduser()):
            raise MetierError(
                f'`sheets` gives the sheet "{sheet}" for {Path(source).name if is_path else "a table"}, '
                'which is not a workbook. Sheets follow the order of the crosswalks, and "" skips one.'
            )
        if _normalize_names(self.columns) == _normalize_names(layouts.CENSUS_CODE_COLUMNS):
            return self.read_file(source)  # The Census Bureau's links span two sheets.
        path = Path(source).expanduser()
        with open_excel_reader(path.read_bytes(), path.name) as book:
            names = book.sheet_names
        names_by_number = {str(number): name for number, name in enumerate(names, 1)}
        return self._read_sheet(source, sheet if sheet in names else names_by_number.get(sheet, sheet))

    def read_file(self, path: str | Path) -> LinkTable:
        sheets = list_sheet_names(Path(path).expanduser(), hidden=False)
        is_census = layouts.CENSUS_CHANGES_SHEET in sheets
        if is_census and _normalize_names(self.columns) == _normalize_names(layouts.CENSUS_CODE_COLUMNS):
            return self._read_census_changes(path)
        if len(sheets) < 2:
            return self._read_sheet(path, next(iter(sheets), None))
        tables: dict[str, LinkTable] = {}
        ambiguous_row_counts: dict[str, int] = {}
        reversed_error = None
        for sheet in sheets:
            try:
                tables[sheet] = self._read_sheet(path, sheet)
            except _NoLinksError:
                continue
            except _ReversedColumnsError as error:
                reversed_error = error
                continue
            except MetierError as error:
                if not any(map(_has_codes, tables.values())):
                    raise
                # Any other error in a later sheet does not invalidate the links already read.
                if isinstance(error, _AmbiguousColumnsError):
                    ambiguous_row_counts[sheet] = error.row_count
                continue
            if is_census and _has_codes(tables[sheet]):
                return tables[sheet]  # The Census Bureau's code list precedes its other crosswalks.
        if not tables and reversed_error:
            raise reversed_error
        if not tables:
            return self._read_sheet(path, None)
        return _select_sheet(tables, ambiguous_row_counts, Path(path).name)

    def parse_links(self, table: TextCells, definitions: Mapping[str, str] | None = None) -> LinkTable:
        """Build the links of `table`, given the `definitions` of its preamble."""
        cells, name, first_row = table
        if (review := parse_review(cells, require_verdict_column=True)) is not None:
            cells = review_format.to_crosswalk(
                review_format.parse_verdicts(review, name, first_row), self.top
            )
            needs_review = cells.drop_in_place("needs_review")
        elif cells.is_empty():
            raise _NoLinksError(f"{name} has no rows.")
        else:
            needs_review = pl.repeat(False, cells.height, eager=True)
        source_columns, target_columns = self._find_side_columns(cells, name)
        rows = _parse_attributes(cells, name, first_row).with_columns(needs_review=needs_review)
        rows = rows.with_row_index("row", first_row)
        for side, columns in zip(SIDES, (source_columns, target_columns), strict=True):
            rows = rows.with_columns(
                _get_optional_column(cells, columns.code).alias(side),
                _get_optional_column(cells, columns.title).alias(f"{side}_title"),
                _get_optional_column(cells, columns.uri).alias(f"{side}_uri"),
            )
        rows = drop_note_rows(rows, has_ranges="Census" in source_columns.code + target_columns.code)
        if not all(rows[side].count() for side in SIDES):
            raise _NoLinksError(
                f'{name} has no links between "{source_columns.code}" and "{target_columns.code}".'
            )
        if self.columns:
            _validate_column_order(rows, cells.columns, source_columns.code, target_columns.code, name)
        rows = fill_targets(fill_sources(rows, name, source_columns.code))
        notes = _describe_filled_rows(rows, name)
        if "weight" in layouts.find_attribute_columns(cells.columns):
            _validate_weights(rows, name)
        rows, source = _parse_side(rows, "source", source_columns, name, definitions or {})
        rows, target = _parse_side(rows, "target", target_columns, name, definitions or {})
        links = rows.filter(
            ~pl.col("is_negated"),
            pl.col("rank").fill_null(0) <= (self.top or MAX_LINK_COUNT),
            # A row without a counterpart matters only if it has a weight.
            pl.col("weight").is_not_null() | pl.all_horizontal(pl.col(SIDES).is_not_null()),
        )
        links = links.select(LINK_SCHEMA.names()).unique(maintain_order=True)
        return LinkTable(merge_links(links, *SIDES), source, target, notes)

    def _find_side_columns(self, cells: pl.DataFrame, table_name: str) -> tuple[SideColumns, SideColumns]:
        try:
            return layouts.find_side_columns(cells, self.columns, table_name)
        except MetierError as error:
            if not self.columns and sum(map(contains_codes, cells)) > 2:
                raise _AmbiguousColumnsError(str(error), cells.height) from None
            raise _NoLinksError(str(error)) from None

    def _read_sheet(self, path: str | Path, sheet: str | None) -> LinkTable:
        """Read `sheet`, or a text file if it is None. A link is never used as the header."""
        table, definitions = self._read_cells(path, ReadOptions(sheet=sheet))
        header_names = _normalize_names(table.cells.columns)
        has_user_columns = bool(self.columns) and _normalize_names(self.columns) <= header_names
        while table.first_row > 1 and not has_user_columns and layouts.is_header_a_link(table.cells):
            # The header is the row before `first_row`. Try the row before that; 0 means no header.
            header_row = table.first_row - 2
            table, definitions = self._read_cells(path, ReadOptions(sheet=sheet, header_row=header_row))
            if table.first_row != header_row + 1:
                raise MetierError(
                    f"{table.name} has links and no header row. Add source_code and target_code."
                )
        if sheet is None:
            return self.parse_links(table, definitions)
        name = f'{Path(path).name}, sheet "{sheet}"'
        link_table = self.parse_links(table._replace(name=name), definitions)
        header = f"its header in row {table.first_row - 1:,}" if table.first_row > 1 else "no header"
        return replace(link_table, notes=(f"Read the links of {name}, with {header}.", *link_table.notes))

    def _read_cells(self, path: str | Path, options: ReadOptions) -> tuple[TextCells, Mapping[str, str]]:
        """Return the cells of a file, and the definitions in its preamble."""
        with open_table(path, options, expected_names=[*HEADER_NAMES, *self.columns]) as table:
            batches = []
            for batch in table.iter_batches():
                batches.append(batch)
                if sum(map(len, batches)) > MAX_LINK_COUNT:
                    raise MetierError(
                        f"{table.name} has over {MAX_LINK_COUNT:,} rows, the limit for a crosswalk."
                    )
            cells = TextCells(to_text_cells(pl.concat(batches)), table.name, table.first_row)
            return cells, layouts.read_preamble_definitions(table)

    def _read_census_changes(self, path: str | Path) -> LinkTable:
        sheets = []
        for sheet in (layouts.CENSUS_CROSSWALK_SHEET, layouts.CENSUS_CHANGES_SHEET):
            with open_table(path, ReadOptions(sheet=sheet), expected_names=HEADER_NAMES) as table:
                sheets.append(to_text_cells(table.read()))
        return self.parse_links(TextCells(layouts.merge_census_sheets(*sheets), table.name, first_row=1))


def _select_sheet(
    tables: Mapping[str, LinkTable], ambiguous_row_counts: Mapping[str, int], workbook_name: str
) -> LinkTable:
    """Return the first sheet that links codes, or raise `MetierError` if another could be the crosswalk.

    A legend has two code columns too, but fewer rows than the links that it explains. So the first sheet
    must be the longest, apart from copies of itself in either direction.

    Args:
        tables: The links of each sheet that has two obvious code columns, in the workbook's order.
        ambiguous_row_counts: The row count of each later sheet that has more than two code columns.
        workbook_name: The workbook's name in messages.
    """
    candidates = {sheet: table for sheet, table in tables.items() if _has_codes(table)} or tables
    (first_sheet, first_table), *other_tables = candidates.items()
    side_names = (first_table.source.name, first_table.target.name)
    row_counts = dict(ambiguous_row_counts)
    for sheet, table in other_tables:
        other_names = (table.source.name, table.target.name)
        if other_names == side_names and not _has_same_links(table, first_table):
            raise MetierError(
                f"{workbook_name} has several sheets of links from {side_names[0]} to {side_names[1]}: "
                f"{first_sheet}, {sheet}. Choose one with {layouts.SHEET_OPTION}."
            )
        if set(other_names) != set(side_names):
            row_counts[sheet] = table.links.height
    if any(count >= first_table.links.height for count in row_counts.values()):
        descriptions = [
            f'  "{sheet}": {table.source.name} to {table.target.name}' for sheet, table in candidates.items()
        ]
        descriptions += [f'  "{sheet}": more than two columns of codes' for sheet in ambiguous_row_counts]
        raise MetierError(
            f"{workbook_name} has several sheets that could contain the links:\n{'\n'.join(descriptions)}\n"
            f"Choose one with {layouts.SHEET_OPTION}. "
            f"Or choose its two code columns with {layouts.COLUMNS_OPTION}."
        )
    return first_table


def _has_same_links(first: LinkTable, second: LinkTable) -> bool:
    return first.links.sort(SIDES).equals(second.links.sort(SIDES))


def _has_codes(table: LinkTable) -> bool:
    return any(contains_codes(table.links[side]) for side in SIDES)


def _normalize_names(names: Sequence[str]) -> set[str]:
    return set(map(normalize_name, names))


def _get_optional_column(cells: pl.DataFrame, name: str | None) -> pl.Series:
    """Return the column `name`, or nulls if `name` is None."""
    return cells[name] if name else pl.repeat(None, cells.height, dtype=pl.String, eager=True)


def _validate_column_order(
    rows: pl.DataFrame, columns: Sequence[str], source_column: str, target_column: str, table_name: str
) -> None:
    """Raise an error if `target_column` is on the left, where an empty cell could mean "as above"."""
    if columns.index(source_column) < columns.index(target_column) or layouts.is_target_name(target_column):
        return
    if len(row_numbers := find_continuation_targets(rows)):
        raise _ReversedColumnsError(
            f'{table_name} has no code under "{target_column}" in row {format_items(row_numbers)}. '
            'If that means "as above", give the two columns from left to right, and use `reverse`. '
            'If it means "no counterpart", write "none".'
        )


def _describe_filled_rows(rows: pl.DataFrame, table_name: str) -> tuple[str, ...]:
    """Return a note for each side on which empty cells were read as the code above."""
    notes = []
    for side, suffix in (("source", "."), ("target", ". Those links have the status review.")):
        if len(row_numbers := rows.filter(f"is_{side}_filled")["row"]):
            notes.append(
                f"Read an empty {side} as the code above in {format_count(len(row_numbers), 'row')} "
                f"of {table_name}, first in row {row_numbers[0]:,}{suffix}"
            )
    return tuple(notes)


def _validate_weights(rows: pl.DataFrame, table_name: str) -> None:
    """Raise `MetierError` if only some links of a source have a weight."""
    is_missing = pl.col("weight").is_null() & (pl.col("weight").count().over("source") > 0)
    row_numbers = rows.drop_nulls(SIDES).filter(is_missing)["row"]
    if len(row_numbers):
        raise MetierError(
            f"{table_name} has no weight in row {format_items(row_numbers)}, "
            "but other links of that code have one."
        )


def _parse_attributes(cells: pl.DataFrame, table_name: str, first_row: int) -> pl.DataFrame:
    """Return each row's `rank`, `relation`, `weight`, `confidence` and `is_negated`."""
    columns = layouts.find_attribute_columns(cells.columns)
    values = {name: _get_optional_column(cells, columns.get(name)) for name in ("relation", "negation")}
    for name in ("weight", "confidence", "rank"):
        texts = _get_optional_column(cells, columns.get(name))
        decimal_mark = "," if texts.str.contains(_DECIMAL_COMMA_PATTERN).any() else "."
        decimal_mark = infer_decimal_mark([texts], decimal_mark, source=table_name, first_row=first_row)
        values[name] = parse_numbers(texts, decimal_mark)
        if len(negative_indices := (values[name] < 0).arg_true()):
            index = negative_indices[0]
            raise MetierError(
                f"{table_name}, row {first_row + index:,}: a {name} cannot be negative, got {texts[index]}."
            )
    relation = pl.col("relation").str.to_lowercase().str.replace_all(r"^\w+:|^http.*#|[\W_]|match$", "")
    relation = relation.replace(_RELATION_SYNONYMS)
    if layouts.is_commission_layout(cells.columns):
        relation = relation.replace(INVERSE_RELATIONS)
    confidence = pl.when(pl.col("confidence").max() <= 1).then("confidence")
    return pl.DataFrame(values).select(
        "rank",
        relation=relation,
        weight="weight" if "weight" in columns else confidence,
        confidence=confidence,
        is_negated=relation.str.contains(_NO_RELATION_PATTERN).fill_null(False)
        | pl.col("negation").is_not_null(),
    )


def _parse_side(
    rows: pl.DataFrame, side: str, columns: SideColumns, table_name: str, definitions: Mapping[str, str]
) -> tuple[pl.DataFrame, CodeSystem]:
    """Return `rows` with one repaired code of `side` per row, and the code system of those codes."""
    rows = split_code_lists(rows, side)
    values = rows[side].drop_nulls().unique(maintain_order=True).to_list()
    if not values:
        raise MetierError(f'{table_name} has no codes in the column "{columns.code}".')
    if side_name := _find_common_prefix(values):
        codes = {value: value.partition(":")[2] for value in values}
    else:
        is_esco = all("/esco/" in value for value in values)
        side_name = "ESCO" if is_esco else definitions.get(columns.side_name, columns.side_name)
        unmarked_values = {value: _CODE_MARK_PATTERN.sub("", value) for value in values}
        repairs = _repair_codes(list(unmarked_values.values()), side_name, table_name, columns.code)
        codes = {value: repairs[unmarked] for value, unmarked in unmarked_values.items()}
    rows = rows.with_columns(pl.col(side).replace(codes))
    # The BLS marks the titles of split and merged occupations with (#) and (##).
    title = pl.col(f"{side}_title").str.replace(r"\s*\(#+\)$", "").drop_nulls().first()
    titles = rows.drop_nulls(side).group_by(side, maintain_order=True).agg(title)
    aliases = dict(rows.select(f"{side}_uri", side).drop_nulls().iter_rows())
    for value, code in codes.items():
        aliases |= {
            alias: code for alias in (value, *layouts.list_aliases(value, definitions)) if alias != code
        }
    return rows, CodeSystem(side_name, dict(titles.iter_rows()), aliases)


def _find_common_prefix(values: Sequence[str]) -> str | None:
    """Return the CURIE prefix that all `values` have, if any."""
    matches = [re.fullmatch(r"([A-Za-z][\w.-]*):(?!//)(.+)", value) for value in values]
    prefixes = {match[1] if match else None for match in matches}
    return prefixes.pop() if len(prefixes) == 1 else None


def _repair_codes(values: Sequence[str], side_name: str, table_name: str, column: str) -> dict[str, str]:
    """Return the code of each value, with a spreadsheet's changes to ISCO and SOC codes undone."""
    codes = {value: value for value in values}
    if all(_WHOLE_FLOAT_PATTERN.fullmatch(value) for value in values):
        repairs = _repair_codes([value.removesuffix(".0") for value in values], side_name, table_name, column)
        return {value: repairs[value.removesuffix(".0")] for value in values}
    if is_isco(side_name, values) and sum(len(value) == 4 for value in values) > len(values) / 2:
        codes |= {value: f"0{value}" for value in ARMED_FORCES_CODES if value in codes}
    non_soc_values = [value for value in values if not SOC_PATTERN.fullmatch(value)]
    if not non_soc_values or len(non_soc_values) > len(values) / 2:
        return codes
    resolutions = CodeResolver.from_taxonomy(load_builtin_soc()).resolve_column(non_soc_values)
    unresolved_dates = [
        f'"{value}" {result.cause}'
        for value, result in resolutions.items()
        if not result.code and len(parse_date_parts(normalize_code(value))) > 1
    ]
    if unresolved_dates:
        raise MetierError(
            f'{table_name} has damaged codes in "{column}": {format_items(unresolved_dates, 3)}. '
            "Correct them, and format the column as text."
        )
    return codes | {value: result.code for value, result in resolutions.items() if result.code}
