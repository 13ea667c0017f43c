"""`metier convert`."""

from pathlib import Path
from typing import Annotated

import typer

from metier.cli import files
from metier.errors import MetierError

# The terminal shows this many of the added columns first: code, title, status and candidates.
_PREFERRED_OUTPUT_COUNT = 4


def convert(
    source: files.Input,
    crosswalks: Annotated[
        list[Path] | None,
        typer.Option(
            "--crosswalk", metavar="FILE", help="A publisher's crosswalk or your own. Repeat to chain."
        ),
    ] = None,
    column: Annotated[str | None, typer.Option(metavar="COL", help="The column of codes.")] = None,
    output: files.Output = None,
    reverse: Annotated[
        bool | None,
        typer.Option("--reverse/--forward", help="The direction of the first crosswalk.", show_default=False),
    ] = None,
    title: Annotated[
        str | None, typer.Option(metavar="COL", help="Job titles, to choose, refine and check targets.")
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="P", help="The confidence that a title or a link needs.  [default: 0.8]"),
    ] = None,
    expand: Annotated[
        bool, typer.Option("--expand", help="Write a row for each target, with weights.")
    ] = False,
    weights: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="Expand by: equal, employment, crosswalk, or a file of sizes."),
    ] = None,
    count: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Expand, and divide this column so that its total is kept."),
    ] = None,
    skill_level: Annotated[
        bool, typer.Option("--skill-level", help="Add the skill level of an ISCO-08 or ESCO target.")
    ] = False,
    scores: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add the targets' scores, such as ISEI, from this table."),
    ] = None,
    decimal: files.Decimal = None,
    level: Annotated[
        str | None, typer.Option(metavar="L", help="Roll up to this level, by name or number.")
    ] = None,
    taxonomy: Annotated[str | None, typer.Option(metavar="T", help="The taxonomy converted to.")] = None,
    source_taxonomy: Annotated[
        str | None, typer.Option(metavar="T", help="The taxonomy converted from.")
    ] = None,
    source_columns: Annotated[
        list[str] | None, typer.Option("--from", metavar="COL", help="The crosswalk's column to start from.")
    ] = None,
    target_columns: Annotated[
        list[str] | None, typer.Option("--to", metavar="COL", help="The crosswalk's column to convert to.")
    ] = None,
    sheets: Annotated[
        list[str] | None,
        typer.Option("--crosswalk-sheet", metavar="NAME", help="The crosswalk's sheet, by name or number."),
    ] = None,
    relation: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help="Use only links of this relation: exact, close, broad, narrow, related."
        ),
    ] = None,
    top: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="Use only links up to this rank.")
    ] = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Convert a column of codes to another taxonomy, or roll it up to a level."""
    from metier.crosswalk.converter import CODE_COLUMNS, ConversionOptions, Converter
    from metier.crosswalk.crosswalk import Crosswalk
    from metier.crosswalk.titles import MIN_CONFIDENCE
    from metier.tables import ReadOptions, check_target, open_table, write_table

    if len(source_columns or ()) != len(target_columns or ()):
        raise MetierError("Give --from and --to together.")
    if not crosswalks and taxonomy is None:
        raise MetierError("Give --crosswalk, or --taxonomy and --level to roll codes up.")
    inputs = [source, *(crosswalks or ()), weights, scores, taxonomy, source_taxonomy]
    check_target(output, inputs=inputs)
    options = ConversionOptions(
        column=column,
        title=title,
        expand=expand,
        weights=weights,
        count=count or (),
        min_confidence=MIN_CONFIDENCE if min_confidence is None else min_confidence,
        decimal=decimal,
        skill_level=skill_level,
        scores=scores,
    )
    crosswalk = Crosswalk.load(
        *(crosswalks or ()),
        reverse=reverse,
        taxonomy=taxonomy,
        source_taxonomy=source_taxonomy,
        level=level,
        columns=list(zip(source_columns or (), target_columns or (), strict=True)),
        relations=relation or (),
        top=top,
        sheets=sheets or (),
    )
    expected_names = [*([column] if column else CODE_COLUMNS), *filter(None, [title]), *options.count]
    read_options = ReadOptions(encoding, separator, sheet, header_row)
    with open_table(source, read_options, expected_names=expected_names) as table:
        converter = Converter(
            crosswalk,
            options,
            table.iter_batches,
            table.columns,
            table_name=table.name,
            first_row=table.first_row,
            value_labels=table.value_labels,
            forward_option="--forward",
        )
        preferred_outputs = [
            *converter.output_columns[:_PREFERRED_OUTPUT_COUNT],
            *converter.attribute_columns,
        ]
        write_result = write_table(
            converter.convert_batches(files.iter_batches_with_progress(table, "Converting")),
            output,
            inputs=inputs,
            escape_formulas=not no_escape_formulas,
            input_table=table,
            preferred_columns=[converter.input_columns.code, *options.count, *preferred_outputs],
        )
        files.report_files(table, write_result, converter.output_columns)
    files.print_messages(*converter.format_summary())
