"""Conversion of a column of dates to months, quarters or years."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date

import polars as pl

from metier.errors import MetierError
from metier.tables import cast_to_text

PERIODS = ("month", "quarter", "year")
DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MIN_MONTH_PREFIX_LENGTH = 3
# As in POSIX strptime, the two-digit years from 69 are in the twentieth century.
_CENTURY_PIVOT = 69
_ISO_DATE_LENGTH = len("2024-01-31")
_ISO_PREFIX = r"^\d{4}-\d\d-\d\d(?:[T ]|$)"
_TIME_SUFFIX = r"(?:T|,?\s+(?:at\s+)?)\d{1,2}:\d\d.*$"
_MISSING_DATE = re.compile(r"|#?n/?a|na[nt]|null|none|\.")
_WEEKDAY_OR_ORDINAL = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?")
_MAX_DATE_LENGTH = 40
_UNPARSED = "?"
_EXAMPLE_DATE = "2024-01-31"

type _Candidates = dict[str, str | None]
"""A cell's period for each date order in which it is valid. The period is None for a missing date."""


class PeriodParser:
    """Parses the batches of one column, and infers a single order of day, month and year for all of them.

    Args:
        period: One of `PERIODS`.
        iter_column: Yields the whole column. It is called only if a date is ambiguous.
        source: The table's name in messages.
        orders: The `DATE_ORDERS` that are allowed.
        fallback_orders: The orders that are assumed if the column's own values are ambiguous.
    """

    def __init__(
        self,
        period: str,
        iter_column: Callable[[], Iterable[pl.Series]],
        source: str,
        orders: Sequence[str] = DATE_ORDERS,
        fallback_orders: Sequence[str] = (),
    ) -> None:
        self.orders = list(orders)
        self._period = period
        self._iter_column = iter_column
        self._source = source
        self._fallback_orders = fallback_orders
        self._has_scanned_column = False
        self._candidates: dict[str, _Candidates] = {}
        self._periods: dict[str | date | None, str | None] = {None: None}

    def parse(self, cells: pl.Series, row_numbers: pl.Series) -> pl.Series:
        """Return the period of each cell, such as 2024-01, 2024-Q1 or 2024. A missing date gives null.

        Raises:
            MetierError: A cell is not a date, contradicts the other cells' order, or is ambiguous.
        """
        dates = _remove_times(cells)
        periods = self._look_up_periods(dates)
        new_values = dates.filter(periods == _UNPARSED).drop_nulls().unique(maintain_order=True)
        for value in new_values:
            candidates = self._restrict_orders(str(value))
            if len(self._select_periods(candidates)) > 1:
                self._scan_column()
            selected = self._select_periods(candidates)
            if len(selected) != 1:
                index = (dates == value).arg_true()[0]
                location = f'{self._source}, row {row_numbers[index]:,}: "{str(value)[:_MAX_DATE_LENGTH]}"'
                problem = self._describe_problem(candidates, selected)
                raise MetierError(f'{location} in the column "{cells.name}" {problem}')
            self._periods[value] = selected[0]
        return self._look_up_periods(dates) if len(new_values) else periods

    def _look_up_periods(self, dates: pl.Series) -> pl.Series:
        values = pl.Series(list(self._periods), dtype=dates.dtype)
        periods = pl.Series(list(self._periods.values()), dtype=pl.String)
        return dates.replace_strict(values, periods, default=_UNPARSED, return_dtype=pl.String)

    def _restrict_orders(self, text: str) -> _Candidates:
        """Return the candidates of `text`, and drop the orders that it excludes, unless it excludes all."""
        if text not in self._candidates:
            self._candidates[text] = _parse_candidates(text, self._period)
        candidates = self._candidates[text]
        self.orders = [order for order in self.orders if order in candidates] or self.orders
        return candidates

    def _select_periods(self, candidates: _Candidates) -> list[str | None]:
        return list(dict.fromkeys(candidates[order] for order in self.orders if order in candidates))

    def _scan_column(self) -> None:
        """Read ahead, once, until one order remains."""
        if self._has_scanned_column:
            return
        self._has_scanned_column = True
        for cells in self._iter_column():
            for value in _remove_times(cells).drop_nulls().unique(maintain_order=True):
                self._restrict_orders(str(value))
            if len(self.orders) == 1:
                return
        self.orders = [order for order in self.orders if order in self._fallback_orders] or self.orders

    def _describe_problem(self, candidates: _Candidates, periods: list[str | None]) -> str:
        if not candidates:
            return f"is not a date with a {self._period}. Write it like {_EXAMPLE_DATE}, or leave it empty."
        orders = " or ".join(self.orders)
        if not periods:
            return (
                f"is not in the order {orders}, which `date_order` or the other dates set. "
                f"Write all dates in one order, or like {_EXAMPLE_DATE}."
            )
        return (
            f"is ambiguous: it may be in {' or '.join(map(str, periods))}. "
            f"Give the order of day, month and year with `date_order` {orders}."
        )


