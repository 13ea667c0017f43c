"""`metier careers train`, `evaluate` and `graph`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from metier.careers.config import DEFAULT_MIN_RATING
from metier.cli import files
from metier.cli.careers.loading import Model, TaxonomyName, load_careers
from metier.errors import MetierError

Source = Annotated[str, typer.Argument(metavar="T", help="soc, isco, an installed name, or a path.")]
MinRating = Annotated[
    float, typer.Option(metavar="X", help="The minimum importance x level / 25 that counts.")
]
Moves = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Observed moves: origin, destination and their number.")
]
Histories = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Work histories: person and each job's title or code.")
]
Map = Annotated[
    Path | None, typer.Option("--map", metavar="FILE", help="Links the moves' codes to the taxonomy's.")
]
Origins = Annotated[Path | None, typer.Option(metavar="FILE", help="Each origin's split: train or test.")]
Count = Annotated[str | None, typer.Option(metavar="COL", help="The column with the number of moves.")]


def train_model(
    source: Source,
    output: files.ModelOutput,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Related pairs: source, target and split.")
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="TuckER's settings: fast, article, or none for no TuckER.")
    ] = "fast",
    loss: Annotated[str | None, typer.Option(metavar="NAME", help="softmax or bce.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="The maximum number of epochs.")] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", min=0.1, help="Stop TuckER after this much CPU time.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="auto|cpu|cuda", help="Where TuckER trains. auto takes a GPU that works."),
    ] = None,
    min_rating: MinRating = DEFAULT_MIN_RATING,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32)] = 0,
    transitions: Moves = None,
    histories: Histories = None,
    mapping: Map = None,
    origins: Origins = None,
    count: Count = None,
    decimal: files.Decimal = None,
) -> None:
    """Train a model on a taxonomy's graph, and on observed moves or work histories if you have some."""
    from metier import Careers, Taxonomy
    from metier.careers.graph import Graph
    from metier.careers.histories import read_histories
    from metier.careers.transitions import TransitionSource, read_transitions
    from metier.progress import show_progress
    from metier.tables import check_writable

    transition_options = _collect_transition_options(transitions, mapping, origins, count, decimal)
    check_writable(output, [source, split, transitions, histories, mapping, origins])
    taxonomy = Taxonomy.load(source)
    if transitions:  # Validate these files before training starts.
        observed = read_transitions(
            TransitionSource(transitions, **transition_options), taxonomy, Graph.from_taxonomy(taxonomy).codes
        )
        origin_count = len(observed.select_origins("train"))
        files.print_messages(f"Learning from {origin_count:,} origins.", *observed.notes)
    if histories:
        people, notes = read_histories(histories)
        files.print_messages(f"Learning from the histories of {len(people):,} people.", *notes)
    tucker = {"loss": loss, "epochs": epochs, "seconds": seconds, "device": device}
    with show_progress() as progress:
        careers = Careers.train(
            taxonomy,
            split=split,
            preset=preset,
            min_rating=min_rating,
            seed=seed,
            progress=progress,
            **tucker,
        )
    if transitions or histories:
        careers = careers.learn(transitions, histories=histories, **transition_options)
    careers.save(output)
    files.print_messages(careers.basis)
    if careers.model.held_out_ranks.height:
        metrics_by_method = careers.evaluate(split="validation").links
        for method, metrics in metrics_by_method.items():
            files.print_messages(f"Validation MRR, {method}: {metrics.mrr}")
    files.print_messages(f"Wrote {output}")


def evaluate_model(
    model: Model = None,
    taxonomy: TaxonomyName = None,
    split: Annotated[str, typer.Option("--on", metavar="SPLIT", help="test or validation.")] = "test",
    transitions: Moves = None,
    histories: Histories = None,
    mapping: Map = None,
    origins: Origins = None,
    count: Count = None,
    decimal: files.Decimal = None,
    as_json: files.AsJson = False,
    report: files.Report = None,
) -> None:
    """Measure a model on held-out related pairs, observed moves and work histories."""
    transition_options = _collect_transition_options(transitions, mapping, origins, count, decimal)
    files.check_report(report, [model, taxonomy, transitions, histories, mapping, origins])
    careers = load_careers(model, taxonomy)
    evaluation = careers.evaluate(
        transitions, histories=histories, split=split.strip().lower(), **transition_options
    )
    if report:
        from metier.reports.careers import write_careers_report

        write_careers_report(evaluation, careers.basis, report)
    files.print_messages(careers.basis)
    files.print_metrics(evaluation, as_json)


def export_graph(
    source: Source,
    output: files.Output = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep only this file's train pairs as related.")
    ] = None,
    min_rating: MinRating = DEFAULT_MIN_RATING,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Write a taxonomy's knowledge graph as triples."""
    from metier import Taxonomy
    from metier.careers.graph import Graph
    from metier.careers.pair_split import PairSplit
    from metier.tables import check_target

    check_target(output, [source, split])
    graph = Graph.from_taxonomy(Taxonomy.load(source), min_rating)
    if split:
        graph = graph.with_related(PairSplit.read(split, graph, 0).train)
    files.write_result(graph.triples, output, no_escape_formulas)
    files.print_messages(f"{graph.triples.height:,} triples about {len(graph.codes):,} occupations.")


def _collect_transition_options(
    transitions: Path | None,
    mapping: Path | None,
    origins: Path | None,
    count: str | None,
    decimal: str | None,
) -> dict[str, Any]:
    transition_options = {"mapping": mapping, "origins": origins, "count": count, "decimal": decimal}
    if any(transition_options.values()) and not transitions:
        raise MetierError(
            "--map, --origins, --count and --decimal describe the file of --transitions. Give it too."
        )
    return transition_options
