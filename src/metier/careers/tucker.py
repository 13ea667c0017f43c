"""TuckER (Balazevic, Allen and Hospedales, 2019): score(s, r, .) = (W x2 r x1 e_s) E^T."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional

from metier.careers.config import TuckerConfig
from metier.careers.graph import IS_RELATED, Graph, compact_triples
from metier.careers.model import EpochMetrics
from metier.devices import copy_to_device, select_device, wrap_gpu_memory_errors
from metier.errors import MetierError
from metier.process_state import isolate_torch_generators
from metier.progress import Progress, ignore_progress

# In a compact graph, the weight of the related pairs' loss relative to other relations.
_RELATED_LOSS_WEIGHT = 3.0


class QueryBatch(NamedTuple):
    """A batch of (head, relation) queries, grouped by relation.

    Attributes:
        heads: The head entity of each query.
        group_sizes: The number of queries of each relation.
        answers: For each relation, the query index, candidate index and target probability of each answer.
    """

    heads: torch.Tensor
    group_sizes: list[int]
    answers: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]


class QuerySet:
    """A graph's (head, relation) queries. The occupations are the first entities, and related is relation 0.

    Attributes:
        answers: Sparse matrix of the tails of each query, of shape (query_count, entity_count).
        candidates: The slice of entities that is ranked for each relation.
    """

    def __init__(self, graph: Graph, config: TuckerConfig, device: torch.device) -> None:
        compact = config.compact
        triples = compact_triples(graph.triples) if compact else graph.triples
        triples = triples.sort(~IS_RELATED, "relation", maintain_order=True)
        entities = pl.concat([pl.Series(graph.codes), triples["target"], triples["source"]])
        entities = entities.unique(maintain_order=True)
        head, tail = (
            triples[side].replace_strict(entities, range(len(entities))).to_numpy()
            for side in ("source", "target")
        )
        relation = triples["relation"].rle_id().to_numpy().astype(np.int64)
        if config.reverse_relations:
            head, tail = np.concatenate([head, tail]), np.concatenate([tail, head])
            relation = np.concatenate([relation, relation + relation.max() + 1])
        keys, query = np.unique(relation * len(entities) + head, return_inverse=True)
        self.relations, self.heads = np.divmod(keys, len(entities))
        self.answers = sparse.csr_array((np.ones(len(tail)), (query, tail)), (len(keys), len(entities)))
        self.entity_count = len(entities)
        self._device = device
        tails = [tail[relation == index] for index in range(relation.max() + 1)]
        self.candidates = [slice(ids.min(), ids.max() + 1) if compact else slice(0, None) for ids in tails]
        self._full_batch = self._build_batch(np.arange(len(keys)))

    def iter_batches(self, size: int, rng: np.random.Generator) -> Iterator[QueryBatch]:
        """Yield shuffled batches of about `size` queries, or one batch of all if `size` is 0."""
        if not size:
            yield self._full_batch
            return
        # Equal batches, because batch normalisation fails on a last batch of one query.
        batch_count = max(len(self.heads) // max(size, 2), 1)
        for indices in np.array_split(rng.permutation(len(self.heads)), batch_count):
            yield self._build_batch(np.sort(indices))

    def _build_batch(self, queries: np.ndarray) -> QueryBatch:
        def to_tensor(values: np.ndarray, dtype: torch.dtype = torch.int64) -> torch.Tensor:
            return copy_to_device(values, self._device, dtype)

        group_sizes = []
        answers = []
        for relation, candidates in enumerate(self.candidates):
            relation_answers = self.answers[queries[self.relations[queries] == relation]].tocoo()
            target_probabilities = 1 / np.bincount(relation_answers.row)[relation_answers.row]
            group_sizes.append(relation_answers.shape[0])
            answers.append(
                (
                    to_tensor(relation_answers.row),
                    to_tensor(relation_answers.col - candidates.start),
                    to_tensor(target_probabilities, torch.float32),
                )
            )
        return QueryBatch(to_tensor(self.heads[queries]), group_sizes, answers)


class Tucker(nn.Module):
    """The entity and relation embeddings, and the core tensor."""

    def __init__(self, entity_count: int, relation_count: int, config: TuckerConfig) -> None:
        super().__init__()
        size = config.entity_size
        self.entities = nn.Parameter(nn.init.xavier_normal_(torch.empty(entity_count, size)))
        self.relations = nn.Parameter(
            nn.init.xavier_normal_(torch.empty(relation_count, config.relation_size))
        )
        self.core = nn.Parameter(torch.empty(config.relation_size, size, size).uniform_(-1, 1))
        self.input_layers = nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(config.dropout[0]))
        self.core_dropout = nn.Dropout(config.dropout[1])
        self.output_layers = nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(config.dropout[2]))

    def forward(self, heads: torch.Tensor, group_sizes: list[int]) -> torch.Tensor:
        """Return (query_count, entity_size) vectors. The core is contracted once per relation."""
        matrices = self.core_dropout(torch.tensordot(self.relations[: len(group_sizes)], self.core, 1))
        groups = self.input_layers(self.entities[heads]).split(group_sizes)
        return self.output_layers(
            torch.cat([group @ matrix for group, matrix in zip(groups, matrices, strict=True)])
        )

    @torch.no_grad()
    def score_related_pairs(self, occupation_count: int) -> np.ndarray:
        """Return the (source, target) scores of the related-occupation relation."""
        self.eval()
        vectors = self(torch.arange(occupation_count, device=self.core.device), [occupation_count])
        return (vectors @ self.entities[:occupation_count].T).cpu().numpy()


def compute_batch_loss(
    model: Tucker, batch: QueryBatch, queries: QuerySet, config: TuckerConfig
) -> torch.Tensor:
    """Return the mean loss per query of `batch`, with label smoothing and without dense targets."""
    vectors = model(batch.heads, batch.group_sizes)
    smoothing = config.label_smoothing
    if config.compact:
        groups = zip(vectors.split(batch.group_sizes), queries.candidates, strict=True)
        logits = [group @ model.entities[candidates].T for group, candidates in groups]
    else:
        logits = list((vectors @ model.entities.T).split(batch.group_sizes))
    total = vectors.new_zeros(())
    for relation, (scores, (query, entity, target_probabilities)) in enumerate(
        zip(logits, batch.answers, strict=True)
    ):
        if config.loss == "softmax":
            scores = scores.log_softmax(dim=1)
            loss = -(1 - smoothing) * (scores[query, entity] * target_probabilities).sum()
        else:
            loss = functional.softplus(scores).sum() - (1 - smoothing) * scores[query, entity].sum()
        loss = loss - smoothing * scores.sum() / scores.shape[1]
        total = total + loss * (_RELATED_LOSS_WEIGHT if config.compact and relation == 0 else 1)
    return total / len(batch.heads)


@isolate_torch_generators()
@wrap_gpu_memory_errors("Free some of it")
def train_tucker(
    graph: Graph,
    config: TuckerConfig,
    compute_validation_mrr: Callable[[np.ndarray], float],
    seed: int,
    progress: Progress = ignore_progress,
) -> tuple[np.ndarray, list[EpochMetrics]]:
    """Train TuckER with early stopping.

    Args:
        graph: The graph, with only the training pairs as related pairs.
        config: The hyperparameters.
        compute_validation_mrr: Evaluates a matrix of (source, target) scores.
        seed: Seed of the initial weights, dropout and batches.
        progress: Called after each epoch.

    Returns:
        The (source, target) scores of the best epoch, and the training curve.
    """
    device = select_device(config.device)
    start_time = time.process_time()
    deadline = start_time + (config.seconds or np.inf)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    queries = QuerySet(graph, config, device)
    model = Tucker(queries.entity_count, len(queries.candidates), config).to(device)
    optimizer = torch.optim.Adam(model.parameters(), config.learning_rate, fused=True)
    curve: list[EpochMetrics] = []
    for number in range(1, config.epochs + 1):
        model.train()
        optimizer.param_groups[0]["lr"] = config.learning_rate * config.decay ** (number - 1)
        losses = []
        for batch in queries.iter_batches(config.batch_size, rng):
            optimizer.zero_grad()
            loss = compute_batch_loss(model, batch, queries, config)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())  # Reading the value would wait for the GPU.
            if time.process_time() > deadline:
                break
        scores = model.score_related_pairs(len(graph.codes))
        if not np.isfinite(scores).all():
            raise MetierError("TuckER's training diverged. Choose a lower `learning_rate`.")
        curve.append(EpochMetrics(number, torch.stack(losses).mean().item(), compute_validation_mrr(scores)))
        best_epoch = max(curve, key=lambda epoch: epoch.validation_mrr)
        if best_epoch.number == number:
            best_scores = scores
        progress("Training TuckER", number / config.epochs)
        if number - best_epoch.number >= config.patience or time.process_time() > deadline:
            break
    return best_scores, curve