def _remove_times(cells: pl.Series) -> pl.Series:
    """Return the date part of each cell, so that few distinct values remain to be parsed."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.date()
    texts = cast_to_text(cells)
    if (texts.str.len_bytes() <= _ISO_DATE_LENGTH).all():
        return texts
    if texts.str.contains(_ISO_PREFIX).all():
        return texts.str.head(_ISO_DATE_LENGTH)
    return texts.str.replace(_TIME_SUFFIX, "")


def _parse_candidates(text: str, period: str) -> _Candidates:
    text = text.strip().casefold()
    if _MISSING_DATE.fullmatch(text):
        return dict.fromkeys(DATE_ORDERS)
    if len(text) > _MAX_DATE_LENGTH:
        return {}
    compact = _COMPACT_DATE.fullmatch(text)
    tokens = re.findall(r"\d+|[a-z]+", _WEEKDAY_OR_ORDINAL.sub("", text))
    tokens = list(filter(None, compact.groups())) if compact else tokens
    candidates: _Candidates = {}
    for order in DATE_ORDERS:
        fields = _assign_fields(tokens, order)
        if (period == "year" or "m" in fields) and (parsed := _build_date(fields)):
            candidates[order] = _format_period(parsed, period)
    return candidates


def _assign_fields(tokens: list[str], order: str) -> dict[str, str]:
    """Map "y", "m" and "d" to `tokens`. A four-digit year or a month's name takes precedence over `order`."""
    if not 1 <= len(tokens) <= len(order):
        return {}
    if len(tokens[0]) == 4 and tokens[0].isdigit():
        order = "ymd"
    elif len(tokens) < len(order):
        # "Mar 24" is a month of 2024 or a day of March, so a partial date needs four digits.
        order = "my" if len(tokens) == 2 and len(tokens[1]) == 4 else ""
    elif tokens[0].isalpha():
        order = "mdy"
    elif tokens[1].isalpha():
        order = "dmy"
    return dict(zip(order, tokens, strict=False))


def _build_date(fields: dict[str, str]) -> date | None:
    year_text, month_text, day_text = fields.get("y", ""), fields.get("m", "1"), fields.get("d", "1")
    if len(year_text) not in (2, 4) or len(day_text) > 2:
        return None
    if len(month_text) >= _MIN_MONTH_PREFIX_LENGTH:
        numbers = (number for number, name in enumerate(_MONTH_NAMES, 1) if name.startswith(month_text))
        month_text = str(next(numbers, 0))
    try:
        year = int(year_text)
        if len(year_text) == 2:
            year += 1900 if year >= _CENTURY_PIVOT else 2000
        return date(year, int(month_text), int(day_text))
    except ValueError:
        return None


def _format_period(day: date, period: str) -> str:
    if period == "month":
        return f"{day.year:04}-{day.month:02}"
    if period == "quarter":
        return f"{day.year:04}-Q{(day.month + 2) // 3}"
    return f"{day.year:04}"
