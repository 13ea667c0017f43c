"""`metier tabulate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.errors import MetierError


def tabulate(
    source: files.Input,
    output: files.Output = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL", help="Group by this column; repeatable. Dates: COL:month, :quarter, :year."
        ),
    ] = None,
    level: coder_options.Level = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="The column of survey weights.")] = None,
    repost_key: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Count rows once if they agree in these columns; repeatable."),
    ] = None,
    audit: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A checked random sample, to correct the counts and add intervals."
        ),
    ] = None,
    draw_audit: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Write a random sample of all rows to check.")
    ] = None,
    audit_size: Annotated[int, typer.Option(metavar="N", min=1, help="The rows in that sample.")] = 400,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Another seed draws another sample.")] = 0,
    report: files.Report = None,
    date_order: Annotated[
        str | None, typer.Option(metavar="ORDER", help="dmy, mdy or ymd, for dates such as 01/02/2024.")
    ] = None,
    decimal: files.Decimal = None,
    code: Annotated[
        str | None,
        typer.Option("--code", metavar="COL", help="The column of codes; occupation_code by default."),
    ] = None,
    taxonomy: coder_options.TaxonomyName = None,
    model: coder_options.ModelFile = None,
    encoder: coder_options.Encoder = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: coder_options.ContextColumn = None,
    overrides: coder_options.Overrides = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Count rows by occupation, and correct the counts with an audit sample."""
    from metier.datasets import CHECKED_CODE_COLUMN
    from metier.tables import ReadOptions, check_target, open_table, write_table
    from metier.tabulation.audit import check_audit, read_audit
    from metier.tabulation.config import TabulationConfig
    from metier.tabulation.counting import AuditSampler, count_rows, list_expected_names
    from metier.tabulation.results import Tabulation

    config = TabulationConfig(
        by=by or (),
        level=level,
        weight=weight,
        repost_key=repost_key or (),
        date_order=date_order,
        decimal=decimal,
        code=code,
        model=model,
        taxonomy=taxonomy,
        encoder=encoder,
        overrides=overrides,
        title=title,
        description=description,
        context=context,
    )
    inputs = [source, audit, overrides, model, taxonomy]
    check_target(output, inputs=inputs)
    check_target(draw_audit, inputs=inputs)
    files.check_report(report, inputs)
    _check_audit_paths(audit, draw_audit, output)
    if audit:
        check_audit(audit)  # Fails before the slow pass over the input.
    sampler = AuditSampler(audit_size, seed) if draw_audit else None
    read_options = ReadOptions(encoding, separator, sheet, header_row)
    with open_table(source, read_options, expected_names=list_expected_names(config)) as table:
        with closing(files.iter_batches_with_progress(table, "Counting")) as frames:
            counts = count_rows(table, config, sampler, frames)
        tabulation = Tabulation(counts, read_audit(audit, counts) if audit else None)
        files.write_result(tabulation.build_table(), output, no_escape_formulas)
        files.print_messages(*tabulation.describe())
        if sampler:
            write_result = write_table(
                sampler.build_table(), draw_audit, escape_formulas=not no_escape_formulas, input_table=table
            )
            files.print_messages(
                f"Drew {write_result.row_count:,} of the {counts.row_count:,} rows. Put each row's right "
                f"code in {CHECKED_CODE_COLUMN}, or none if no code fits. "
                f"Then tabulate with --audit {draw_audit}."
            )
            files.report_written(write_result)
        if report:
            from metier.reports.tabulation import write_tabulation_report

            write_tabulation_report(tabulation, report)
        files.report_files(table)


def _check_audit_paths(audit: Path | None, draw_audit: Path | None, output: Path | None) -> None:
    if "-" in (str(audit), str(draw_audit)):
        raise MetierError("`audit` and `draw_audit` take the name of a file, not -.")
    if draw_audit and draw_audit.expanduser().exists():
        raise MetierError(
            f"{draw_audit} exists, and may hold a checker's work. Name another file, or remove it."
        )
    if draw_audit and output and draw_audit.expanduser().resolve() == output.expanduser().resolve():
        raise MetierError(f"`output` and `draw_audit` are both {output}. Name two files.")
