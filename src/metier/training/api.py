"""`train`: from labelled rows, or from a taxonomy alone, to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from metier.coding.coder import Coder
from metier.coding.loading import STATIC_ENCODER, load_scorer
from metier.datasets import ColumnSpec, open_source
from metier.devices import AUTO_DEVICE, validate_device_name
from metier.errors import MetierError, import_extra
from metier.evaluation.api import load_reference_coder
from metier.matching.fitting import load_subword_model
from metier.progress import Progress, ignore_progress
from metier.tables import ReadOptions
from metier.taxonomy.taxonomy import Taxonomy
from metier.training.adaptation import adapt_model, get_adaptable_scorer
from metier.training.code_tree import assign_frequent_titles, build_code_tree, parse_levels
from metier.training.config import TrainingConfig
from metier.training.corrections import read_corrections
from metier.training.data import TrainingRows, exclude_test_rows, read_training_rows, read_unlabelled
from metier.training.graph import read_graph
from metier.training.prior import adjust_distilled_prior


def train(
    labelled: Any = None,
    *,
    base: Coder | str | Path | None = None,
    taxonomy: str | Path | Taxonomy | None = None,
    levels: str | Sequence[int] | None = None,
    label: str | None = None,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
    drop_unknown: bool = False,
    encoder: str | None = None,
    device: str = AUTO_DEVICE,
    graph: Any = None,
    unlabelled: Any = None,
    teacher: Coder | str | Path | None = None,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    search: int = 0,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    read_options: ReadOptions | None = None,
    progress: Progress = ignore_progress,
) -> Coder:
    """Train a classifier on labelled rows or, without them, a static model on the taxonomy's titles.

    With `base`, that model is adapted to the rows instead, which does not need PyTorch.

    Args:
        labelled: File or table of jobs and their codes.
        base: A static or subword model to adapt: "soc", "isco", a path or a `Coder`.
        taxonomy: The taxonomy of the labels; SOC by default.
        levels: Instead of `taxonomy`: prefix lengths that group the labels into a tree, such as "1,2,4".
        label: Name of the label column.
        title: Name of the title column.
        description: Name of the description column.
        context: Name of a further text column, which is read only if named.
        drop_unknown: Exclude rows whose label is not in the taxonomy, instead of raising an error.
        encoder: "static" (the default), or a transformer's Hugging Face name or directory.
        device: Where a transformer is fine-tuned: "auto", "cpu", "cuda" or "cuda:N".
        graph: File or table of similarity edges or job transitions.
        unlabelled: File or table of jobs from the target distribution, to adjust the prior.
        teacher: A model to distil into the new one. It also provides the taxonomy.
        preset: Name of a set of settings.
        settings: Overrides of the preset's settings.
        search: Number of additional hyperparameter trials.
        seed: Seed of the split, the initialisation and the sampling.
        checkpoint: File from which an interrupted run resumes.
        read_options: Encoding, separator, sheet and header row of `labelled`.
        progress: Called with each stage's name and completed fraction.

    Returns:
        A coder with the trained model.

    Raises:
        MetierError: An argument or the data is invalid, or a dependency is missing.
    """
    column_spec = ColumnSpec(label, title, description, context)
    config = TrainingConfig.from_preset(preset, {"seed": seed, **(settings or {})})
    _check_device(device, is_fine_tuning=labelled is not None and encoder not in (None, STATIC_ENCODER))
    if base is not None:
        full_training_options = {
            "taxonomy": taxonomy,
            "levels": levels,
            "encoder": encoder,
            "graph": graph,
            "unlabelled": unlabelled,
            "teacher": teacher,
            "preset": None if preset == "default" else preset,
            "settings": settings or None,
            "search": search or None,
        }
        if names := [f"`{name}`" for name, value in full_training_options.items() if value is not None]:
            raise MetierError(f"`base` keeps its model's taxonomy and settings. Omit {', '.join(names)}.")
        return _adapt_base(base, labelled, column_spec, read_options, drop_unknown, config.seed, progress)
    if taxonomy is not None and levels is not None:
        raise MetierError("A taxonomy has its own levels. Give `taxonomy` or `levels`, not both.")
    if teacher is not None and labelled is None:
        raise MetierError("`teacher` needs labelled rows too. Give those that it was trained on.")
    _check_onnx_runtime(encoder, config, has_labels=labelled is not None)
    if teacher is not None:
        teacher = teacher if isinstance(teacher, Coder) else Coder.load(teacher)
        taxonomy = taxonomy or teacher.taxonomy
        levels = None
    unlabelled_jobs = None if unlabelled is None else read_unlabelled(unlabelled, column_spec)

    if labelled is None:
        if levels or label or graph is not None or settings or search or preset != "default":
            raise MetierError("Levels, labels, graphs, presets, settings and searches need a labelled file.")
        taxonomy = Taxonomy.load(taxonomy or "soc")
        coder = _train_without_labels(taxonomy, encoder or STATIC_ENCODER, seed, progress)
        return coder if unlabelled_jobs is None else adjust_distilled_prior(coder, unlabelled_jobs)

    progress("Reading the rows", 0)
    taxonomy, rows, card_entries = _read_labelled(
        labelled, column_spec, read_options, taxonomy=taxonomy, levels=levels, drop_unknown=drop_unknown
    )
    similarity_graph = None if graph is None else read_graph(graph, taxonomy, drop_unknown=drop_unknown)
    import_extra("torch", extra="train", purpose="Training")
    from metier.training.trainer import train_classifier

    coder = train_classifier(
        rows.jobs,
        rows.labels,
        taxonomy,
        config,
        encoder=encoder or STATIC_ENCODER,
        device=device,
        is_validation=rows.is_validation,
        has_test_rows=rows.has_test_rows,
        graph=similarity_graph,
        unlabelled=unlabelled_jobs,
        teacher=teacher,
        search=search,
        checkpoint=Path(checkpoint) if checkpoint else None,
        progress=progress,
    )
    taxonomy = coder.taxonomy
    if levels is not None:
        taxonomy = assign_frequent_titles(taxonomy, [codes[0] for codes in rows.labels], rows.jobs.titles)
    card = {**coder.model.card, **card_entries, "preset": preset}
    return Coder(replace(coder.model, taxonomy=taxonomy, card=card), coder.scorer)


def _adapt_base(
    base: Coder | str | Path,
    labelled: Any,
    column_spec: ColumnSpec,
    read_options: ReadOptions | None,
    drop_unknown: bool,
    seed: int,
    progress: Progress,
) -> Coder:
    """Adapt `base` to the corrected rows in `labelled`, and record the result in the model card."""
    if labelled is None:
        raise MetierError("`base` needs a table of corrected rows to adapt it to.")
    progress("Reading the rows", 0)
    with open_source(labelled, column_spec, read_options) as all_rows:
        base = load_reference_coder(base, "base")
        get_adaptable_scorer(base)  # Fails before the labels are resolved.
        source, rows = read_corrections(all_rows, base.taxonomy, drop_unknown=drop_unknown)
        card_entries = {"columns": source.get_columns_by_role(), "rows_left_out": rows.exclusion_counts}
        notes = source.table.notes
    coder, record = adapt_model(base, rows.jobs, rows.labels, seed=seed, progress=progress)
    card = {
        **coder.model.card,
        "adaptation": record | card_entries,
        "confidence": "The base model's calibration. Fit it to a random sample with metier calibrate",
        "notes": notes,
    }
    card.pop("calibration", None)
    return coder.with_model(replace(coder.model, card=card), coder.scorer)


def _train_without_labels(taxonomy: Taxonomy, encoder: str, seed: int, progress: Progress) -> Coder:
    """Fit the subword encoder to `taxonomy`, or distil the matcher of a transformer `encoder`."""
    if encoder == STATIC_ENCODER:
        model = load_subword_model(taxonomy, progress)
        # Relations serve other features, and can be larger than the model.
        model = replace(model, taxonomy=replace(model.taxonomy, relations=taxonomy.relations.clear()))
        return Coder(model, load_scorer(model))
    import_extra("torch", extra="train", purpose="Training")
    from metier.training.distillation import distill_matcher

    return distill_matcher(taxonomy, encoder, seed, progress)


def _check_device(device: str, *, is_fine_tuning: bool) -> None:
    """Raise `MetierError`, before any data is read, if `device` is invalid or a GPU would go unused."""
    validate_device_name(device)
    if device.startswith("cuda") and not is_fine_tuning:
        raise MetierError(
            "Only the fine-tuning of a transformer on labelled rows runs on a GPU. "
            "Name a transformer as `encoder`, or omit `device`."
        )


def _check_onnx_runtime(encoder: str | None, config: TrainingConfig, *, has_labels: bool) -> None:
    """Raise `MetierError`, before any data is read, if the run needs ONNX Runtime and lacks it."""
    if (encoder or STATIC_ENCODER) == STATIC_ENCODER and config.sentence_encoder is None:
        return
    from metier.text.sentences.runtime import require_onnx_runtime

    if not has_labels:
        require_onnx_runtime("Distilling the matcher's transformer", 'set `encoder` to "static"')
    elif config.sentence_encoder is not None:
        require_onnx_runtime("A transformer as `pretrained`", 'set `pretrained` to "built-in" or "none"')
    else:
        require_onnx_runtime("Fine-tuning a transformer", 'set `encoder` to "static"')


def _read_labelled(
    labelled: Any,
    column_spec: ColumnSpec,
    read_options: ReadOptions | None,
    *,
    taxonomy: str | Path | Taxonomy | None,
    levels: str | Sequence[int] | None,
    drop_unknown: bool,
) -> tuple[Taxonomy, TrainingRows, dict[str, Any]]:
    """Return the taxonomy, the rows and model card entries. The file's buffers are released on return."""
    with open_source(labelled, column_spec, read_options) as all_rows:
        source = exclude_test_rows(all_rows)
        if levels is None:
            taxonomy = Taxonomy.load(taxonomy or "soc", relations=["related_occupation"])
        else:
            labels = source.read(source.find_label_column()).to_series()
            if source.in_split is not None:
                labels = labels.filter(source.in_split)
            taxonomy = build_code_tree(labels, parse_levels(levels))
        rows = read_training_rows(source, taxonomy, drop_unknown=drop_unknown)
        columns = source.job_columns
        card_entries = {
            "columns": {
                "title": columns.title,
                "description": columns.description,
                "context": columns.context,
            },
            "rows_left_out": rows.exclusion_counts,
            "notes": source.table.notes if source.table else [],
        }
        return taxonomy, rows, card_entries
