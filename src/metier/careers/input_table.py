"""Validation of the user's tables of related pairs, observed moves, origins, jobs and wages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables import NO_OPTIONS, ReadOptions, find_column, open_table, strip_cells
from metier.tables.columns import normalize_name

ORIGIN_NAMES = ("origin", "source", "from", "origin code", "source code", "from code")
DESTINATION_NAMES = ("destination", "target", "to", "destination code", "target code", "to code")
_SPLITS_BY_NAME = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}
_MAX_COLUMNS_SHOWN = 40


class InputTable(NamedTuple):
    """A table's non-empty rows as stripped text, with their numbers in `row`, and its `name` in messages."""

    frame: pl.DataFrame
    name: str
    notes: Sequence[str] = ()

    @classmethod
    def read(
        cls, source: Any, content: str, expected_names: Sequence[str] = (), options: ReadOptions = NO_OPTIONS
    ) -> InputTable:
        """Read a file or frame, and raise `MetierError` if it has no rows.

        Args:
            source: A path or a frame.
            content: What the rows are, for the name of a frame in messages.
            expected_names: Column names that identify the header.
            options: How to read a file.
        """
        with open_table(
            source, options, expected_names=expected_names, frame_name=f"The table of {content}"
        ) as table:
            frame = strip_cells(table.read())
        frame = frame.drop("row", strict=False).with_row_index("row", table.first_row)
        frame = frame.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))
        if frame.is_empty():
            raise MetierError(f"{table.name} has no rows.")
        return cls(frame, table.name, table.notes)

    def find_column(self, names: Sequence[str]) -> str | None:
        """Return the column that matches the earliest of `names`, or None."""
        for name in names:
            column = find_column(
                self.frame.columns, None, names=[name], option=None, source=self.name, required=False
            )
            if column:
                return column
        return None

    def require_column(self, names: Sequence[str]) -> str:
        """Return the result of `find_column`, or raise `MetierError` if it is None."""
        column = self.find_column(names)
        if column is None:
            columns = format_items(self.frame.drop("row").columns, _MAX_COLUMNS_SHOWN)
            raise MetierError(f'{self.name} has no column "{names[0]}". Its columns are: {columns}.')
        return column

    def select_columns(self, names_by_alias: Mapping[str, Sequence[str]]) -> pl.DataFrame:
        """Return `row` and, under each alias, the column of its names. An empty cell is an error."""
        columns = {}
        for alias, names in names_by_alias.items():
            column = self.require_column(names)
            self.raise_for_rows(self.frame.filter(pl.col(column).is_null()), f'"{column}" is empty')
            columns[alias] = column
        return self.frame.select("row", **columns)

    def select_with_split(self, names_by_alias: Mapping[str, Sequence[str]]) -> pl.DataFrame:
        """Return the result of `select_columns`, with `split` normalised to train, validation or test."""
        rows = self.select_columns({**names_by_alias, "split": ("split",)})
        splits = {name: _SPLITS_BY_NAME.get(normalize_name(name)) for name in rows["split"].unique()}
        rows = rows.with_columns(pl.col("split").replace_strict(splits, return_dtype=pl.String))
        invalid_rows = rows.filter(pl.col("split").is_null())
        self.raise_for_rows(invalid_rows, "the split is not train, validation or test")
        return rows

    def raise_for_rows(self, invalid_rows: pl.DataFrame, cause: str) -> None:
        """Raise `MetierError` with `cause` and the numbers of `invalid_rows`, unless there are none."""
        if invalid_rows.height:
            noun = "rows" if invalid_rows.height > 1 else "row"
            raise MetierError(f"{self.name}, {noun} {format_items(invalid_rows['row'])}: {cause}.")
