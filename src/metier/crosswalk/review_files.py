"""Reading and writing review tables in every format, without overwriting a reviewer's work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from metier.crosswalk import skos, sssom
from metier.crosswalk.layouts import HEADER_NAMES
from metier.crosswalk.review_format import (
    COMPUTED_COLUMNS,
    PAIR_COLUMNS,
    REVIEW_COLUMNS,
    parse_verdicts,
    to_review,
)
from metier.errors import MetierError
from metier.storage import write_atomically
from metier.tables import check_target, open_table, strip_cells, to_polars, write_table
from metier.tables.excel import list_sheet_names
from metier.taxonomy.taxonomy import Taxonomy


class TextCells(NamedTuple):
    """A table of strings, with its name and the number of its first row for messages."""

    cells: pl.DataFrame
    name: str
    first_row: int


def to_text_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` as stripped strings, with the whitespace in its column names collapsed."""
    cells = strip_cells(frame)
    names = {name: " ".join(name.split()) for name in cells.columns}
    return cells.rename(names) if len(set(names.values())) == len(names) else cells


def read_text_cells(source: Any, *, frame_name: str = "the table") -> TextCells:
    """Read a table file, a Turtle file, or a frame, which messages call `frame_name`."""
    if isinstance(source, str | Path) and get_export_format(Path(source)) == "turtle":
        path = Path(source).expanduser()
        return TextCells(skos.read_turtle(path), path.name, first_row=1)
    expected_names = [*PAIR_COLUMNS, "verdict", *HEADER_NAMES]
    with open_table(source, expected_names=expected_names, frame_name=frame_name) as table:
        return TextCells(to_text_cells(table.read()), table.name, table.first_row)


def parse_review(cells: pl.DataFrame, *, require_verdict_column: bool = False) -> pl.DataFrame | None:
    """Return `to_review` of `cells`, which may also be Metier's SSSOM export."""
    if sssom.is_sssom_review(cells):
        cells = sssom.parse_sssom(cells)
    return to_review(cells, require_verdict_column=require_verdict_column)


def read_review(source: Any) -> pl.DataFrame:
    """Return the review table in the file or frame `source`, with the `decision` of `parse_verdicts`."""
    cells, name, first_row = read_text_cells(source)
    review = parse_review(cells)
    if review is None:
        raise MetierError(f"{name} is not an alignment: it needs source_code, target_code and verdict.")
    return parse_verdicts(review, name, first_row)


def get_export_format(path: Path) -> Literal["sssom", "turtle"] | None:
    """Return the format that the suffix of `path` selects, or None for an ordinary table."""
    name = path.name.lower()
    if name.endswith((".sssom.tsv", ".sssom")):
        return "sssom"
    return "turtle" if name.endswith(".ttl") else None


def write_review(table: Any, path: Path, source: Taxonomy, target: Taxonomy) -> None:
    """Replace `path` with the review `table`, whose codes are of `source` and `target`."""
    export_format = get_export_format(path)
    if export_format is None:
        write_table(to_polars(table), path)
        return
    format_review = sssom.format_sssom if export_format == "sssom" else skos.format_turtle
    text = format_review(read_review(table), source, target)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def check_review_output(output: Path, known: Sequence[Path], inputs: Sequence[str | Path]) -> bool:
    """Check that `output` may be replaced, and return whether the run must first read verdicts from it.

    Args:
        output: The file to write.
        known: The files of verdicts that the run reads anyway.
        inputs: The run's other inputs.

    Raises:
        MetierError: `output` is an input, or has content that the run cannot preserve.
    """
    export_format = get_export_format(output)
    is_known = output.exists() and any(path.exists() and output.samefile(path) for path in known)
    # `check_target` rejects an export's suffix, but must still check its directory.
    check_target(output.with_suffix(".tsv") if export_format else output, inputs)
    if not (output.is_file() and output.stat().st_size):
        return False
    if export_format and not is_known and (known or export_format == "turtle"):
        return False  # It was exported from a review that is stored elsewhere.
    cells = read_text_cells(output).cells
    review = parse_review(cells)
    if is_known and (review is None or export_format == "turtle"):
        raise MetierError(f"{output} is also an input. Choose another output file.")
    has_unreadable_verdicts = review is None and any("verdict" in name.lower() for name in cells.columns)
    if len(list_sheet_names(output)) > 1 or has_unreadable_verdicts:
        raise MetierError(
            f"{output} has other sheets or columns, which would be lost. Choose another output file."
        )
    if review is None or is_known:
        return False
    generated_columns = {*REVIEW_COLUMNS, *COMPUTED_COLUMNS} - {"verdict", "note"}
    return any(column.count() for column in review if column.name not in generated_columns)
