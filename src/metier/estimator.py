"""A scikit-learn classifier over `train` and `Coder`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from metier.coding.batches import deduplicate_jobs, map_chunks
from metier.coding.coder import Coder
from metier.coding.inputs import JobColumns, build_jobs, is_single, is_table
from metier.coding.loading import load_scorer
from metier.coding.predictions import Status
from metier.devices import AUTO_DEVICE
from metier.errors import MetierError, format_items, import_extra
from metier.tables import to_polars
from metier.tables.values import format_cell
from metier.taxonomy.code_resolver import resolve_labels
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.api import train
from metier.training.code_tree import build_code_tree, parse_levels

import_extra("sklearn", extra="sklearn", purpose="The scikit-learn estimator")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d  # noqa: E402

# An array's columns are the title, the description and the context.
_MAX_ARRAY_COLUMNS = 3


class OccupationClassifier(ClassifierMixin, BaseEstimator):
    """Trains Metier's classifier on job text, and predicts the labels that it was fitted on.

    The labels are codes of `taxonomy`, codes that `levels` groups into a tree, or with neither any classes.
    The parameters are those of `train`.

    Attributes:
        coder_: The trained `Coder`.
        classes_: The distinct labels of `y`, sorted.
        codes_: The taxonomy code of each class.
        class_prior_: The fraction of `y` in each class.
        n_features_in_: Number of columns of `X` in `fit`; 1 for a list or a single column.
    """

    def __init__(
        self,
        *,
        taxonomy: str | Path | Taxonomy | None = None,
        levels: str | Sequence[int] | None = None,
        title: str | None = None,
        description: str | None = None,
        context: str | None = None,
        encoder: str | None = None,
        device: str = AUTO_DEVICE,
        preset: str = "default",
        settings: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.taxonomy = taxonomy
        self.levels = levels
        self.title = title
        self.description = description
        self.context = context
        self.encoder = encoder
        self.device = device
        self.preset = preset
        self.settings = settings
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        """Train the classifier.

        Args:
            X: A list or column of titles, a table, or an array of title, description and context.
            y: One label per row.

        Raises:
            MetierError: `X` is not job text, or a label is missing, unknown or overlaps another.
        """
        jobs, column_count = self._read_jobs(X)
        labels = column_or_1d(y, warn=True)
        if len(labels) != len(jobs):
            raise MetierError(f"X has {len(jobs):,} rows, but y has {len(labels):,}.")
        label_texts = pl.Series("y", [(format_cell(label) or "").strip() for label in labels.tolist()])
        if unlabelled_rows := [row for row, text in enumerate(label_texts, 1) if not text]:
            raise MetierError(
                f"y has no label in these rows, counted from 1: {format_items(unlabelled_rows)}. Remove them."
            )
        classes, first_rows, counts = np.unique(labels, return_index=True, return_counts=True)
        taxonomy = self._build_taxonomy(label_texts[first_rows])
        codes = _resolve_codes(pl.Series(labels) if labels.dtype.kind in "iuf" else label_texts, taxonomy)
        _check_disjoint_classes(dict(zip(label_texts[first_rows], codes[first_rows], strict=True)), taxonomy)

        columns = {"title": jobs.titles, "description": jobs.descriptions, "context": jobs.contexts}
        self.coder_ = train(
            pl.DataFrame({name: texts for name, texts in columns.items() if texts} | {"code": codes}),
            taxonomy=None if self.taxonomy is None and self.levels is not None else taxonomy,
            levels=self.levels,
            title="title",
            context="context" if jobs.contexts else None,
            encoder=self.encoder,
            device=self.device,
            preset=self.preset,
            settings=self.settings,
            seed=self.seed,
        )
        self.classes_ = classes
        self.codes_ = codes[first_rows].to_list()
        self.class_prior_ = counts / len(labels)
        self.n_features_in_ = column_count
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable of `classes_` for each job in `X`."""
        class_indices = self._map_probabilities(X, lambda probabilities: probabilities.argmax(axis=1))
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return an array of shape (job_count, class_count) whose rows sum to 1.

        Each value is the coder's confidence in the class, plus an equal part of the remaining probability.
        """
        return self._map_probabilities(X, lambda probabilities: probabilities)

    def _map_probabilities(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `reduce` to each chunk's probabilities, so that `predict` never holds all of them."""
        check_is_fitted(self)
        taxonomy = self.coder_.taxonomy
        nodes = np.array([taxonomy.get_node_index(code) for code in self.codes_])
        level_count = taxonomy.depths[nodes].max() + 1

        def predict_chunk(chunk: Jobs, _start: int) -> np.ndarray:
            hierarchy, statuses = self.coder_.compute_probabilities(chunk)
            probabilities = np.zeros((len(chunk), len(nodes)))
            for depth, level in enumerate(hierarchy.levels[:level_count]):
                indices = level.node_indices[nodes]
                is_in_level = indices >= 0
                probabilities[:, is_in_level] = hierarchy.get_level(depth)[indices[is_in_level]].T
            probabilities += np.maximum(1 - probabilities.sum(axis=1, keepdims=True), 0) / len(nodes)
            probabilities[statuses != Status.coded] = self.class_prior_
            return reduce(probabilities / probabilities.sum(axis=1, keepdims=True))

        jobs, _ = self._read_jobs(X)
        distinct_jobs, inverse_indices = deduplicate_jobs(jobs)
        return np.concatenate(map_chunks(predict_chunk, distinct_jobs))[inverse_indices]

    def _read_jobs(self, X: Any) -> tuple[Jobs, int]:
        """Return the jobs in `X`, and its number of columns."""
        if is_single(X):
            raise MetierError("X is a list, a column or a table of jobs. Put a single title in a list.")
        if is_table(X):
            table = to_polars(X)
            job_columns = JobColumns.find(table, self.title, self.description, self.context or "", source="X")
            jobs = job_columns.extract_jobs(table)
            column_count = table.width
        else:
            cells = np.asarray(X, object)
            if cells.ndim != 1 and not (cells.ndim == 2 and 1 <= cells.shape[1] <= _MAX_ARRAY_COLUMNS):
                raise MetierError(
                    "X must hold job text: a title in each row, and optionally a description and a context. "
                    "Put no vectoriser before this step."
                )
            columns = np.atleast_2d(cells.T)
            jobs = build_jobs(*columns)
            column_count = len(columns)
        if not len(jobs):
            raise MetierError("X has no rows.")
        return jobs, column_count

    def _build_taxonomy(self, labels: pl.Series) -> Taxonomy:
        if self.taxonomy is not None:
            return Taxonomy.load(self.taxonomy, relations=["related_occupation"])
        if self.levels is not None:
            return build_code_tree(labels, parse_levels(self.levels))
        nodes = pl.DataFrame({"code": labels.unique(maintain_order=True)})
        nodes = nodes.with_columns(title="code", level=pl.lit("class"))
        return Taxonomy.build(name="classes", release="1", language=None, levels=["class"], nodes=nodes)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the coder's model only: the scorer is rebuilt from it."""
        state = dict(super().__getstate__())
        return state | {"coder_": self.coder_.model} if "coder_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if model := state.get("coder_"):
            state = state | {"coder_": Coder(model, load_scorer(model))}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        return tags


def _resolve_codes(labels: pl.Series, taxonomy: Taxonomy) -> pl.Series:
    if joined_labels := [label for label in labels.unique(maintain_order=True) if "|" in str(label)]:
        raise MetierError(f'A class is one code, and y joins some with "|": {format_items(joined_labels)}.')
    return resolve_labels(labels, taxonomy, source="y", first_row=1).list.first()


def _check_disjoint_classes(code_by_label: dict[str, str], taxonomy: Taxonomy) -> None:
    """Reject a class that contains another: a group's probability is never below its member's."""
    label_by_node = {taxonomy.get_node_index(code): label for label, code in code_by_label.items()}
    for label, code in code_by_label.items():
        for node in taxonomy.ancestors[:, taxonomy.get_node_index(code)].tolist():
            if label_by_node.get(node, label) != label:
                raise MetierError(
                    f'The labels "{label_by_node[node]}" and "{label}" overlap. Give every label at one '
                    "level and in one spelling, or use metier.train, which takes mixed levels."
                )
