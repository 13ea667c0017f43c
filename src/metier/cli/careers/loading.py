"""The options that select a careers model and its wages."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metier.cli import files
from metier.errors import MetierError

if TYPE_CHECKING:
    from metier import Careers

Model = Annotated[Path | None, typer.Option(metavar="FILE", help="A model from metier careers train.")]
TaxonomyName = Annotated[str | None, typer.Option("--taxonomy", metavar="T", help="[default: soc]")]
Wages = Annotated[Path | None, typer.Option(metavar="FILE", help="A BLS OEWS file, for pay and employment.")]
Area = Annotated[str | None, typer.Option(metavar="NAME", help="The state or area in the --wages file.")]


def load_careers(
    model: Path | None,
    taxonomy: str | None,
    output: Path | None = None,
    wages: Path | None = None,
    area: str | None = None,
) -> Careers:
    """Check that `output` is not an input, then load the model that the options select."""
    from metier import Careers
    from metier.tables import check_target

    check_target(output, [model, taxonomy, wages])
    if area and not wages:
        raise MetierError("--area chooses among the areas of an OEWS file. Give that file with --wages.")
    careers = Careers.load(model, taxonomy=taxonomy, tell=files.print_messages)
    return careers.with_wages(wages, area=area) if wages else careers
