"""Fitting a careers model to observed moves and work histories."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from metier.careers.history_model import HistoryModel
from metier.careers.job_coding import JobCoder
from metier.careers.model import CareerModel
from metier.careers.people import Person
from metier.careers.transition_fitting import fit_logit_offsets
from metier.careers.transition_model import TransitionModel
from metier.careers.transitions import ObservedTransitions, TransitionSource, read_transitions
from metier.errors import MetierError

# With fewer examples, the reranker does no better than the logit that it starts from.
_MIN_EXAMPLE_COUNT = 10_000


def fit_transitions(
    model: CareerModel, attributes: pl.DataFrame, observed: ObservedTransitions
) -> CareerModel:
    """Return `model` fitted to the training origins of `observed`. `attributes` are its occupations'."""
    origins = observed.select_origins("train")
    offsets = fit_logit_offsets(TransitionModel(model.base_matrices, attributes), observed, origins)
    return replace(
        model,
        matrices=model.base_matrices | {"learned": offsets},
        learned_origins=[observed.codes[origin] for origin in origins],
        history_parameters={
            "origin_counts": observed.origin_counts[origins] @ observed.averaging_matrix[origins]
        },
    )


def fit_histories(
    model: CareerModel,
    attributes: pl.DataFrame,
    observed: ObservedTransitions | None,
    people: Sequence[Person],
    sequences: Sequence[Sequence[int]],
) -> CareerModel:
    """Return the result of `fit_transitions`, with a reranker if there are enough histories.

    Args:
        model: The model to start from.
        attributes: The result of `build_attributes`.
        observed: Observed moves, or None to count those of `sequences`.
        people: The people of the histories.
        sequences: The result of `code_sequences`.
    """

    def fit_own_moves(selected: Sequence[Sequence[int]]) -> CareerModel:
        source = TransitionSource(_count_moves(selected, model.codes))
        return fit_transitions(model, attributes, read_transitions(source, model.taxonomy, model.codes))

    fitted = fit_own_moves(sequences) if observed is None else fit_transitions(model, attributes, observed)
    # Features from counts that include an example's own move would teach the network to trust rare moves.
    step = 2 if observed is None else 1
    examples = _collect_examples(people[::step], sequences[::step])
    if len(examples[0]) < _MIN_EXAMPLE_COUNT:
        return fitted
    feature_model = fit_own_moves(sequences[1::step]) if observed is None else fitted
    history_model = HistoryModel(
        TransitionModel(feature_model.matrices, attributes), feature_model.history_parameters
    )
    network = history_model.fit_reranker(*examples, seed=model.settings["seed"])
    return replace(fitted, history_parameters=fitted.history_parameters | network)


def code_sequences(people: Sequence[Person], job_coder: JobCoder) -> list[list[int]]:
    """Return the index of the likeliest occupation of each person's recognised jobs, oldest first."""
    probabilities, job_rows = job_coder.code_histories(people)
    best_occupations = probabilities.argmax(axis=1).tolist()
    return [[best_occupations[row] for row in rows] for rows in job_rows]


def _count_moves(sequences: Sequence[Sequence[int]], codes: list[str]) -> pl.DataFrame:
    """Return the `origin`, `destination` and number of `moves` between consecutive jobs.

    Raises:
        MetierError: Nobody changes occupation.
    """
    pairs = [
        (codes[origin], codes[destination])
        for sequence in sequences
        for origin, destination in pairwise(sequence)
        if origin != destination
    ]
    if not pairs:
        raise MetierError("No person in `histories` has two jobs in different occupations of the taxonomy.")
    moves = pl.DataFrame(pairs, ["origin", "destination"], orient="row")
    return moves.group_by("origin", "destination", maintain_order=True).len("moves")


def _collect_examples(
    people: Sequence[Person], sequences: Sequence[Sequence[int]]
) -> tuple[list[Sequence[int]], list[int], list[int]]:
    """Return the earlier jobs, the occupation and the education for each move to a new occupation."""
    histories, targets, education = [], [], []
    for person, sequence in zip(people, sequences, strict=True):
        for length, target in enumerate(sequence[1:], 1):
            if target not in sequence[:length]:
                histories.append(sequence[:length])
                targets.append(target)
                education.append(person.education)
    return histories, targets, education
