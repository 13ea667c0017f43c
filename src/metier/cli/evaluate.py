"""`metier evaluate` and `metier calibrate`."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.cli.flags import substitute_flags
from metier.errors import MetierError

LabelledInput = Annotated[
    str, typer.Argument(metavar="LABELLED", help="A table of jobs with their right codes; - for stdin.")
]
Weight = Annotated[str | None, typer.Option("--weight", metavar="COL", help="The column of survey weights.")]
Split = Annotated[
    str | None,
    typer.Option("--split", metavar="NAME", help='Use the rows with this in their "split" column.'),
]


def evaluate(
    labelled: LabelledInput,
    taxonomy: coder_options.TaxonomyName = None,
    model: coder_options.ModelFile = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="soc|isco|MODEL", help="Compare with this model on the same rows."),
    ] = None,
    encoder: coder_options.Encoder = None,
    label: coder_options.Label = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: coder_options.ContextColumn = None,
    weight: Weight = None,
    split: Split = None,
    drop_unknown: coder_options.DropUnknown = False,
    level: coder_options.Level = None,
    overrides: coder_options.Overrides = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Count rows as accepted from P on; 0.5 by default.")
    ] = None,
    target_accuracy: Annotated[
        float, typer.Option(metavar="A", help="Find the threshold that gives this accuracy.")
    ] = 0.9,
    as_json: files.AsJson = False,
    report: files.Report = None,
    audit: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Write a random sample of accepted rows to check. Needs no labels."),
    ] = None,
    audit_size: Annotated[int, typer.Option(metavar="N", min=1, help="The rows in that sample.")] = 200,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Another seed draws another sample.")] = 0,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Measure a coder's accuracy and confidence on labelled rows, or draw rows to check."""
    from metier.coding.coder import Coder
    from metier.datasets import CHECKED_CODE_COLUMN, ColumnSpec, open_source, read_dataset
    from metier.evaluation.api import BUILT_IN_MODELS, load_reference_coder
    from metier.evaluation.audit import has_outputs, sample_accepted_rows
    from metier.evaluation.scoring import evaluate_dataset
    from metier.tables import ReadOptions, check_target, write_table

    inputs = [labelled, overrides, model, taxonomy, None if baseline in BUILT_IN_MODELS else baseline]
    check_target(audit, inputs=inputs)
    if audit and audit.exists():
        raise MetierError(f"{audit} exists, and may hold a checker's work. Name another file, or remove it.")
    files.check_report(report, inputs)
    load_coder = cache(partial(Coder.load, model, taxonomy=taxonomy, encoder=encoder, overrides=overrides))
    column_spec = ColumnSpec(label, title, description, context, weight, split)
    with open_source(labelled, column_spec, ReadOptions(encoding, separator, sheet, header_row)) as source:
        evaluation = None
        write_result = None
        if audit is None or report or as_json or baseline or source.has_labels():
            source.find_label_column()  # Fails before the slow load of a coder.
            dataset = read_dataset(source, load_coder().taxonomy, drop_unknown=drop_unknown)
            baseline_coder = None if baseline is None else load_reference_coder(baseline, "baseline")
            evaluation = evaluate_dataset(
                load_coder(), dataset, level, min_confidence, target_accuracy, baseline_coder
            )
            evaluation = replace(evaluation, notes=list(map(substitute_flags, evaluation.notes)))
        if audit:
            uses_file_outputs = has_outputs(source) and not any((model, taxonomy, encoder, overrides, level))
            sample = sample_accepted_rows(
                source,
                None if uses_file_outputs else load_coder(),
                size=audit_size,
                seed=seed,
                level=level,
                min_confidence=min_confidence,
            )
            write_result = write_table(
                sample.table, audit, escape_formulas=not no_escape_formulas, input_table=source.table
            )
            origin = ", as the file has them coded" if uses_file_outputs else ""
            files.print_messages(
                f"Drew {write_result.row_count:,} of the {sample.accepted_count:,} accepted rows "
                f"({sample.row_count:,} in all{origin}). Put each row's right code in {CHECKED_CODE_COLUMN}, "
                f"or none if no code fits. Then run metier evaluate on {audit}."
            )
        if evaluation and report:
            from metier.reports import write_report

            write_report(evaluation, report, model=load_coder().model)
        if evaluation:
            files.print_metrics(evaluation, as_json)
        files.report_files(source.table, write_result)


def calibrate(
    labelled: LabelledInput,
    output: files.ModelOutput,
    taxonomy: coder_options.TaxonomyName = None,
    model: coder_options.ModelFile = None,
    encoder: coder_options.Encoder = None,
    label: coder_options.Label = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: coder_options.ContextColumn = None,
    weight: Weight = None,
    split: Split = None,
    drop_unknown: coder_options.DropUnknown = False,
    level: coder_options.Level = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
) -> None:
    """Fit a coder's confidence to a few hundred labelled rows, and save it as a new model."""
    from metier.coding.coder import Coder
    from metier.datasets import ColumnSpec, open_source, read_dataset
    from metier.evaluation.recalibration import recalibrate
    from metier.tables import ReadOptions, check_writable

    check_writable(output, [labelled, model, taxonomy])
    column_spec = ColumnSpec(label, title, description, context, weight, split)
    with open_source(labelled, column_spec, ReadOptions(encoding, separator, sheet, header_row)) as source:
        source.find_label_column()  # Fails before the slow load of a coder.
        coder = Coder.load(model, taxonomy=taxonomy, encoder=encoder)
        result = recalibrate(coder, read_dataset(source, coder.taxonomy, drop_unknown=drop_unknown), level)
        result.coder.save(output)
        print(substitute_flags(str(result)))
        print(f"Saved {result.coder.model.name}. Use it with --model {output}.")
        files.report_files(source.table)
