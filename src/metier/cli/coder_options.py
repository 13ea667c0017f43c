"""The options that choose a coder and its input columns."""

from pathlib import Path
from typing import Annotated

import typer

TaxonomyName = Annotated[
    str | None,
    typer.Option("--taxonomy", metavar="T", help="soc, isco, an installed name, or a file or directory."),
]
ModelFile = Annotated[
    Path | None, typer.Option("--model", metavar="FILE", help="A saved model, instead of the built-in one.")
]
Encoder = Annotated[
    str | None,
    typer.Option(
        "--encoder",
        metavar="NAME",
        help="static (the default), english, multilingual, a Hugging Face name or a directory.",
    ),
]
TitleColumn = Annotated[str | None, typer.Option("--title", metavar="COL", help="The column of job titles.")]
DescriptionColumn = Annotated[
    str | None, typer.Option("--description", metavar="COL", help='The column of descriptions; "" for none.')
]
ContextColumn = Annotated[
    str | None,
    typer.Option("--context", "--industry", metavar="COL", help='The industry or workplace; "" for none.'),
]
Label = Annotated[
    str | None, typer.Option("--label", metavar="COL", help='The column of correct codes; "code" by default.')
]
DropUnknown = Annotated[
    bool, typer.Option("--drop-unknown", help="Skip and count the rows whose label is not a known code.")
]
Level = Annotated[
    str | None,
    typer.Option("--level", metavar="L", help="The level, by name or by number from 1 at the top."),
]
Overrides = Annotated[
    Path | None, typer.Option("--overrides", metavar="FILE", help="A table of titles and their fixed codes.")
]
