"""Similarity of occupations from their profiles, as square matrices in the order of `Graph.codes`."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import sparse

from metier.careers.graph import IS_RELATED, KEYWORD, RATING, Graph, collect_relations, derive_activities
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.tfidf import count_documents
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.stemming import stem_column

_SKILL_RELATIONS = [Relation.ESSENTIAL_SKILL.value, Relation.OPTIONAL_SKILL.value]
# If all pairs are equally similar, the diagonal's z-score would overflow float16.
_MAX_Z_SCORE = 1000


def compute_similarities(taxonomy: Taxonomy, graph: Graph) -> dict[str, np.ndarray]:
    """Return a similarity matrix for each kind of data in `taxonomy`. None uses the related pairs."""
    relations = collect_relations(taxonomy)
    official_titles = taxonomy.nodes.select(source="code", label="title")
    other_titles = taxonomy.terms.filter(pl.col("kind") != KEYWORD).select(source="code", label="text")
    titles = pl.concat([official_titles, other_titles])
    duties = relations.filter(pl.col("relation").is_in([Relation.TASK.value, KEYWORD, *_SKILL_RELATIONS]))
    descriptions = taxonomy.nodes.select(source="code", label="description")
    skills = relations.filter(pl.col("relation").is_in(_SKILL_RELATIONS))
    term_tables = {
        "duty words": _extract_stems(pl.concat([duties.select("source", "label"), descriptions])),
        "title words": _extract_stems(titles),
        "titles": titles.select("source", target=pl.col("label").str.to_lowercase()),
        "activities": derive_activities(relations),
        "software": relations.filter(relation=Relation.SOFTWARE.value),
        "skills": skills.select("source", target=pl.coalesce("label", "target")),
    }
    similarities = {}
    for name, pairs in term_tables.items():
        counts = _build_count_matrix(graph, pairs)
        if counts.nnz:
            similarities[name] = _compute_tfidf_similarity(counts)
    for (name,), ratings in relations.filter(RATING.is_not_null()).group_by("relation", maintain_order=True):
        similarities[name] = _compute_rating_similarity(_build_count_matrix(graph, ratings, RATING).toarray())
    ancestors = taxonomy.ancestors[:-1, [taxonomy.get_node_index(code) for code in graph.codes]]
    if len(ancestors):
        is_same_group = ancestors[:, :, None] == ancestors[:, None]
        similarities["tree"] = is_same_group.sum(axis=0, dtype=np.float32) / len(ancestors)
    return similarities


def combine_similarities(similarities: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the profile similarity: the z-score of the sum of the z-scores of `similarities`."""
    total = sum(compute_z_scores(matrix) for matrix in similarities.values())
    return compute_z_scores(np.asarray(total))


def compute_z_scores(matrix: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Standardise a square `matrix` by the mean and deviation of its off-diagonal entries along `axis`."""
    is_off_diagonal = ~np.eye(len(matrix), dtype=bool)
    mean = matrix.mean(axis, where=is_off_diagonal, keepdims=True)
    deviation = matrix.std(axis, where=is_off_diagonal, keepdims=True) + 1e-6
    return ((matrix - mean) / deviation).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)


def compute_jaccard(graph: Graph) -> np.ndarray:
    """Return the Jaccard index over skills, knowledge, abilities, tasks, activities and keywords."""
    triples = graph.triples.filter(~IS_RELATED, pl.col("relation") != Relation.JOB_ZONE.value)
    incidence = _build_count_matrix(graph, pl.concat([triples, derive_activities(triples)])).sign()
    intersections = (incidence @ incidence.T).toarray()
    sizes = incidence.sum(axis=1)
    return intersections / np.maximum(sizes[:, None] + sizes - intersections, 1)


def compute_cosines(vectors: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each two rows of `vectors`."""
    unit_vectors = normalize_rows(vectors)
    return unit_vectors @ unit_vectors.T


def _extract_stems(texts: pl.DataFrame) -> pl.DataFrame:
    """Return a row with `source` and the stem as `target` for each word in `label`."""
    words = pl.col("label").str.to_lowercase().str.extract_all(r"\p{L}[\p{L}\p{M}]+")
    return texts.select("source", target=words).explode("target").with_columns(stem_column(pl.col("target")))


def _build_count_matrix(graph: Graph, pairs: pl.DataFrame, value: pl.Expr | None = None) -> sparse.csr_array:
    """Return the count of each (occupation, `target`) pair in `pairs`, or the sum of its `value`."""
    pairs = pairs.filter(pl.col("source").is_in(graph.codes)).drop_nulls("target")
    rows = graph.get_indices(pairs["source"])
    columns = pairs["target"].rank("dense").to_numpy().astype(np.int64) - 1
    values = np.ones(pairs.height) if value is None else pairs.select(value).to_series().to_numpy()
    shape = (len(graph.codes), columns.max(initial=0) + 1)
    return sparse.csr_array((values, (rows, columns)), shape, np.float32)


def _compute_tfidf_similarity(counts: sparse.csr_array) -> np.ndarray:
    """Return the cosines of the sublinear TF-IDF vectors of `counts`, computed in float64.

    `compute_tfidf` rounds to float32 first, and the ranker's training amplifies that enough to reorder moves.
    """
    idf = np.log((counts.shape[0] + 1) / count_documents(counts)[counts.indices])
    vectors = sparse.csr_array(((1 + np.log(counts.data)) * idf, counts.indices, counts.indptr), counts.shape)
    products = (vectors @ vectors.T).toarray().astype(np.float32)
    norms = np.sqrt(products.diagonal()) + 1e-9
    return products / norms / norms[:, None]


def _compute_rating_similarity(ratings: np.ndarray) -> np.ndarray:
    """Return the cosines of the standardised `ratings`. An unrated occupation has similarity 0 to all."""
    is_rated = ratings.sum(axis=1) > 0
    reference = ratings[is_rated] if is_rated.any() else ratings
    z_scores = (ratings - reference.mean(axis=0)) / (reference.std(axis=0) + 1e-6)
    return compute_cosines(z_scores * is_rated[:, None])
