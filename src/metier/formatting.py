"""Results as plain text and as JSON values."""

from typing import Any, NamedTuple

_MAX_CELL_WIDTH = 42


class TextTable(NamedTuple):
    """A table of formatted cells, for the terminal and for HTML reports.

    Attributes:
        header: The column headings.
        rows: The cells of each row.
        text_column_count: Number of leading columns that are left-aligned. The others hold numbers.
    """

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_column_count: int = 1

    def __str__(self) -> str:
        lines = [[_truncate_cell(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(self._format_line(line, widths) for line in lines)

    def _format_line(self, cells: list[str], widths: list[int]) -> str:
        padded_cells = (
            cell.ljust(width) if index < self.text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  ".join(padded_cells).rstrip()


def _truncate_cell(cell: str) -> str:
    return cell if len(cell) <= _MAX_CELL_WIDTH else f"{cell[: _MAX_CELL_WIDTH - 3]}..."


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows" for a `noun` with a regular plural."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def to_json_value(value: Any, *, decimals: int | None = None) -> Any:
    """Convert nested named tuples, dictionaries and lists to JSON values, with floats rounded to `decimals`.

    A named tuple's field names become keys, so a test must pin those of any type that is written out.
    """
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(key): to_json_value(item, decimals=decimals) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_value(item, decimals=decimals) for item in value]
    if isinstance(value, float) and decimals is not None:
        return round(value, decimals)
    return value
