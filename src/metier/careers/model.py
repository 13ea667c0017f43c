"""A trained careers model and its file format."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from safetensors import numpy as safetensors

from metier.careers.graph import Graph
from metier.storage import read_archive, wrap_parse_errors, write_archive
from metier.taxonomy.serialization import pack_taxonomy, unpack_taxonomy
from metier.taxonomy.taxonomy import Taxonomy
from metier.taxonomy.tree import to_parquet_bytes

FORMAT_VERSION = 1
_ARCHIVE_KIND = "careers model"
_HISTORY_MEMBER = "history.safetensors"


class EpochMetrics(NamedTuple):
    """One point of TuckER's training curve. `number` counts from 1."""

    number: int
    loss: float
    validation_mrr: float


@dataclass(frozen=True, eq=False)
class CareerModel:
    """The result of training.

    Attributes:
        taxonomy: The taxonomy that the model was trained on.
        codes: The occupations, in matrix order.
        settings: The result of `CareerConfig.to_dict`.
        matrices: (source, target) matrices. "profile" is the profile similarity as a z-score. A model with
            related pairs has "links", the ranker's logits, and "distance", the sum of the log ranks of two
            occupations in each other's rankings. A model fitted to observed moves has "learned", the offset
            of each move's logit.
        known_pairs: The `source` and `target` of the related pairs that the ranker was trained on.
        held_out_ranks: The `first` and `last` possible rank of each held-out pair, by `ranker` and `split`.
            `is_reversed` says whether the inverse pair was in the training set.
        curve: TuckER's training curve.
        learned_origins: The origin codes of the observed moves that "learned" was fitted to.
        history_parameters: For `HistoryModel`: the observed moves from each occupation as "origin_counts",
            and the network's arrays if work histories were learned. Empty in files of version 0.1.0.
    """

    taxonomy: Taxonomy
    codes: list[str]
    settings: dict[str, Any]
    matrices: dict[str, np.ndarray]
    known_pairs: pl.DataFrame
    held_out_ranks: pl.DataFrame
    curve: list[EpochMetrics]
    learned_origins: list[str]
    history_parameters: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def graph(self) -> Graph:
        """The taxonomy's graph, with `known_pairs` as its related pairs."""
        graph = Graph.from_taxonomy(self.taxonomy, self.settings["min_rating"])
        return graph.with_related(graph.build_adjacency(self.known_pairs))

    @property
    def base_matrices(self) -> dict[str, np.ndarray]:
        """The matrices that do not depend on observed moves."""
        return {name: matrix for name, matrix in self.matrices.items() if name != "learned"}

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically."""
        taxonomy_header, members = pack_taxonomy(self.taxonomy)
        members["matrices.safetensors"] = _pack_arrays(self.matrices)
        if self.history_parameters:
            members[_HISTORY_MEMBER] = _pack_arrays(self.history_parameters)
        members["known.parquet"] = to_parquet_bytes(self.known_pairs)
        members["ranks.parquet"] = to_parquet_bytes(self.held_out_ranks)
        header = {
            "settings": self.settings,
            "curve": [[epoch.number, epoch.loss, epoch.validation_mrr] for epoch in self.curve],
            "codes": self.codes,
            "learned_origins": self.learned_origins,
            "taxonomy": taxonomy_header,
        }
        write_archive(path, kind=_ARCHIVE_KIND, version=FORMAT_VERSION, header=header, members=members)

    @classmethod
    def load(cls, path: Path) -> CareerModel:
        """Read the model at `path`, or raise `MetierError` if the file is missing or damaged."""
        header, members = read_archive(path, kind=_ARCHIVE_KIND, version=FORMAT_VERSION)
        with wrap_parse_errors(path, _ARCHIVE_KIND):
            return cls(
                taxonomy=unpack_taxonomy(header["taxonomy"], members),
                codes=header["codes"],
                settings=header["settings"],
                matrices=safetensors.load(members["matrices.safetensors"]),
                known_pairs=pl.read_parquet(members["known.parquet"]),
                held_out_ranks=pl.read_parquet(members["ranks.parquet"]),
                curve=[EpochMetrics(*epoch) for epoch in header["curve"]],
                learned_origins=header["learned_origins"],
                history_parameters=safetensors.load(members.get(_HISTORY_MEMBER) or _pack_arrays({})),
            )


def _pack_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    return safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
