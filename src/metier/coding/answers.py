"""Conversion of `Predictions` to `Answer` records, to output columns or to JSON."""

import json
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.coding.predictions import CONFIDENCE_DECIMALS, STATUS_LABELS, Predictions, Status
from metier.scorers.model_file import Model
from metier.taxonomy.skill_levels import compute_skill_levels

_LABELS_BY_VALUE = np.array([STATUS_LABELS[status] for status in Status], object)


class Candidate(NamedTuple):
    """A taxonomy node, and the probability that it is correct."""

    code: str
    title: str
    confidence: float
    uri: str | None = None


class Answer(NamedTuple):
    """The result for one job. `code`, `title` and `confidence` are None if the job has no code.

    Attributes:
        alternatives: The candidates of ranks 2 to `top`.
        path: With `all_levels`, the answer's node at each level, from the top.
        skill_level: With `skill_level`, the ISCO-08 skill level from 1 to 4, unless the code spans several.
    """

    code: str | None
    title: str | None
    confidence: float | None
    status: str
    model: str
    uri: str | None = None
    alternatives: tuple[Candidate, ...] = ()
    path: tuple[Candidate, ...] = ()
    skill_level: int | None = None


class AnswerBuilder:
    """Looks up the codes, titles and URIs of one model's predictions."""

    def __init__(self, model: Model) -> None:
        self._model_name = model.name
        self._taxonomy = model.taxonomy
        self._level_names = model.taxonomy.levels
        nodes = model.taxonomy.nodes.select("code", "title", "uri")
        # The appended row of nulls is the one that node index -1 selects.
        self._nodes = pl.concat([nodes, nodes.clear(1)])
        self._node_fields = np.array([column.to_list() for column in self._nodes], object)
        self._has_uris = nodes["uri"].is_not_null().any()

    def build_records(self, predictions: Predictions, *, skill_level: bool = False) -> list[Answer]:
        """Return one `Answer` for each job, with its skill level if `skill_level`."""
        nodes = predictions.nodes[:, 0]
        codes, titles, uris = self._node_fields[:, nodes].tolist()
        confidences = predictions.confidences[:, 0].astype(object)
        confidences[nodes < 0] = None
        statuses = _LABELS_BY_VALUE[predictions.status].tolist()
        models = repeat(self._model_name)
        alternatives = self._iter_candidates(predictions.nodes[:, 1:], predictions.confidences[:, 1:])
        paths = self._iter_candidates(predictions.path, predictions.path_confidences)
        skill_levels = self._skill_levels.gather(nodes).to_list() if skill_level else repeat(None)
        rows = zip(
            codes,
            titles,
            confidences.tolist(),
            statuses,
            models,
            uris,
            alternatives,
            paths,
            skill_levels,
            strict=False,
        )
        return list(map(Answer._make, rows))

    def build_columns(self, predictions: Predictions, *, skill_level: bool = False) -> pl.DataFrame:
        """Return the `occupation_*` columns, with one row for each job. `skill_level` adds its column."""
        nodes, confidences = predictions.nodes.T, predictions.confidences.T
        statuses = pl.Series("occupation_status", _LABELS_BY_VALUE.tolist()).gather(predictions.status)
        models = pl.Series("occupation_model", [self._model_name]).new_from_index(0, len(statuses))
        columns = [*self._build_node_columns(nodes[0], confidences[0], ""), statuses, models]
        if skill_level:
            columns.append(self._skill_levels.gather(nodes[0]))
        rank_suffixes = range(2, len(nodes) + 1)
        for suffix, column_nodes, column_confidences in chain(
            zip(rank_suffixes, nodes[1:], confidences[1:], strict=True),
            zip(self._level_names, predictions.path.T, predictions.path_confidences.T, strict=False),
        ):
            columns += self._build_node_columns(column_nodes, column_confidences, f"_{suffix}")
        return pl.DataFrame(columns)

    def build_json(self, predictions: Predictions, *, skill_level: bool = False) -> bytes:
        """Return the result of `build_records` as a JSON array of objects.

        It is joined from pre-encoded fragments, because a Python object for each candidate would take longer
        than the coding. Each job is one row of a matrix of fragments.
        """
        nodes = predictions.nodes[:, 0]
        prefixes, suffixes = self._node_fragments
        status_fragments = np.array(
            [
                b',"status":%s,"model":%s' % (_encode_json(label), _encode_json(self._model_name))
                for label in _LABELS_BY_VALUE
            ],
            object,
        )
        columns = [
            prefixes[nodes],
            _encode_confidences(predictions.confidences[:, 0], nodes),
            status_fragments[predictions.status],
            suffixes[nodes],
            _repeat_fragment(b',"alternatives":[', len(nodes)),
            self._encode_candidates(predictions.nodes[:, 1:], predictions.confidences[:, 1:]),
            _repeat_fragment(b'],"path":[', len(nodes)),
            self._encode_candidates(predictions.path, predictions.path_confidences),
            _repeat_fragment(b'],"skill_level":', len(nodes)),
            self._skill_level_fragments[nodes] if skill_level else _repeat_fragment(b"null", len(nodes)),
            _repeat_fragment(b"},", len(nodes)),
        ]
        fragments = np.column_stack(columns)
        fragments[-1:, -1] = b"}"
        return b"".join([b"[", *fragments.ravel().tolist(), b"]"])

    @cached_property
    def _skill_level_fragments(self) -> np.ndarray:
        return np.array(list(map(_encode_json, self._skill_levels)), object)

    @cached_property
    def _node_fragments(self) -> tuple[np.ndarray, np.ndarray]:
        """The JSON of each node before its confidence, and after it without the closing brace."""
        codes, titles, uris = (map(_encode_json, values) for values in self._node_fields)
        prefixes = [b'{"code":%s,"title":%s,"confidence":' % pair for pair in zip(codes, titles, strict=True)]
        return np.array(prefixes, object), np.array([b',"uri":' + uri for uri in uris], object)

    def _encode_candidates(self, nodes: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        """Return, for each row, the JSON fragments of its distinct candidates, with commas between them."""
        prefixes, suffixes = self._node_fragments
        is_kept = _mask_distinct_candidates(nodes, confidences)
        is_followed = is_kept.cumsum(axis=1) < is_kept.sum(axis=1, keepdims=True)
        fragments = np.empty((*nodes.shape, 4), object)
        fragments[..., 0] = prefixes[nodes]
        fragments[..., 1] = _encode_confidences(confidences, nodes)
        fragments[..., 2] = suffixes[nodes]
        fragments[..., 3] = np.array([b"}", b"},"], object).take(is_followed)
        fragments[~is_kept] = b""
        return fragments.reshape(len(nodes), 4 * nodes.shape[1])

    @cached_property
    def _skill_levels(self) -> pl.Series:
        """The skill level of each node, and a null for node index -1."""
        return pl.Series("occupation_skill_level", [*compute_skill_levels(self._taxonomy), None], pl.Int8)

    def _iter_candidates(self, nodes: np.ndarray, confidences: np.ndarray) -> Iterable[tuple[Candidate, ...]]:
        """Yield each row's distinct candidates."""
        if not nodes.size:
            return repeat(())
        is_kept = _mask_distinct_candidates(nodes, confidences)
        codes, titles, uris = self._node_fields[:, nodes[is_kept]].tolist()
        fields = zip(codes, titles, confidences[is_kept].tolist(), uris, strict=True)
        candidates = map(Candidate._make, fields)
        return (tuple(islice(candidates, count)) for count in is_kept.sum(axis=1).tolist())

    def _build_node_columns(self, nodes: np.ndarray, confidences: np.ndarray, suffix: str) -> list[pl.Series]:
        code, title, uri = self._nodes[nodes % self._nodes.height]
        confidence = pl.Series("confidence", np.where(nodes >= 0, confidences, np.nan), nan_to_null=True)
        columns = [code, title, uri, confidence] if self._has_uris else [code, title, confidence]
        return [column.alias(f"occupation_{column.name}{suffix}") for column in columns]


def _mask_distinct_candidates(nodes: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Return a mask of the candidates that have a node, without a leaf's repetitions along a path."""
    is_kept = nodes >= 0
    is_kept[:, 1:] &= (nodes[:, 1:] != nodes[:, :-1]) | (confidences[:, 1:] != confidences[:, :-1])
    return is_kept


def _encode_json(value: str | int | None) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def _repeat_fragment(fragment: bytes, row_count: int) -> np.ndarray:
    return np.array([fragment], object).repeat(row_count)


def _encode_confidences(confidences: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the JSON of each of the rounded `confidences`, which is null where `nodes` is -1."""
    steps = np.rint(confidences * 10**CONFIDENCE_DECIMALS).astype(np.int64)
    return _tabulate_confidences()[np.where(nodes >= 0, steps, -1)]


@cache
def _tabulate_confidences() -> np.ndarray:
    """Return the JSON of every rounded confidence from 0 to 1, and then null."""
    step_count = 10**CONFIDENCE_DECIMALS
    return np.array([*(b"%r" % (step / step_count) for step in range(step_count + 1)), b"null"], object)
