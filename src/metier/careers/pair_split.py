"""The split of related pairs into training, validation and test sets."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.careers.graph import Graph
from metier.careers.input_table import DESTINATION_NAMES, ORIGIN_NAMES, InputTable
from metier.errors import MetierError
from metier.numeric.splits import sample_holdouts
from metier.taxonomy.code_resolver import CodeResolver

MIN_TRAINING_PAIRS = 50
_HOLDOUT_FRACTION = 0.15


class PairSplit(NamedTuple):
    """Three disjoint boolean (source, target) matrices."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def sample(cls, related: np.ndarray, seed: int) -> PairSplit:
        """Hold out 15% of the pairs in the matrix `related` for validation, and 15% for the test."""
        test, validation = _sample_pair_holdouts(related, 2, seed)
        return cls(related & ~validation & ~test, validation, test)

    @classmethod
    def read(cls, source: Any, graph: Graph, seed: int) -> PairSplit:
        """Read the user's split.

        Args:
            source: A file or frame with `source`, `target` and `split`.
            graph: The graph whose occupations the codes name.
            seed: Seed for sampling validation pairs from the training pairs, if `source` has none.
        """
        table = InputTable.read(source, "pairs", (*ORIGIN_NAMES, "split"))
        pairs = table.select_with_split(
            {"source": ("source", *ORIGIN_NAMES), "target": ("target", *DESTINATION_NAMES)}
        )
        values = pl.concat([pairs["source"], pairs["target"]]).unique(maintain_order=True)
        codes = {}
        for value, resolution in CodeResolver(graph.codes).resolve_column(values).items():
            if resolution.code is None:
                table.raise_for_rows(
                    pairs.filter((pl.col("source") == value) | (pl.col("target") == value)),
                    f'among the occupations in the graph, "{value[:60]}" {resolution.cause}',
                )
            codes[value] = resolution.code
        pairs = pairs.with_columns(pl.col("source", "target").replace_strict(codes))
        pairs = pairs.filter(pl.col("source") != pl.col("target"))
        has_several_splits = pl.col("split").n_unique().over("source", "target") > 1
        table.raise_for_rows(pairs.filter(has_several_splits), "the same pair is in two splits")
        train, validation, test = (
            graph.build_adjacency(pairs.filter(split=name)) for name in ("train", "validation", "test")
        )
        if train.sum() < MIN_TRAINING_PAIRS:
            raise MetierError(
                f"{table.name} has {train.sum()} train pairs, and training needs {MIN_TRAINING_PAIRS}."
            )
        if not validation.any():
            [validation] = _sample_pair_holdouts(train, 1, seed)
        return cls(train & ~validation, validation, test)


def _sample_pair_holdouts(related: np.ndarray, holdout_count: int, seed: int) -> list[np.ndarray]:
    flat_indices = np.flatnonzero(related)
    holdouts = sample_holdouts(
        flat_indices, round(len(flat_indices) * _HOLDOUT_FRACTION), holdout_count, seed
    )
    masks = np.zeros((holdout_count, *related.shape), bool)
    for mask, holdout in zip(masks, holdouts, strict=True):
        mask.flat[holdout] = True
    return list(masks)
