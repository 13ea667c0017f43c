"""Prediction of a person's next new occupation from all of their jobs, for a model with learned moves."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.careers.ranker import CandidateLists, fit_network
from metier.careers.ranks import keep_top_k, normalize_row_sums
from metier.careers.transition_model import MAX_JOB_ZONE, TransitionModel
from metier.numeric.top_k import select_top_k

# The constants of this module were chosen on the validation people in docs/benchmarks.md.
_RECENCY_DECAY = 0.7
# Moves in the opposite direction are evidence too.
_REVERSE_MOVE_WEIGHT = 0.5
_ORIGIN_COUNT_SMOOTHING = 10
_FLOW_SMOOTHING = 20
_PROBABILITY_SMOOTHING = 1e-5
# The weights of the features of `_compute_features`, in its order.
_FEATURE_WEIGHTS = np.array([0.3, -0.3, 0.47, 0.05, 0.0, 0.56, 0.25, -0.31, 0.8], np.float32)
_CANDIDATE_COUNT = 40
_EMBEDDING_SIZE = 12
_LIFT_SMOOTHING = 0.3
_MAX_EXAMPLE_COUNT = 120_000
_NETWORK_NAMES = ("hidden_weights", "hidden_bias", "output_weights")
CHUNK_SIZE = 256


class Histories(NamedTuple):
    """The jobs of a chunk of people. The arrays have a row for each person.

    Attributes:
        recent: The mean of the jobs' occupation probabilities, in which later jobs weigh more.
        held: The probability that the person has held each occupation.
        job_counts: The number of jobs.
        education: As in `Person`.
    """

    recent: sparse.csr_array
    held: np.ndarray
    job_counts: np.ndarray
    education: np.ndarray

    @classmethod
    def from_jobs(
        cls, job_probabilities: sparse.csr_array, job_rows: Sequence[Sequence[int]], education: Sequence[int]
    ) -> Histories:
        """Combine each person's `job_rows` of `job_probabilities`, which are oldest first."""
        job_counts = np.array(list(map(len, job_rows)))
        starts = np.append(0, job_counts.cumsum())
        rows = np.array([row for person_rows in job_rows for row in person_rows], np.int64)
        later_job_counts = np.repeat(starts[1:], job_counts) - np.arange(len(rows)) - 1
        shape = (len(job_rows), job_probabilities.shape[0])

        def sum_jobs(weights: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((weights.astype(np.float32), rows, starts), shape) @ job_probabilities

        recent = sum_jobs(_RECENCY_DECAY**later_job_counts)
        recent = sparse.csr_array(recent.multiply(1 / np.maximum(recent.sum(axis=1), 1e-9)[:, None]))
        held = sum_jobs(np.ones(len(rows))).toarray().clip(max=1)
        return cls(recent, held, job_counts, np.array(education))


class HistoryModel:
    """A conditional logit over occupations, whose best candidates a small network reranks.

    Args:
        transition_model: A model that is fitted to observed moves.
        parameters: `CareerModel.history_parameters`.
    """

    def __init__(self, transition_model: TransitionModel, parameters: Mapping[str, np.ndarray]) -> None:
        self._parameters = parameters
        self._similarities = np.ascontiguousarray(transition_model.similarity_logits)
        origin_counts = parameters.get("origin_counts", np.zeros_like(transition_model.employment))
        origin_counts = origin_counts + _ORIGIN_COUNT_SMOOTHING
        flows = transition_model.probabilities * origin_counts[:, None]
        # In column-major order, every product with a sparse matrix would copy it.
        self._transitions = np.ascontiguousarray(normalize_row_sums(flows + _REVERSE_MOVE_WEIGHT * flows.T))
        inflows = flows.sum(axis=0)
        self._popularity = inflows / inflows.sum() + 1e-12
        # People enter senior occupations more often than they leave them.
        self._log_flow_ratios = np.log((inflows + _FLOW_SMOOTHING) / (origin_counts + _FLOW_SMOOTHING))

    def predict(self, histories: Histories) -> np.ndarray:
        """Return the probabilities of each person's next occupation among those not held before."""
        features = self._compute_features(histories)
        probabilities = _compute_probabilities(features, histories.held)
        if "embeddings" not in self._parameters:
            return probabilities
        candidates = select_top_k(probabilities, _CANDIDATE_COUNT)
        inputs = _build_inputs(features, histories, candidates, self._parameters["embeddings"])
        inputs = (inputs - self._parameters["mean"]) / self._parameters["deviation"]
        hidden_weights, hidden_bias, output_weights = (self._parameters[name] for name in _NETWORK_NAMES)
        logits = np.maximum(inputs @ hidden_weights + hidden_bias, 0) @ output_weights
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        odds *= 1 - np.take_along_axis(histories.held, candidates, axis=1)
        totals = np.take_along_axis(probabilities, candidates, axis=1).sum(axis=1, keepdims=True)
        np.put_along_axis(probabilities, candidates, totals * normalize_row_sums(odds), axis=1)
        return probabilities

    def fit_reranker(
        self, histories: Sequence[Sequence[int]], targets: Sequence[int], education: Sequence[int], seed: int
    ) -> dict[str, np.ndarray]:
        """Return the parameters of a network that predicts `targets`, or none with few occupations.

        Args:
            histories: For each example, the occupation indices of the earlier jobs, oldest first.
            targets: The index of the occupation that followed.
            education: As in `Person`.
            seed: Seed of the embeddings, the initial weights and the batches.
        """
        occupation_count = len(self._popularity)
        if occupation_count <= _CANDIDATE_COUNT:
            return {}
        rng = np.random.default_rng(seed)
        embeddings = self._compute_embeddings(rng)
        identity = sparse.eye_array(occupation_count, dtype=np.float32, format="csr")
        input_chunks, positive_chunks = [], []
        for start in range(0, min(len(targets), _MAX_EXAMPLE_COUNT), CHUNK_SIZE):
            span = slice(start, start + CHUNK_SIZE)
            chunk = Histories.from_jobs(identity, histories[span], education[span])
            features = self._compute_features(chunk)
            candidates = select_top_k(_compute_probabilities(features, chunk.held), _CANDIDATE_COUNT)
            is_positive = candidates == np.array(targets[span])[:, None]
            has_positive = is_positive.any(axis=1)
            input_chunks.append(_build_inputs(features, chunk, candidates, embeddings)[has_positive])
            positive_chunks.append(is_positive[has_positive])
        inputs = np.concatenate(input_chunks)
        mean = inputs.mean(axis=1).mean(axis=0)
        inputs -= mean
        deviation = np.sqrt(np.einsum("ijk,ijk->ik", inputs, inputs).mean(axis=0) / _CANDIDATE_COUNT) + 1e-2
        inputs /= deviation
        network = fit_network(CandidateLists(inputs, np.concatenate(positive_chunks)), rng)
        statistics = {"embeddings": embeddings, "mean": mean, "deviation": deviation}
        return statistics | dict(zip(_NETWORK_NAMES, network, strict=True))

    @cached_property
    def _log_transitions(self) -> np.ndarray:
        return np.log(self._transitions + _PROBABILITY_SMOOTHING)

    def _compute_features(self, histories: Histories) -> list[np.ndarray]:
        """Return arrays that broadcast to (person_count, occupation_count)."""
        one_step = histories.recent @ self._transitions
        two_steps = keep_top_k(one_step, _CANDIDATE_COUNT) @ self._transitions
        log_one_step = np.log(one_step + _PROBABILITY_SMOOTHING / 10)
        log_popularity = np.log(self._popularity)
        log_job_counts = np.log(histories.job_counts.clip(min=1), dtype=np.float32)[:, None]
        return [
            log_one_step,
            log_popularity,
            histories.recent @ self._log_transitions,
            histories.recent @ self._similarities,
            self._log_flow_ratios,
            np.log(two_steps + _PROBABILITY_SMOOTHING / 10),
            # A long history says more, so it counts for more against popularity.
            log_job_counts * log_one_step,
            log_job_counts * log_popularity,
            log_job_counts * self._log_flow_ratios,
        ]

    def _compute_embeddings(self, rng: np.random.Generator) -> np.ndarray:
        """Return the principal components of each occupation's log lifts towards the others."""
        from scipy.sparse.linalg import svds

        lifts = np.log((self._transitions / self._popularity + _LIFT_SMOOTHING) / (1 + _LIFT_SMOOTHING))
        weights = np.sqrt(self._popularity)
        lifts *= weights
        return lifts @ svds(lifts * weights[:, None], _EMBEDDING_SIZE, rng=rng)[2].T


def _compute_probabilities(features: list[np.ndarray], held: np.ndarray) -> np.ndarray:
    logits = np.zeros_like(held)
    for weight, feature in zip(_FEATURE_WEIGHTS, features, strict=True):
        logits += weight * feature
    return normalize_row_sums(np.exp(logits - logits.max(axis=1, keepdims=True)) * (1 - held))


def _build_inputs(
    features: list[np.ndarray], histories: Histories, candidates: np.ndarray, embeddings: np.ndarray
) -> np.ndarray:
    """Return the network's inputs, of shape (person_count, candidate_count, input_count)."""
    columns = [
        np.take_along_axis(np.broadcast_to(feature, histories.held.shape), candidates, axis=1)
        for feature in features
    ]
    person_inputs = np.column_stack(
        [
            np.log1p(histories.job_counts),
            histories.education[:, None] == np.arange(2, MAX_JOB_ZONE + 1),
            histories.recent @ embeddings,
        ]
    )
    person_inputs = np.broadcast_to(person_inputs[:, None], (*candidates.shape, person_inputs.shape[1]))
    parts = [np.stack(columns, axis=-1), embeddings[candidates], person_inputs]
    return np.concatenate(parts, axis=-1, dtype=np.float32)
