"""`metier train`."""

from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.errors import MetierError


def train(
    output: files.ModelOutput,
    source: Annotated[
        str | None,
        typer.Argument(metavar="[LABELLED]", help="A table of jobs with their correct codes; - for stdin."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="soc|isco|MODEL", help="Adapt this model to the rows, in seconds."),
    ] = None,
    taxonomy: coder_options.TaxonomyName = None,
    levels: Annotated[
        str | None,
        typer.Option(metavar="1,2,4", help="With no taxonomy: the lengths of the prefixes that group codes."),
    ] = None,
    label: coder_options.Label = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: Annotated[
        str | None, typer.Option(metavar="COL", help="A further column to learn from, such as the sector.")
    ] = None,
    drop_unknown: coder_options.DropUnknown = False,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="static, or a Hugging Face model or its directory.")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda", help="Where to fine-tune. auto takes a GPU that works.")
    ] = "auto",
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Similar codes or job moves: source, target, weight.")
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Jobs like those to be coded, for the prior.")
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A model to distil, such as a tuned transformer.")
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="A variant, such as similarity-hard.")
    ] = "default",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, as in epochs=5."),
    ] = None,
    search: Annotated[
        int, typer.Option(metavar="N", min=0, max=1000, help="Try N other loss settings, and keep the best.")
    ] = 0,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Random seed, for reproducible training.")
    ] = 0,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
) -> None:
    """Train a model on labelled jobs or a taxonomy, or adapt one. Run it again to resume a training."""
    from metier.evaluation.api import BUILT_IN_MODELS
    from metier.progress import show_progress
    from metier.tables import ReadOptions, check_writable
    from metier.training.api import train
    from metier.training.card import format_card

    base_path = None if base in BUILT_IN_MODELS else base
    check_writable(output, [source, base_path, taxonomy, graph, unlabelled, teacher])
    if malformed := [setting for setting in settings or () if "=" not in setting]:
        raise MetierError(f'--set takes NAME=VALUE, as in epochs=5; got "{malformed[0]}".')
    checkpoint = output.expanduser().with_name(f"{output.name}.checkpoint")
    with show_progress() as progress:
        coder = train(
            source,
            base=base,
            taxonomy=taxonomy,
            levels=levels,
            label=label,
            title=title,
            description=description,
            context=context,
            drop_unknown=drop_unknown,
            encoder=encoder,
            device=device,
            graph=graph,
            unlabelled=unlabelled,
            teacher=teacher,
            preset=preset,
            settings=dict(setting.split("=", 1) for setting in settings or ()),
            search=search,
            seed=seed,
            checkpoint=checkpoint,
            read_options=ReadOptions(encoding, separator, sheet, header_row),
            progress=progress,
        )
    coder.save(output)
    if base is None:
        checkpoint.unlink(missing_ok=True)
    options = f'--model {output} --context "{context}"' if context else f"--model {output}"
    files.print_messages(format_card(coder.model), f"Saved. Use it with {options}.")
