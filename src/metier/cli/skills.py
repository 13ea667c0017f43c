"""`metier skills`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.errors import MetierError

_PREVIEW_COLUMNS = ("row", "skill_title", "skill_confidence", "skill_evidence")
_PROGRESS_DELAY_SECONDS = 2
_DOCUMENT_SUFFIXES = (".pdf", ".docx", ".doc", ".rtf")


def skills(
    source: Annotated[
        str | None,
        typer.Argument(metavar="INPUT", help="A table of texts, or one PDF or Word file; - for stdin."),
    ] = None,
    output: files.Output = None,
    text: Annotated[
        list[str] | None, typer.Option("--text", "-t", metavar="TEXT", help="Read this text, not a file.")
    ] = None,
    taxonomy: coder_options.TaxonomyName = None,
    top: Annotated[int | None, typer.Option(metavar="K", help="The most skills for each row.")] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Leave out skills below P.  [default: 0.25]")
    ] = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help='The column of ids; "" for none.')] = None,
    title: coder_options.TitleColumn = None,
    description: Annotated[
        str | None, typer.Option(metavar="COL,COL", help='The other columns of text; "" for none.')
    ] = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Find the skills that each posting, résumé or list states."""
    if (source is None) == (text is None):
        raise MetierError("Give either a file to read (- for standard input) or a text with --text.")
    if source and re.fullmatch(r"[^\W\d][^./\\]*", source) and not Path(source).exists():
        raise MetierError(f'There is no file {source}. To read one text, use --text "{source}".')
    import polars as pl

    from metier.progress import show_progress
    from metier.skills.api import iter_skills
    from metier.skills.columns import HEADER_NAMES, ROW_COLUMN, TextColumns
    from metier.skills.extractor import DEFAULT_MIN_CONFIDENCE, SkillExtractor, check_limits
    from metier.tables import ReadOptions, check_target, open_table, write_table

    min_confidence = DEFAULT_MIN_CONFIDENCE if min_confidence is None else min_confidence
    check_limits(top, min_confidence)
    inputs = [source, taxonomy]
    check_target(output, inputs)
    if source and source.lower().endswith(_DOCUMENT_SUFFIXES):
        text = [_read_document(Path(source))]
    with ExitStack() as stack:
        table = stack.enter_context(
            open_table(
                source if text is None else pl.DataFrame({"text": text}),
                ReadOptions(encoding, separator, sheet, header_row),
                expected_names=[*filter(None, (title, description)), *HEADER_NAMES],
            )
        )
        batches = stack.enter_context(closing(files.iter_batches_with_progress(table, "Reading")))
        first_batch = next(batches)
        columns = TextColumns.find(first_batch, id, title, description, table.name)
        with show_progress(delay_seconds=_PROGRESS_DELAY_SECONDS) as progress:
            extractor = SkillExtractor.load(taxonomy or "soc", progress=progress)
        row_count = matched_row_count = 0

        def iter_counted_skills() -> Iterator[pl.DataFrame]:
            nonlocal matched_row_count
            for batch_skills in iter_skills(extractor, iter_counted_batches(), columns, top, min_confidence):
                matched_row_count += batch_skills[ROW_COLUMN].n_unique()
                yield batch_skills

        def iter_counted_batches() -> Iterator[pl.DataFrame]:
            nonlocal row_count
            for batch in chain([first_batch], batches):
                row_count += batch.height
                yield batch

        written = write_table(
            iter_counted_skills(),
            output,
            inputs=inputs,
            escape_formulas=not no_escape_formulas,
            preferred_columns=_PREVIEW_COLUMNS,
        )
        if text is None:
            files.print_messages(
                f"Found {written.row_count:,} skills in {matched_row_count:,} of {row_count:,} rows, "
                f"from the columns: {', '.join(columns.texts)}."
            )
        files.report_files(table, written)


def _read_document(path: Path) -> str:
    from metier.careers.documents import MAX_DOCUMENT_BYTES, extract_resume_text

    with path.expanduser().open("rb") as file:
        return extract_resume_text(file.read(MAX_DOCUMENT_BYTES + 1), path.name)
