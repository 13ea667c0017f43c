"""Embeddings of jobs and taxonomy nodes in a trained model, and neighbour search. None needs PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from safetensors.numpy import load, save
from scipy import sparse

from metier.coding.batches import map_chunks
from metier.coding.coder import Coder
from metier.coding.inputs import JobColumns, build_jobs, is_table
from metier.coding.predictions import MAX_CANDIDATES
from metier.errors import MetierError
from metier.numeric.fixed_point import FIXED_POINT_SCALE, normalize_rows, to_fixed_point
from metier.numeric.top_k import find_nearest
from metier.scorers.base import Encoding, Scorer
from metier.scorers.model_file import Model
from metier.tables import append_columns, to_polars
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

_MEMBER_NAME = "nodes.safetensors"
_EMBEDDING_DECIMALS = 5
_COSINE_DECIMALS = 3


class Embedder(Scorer, Protocol):
    """A trained scorer: a dataclass whose logits are `vectors @ occupations.T + bias`."""

    @property
    def occupations(self) -> np.ndarray:
        """The class weights, of shape (occupation_count, dimension)."""

    @property
    def bias(self) -> np.ndarray:
        """Shape (occupation_count,)."""

    def embed(self, jobs: Jobs) -> Encoding:
        """Return the encoding of one chunk of `jobs`."""

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the `settings` and `members` of a `Model`."""


class NodeEmbeddings(NamedTuple):
    """The node vectors that training on labelled rows stores in a model.

    Attributes:
        embeddings: Unit vectors of shape (node_count, dimension).
        edges: The similarity graph, as node indices of shape (edge_count, 2).
    """

    embeddings: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_model(cls, model: Model) -> NodeEmbeddings | None:
        """Return the stored embeddings, or None if `model` was not trained on labelled rows."""
        if _MEMBER_NAME not in model.members:
            return None
        arrays = load(model.members[_MEMBER_NAME])
        return cls(arrays["embeddings"], arrays["edges"])

    def pack(self) -> dict[str, bytes]:
        """Return the entry of `Model.members` that `from_model` reads."""
        arrays = {
            "embeddings": np.ascontiguousarray(self.embeddings),
            "edges": np.ascontiguousarray(self.edges),
        }
        return {_MEMBER_NAME: save(arrays)}


class EmbeddingTable(NamedTuple):
    """Unit vectors, with NaN for an unreadable job, and a frame whose rows identify them."""

    vectors: np.ndarray
    names: pl.DataFrame


def embed(
    jobs: Any = None,
    model: Coder | str | Path | None = None,
    *,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
    nearest: int | None = None,
    among: Any = None,
) -> Any:
    """Return a table with the unit vector, or the nearest neighbours, of each job.

    Args:
        jobs: A title, a list of titles or a table. With None, the model's nodes are embedded.
        model: A trained `Coder` or the path of one. The default is the built-in model.
        title: The title column of `jobs` and `among`. It is inferred by default.
        description: Their description column.
        context: Their context column.
        nearest: If given, this many neighbours replace each vector.
        among: The jobs in which to find neighbours. The default is the model's occupations.

    Raises:
        MetierError: If the model is a matcher, or `among` is given without `nearest`.
    """
    coder = model if isinstance(model, Coder) else Coder.load(model)

    def embed_source(source: Any) -> EmbeddingTable:
        if not is_table(source):
            return embed_jobs(coder, build_jobs([source] if isinstance(source, str) else source))
        frame = to_polars(source)
        return embed_jobs(coder, JobColumns.find(frame, title, description, context).extract_jobs(frame))

    if isinstance(jobs, pl.LazyFrame):
        jobs = jobs.collect()
    queries = embed_nodes(coder) if jobs is None else embed_source(jobs)
    candidates = None if among is None else embed_source(among)
    columns = NeighborSearch(coder, nearest, candidates).build_columns(
        queries.vectors, exclude_self=jobs is None
    )
    return append_columns(jobs if is_table(jobs) else queries.names.drop("row", strict=False), columns)


def embed_nodes(coder: Coder) -> EmbeddingTable:
    """Return the vector of every taxonomy node: the stored one, or else one from the class weights."""
    if stored := NodeEmbeddings.from_model(coder.model):
        vectors = stored.embeddings
    else:
        vectors = compute_mean_embeddings(coder.taxonomy, get_embedder(coder).occupations)
    return EmbeddingTable(vectors, coder.taxonomy.nodes.select("code", "title", "level", "parent"))


def embed_jobs(coder: Coder, jobs: Jobs, first_row: int = 1) -> EmbeddingTable:
    """Return the vector of each job, named by its title and by a row number from `first_row`."""
    embedder = get_embedder(coder)
    chunks = map_chunks(lambda chunk, _: embedder.embed(chunk)[:2], jobs)
    vectors, input_quality = map(np.concatenate, zip(*chunks, strict=True))
    vectors = np.where(input_quality[:, None] > 0, normalize_rows(vectors), np.float32("nan"))
    names = pl.DataFrame({"title": jobs.titles}, {"title": pl.String}).with_row_index("row", first_row)
    return EmbeddingTable(vectors, names)


