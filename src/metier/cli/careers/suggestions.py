"""`metier careers moves`, `path` and `links`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metier.cli import files
from metier.cli.careers.loading import Area, Model, TaxonomyName, Wages, load_careers

if TYPE_CHECKING:
    import polars as pl

    from metier import Careers

# Below this confidence, the coder's other candidates are shown.
_UNCERTAIN_CONFIDENCE = 0.5

Occupation = Annotated[str, typer.Argument(help="A job title or a code.")]
Top = Annotated[int, typer.Option(metavar="K", min=1, help="How many for each occupation.")]
HigherPay = Annotated[
    bool, typer.Option("--higher-pay", help="Only moves that raise median pay by 5% or more.")
]
MaxZoneRise = Annotated[
    int | None, typer.Option(metavar="N", help="Only moves to at most N job zones more preparation.")
]
NoBarriers = Annotated[bool, typer.Option("--no-barriers", help="Leave out moves that have a barrier.")]


def suggest_moves(
    occupation: Occupation,
    output: files.Output = None,
    model: Model = None,
    taxonomy: TaxonomyName = None,
    top: Top = 10,
    into: Annotated[bool, typer.Option("--into", help="Who could move into the occupation.")] = False,
    by: Annotated[
        str,
        typer.Option(
            metavar="WHAT",
            help="advice: reachable jobs that keep or raise pay. likelihood: the moves that people make. "
            "similarity: of the work alone.",
        ),
    ] = "advice",
    higher_pay: HigherPay = False,
    max_zone_rise: MaxZoneRise = None,
    no_barriers: NoBarriers = False,
    wages: Wages = None,
    area: Area = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Suggest moves from an occupation, with reasons, what to learn, pay and barriers."""
    careers = load_careers(model, taxonomy, output, wages, area)
    code = _resolve_occupation(careers, occupation)
    moves = careers.moves(
        code,
        top=top,
        into=into,
        by=by.strip().lower(),
        higher_pay=higher_pay,
        max_zone_rise=max_zone_rise,
        barriers=not no_barriers,
    )
    if moves.is_empty():
        hint = (
            " For moves that pay less or need more training, add --by similarity." if by == "advice" else ""
        )
        files.print_messages(f"No move passes the filters.{hint}")
    _print_moves(moves, "source" if into else "target", output, no_escape_formulas)
    _print_basis(careers, code)


def find_path(
    start: Occupation,
    end: Occupation,
    output: files.Output = None,
    model: Model = None,
    taxonomy: TaxonomyName = None,
    higher_pay: HigherPay = False,
    max_zone_rise: MaxZoneRise = None,
    no_barriers: NoBarriers = False,
    wages: Wages = None,
    area: Area = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Find the easiest sequence of moves from one occupation to another."""
    careers = load_careers(model, taxonomy, output, wages, area)
    start_code = _resolve_occupation(careers, start)
    end_code = _resolve_occupation(careers, end)
    moves = careers.path(
        start_code, end_code, higher_pay=higher_pay, max_zone_rise=max_zone_rise, barriers=not no_barriers
    )
    _print_moves(moves, "target", output, no_escape_formulas)
    _print_basis(careers, start_code, end_code)


def suggest_links(
    output: files.Output = None,
    model: Model = None,
    taxonomy: TaxonomyName = None,
    top: Top = 10,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """List the likeliest related pairs that the taxonomy does not list."""
    careers = load_careers(model, taxonomy, output)
    terminal_columns = ["source_title", "target_title", "score", "jaccard"]
    files.write_result(careers.links(top=top), output, no_escape_formulas, terminal_columns)
    files.print_messages(f"{careers.basis} These pairs are hypotheses.")


def write_flat_table(table: pl.DataFrame, output: Path | None, no_escape_formulas: bool) -> None:
    """Write `table` with each list joined into one cell."""
    import polars as pl

    flat_table = table.with_columns(pl.col(pl.List(pl.String)).list.join(" | "))
    files.write_result(flat_table, output, no_escape_formulas)


def _resolve_occupation(careers: Careers, occupation: str) -> str:
    match = careers.find(occupation)
    confidence_text = "" if match.confidence is None else f", confidence {match.confidence:.2f}"
    files.print_messages(f"{match.title} ({match.code}){confidence_text}")
    if match.confidence is not None and match.confidence < _UNCERTAIN_CONFIDENCE:
        files.print_messages(f"That is uncertain. You may mean: {'; '.join(match.others)}.")
    return match.code


def _print_moves(moves: pl.DataFrame, side: str, output: Path | None, no_escape_formulas: bool) -> None:
    from metier.careers.formatting import format_moves

    if output is None and sys.stdout.isatty():
        print(format_moves(moves, side))
    else:
        write_flat_table(moves, output, no_escape_formulas)


def _print_basis(careers: Careers, *codes: str) -> None:
    source = careers.select_source(*codes)
    if source is not careers:
        files.print_messages(f"{careers.taxonomy.name} has no profile of this occupation, so soc answers.")
    files.print_messages(source.basis)
    if careers.taxonomy.name == "soc":
        step = (
            "add --taxonomy onet"
            if "onet" in careers.taxonomy.installed()
            else "run `metier taxonomy install onet`, then add --taxonomy onet"
        )
        files.print_messages(f"Job zones and the graph model come with O*NET. For them, {step}")
    files.print_messages(
        "These are suggestions: they know nothing of local jobs and rules. "
        "To start from a person's own skills, use `metier careers match`."
    )
