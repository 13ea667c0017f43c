"""The HTML report of a tabulation: the largest occupations, their trends, and each group's leaders."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple
from xml.etree.ElementTree import Element

import polars as pl

from metier.formatting import TextTable
from metier.reports.charts import Axis, Chart, create_element
from metier.reports.page import ColumnLayout, Section, write_page
from metier.tables import cast_to_text
from metier.tabulation.results import OUTPUT_COLUMNS, Tabulation
from metier.tabulation.rows import Grouping

_BAR_COUNT = 15
_TREND_COUNT = 6
_MAX_GROUP_COUNT = 20
_OCCUPATIONS_PER_GROUP = 3
_MAX_LABEL_LENGTH = 56
_MAX_PERIOD_TICK_COUNT = 6
_MAX_MARKER_COUNT = 40
_TICK_INTERVAL_COUNT = 5
# The layout of the bar chart, in pixels.
_BAR_CHART_WIDTH = 900
_BAR_LEFT = 380
_BAR_MAX_WIDTH = 440
_BAR_HEIGHT = 16
_BAR_SPACING = 26
_LABEL_MARGIN = 8
_PERIOD = re.compile(r"((?:19|20)\d\d)(?:-(0[1-9]|1[0-2])|-Q([1-4]))?")


class _Row(NamedTuple):
    """The `OUTPUT_COLUMNS` of one row."""

    code: str | None
    title: str
    total: float
    low: float | None
    high: float | None
    share: float | None


class _LabelledAxis(Axis):
    """An axis without automatic ticks."""

    @property
    def ticks(self) -> list[float]:
        return []


class _TrendChart(Chart):
    """A chart of percentages by period. `positions` maps each period to its x coordinate."""

    def __init__(self, title: str, positions: dict[str, int], max_percentage: float) -> None:
        # Half a tick interval on either side leaves room for the first and the last label.
        span = max(positions.values()) - min(positions.values())
        padding = span / _MAX_PERIOD_TICK_COUNT / 2
        x_axis = _LabelledAxis("", min(positions.values()) - padding, max(positions.values()) + padding)
        y_axis = Axis("Share of the period, %", high=_round_up_axis(max_percentage))
        super().__init__(f"{title}: share by period", x_axis, y_axis)
        next_position = -math.inf
        for period, position in positions.items():
            if position >= next_position:
                self.add_line([(position, 0), (position, y_axis.high)], "grid")
                x, y = self._to_pixels((position, 0))
                self._add_text(period, x, y + 17, "middle")
                next_position = position + 2 * padding


def write_tabulation_report(tabulation: Tabulation, path: str | Path) -> None:
    """Write `tabulation` as one HTML file at `path`."""
    rows = sorted(_iter_rows(tabulation.build_table([])), key=lambda row: -row.total)
    largest = [row for row in rows if row.code is not None][:_BAR_COUNT]
    has_intervals = tabulation.audit is not None
    table_rows = [_format_row(row) for row in rows if row in largest or row.code is None]
    table = TextTable(_build_header(has_intervals), table_rows, text_column_count=2)
    sections = [
        Section("Summary", tabulation.describe()),
        Section("Largest occupations", [_plot_bars(largest), table] if largest else [table]),
    ]
    for grouping in tabulation.counts.reader.groupings:
        sections.append(_build_group_section(tabulation, grouping, largest))
    write_page(path, f"Occupations in {tabulation.counts.reader.table.name}", sections)


def _iter_rows(table: pl.DataFrame) -> Iterable[_Row]:
    return map(_Row._make, table.select(OUTPUT_COLUMNS).iter_rows())


def _build_group_section(tabulation: Tabulation, grouping: Grouping, largest: Sequence[_Row]) -> Section:
    """Return trends if the column's values are periods, and otherwise a table of its largest groups."""
    table = tabulation.build_table([grouping])
    table = table.select(*OUTPUT_COLUMNS, group=cast_to_text(table.to_series()))
    periods = table["group"].drop_nulls().unique(maintain_order=True).to_list()
    has_intervals = tabulation.audit is not None
    if largest and len(periods) > 1 and all(map(_PERIOD.fullmatch, periods)):
        positions = dict(
            sorted(zip(periods, map(_count_months, periods), strict=True), key=lambda item: item[1])
        )
        totals = dict(table.group_by("group").agg(pl.col("count").sum()).iter_rows())
        charts = [_plot_trend(table, row, positions, totals) for row in largest[:_TREND_COUNT]]
        note = "Each chart has its own scale. Rows without a date are not shown."
        if has_intervals:
            note += " A band is the 95% interval of each period, which uses only that period's audit rows."
        return Section(f"Trends by {grouping.column}", [note, ColumnLayout(charts)])
    totals_by_group = table.group_by("group", maintain_order=True).agg(pl.col("count").sum())
    groups = totals_by_group.sort("count", descending=True, maintain_order=True)["group"]
    cells = []
    for group in groups.head(_MAX_GROUP_COUNT):
        rows = table.filter(pl.col("group").eq_missing(group)).sort(
            "count", descending=True, maintain_order=True
        )
        cells += [
            (group or "(empty)", *_format_row(row)) for row in _iter_rows(rows.head(_OCCUPATIONS_PER_GROUP))
        ]
    shown_count = min(len(groups), _MAX_GROUP_COUNT)
    note = f"The largest occupations in the largest groups: {shown_count} of {len(groups):,}."
    header = (grouping.column, *_build_header(has_intervals))
    return Section(f"By {grouping.column}", [note, TextTable(header, cells, text_column_count=3)])


