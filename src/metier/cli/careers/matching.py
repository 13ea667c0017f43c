"""`metier careers match`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metier.cli import coder_options, files
from metier.cli.careers.loading import Area, Model, TaxonomyName, Wages, load_careers
from metier.cli.careers.suggestions import HigherPay, MaxZoneRise, NoBarriers, write_flat_table
from metier.errors import MetierError

if TYPE_CHECKING:
    import polars as pl


def match_people(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="INPUT",
            help="A résumé (text, .docx or PDF), a table of jobs, or skills with commas; - for stdin.",
        ),
    ] = None,
    output: files.Output = None,
    text: Annotated[
        str | None, typer.Option("--text", "-t", metavar="TEXT", help="Match this text, not a file.")
    ] = None,
    model: Model = None,
    taxonomy: TaxonomyName = None,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="How many for each person.")] = 10,
    higher_pay: HigherPay = False,
    max_zone_rise: MaxZoneRise = None,
    no_barriers: NoBarriers = False,
    wages: Wages = None,
    area: Area = None,
    person: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that tells people apart.")
    ] = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    skills: Annotated[
        str | None, typer.Option(metavar="COL", help='The column of skills; "" for none.')
    ] = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Find the occupations that fit a résumé, a list of skills or a work history."""
    from metier.tables import check_target

    selected_input = _select_input(source, text)
    check_target(output, [source] if isinstance(selected_input, Path) else [])
    careers = load_careers(model, taxonomy, output, wages, area)
    matches = careers.match(
        selected_input,
        top=top,
        higher_pay=higher_pay,
        max_zone_rise=max_zone_rise,
        barriers=not no_barriers,
        person=person,
        title=title,
        description=description,
        skills=skills,
        tell=files.print_messages,
        encoding=encoding,
        separator=separator,
        sheet=sheet,
        header_row=header_row,
    )
    if matches.is_empty():
        files.print_messages("No occupation passes the filters.")
    if output is None and sys.stdout.isatty():
        _print_matches(matches)
    else:
        write_flat_table(matches, output, no_escape_formulas)
    files.print_messages(
        "These are suggestions: they know only what the input states, and no local jobs or rules."
    )


def _select_input(source: str | None, text: str | None) -> str | Path:
    """Return a text or a path. An argument that has a comma, and names no file, is a list of skills."""
    if text is not None and source is None:
        return text
    if source is None or text is not None:
        raise MetierError("Give either a file as INPUT, or a résumé or skills with --text.")
    if source == "-" or Path(source).exists() or source.startswith("~/"):
        return Path(source)
    if "," not in source or source.lower().endswith((".pdf", ".docx", ".txt", ".csv", ".xlsx")):
        raise MetierError(f"There is no file {source}. To match a text, give it with --text.")
    return source


def _print_matches(matches: pl.DataFrame) -> None:
    from metier.careers.formatting import format_moves, replace_control_characters

    has_several_people = matches["person"].n_unique() > 1
    for (person,), rows in matches.group_by("person", maintain_order=True):
        latest_job = rows["source_title"][0] or "none recognised"
        prefix = f"Person {person}. " if has_several_people else ""
        print(replace_control_characters(f"{prefix}Latest job: {latest_job}"))
        print(format_moves(rows, "target"))
