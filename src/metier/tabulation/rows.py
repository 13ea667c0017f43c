"""The data rows of a table in batches, with their groups and survey weights."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.errors import MetierError
from metier.tables import Table, cast_to_text, find_column
from metier.tables.header import count_survey_header_rows
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.tabulation.codes import CODE_COLUMN
from metier.tabulation.config import TabulationConfig
from metier.tabulation.dates import DATE_ORDERS, PERIODS, PeriodParser

_MAX_VALUE_LENGTH_SHOWN = 40
_PADDING = " \t\r\n\xa0\ufeff"
_TOTAL = r"(?i)^\s*(?:grand |sub-?)?totals?:?\s*$"
_BLANK_OR_TOTAL = rf"^\s*$|{_TOTAL}"


class Batch(NamedTuple):
    """Data rows, and their numbers in messages."""

    rows: pl.DataFrame
    row_numbers: pl.Series

    def filter(self, mask: pl.Series | np.ndarray) -> Batch:
        """Return the rows at which the boolean `mask` is true."""
        mask = pl.Series(mask)
        return Batch(self.rows.filter(mask), self.row_numbers.filter(mask))


class Grouping(NamedTuple):
    """A column to group by. `key` is its name in internal frames, and `period` is set for dates."""

    key: str
    column: str
    period: str | None


class RowReader:
    """Reads the columns of `table` that `config.by` and `config.weight` name.

    Args:
        table: The input, or an audit sample of it.
        config: The settings.
        population: For an audit sample, the reader of the input, once it has read all rows. A spreadsheet
            may have reformatted the sample, so the input's formats apply only where the sample is ambiguous.
    """

    def __init__(self, table: Table, config: TabulationConfig, population: RowReader | None = None) -> None:
        self.table = table
        self.groupings = [self._parse_grouping(f"key_{index}", text) for index, text in enumerate(config.by)]
        columns = [grouping.column for grouping in self.groupings]
        if repeated := [column for column in columns if columns.count(column) > 1]:
            raise MetierError(f'`by` names the column "{repeated[0]}" more than once.')
        self.weight_column = None if config.weight is None else self.find_column(config.weight, "`weight`")
        self._code_column = self.find_column(config.code, "`code`") if config.code else CODE_COLUMN
        self._decimal_mark = None if population else config.decimal
        self._fallback_mark: str | None = population._decimal_mark if population else None
        self._period_parsers: dict[str, PeriodParser] = {
            key: PeriodParser(
                period,
                partial(self._iter_column, column),
                table.name,
                [config.date_order] if config.date_order and not population else DATE_ORDERS,
                population._period_parsers[key].orders if population else (),
            )
            for key, column, period in self.groupings
            if period
        }

    def find_column(self, name: str, option: str) -> str:
        """Return the column that `name` matches, or raise `MetierError` that suggests `option`."""
        return str(find_column(self.table.columns, name, names=(), option=option, source=self.table.name))

    def iter_batches(self, frames: Iterable[pl.DataFrame] | None = None) -> Iterator[Batch]:
        """Yield the rows of `frames` (by default, the table's) without blank rows and extra headers."""
        start = self.table.first_row
        for frame in self.table.iter_batches() if frames is None else frames:
            batch = Batch(frame, pl.int_range(start, start + frame.height, eager=True))
            if start == self.table.first_row and (header_count := count_survey_header_rows(frame)):
                batch = batch.filter(batch.row_numbers >= start + header_count)
            start += frame.height
            yield self._drop_non_data_rows(batch) if self.table.is_file and frame.width > 1 else batch

    def extract_groups(self, batch: Batch) -> list[pl.Series]:
        """Return a text column for each grouping, named by its key. The texts are not yet stripped."""
        return [
            (
                self._period_parsers[key].parse(batch.rows[column], batch.row_numbers)
                if period
                else self.table.value_labels.decode_labels(batch.rows[column])
            ).alias(key)
            for key, column, period in self.groupings
        ]

    def extract_weights(self, batch: Batch) -> pl.Series:
        """Return each row's weight, which is 1 without a weight column.

        Raises:
            MetierError: A weight is missing, negative, not a number, or has an ambiguous decimal mark.
        """
        if self.weight_column is None:
            return pl.repeat(1.0, batch.rows.height, eager=True)
        cells = batch.rows[self.weight_column]
        weights = self._parse_numbers(cells)
        for index in (~(weights.is_finite() & (weights >= 0))).fill_null(True).arg_true().head(1):
            text = (cast_to_text(cells)[index] or "")[:_MAX_VALUE_LENGTH_SHOWN]
            mark = f' with the decimal mark "{self._decimal_mark}"' if self._decimal_mark else ""
            raise MetierError(
                f'{self.table.name}, row {batch.row_numbers[index]:,}: the weight in "{cells.name}" must be '
                f'a number of 0 or more{mark}, got "{text}".'
            )
        return weights

    def _drop_non_data_rows(self, batch: Batch) -> Batch:
        """Drop blank rows, repeated headers as in concatenated files, and a spreadsheet's total rows."""
        first_cells = batch.rows.to_series()
        # The first column alone rules out all three in most batches.
        is_candidate = first_cells.is_null()
        if first_cells.dtype == pl.String:
            is_candidate |= first_cells.str.contains(_BLANK_OR_TOTAL) | first_cells.str.ends_with(
                first_cells.name
            )
        if not is_candidate.any():
            return batch
        rows, row_numbers = batch.filter(is_candidate)
        # A blank row of several columns is still blank after `metier code` has given it a status.
        if sum(not name.startswith("occupation_") for name in rows.columns) > 1:
            rows = rows.drop("occupation_status", "occupation_model", strict=False)
        texts = pl.DataFrame(
            [cast_to_text(column).fill_null("").str.strip_chars(_PADDING) for column in rows]
        )
        is_blank = pl.all_horizontal(pl.all() == "")
        is_header = pl.all_horizontal(
            pl.nth(index) == name.strip(_PADDING) for index, name in enumerate(texts.columns)
        )
        # A total row has its label, numbers, and no code.
        is_total = pl.all_horizontal(
            pl.first().str.contains(_TOTAL),
            *(
                pl.nth(index) == "" if name == self._code_column else ~pl.nth(index).str.contains(r"\p{L}")
                for index, name in enumerate(texts.columns[1:], 1)
            ),
        )
        flags = texts.select(is_total=is_total, is_dropped=is_blank | is_header | is_total)
        for row_number in row_numbers.filter(flags["is_total"]).head(1):
            self.table.source.add_note(
                f"Left out total rows of {self.table.name}, such as row {row_number:,}."
            )
        return batch.filter(~batch.row_numbers.is_in(row_numbers.filter(flags["is_dropped"]).implode()))

    def _parse_grouping(self, key: str, text: str) -> Grouping:
        name, colon, suffix = text.rpartition(":")
        period = suffix.strip().lower()
        if not colon or text in self.table.columns:
            return Grouping(key, self.find_column(text, "`by`"), None)
        if period in PERIODS:
            return Grouping(key, self.find_column(name, "`by`"), period)
        if name in self.table.columns:
            raise MetierError(f'The period in `by` must be one of {", ".join(PERIODS)}, got "{suffix}".')
        return Grouping(key, self.find_column(text, "`by`"), None)

    def _iter_column(self, column: str) -> Iterator[pl.Series]:
        return (batch.rows[column] for batch in self.iter_batches())

    def _parse_numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64)
        texts = cast_to_text(cells)
        if self._decimal_mark is None and texts.str.contains(r"[.,]").any():
            self._decimal_mark = self._infer_decimal_mark(texts)
        if self._decimal_mark != "," and not (numbers := texts.cast(pl.Float64, strict=False)).has_nulls():
            return numbers
        return parse_numbers(texts, self._decimal_mark or ".")

    def _infer_decimal_mark(self, texts: pl.Series) -> str:
        """Infer the mark from one batch of `texts`, or from the whole column if that is not enough."""
        infer = partial(infer_decimal_mark, source=self.table.name, first_row=self.table.first_row)
        try:
            return infer([texts], None)
        except MetierError:
            if self._fallback_mark:
                return self._fallback_mark
        return infer(self._iter_column(texts.name), None)


def strip_groups(frame: pl.DataFrame, groupings: Sequence[Grouping]) -> pl.DataFrame:
    """Strip and normalize the texts in the key columns of `frame`, and replace empty ones by null."""
    return frame.with_columns(
        pl.col(key).str.strip_chars().str.normalize("NFC").replace("", None) for key, _, _ in groupings
    )