def get_embedder(coder: Coder) -> Any:
    """Return the coder's scorer if it is an `Embedder`, and otherwise raise `MetierError`."""
    if not hasattr(coder.scorer, "embed"):
        raise MetierError("This needs a trained model, and a matcher is not one. Make one with metier train.")
    return coder.scorer


def with_scorer(coder: Coder, scorer: Embedder, notes: dict[str, Any], **changes: Any) -> Coder:
    """Return a copy of `coder`, with its overrides, that uses `scorer`.

    Args:
        coder: The original coder.
        scorer: A scorer of the same kind as the coder's.
        notes: Entries to add to the model's card.
        **changes: Other fields of the `Model` to replace. `members` is merged into the existing ones.
    """
    settings, scorer_members = scorer.pack()
    members = coder.model.members | scorer_members | changes.pop("members", {})
    card = {**coder.model.card, **notes}
    model = replace(coder.model, settings=settings, members=members, card=card, **changes)
    return coder.with_model(model, scorer)


def build_ancestor_matrix(parents: np.ndarray) -> sparse.csr_array:
    """Return a boolean (node_count, node_count) matrix in which row i marks the ancestors of node i.

    Args:
        parents: Each node's parent index, or -1 at the top level.
    """
    children = np.flatnonzero(parents >= 0)
    shape = (len(parents), len(parents))
    parent_matrix = sparse.csr_array((np.ones(len(children), bool), (children, parents[children])), shape)
    ancestors = frontier = parent_matrix
    while (frontier := frontier @ parent_matrix).nnz:
        ancestors = ancestors + frontier
    return ancestors


def compute_mean_embeddings(taxonomy: Taxonomy, weights: np.ndarray) -> np.ndarray:
    """Return a unit vector for each node. A group's is the normalised mean of its occupations' vectors.

    Args:
        taxonomy: The model's taxonomy.
        weights: Class weights of shape (occupation_count, dimension).
    """
    occupation_vectors = normalize_rows(weights - weights.mean(axis=0))
    members = build_ancestor_matrix(taxonomy.parents)[taxonomy.occupations].T.astype(np.float32)
    sums = members @ occupation_vectors
    sums[taxonomy.occupations] = occupation_vectors
    return normalize_rows(sums)


class NeighborSearch:
    """Converts query vectors to output columns: their components, or their nearest neighbours."""

    def __init__(self, coder: Coder, count: int | None, candidates: EmbeddingTable | None) -> None:
        """Index the candidates.

        Args:
            coder: A trained coder.
            count: Number of neighbours, or None to return the vectors themselves.
            candidates: The jobs to search. With None, the coder's occupations are searched.
        """
        if count is None and candidates is not None:
            raise MetierError("`among` needs `nearest`, the number of those jobs to find.")
        if count is not None and not 1 <= count <= MAX_CANDIDATES:
            raise MetierError(f"`nearest` must be from 1 to {MAX_CANDIDATES}, got {count}.")
        self._count = count
        self._searches_nodes = candidates is None
        if candidates is None:
            candidates = embed_nodes(coder)
            self._rows = coder.taxonomy.occupations
        else:
            self._rows = np.flatnonzero(~np.isnan(candidates.vectors[:, 0]))
        if not len(self._rows):
            raise MetierError("None of the jobs in `among` can be read.")
        self._vectors = to_fixed_point(candidates.vectors[self._rows])
        self._names = candidates.names[self._rows, :2]

    def build_columns(self, vectors: np.ndarray, *, exclude_self: bool = False) -> pl.DataFrame:
        """Return the `embedding_*` or `nearest_*` columns, with nulls for a vector of NaN.

        Args:
            vectors: Unit vectors of shape (query_count, dimension).
            exclude_self: Whether `vectors` are those of all nodes, so that none is its own neighbour.
        """
        if self._count is None:
            names = [f"embedding_{axis + 1}" for axis in range(vectors.shape[1])]
            values = vectors.astype(float).round(_EMBEDDING_DECIMALS)
            return pl.DataFrame(values, names, orient="row").fill_nan(None)

        excluded_count = 1 if exclude_self and self._searches_nodes else 0
        count = min(self._count, len(self._rows) - excluded_count)
        queries = to_fixed_point(np.nan_to_num(vectors))
        indices, products = find_nearest(queries, self._vectors, count + excluded_count)
        if excluded_count:
            is_self = self._rows[indices] == np.arange(len(vectors))[:, None]
            order = is_self.argsort(axis=1, kind="stable")
            indices = np.take_along_axis(indices, order, axis=1)
            products = np.take_along_axis(products, order, axis=1)
        cosines = (products.astype(float) / FIXED_POINT_SCALE**2).clip(-1, 1).round(_COSINE_DECIMALS)

        is_unreadable = pl.Series(np.isnan(vectors[:, 0]))
        columns = []
        for rank in range(count):
            suffix = f"_{rank + 1}" if rank else ""
            for column in self._names[indices[:, rank]].with_columns(cosine=cosines[:, rank]):
                columns.append(column.set(is_unreadable, None).alias(f"nearest_{column.name}{suffix}"))
        return pl.DataFrame(columns)
