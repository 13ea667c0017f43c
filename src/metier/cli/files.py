"""The options, progress bar and messages that commands share for their input and output files."""

import json
import sys
from collections.abc import Callable, Generator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metier.cli.flags import substitute_flags
from metier.errors import MetierError

if TYPE_CHECKING:
    import polars as pl

    from metier.tables import Table, WriteResult

Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT", help="A CSV, TSV, Excel, Parquet, JSON Lines, Stata, SPSS or text file; - for stdin."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="The file to write. Its extension sets the format."),
]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
Report = Annotated[
    Path | None,
    typer.Option("--report", metavar="OUT.html", help="Write the figures as a web page."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Decimal = Annotated[
    str | None, typer.Option("--decimal", metavar="MARK", help='The decimal mark of the counts: "." or ",".')
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The input's encoding, such as cp1252.")
]
Separator = Annotated[
    str | None,
    typer.Option("--separator", metavar="CHAR", help='The column separator, such as ";" or tab.'),
]
Sheet = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="The workbook's sheet, by name or number.")
]
HeaderRow = Annotated[
    int | None,
    typer.Option("--header-row", metavar="N", help="The row with the column names, from 1; 0 for none."),
]
NoEscapeFormulas = Annotated[
    bool,
    typer.Option("--no-escape-formulas", help="Put no apostrophe before CSV cells that a spreadsheet runs."),
]


def iter_batches_with_progress(table: Table, description: str = "Reading") -> Generator[pl.DataFrame]:
    """Yield the table's batches. If there are several and stderr is a terminal, show a progress bar."""
    batches = table.iter_batches()
    first = next(batches)
    batches = chain([first], batches)
    if table.fraction_read >= 1 or not sys.stderr.isatty():
        yield from batches
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=1.0)
        row_count = 0
        for batch in batches:
            yield batch
            row_count += batch.height
            progress.update(
                task, completed=table.fraction_read, description=f"{description}: {row_count:,} rows"
            )


def check_report(report: Path | None, inputs: Sequence[str | Path | None]) -> None:
    """Raise `MetierError` unless `report` is None, or a writable HTML file that is none of `inputs`."""
    from metier.tables import check_writable

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise MetierError(f"The report is a web page. End its name with .html, as in {report.stem}.html.")
    check_writable(report, inputs)


def print_metrics(result: Any, as_json: bool, describe: Callable[[Any], str] = str) -> None:
    """Print `result.to_dict()` as JSON, or else `describe(result)`."""
    print(json.dumps(result.to_dict(), indent=2) if as_json else describe(result))


def print_messages(*lines: str) -> None:
    """Print `lines` to standard error."""
    for line in lines:
        print(substitute_flags(line), file=sys.stderr)


def report_files(table: Table, written: WriteResult | None = None, added: Sequence[str] = ()) -> None:
    """Print the assumptions about `table`, the columns renamed for `added`, and the escaped cells."""
    from metier.tables import resolve_name_conflicts

    print_messages(*table.notes)
    if renames := list(resolve_name_conflicts(table.columns, added).items()):
        others = f", and {len(renames) - 1} more likewise" if len(renames) > 1 else ""
        print_messages(f"The input's own column {renames[0][0]} is kept as {renames[0][1]}{others}.")
    if written:
        report_written(written)


def write_result(
    frame: pl.DataFrame, output: Path | None, no_escape_formulas: bool, show: Sequence[str] = ()
) -> None:
    """Write a table that is not a copy of the input's rows."""
    from metier.tables import write_table

    report_written(write_table(frame, output, escape_formulas=not no_escape_formulas, preferred_columns=show))


def report_written(written: WriteResult) -> None:
    """Print the number of cells that were escaped, if any."""
    if written.escaped_count:
        cells = "1 cell" if written.escaped_count == 1 else f"{written.escaped_count:,} cells"
        print_messages(
            f"Put an apostrophe before {cells} that a spreadsheet would run as a formula. "
            "--no-escape-formulas turns this off."
        )
