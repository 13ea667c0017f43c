"""`metier code` and `metier explain`."""

import re
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.errors import MetierError

_PREVIEW_COLUMNS = ("occupation_code", "occupation_title", "occupation_confidence", "occupation_status")


def code(
    source: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="A table or a list of titles; - for standard input.")
    ] = None,
    output: files.Output = None,
    text: Annotated[
        list[str] | None, typer.Option("--text", "-t", metavar="TITLE", help="Code this title, not a file.")
    ] = None,
    taxonomy: coder_options.TaxonomyName = None,
    model: coder_options.ModelFile = None,
    encoder: coder_options.Encoder = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: coder_options.ContextColumn = None,
    level: coder_options.Level = None,
    top: Annotated[int, typer.Option("--top", metavar="K", help="The number of candidates.")] = 1,
    min_confidence: Annotated[
        float | None,
        typer.Option("--min-confidence", metavar="P", help="Give the deepest code that reaches P, or none."),
    ] = None,
    all_levels: Annotated[
        bool, typer.Option("--all-levels", help="Add the code and confidence at every level.")
    ] = False,
    skill_level: Annotated[
        bool, typer.Option("--skill-level", help="Add the skill level of an ISCO-08 or ESCO code.")
    ] = False,
    overrides: coder_options.Overrides = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Give each job title or posting its occupation code."""
    if (source is None) == (text is None):
        raise MetierError("Give either a file to code (- for standard input) or a title with --text.")
    if source and re.fullmatch(r"[^\W\d][^./\\]*", source) and not Path(source).exists():
        raise MetierError(f'There is no file {source}. To code one title, use --text "{source}".')
    import polars as pl

    from metier.coding.batch_runner import CodingRun
    from metier.coding.coder import Coder
    from metier.coding.inputs import HEADER_NAMES, JobColumns
    from metier.coding.predictions import CodingOptions
    from metier.tables import ReadOptions, check_target, open_table, write_table

    inputs = [source, overrides, model, taxonomy]
    check_target(output, inputs=inputs)
    with ExitStack() as stack:
        if source is None:
            # With no file there are no columns to name, so these options hold text, as in `explain`.
            texts_by_column = {"title": text, "description": description, "industry": context}
            table = None
            batches = iter([pl.DataFrame({name: cells for name, cells in texts_by_column.items() if cells})])
            title = description = context = None
        else:
            read_options = ReadOptions(encoding, separator, sheet, header_row)
            expected_names = [*filter(None, (title, description, context)), *HEADER_NAMES]
            table = stack.enter_context(open_table(source, read_options, expected_names=expected_names))
            batches = stack.enter_context(closing(files.iter_batches_with_progress(table, "Coding")))
        first_batch = next(batches)
        columns = JobColumns.find(
            first_batch, title, description, context, source=table.name if table else ""
        )
        coder = Coder.load(model, taxonomy=taxonomy, encoder=encoder, overrides=overrides)
        coding_options = CodingOptions(
            coder.taxonomy.get_level_index(level), top, min_confidence, all_levels, skill_level
        )
        run = CodingRun(coder, columns, coding_options, table.value_labels if table else None)
        write_result = write_table(
            run.code(chain([first_batch], batches)),
            output,
            inputs=inputs,
            escape_formulas=not no_escape_formulas,
            input_table=table,
            preferred_columns=[
                str(columns.title or columns.description),
                *_PREVIEW_COLUMNS,
                *(["occupation_skill_level"] if skill_level else []),
            ],
        )
        if table:
            files.print_messages(run.format_summary())
            files.report_files(table, write_result, run.added_columns)
        else:
            files.report_written(write_result)


def explain(
    title: Annotated[str, typer.Argument(help="A job title.")],
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="The job's description.")] = None,
    context: Annotated[
        str | None, typer.Option("--context", "--industry", metavar="TEXT", help="The industry or workplace.")
    ] = None,
    taxonomy: coder_options.TaxonomyName = None,
    model: coder_options.ModelFile = None,
    encoder: coder_options.Encoder = None,
    level: coder_options.Level = None,
    overrides: coder_options.Overrides = None,
) -> None:
    """Show why a title gets its code."""
    from metier.coding.coder import Coder

    coder = Coder.load(model, taxonomy=taxonomy, encoder=encoder, overrides=overrides)
    print(coder.explain(title, description=description, context=context, level=level))
