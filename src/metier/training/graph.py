"""Similarity between taxonomy nodes: vectors of their texts, and the directed similarity graph."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from metier.errors import MetierError
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents
from metier.numeric.top_k import find_nearest
from metier.tables import Table, cast_to_text, find_column, open_table
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import resolve_labels
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import compute_title_keys
from metier.training.training_set import TrainingSet

_MAX_OUT_DEGREE = 5
_MIN_EDGE_COSINE = 0.15
# An edge with an empty weight cell is kept, and ranks last.
_MISSING_WEIGHT = 1e-30
_SOURCE_NAMES = (
    "source",
    "source code",
    "origin",
    "origin code",
    "from",
    "from code",
    "previous",
    "old code",
)
_TARGET_NAMES = (
    "target",
    "target code",
    "destination",
    "destination code",
    "to",
    "to code",
    "next",
    "new code",
)
_WEIGHT_NAMES = (
    "weight",
    "score",
    "similarity",
    "count",
    "n",
    "moves",
    "transitions",
    "share",
    "share of moves",
)

_TITLES_PER_NODE = 8
_NODE_DESCRIPTION_LENGTH = 300
# A row without a title contributes this many characters of its description.
_FALLBACK_TITLE_LENGTH = 100
_SKETCH_DIMENSION = 512


class SimilarityGraph(NamedTuple):
    """A directed graph with at most five edges from a node.

    Attributes:
        edges: Node indices of each edge's source and target, of shape (edge_count, 2).
        origin: Where the edges come from, for the model card.
    """

    edges: np.ndarray
    origin: str


def read_graph(source: Any, taxonomy: Taxonomy, *, drop_unknown: bool = False) -> SimilarityGraph:
    """Read an edge list, or job transitions with one row per move or per pair and count.

    Args:
        source: File or table with source and target columns, and optionally a weight column.
        taxonomy: The taxonomy of the codes.
        drop_unknown: Exclude rows with a code that is not in `taxonomy`, instead of raising an error.
    """
    expected_names = [*_SOURCE_NAMES, *_TARGET_NAMES]
    with open_table(source, expected_names=expected_names, frame_name="The graph's table") as table:
        rows = table.read()

    def find_graph_column(names: tuple[str, ...], *, required: bool = True) -> str | None:
        option = f'the heading "{names[0]}"'
        return find_column(
            rows.columns, None, names=names, option=option, source=table.name, required=required
        )

    def resolve_codes(labels: pl.Series) -> pl.Series:
        try:
            return resolve_labels(
                labels, taxonomy, source=table.name, first_row=table.first_row, drop_unknown=drop_unknown
            )
        except MetierError as error:
            raise MetierError(f"{error} `drop_unknown` leaves such rows out.") from None

    source_labels = rows[str(find_graph_column(_SOURCE_NAMES))]
    target_labels = rows[str(find_graph_column(_TARGET_NAMES))]
    pairs = pl.DataFrame({"source": resolve_codes(source_labels), "target": resolve_codes(target_labels)})
    weight_column = find_graph_column(_WEIGHT_NAMES, required=False)
    pairs = pairs.with_columns(weight=_parse_weights(rows[weight_column], table) if weight_column else 1.0)
    pairs = pairs.explode("source").explode("target").filter(pl.col("weight") > 0)
    edges = _select_top_edges(pairs, taxonomy)
    if not len(edges):
        raise MetierError(f"{table.name} has no row that joins two different codes of {taxonomy.name}.")
    return SimilarityGraph(edges, table.name if table.is_file else "a table")


def build_default_graph(taxonomy: Taxonomy, text_vectors: np.ndarray) -> SimilarityGraph:
    """Return the taxonomy's related occupations, or else each occupation's nearest neighbours by text.

    Args:
        taxonomy: The taxonomy.
        text_vectors: Unit vectors of shape (node_count, dimension), from `embed_node_texts`.
    """
    related = taxonomy.relations.filter(relation=Relation.RELATED_OCCUPATION.value)
    pairs = related.select("source", "target", weight=1 / pl.col("level").fill_null(1))
    if len(edges := _select_top_edges(pairs, taxonomy)):
        return SimilarityGraph(edges, "related occupations")
    vectors = text_vectors[taxonomy.occupations]
    neighbors, cosines = find_nearest(vectors, vectors, _MAX_OUT_DEGREE + 1)
    is_candidate = (neighbors != np.arange(len(vectors))[:, None]) & (cosines >= _MIN_EDGE_COSINE)
    sources, ranks = np.nonzero(is_candidate & (is_candidate.cumsum(axis=1) <= _MAX_OUT_DEGREE))
    edges = taxonomy.occupations[np.column_stack([sources, neighbors[sources, ranks]])]
    return SimilarityGraph(edges, "text")


def embed_node_texts(dataset: TrainingSet, sentence_encoder: str | None) -> np.ndarray:
    """Return a unit vector of each node's text, for hard negatives and the default graph.

    Args:
        dataset: Provides the nodes, and the titles of the training rows under each.
        sentence_encoder: Name of the encoder. If None, a count sketch of character n-gram TF-IDF is used.
    """
    texts = _build_node_texts(dataset)
    if sentence_encoder is not None:
        from metier.text.sentences import SentenceEncoder

        return SentenceEncoder.load(sentence_encoder).encode(texts)
    from metier.matching.spelling import count_ngrams  # Imports Numba, which is slow.

    counts = count_ngrams(compute_title_keys(texts))
    tfidf = compute_tfidf(counts, compute_idf(count_documents(counts), len(texts)))
    bucket_count = counts.shape[1]
    rng = np.random.default_rng(0)
    signs = rng.choice(np.array([-1, 1], np.float32), bucket_count)
    columns = rng.integers(_SKETCH_DIMENSION, size=bucket_count)
    sketch = sparse.csr_array(
        (signs, columns, np.arange(bucket_count + 1)), (bucket_count, _SKETCH_DIMENSION)
    )
    return normalize_rows((tfidf @ sketch).toarray())


def _build_node_texts(dataset: TrainingSet) -> list[str]:
    """Join each node's title, the most frequent training titles in its subtree, and its description."""
    taxonomy, jobs = dataset.taxonomy, dataset.jobs
    rows = np.concatenate([dataset.training_rows, dataset.taxonomy_rows])
    fallbacks = jobs.descriptions or jobs.titles
    titles = [jobs.titles[row] or fallbacks[row][:_FALLBACK_TITLE_LENGTH] for row in rows.tolist()]
    counts = pl.DataFrame({"node": dataset.node_indices[rows], "text": titles})
    counts = counts.group_by("node", "text", maintain_order=True).len()
    subtree_counts = pl.concat(
        counts.with_columns(node=pl.Series(ancestors[counts["node"].to_numpy()]))
        for ancestors in (np.arange(len(taxonomy.parents), dtype=np.int32), *taxonomy.ancestors)
    )
    ranked = subtree_counts.sort("len", descending=True, maintain_order=True).group_by("node")
    top_titles = dict(
        ranked.agg(pl.col("text").unique(maintain_order=True).head(_TITLES_PER_NODE)).iter_rows()
    )
    nodes = taxonomy.nodes.select("code", "title", pl.col("description").str.head(_NODE_DESCRIPTION_LENGTH))
    return [
        ", ".join(filter(None, [None if title == code else title, *top_titles.get(node, ()), description]))
        for node, (code, title, description) in enumerate(nodes.iter_rows())
    ]


def _parse_weights(cells: pl.Series, table: Table) -> pl.Series:
    # Only a comma is ambiguous: 1.250 is read with a decimal point.
    known_mark = None if cast_to_text(cells).str.contains(",", literal=True).any() else "."
    advice = "Write the weights with a decimal point and no thousands mark."
    mark = infer_decimal_mark(
        [cells], known_mark, source=table.name, first_row=table.first_row, advice=advice
    )
    return parse_numbers(cells, mark).fill_null(_MISSING_WEIGHT)


def _select_top_edges(pairs: pl.DataFrame, taxonomy: Taxonomy) -> np.ndarray:
    """Return each source's edges with the highest summed weights. Ties go to the earlier row."""
    indices = pl.col("source", "target").replace_strict(
        taxonomy.node_indices, default=None, return_dtype=pl.Int64
    )
    pairs = pairs.with_columns(indices).filter(pl.col("source") != pl.col("target"))
    summed = pairs.group_by("source", "target", maintain_order=True).agg(pl.sum("weight"))
    ranked = summed.sort("source", -pl.col("weight"), maintain_order=True)
    rank = pl.int_range(pl.len()).over("source")
    return ranked.filter(rank < _MAX_OUT_DEGREE)["source", "target"].to_numpy()