def _count_months(period: str) -> int:
    """Return the number of months from year 0 to the start of `period`."""
    year, month, quarter = _PERIOD.findall(period)[0]
    return int(year) * 12 + (3 * (int(quarter) - 1) if quarter else int(month or 1) - 1)


def _plot_trend(
    table: pl.DataFrame, occupation: _Row, positions: dict[str, int], totals: dict[str, float]
) -> Element:
    table = table.filter(occupation_code=occupation.code)
    rows = dict(zip(table["group"], _iter_rows(table), strict=True))
    points, lower_points, upper_points, tooltips = [], [], [], []
    for period, position in positions.items():
        row = rows.get(period, occupation._replace(total=0, low=None, high=None, share=0))
        scale = 100 / (totals[period] or 1)
        points.append((position, row.total * scale))
        tooltips.append(f"{period}: {_format_number(row.total)} of {_format_number(totals[period])}")
        if row.low is not None and row.high is not None:
            lower_points.append((position, row.low * scale))
            upper_points.append((position, row.high * scale))
    chart = _TrendChart(occupation.title, positions, max(y for _, y in [*points, *upper_points]))
    if upper_points:
        chart.add_band(lower_points, upper_points)
    chart.add_line(points)
    if len(points) <= _MAX_MARKER_COUNT:
        for point, tooltip in zip(points, tooltips, strict=True):
            chart.add_marker(point, tooltip)
    return create_element("div", [create_element("p", f"{occupation.code} {occupation.title}"), chart.svg])


def _plot_bars(rows: Sequence[_Row]) -> Element:
    """Return horizontal bars of the counts, with a line over each interval."""
    scale = _BAR_MAX_WIDTH / (max(row.high or row.total for row in rows) or 1)
    marks = []
    for index, row in enumerate(rows):
        y = (index + 0.5) * _BAR_SPACING
        label = shorten(row.title, _MAX_LABEL_LENGTH, placeholder="...")
        tooltip = create_element("title", f"{row.code} {row.title}")
        text_style = {"y": y, "dominant_baseline": "central"}
        bar_size = {"width": round(row.total * scale, 1), "height": _BAR_HEIGHT}
        end = round(_BAR_LEFT + (row.high or row.total) * scale, 1)
        marks += [
            create_element("text", label, x=_BAR_LEFT - _LABEL_MARGIN, text_anchor="end", **text_style),
            create_element("rect", [tooltip], x=_BAR_LEFT, y=y - _BAR_HEIGHT / 2, class_="dot", **bar_size),
            create_element("text", _format_number(row.total), x=end + _LABEL_MARGIN, **text_style),
        ]
        if row.low is not None:
            start = round(_BAR_LEFT + row.low * scale, 1)
            path = f"M{start},{y - 4}v8M{start},{y}H{end}M{end},{y - 4}v8"
            marks.append(create_element("path", d=path, style="stroke: var(--ink); stroke-width: 1.5"))
    return create_element(
        "svg",
        marks,
        viewBox=f"0 0 {_BAR_CHART_WIDTH} {len(rows) * _BAR_SPACING}",
        role="img",
        aria_label="Counts of the largest occupations",
        style="max-width: none; margin-bottom: 1rem",
    )


def _round_up_axis(value: float) -> float:
    """Return the least axis limit from `value` whose tick interval is 1, 2, 4 or 5 times a power of ten."""
    interval = (min(value, 100) or 1) / _TICK_INTERVAL_COUNT
    power = 10 ** math.floor(math.log10(interval))
    return _TICK_INTERVAL_COUNT * next(step * power for step in (1, 2, 4, 5, 10) if step * power >= interval)


def _build_header(has_intervals: bool) -> tuple[str, ...]:
    return ("Code", "Occupation", "Count", *(["95% interval"] if has_intervals else []), "Share")


def _format_row(row: _Row) -> tuple[str, ...]:
    bounds = [_format_number(bound) for bound in (row.low, row.high) if bound is not None]
    intervals = [" to ".join(bounds)] if bounds else []
    share = "" if row.share is None else f"{row.share:.1%}"
    return (row.code or "", row.title, _format_number(row.total), *intervals, share)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
