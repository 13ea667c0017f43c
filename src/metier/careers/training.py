"""Training a careers model on a taxonomy."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.careers.config import CareerConfig
from metier.careers.graph import IS_RELATED, Graph
from metier.careers.model import CareerModel, EpochMetrics
from metier.careers.pair_split import MIN_TRAINING_PAIRS, PairSplit
from metier.careers.ranker import count_common_neighbors, predict_links
from metier.careers.ranks import FilteredRanks, compute_target_ranks
from metier.careers.similarity import combine_similarities, compute_jaccard, compute_similarities
from metier.errors import MetierError, import_extra
from metier.progress import Progress, ignore_progress
from metier.taxonomy.taxonomy import Taxonomy

_TUCKER_WEIGHTS = (0, 0.1, 0.25, 0.5, 1)
# Added to ranks before the logarithm, because the order of the top ranks is mostly noise.
_RANK_OFFSET = 10
# Larger than any logit, so that known pairs rank first.
_KNOWN_PAIR_SCORE = 1e4


class _LinkFit(NamedTuple):
    """The ranker's and the weighted TuckER (source, target) logits, with their evaluation."""

    ranker_logits: np.ndarray
    tucker_logits: np.ndarray
    held_out_ranks: pl.DataFrame
    curve: list[EpochMetrics]


def train_model(
    taxonomy: Taxonomy, config: CareerConfig, split_source: Any = None, progress: Progress = ignore_progress
) -> CareerModel:
    """Train a model. With fewer than `MIN_TRAINING_PAIRS` related pairs, it has only profile similarity.

    Args:
        taxonomy: The occupations and their relations.
        config: The settings.
        split_source: A file or frame for `PairSplit.read`; the model then knows only its training pairs.
            If None, a split is sampled for evaluation, and the ranker is then refitted on all pairs.
        progress: Receives TuckER's progress.
    """
    graph = Graph.from_taxonomy(taxonomy, config.min_rating)
    split = None
    if split_source is not None:
        split = PairSplit.read(split_source, graph, config.seed)
    elif graph.related.sum() >= MIN_TRAINING_PAIRS:
        split = PairSplit.sample(graph.related, config.seed)
    similarities = compute_similarities(taxonomy, graph)
    if not similarities:
        raise MetierError(f"{taxonomy.name} has no words or relations by which to compare its occupations.")
    profile = combine_similarities(similarities)
    matrices = {"profile": profile.astype(np.float16)}
    known = graph.related
    fit = None
    if split is not None:
        fit = _fit_links(graph, similarities, split, config, progress)
        if split_source is None:
            logits = predict_links(known, similarities, config.seed) + fit.tucker_logits
        else:
            known = split.train
            logits = fit.ranker_logits + fit.tucker_logits
        matrices["links"] = logits
        matrices["distance"] = _compute_rank_distance(logits, known, profile)
    return CareerModel(
        taxonomy=taxonomy,
        codes=graph.codes,
        settings=config.to_dict(),
        matrices=matrices,
        known_pairs=graph.with_related(known).triples.filter(IS_RELATED).select("source", "target"),
        held_out_ranks=fit.held_out_ranks if fit else pl.DataFrame(),
        curve=fit.curve if fit else [],
        learned_origins=[],
    )


def _fit_links(
    graph: Graph,
    similarities: dict[str, np.ndarray],
    split: PairSplit,
    config: CareerConfig,
    progress: Progress,
) -> _LinkFit:
    """Fit on the training pairs, weight TuckER by validation MRR, and rank the held-out pairs."""
    is_positive = graph.related | split.train | split.validation | split.test

    def compute_validation_mrr(scores: np.ndarray) -> float:
        ranks = FilteredRanks.from_scores(scores, split.validation, is_positive)
        return float(ranks.compute_reciprocal_ranks().mean())

    tucker_scores = None
    curve: list[EpochMetrics] = []
    if config.tucker:
        import_extra("torch", extra="train", purpose='Unless `preset` is "none", TuckER')
        from metier.careers.tucker import train_tucker

        tucker_scores, curve = train_tucker(
            graph.with_related(split.train), config.tucker, compute_validation_mrr, config.seed, progress
        )
    ranker_logits = predict_links(split.train, similarities, config.seed)
    tucker_logits = np.zeros_like(ranker_logits)
    ablations = {}
    if tucker_scores is not None:
        tucker_logits = max(
            (weight * tucker_scores for weight in _TUCKER_WEIGHTS),
            key=lambda logits: compute_validation_mrr(ranker_logits + logits),
        )
        ablations = {"ranker without TuckER": ranker_logits, "TuckER alone": tucker_scores}
    scores_by_method = {
        "ranker": ranker_logits + tucker_logits,
        **ablations,
        "common neighbours": count_common_neighbors(split.train),
        "profile Jaccard": compute_jaccard(graph),
    }
    return _LinkFit(ranker_logits, tucker_logits, _rank_holdouts(scores_by_method, split, is_positive), curve)


def _rank_holdouts(
    scores_by_method: dict[str, np.ndarray], split: PairSplit, is_positive: np.ndarray
) -> pl.DataFrame:
    """Return the table `CareerModel.held_out_ranks`."""
    tables = []
    for split_name, is_query in (("validation", split.validation), ("test", split.test)):
        for method, scores in scores_by_method.items():
            ranks = FilteredRanks.from_scores(scores, is_query, is_positive)
            table = pl.DataFrame({"first": ranks.optimistic, "last": ranks.pessimistic})
            tables.append(
                table.with_columns(
                    ranker=pl.lit(method), split=pl.lit(split_name), is_reversed=split.train.T[is_query]
                )
            )
    return pl.concat(tables)


def _compute_rank_distance(logits: np.ndarray, known: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """Return the sum of the log ranks of two occupations in each other's rankings, `known` pairs first."""
    ranks = compute_target_ranks(np.where(known, _KNOWN_PAIR_SCORE + profile, logits))
    log_ranks = np.log(_RANK_OFFSET + ranks)
    return (log_ranks + log_ranks.T).astype(np.float16)
