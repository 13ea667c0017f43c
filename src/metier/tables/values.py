"""Cell values: conversion to text, parsing of numbers, and Stata's and SPSS's value labels."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from metier.errors import MetierError

# The dtype of a column whose cells differ in type, as JSON and Stata allow. `is_text` tells "12" from 12.
MIXED = pl.Struct({"as_written": pl.String, "is_text": pl.Boolean})
_NUMBER_TEMPLATE = r"^[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?$"
_MISSING_NUMBER = r"(?i)^(#?n/?a|nan|null|\.)$"  # The spellings of R, Excel, pandas, SQL and Stata.
_GROUP_MARKS = {".": ",", ",": "."}
_LEADING_CODE = re.compile(r"\s*(\d(?:[\d.-]*\d)?)[.:]?(?:\s|$)")


def build_mixed_series(texts: list[str | None], is_text: list[bool]) -> pl.Series:
    """Return a series of dtype `MIXED` from its two fields."""
    return pl.DataFrame([texts, is_text], schema=MIXED.to_schema(), orient="col").to_struct()


def cast_to_text(series: pl.Series) -> pl.Series:
    """Convert a series of any dtype to strings. 1400.0 becomes "1400", and NaN becomes null."""
    dtype = series.dtype
    if dtype == pl.String:
        return series
    if dtype == MIXED:
        return series.struct.field("as_written").alias(series.name)
    if dtype.is_float():
        return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if dtype in (pl.Datetime, pl.Time):
        date_format = "%F " if dtype == pl.Datetime else ""
        zone_format = "%:z" if getattr(dtype, "time_zone", None) else ""
        return series.dt.to_string(f"{date_format}%T%.f{zone_format}")
    if dtype == pl.Duration:
        return series.dt.to_string("iso")
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return pl.Series(series.name, [format_cell(cell) for cell in series.to_list()], pl.String)
    return series.cast(pl.String)


def format_cell(cell: object) -> str | None:
    """Convert one Python value to a string, by the rules of `as_text`."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if cell != cell else str(cell).removesuffix(".0")
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def strip_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert a lookup table to stripped strings, with null for blank cells.

    A row that repeats the header, as in concatenated files, becomes all null, so row numbers are preserved.
    """
    cells = pl.DataFrame([cast_to_text(column).str.strip_chars().replace("", None) for column in frame])
    if cells.width < 2:
        return cells
    is_header = pl.all_horizontal(
        pl.nth(index).str.strip_chars_start("\ufeff").eq_missing(name.strip())
        for index, name in enumerate(cells.columns)
    )
    return cells.select(pl.when(~is_header).then(pl.all()).name.keep())


def cast_to_primitives(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert every column that is neither numeric nor boolean to strings."""
    return frame.with_columns(
        cast_to_text(column)
        for column in frame
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean)
    )


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Parse `cells` as Float64 with the decimal mark `mark`. Empty and invalid cells become null."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    cells = cast_to_text(cells)
    if (integers := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
        return integers.cast(pl.Float64)
    texts = cells.str.normalize("NFKC").str.replace_all(r"[\s'’%]", "")
    is_number = texts.str.contains(_NUMBER_TEMPLATE.format(mark=mark, group=_GROUP_MARKS[mark]))
    texts = texts.str.replace_all(_GROUP_MARKS[mark], "", literal=True).str.replace(",", ".", literal=True)
    numbers = texts.cast(pl.Float64, strict=False)
    return pl.select(pl.when(is_number & numbers.is_finite()).then(numbers).alias(cells.name)).to_series()


def infer_decimal_mark(
    parts: Iterable[pl.Series],
    requested_mark: str | None,
    *,
    source: str,
    first_row: int,
    advice: str = 'Give the decimal mark with `decimal` "." or `decimal` ",".',
) -> str:
    """Return the decimal mark with which every non-missing cell of a column parses.

    Args:
        parts: Consecutive chunks of the column.
        requested_mark: The user's mark, "." or ",", or None to infer it.
        source: The table's name in messages.
        first_row: The number of the column's first row in messages.
        advice: The sentence that says how to set the mark.

    Raises:
        MetierError: No mark parses every cell, or both do and give different values.
    """
    if requested_mark not in (None, *_GROUP_MARKS):
        raise MetierError(f'`decimal` takes "." or ",", and got "{requested_mark}".')
    marks = [requested_mark] if requested_mark else list(_GROUP_MARKS)
    invalid_cells: dict[str, tuple[int, str]] = {}
    ambiguous_cell = None
    for chunk in parts:
        if not chunk.dtype.is_numeric():
            cells = cast_to_text(chunk).str.strip_chars()
            # Cells of digits alone, the usual case, parse identically with either mark.
            indices = (cells.str.contains(r"[^0-9]") & ~cells.str.contains(_MISSING_NUMBER)).arg_true()
            cells = cells.gather(indices)
            parsed = {mark: parse_numbers(cells, mark) for mark in marks if mark not in invalid_cells}
            for mark, numbers in parsed.items():
                for index in numbers.is_null().arg_true().head(1):
                    invalid_cells[mark] = (first_row + indices[index], cells[index])
            if len(parsed) == 2 and not ambiguous_cell:
                for index in (parsed["."] != parsed[","]).arg_true().head(1):
                    ambiguous_cell = (first_row + indices[index], cells[index])
        first_row += len(chunk)
    valid_marks = [mark for mark in marks if mark not in invalid_cells]
    if not valid_marks:
        row, cell = max(invalid_cells.values())
        raise MetierError(
            f'{source}, row {row:,}: "{cell[:40]}" in the column "{chunk.name}" is not a number like the '
            "others. Correct it, or leave the cell empty."
        )
    if len(valid_marks) == 2 and ambiguous_cell:
        row, cell = ambiguous_cell
        raise MetierError(
            f'{source}, row {row:,}: "{cell}" in the column "{chunk.name}" may have thousands or '
            f"decimals. {advice}"
        )
    return valid_marks[0]


@dataclass(frozen=True)
class ValueLabels:
    """The value labels of a Stata or SPSS file."""

    by_variable: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    """For each variable, the label of each value's text. User-defined missing values map to None."""

    def decode_labels(self, column: pl.Series) -> pl.Series:
        """Convert `column` to strings, with each labelled value replaced by its label."""
        labels = self.by_variable.get(column.name)
        return cast_to_text(column).replace(labels) if labels else cast_to_text(column)

    def extract_codes(self, column: pl.Series) -> pl.Series:
        """Return `column`, or the codes that start its labels, as after `encode` or `AUTORECODE`."""
        all_labels = self.by_variable.get(column.name, {})
        labels = {value: label for value, label in all_labels.items() if label}
        codes = {value: match[1] for value, label in labels.items() if (match := _LEADING_CODE.match(label))}
        if len(codes) * 2 <= len(labels) or all(value == code for value, code in codes.items()):
            return column
        return cast_to_text(column).replace({**all_labels, **codes})
