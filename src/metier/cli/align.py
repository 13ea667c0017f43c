"""`metier align`."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metier.cli import files
from metier.errors import MetierError, format_items

if TYPE_CHECKING:
    import polars as pl

_PREFERRED_COLUMNS = ("source_title", "target_title", "rank", "confidence", "relation")


def align(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A taxonomy: soc, an installed name or a path.")
    ],
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="The taxonomy to find its counterparts in.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A table, .sssom.tsv or .ttl. Verdicts already in it are kept.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="The number of candidates per source.")] = 5,
    known: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A result with verdicts filled in, or a crosswalk. May be repeated."
        ),
    ] = None,
    unmatched: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the targets that nothing maps to.")
    ] = None,
    source_level: Annotated[str | None, typer.Option(metavar="L", help="Align the source's groups.")] = None,
    target_level: Annotated[
        str | None, typer.Option(metavar="L", help="Align to the target's groups.")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="default, sbert, bert-mean, bert-cls, fasttext-labels or fasttext-descriptions. "
            "Repeat to pool their proposals, or to compare them.",
        ),
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="E", help="A sentence encoder: a Hugging Face name or a directory.")
    ] = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="A .vec file for fastText.")] = None,
    gold: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score against this crosswalk or reviewed table.")
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="Score on 20% of --gold, without and with the rest known.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="The confidence for precision and recall.")
    ] = None,
    report: files.Report = None,
    as_json: files.AsJson = False,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Propose links between two taxonomies, for people to confirm."""
    from metier.alignment.aligner import Aligner, pool
    from metier.crosswalk.review_files import check_review_output, get_export_format
    from metier.tables import check_target

    if gold is None and (split or report or as_json or threshold is not None):
        raise MetierError("--split, --threshold, --report and --json are for scoring. Give --gold too.")
    known = [path.expanduser() for path in known or ()]
    output = None if output is None or str(output) == "-" else output.expanduser()
    inputs: list[str | Path] = [source, target, *filter(None, [gold, vectors])]
    check_target(unmatched, [*inputs, *known])
    files.check_report(report, [*inputs, *known])
    if output and unmatched and output.resolve() == unmatched.expanduser().resolve():
        raise MetierError("-o and --unmatched name the same file.")
    verdict_paths = [*known, output] if output and check_review_output(output, known, inputs) else known
    first_method, *other_methods = dict.fromkeys(name.strip().lower() for name in method or ["default"])
    aligner = Aligner.load(
        source,
        target,
        source_level=source_level,
        target_level=target_level,
        method=first_method,
        encoder=encoder,
        vectors=vectors,
    )
    aligners = [aligner, *(replace(aligner, method=name) for name in other_methods)]
    if sys.stderr.isatty():
        files.print_messages("Comparing the taxonomies. The first run with each can take a minute.")
    if gold:
        from metier.alignment.evaluation import evaluate_alignment
        from metier.alignment.summary import format_summary
        from metier.reports.alignment import write_alignment_report

        evaluation = evaluate_alignment(aligners, gold, known=known or None, split=split, threshold=threshold)
        if report:
            write_alignment_report(evaluation, report)
        files.print_metrics(evaluation, as_json, format_summary)
        if not (output or unmatched):
            return
    table = (
        pool(aligners, verdict_paths, top=top) if other_methods else aligner.propose(verdict_paths, top=top)
    )
    if output and (export_format := get_export_format(output)):
        aligner.write(table, output)
        if export_format == "turtle":
            files.print_messages(
                "SKOS asserts its links, so the file has only the accepted and the sure ones."
            )
    elif output or not gold:
        files.write_result(table, output, no_escape_formulas, _PREFERRED_COLUMNS)
    unmatched_targets = aligner.unmatched(table)
    if unmatched:
        files.write_result(unmatched_targets, unmatched, no_escape_formulas)
    messages = _summarize_proposals(table)
    if unmatched_targets.height:
        hint = "" if unmatched else " --unmatched FILE lists them."
        messages.append(
            f"Nothing maps to {unmatched_targets.height:,} of the {len(aligner.target):,} targets.{hint}"
        )
    files.print_messages(*messages)


def _summarize_proposals(table: pl.DataFrame) -> list[str]:
    """Return lines with the number of sources of each status, and of the verdicts in `table`."""
    counts = Counter(table.unique(["source_code", "status"])["status"])
    lines = [
        f"Sources: {counts['sure']:,} sure, {counts['review']:,} to review, "
        f"{counts['no_match']:,} with no match."
    ]
    if verdict_count := table["verdict"].count():
        lines.append(f"Verdicts kept: {verdict_count:,}.")
    if unaligned_pairs := table.filter(status="not_aligned")["source_code", "target_code"].rows():
        examples = format_items((f"{source} to {target}" for source, target in unaligned_pairs), 3)
        lines.append(f"Kept as not_aligned, since a code is unknown or of another level: {examples}.")
    return lines
