"""The matcher's index of a taxonomy: its titles' vectors and n-grams, and its occupations' summaries."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from safetensors import numpy as safetensors
from scipy import sparse

from metier.cache import compute_digest, load_or_build_index
from metier.matching.descriptions import TermIndex
from metier.matching.language import build_vocabulary
from metier.matching.resumable_encoder import ResumableEncoder
from metier.matching.spelling import CharNgramIndex, count_ngrams
from metier.matching.title_normalizer import TitleNormalizer
from metier.numeric.fixed_point import FIXED_POINT_SCALE, normalize_rows, to_fixed_point
from metier.taxonomy.builtin import read_soc_nodes
from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import compute_title_keys
from metier.text.sentences import SentenceEncoder
from metier.text.word_lists import WORD_LIST_DIRECTORY

# Increment it with any change to what an index holds or how it is scored.
_REVISION = 1

# Weights in an occupation's centroid, relative to an ordinary title. The last two matter if titles are few.
_COMMON_TITLE_WEIGHT = 4.0
_DESCRIPTION_WEIGHT = 6.0
_PARENT_WEIGHT = 2.0
# The fractions of an occupation's summary vector.
_CENTROID_FRACTION = 0.73
_OFFICIAL_TITLE_FRACTION = 0.17
_GROUP_FRACTION = 0.1
# The weight of the description and of the duties in an occupation's duty vector, relative to its centroid.
_DUTY_WEIGHT = 0.5
# The prior's coefficients of the logarithms of the title count and of employment.
_TITLE_COUNT_COEFFICIENT = 0.25
_EMPLOYMENT_COEFFICIENT = 0.27
_MIN_EMPLOYMENT = 1000
# An occupation with no employment figure at any level gets this fraction of the median.
_UNKNOWN_EMPLOYMENT_FRACTION = 0.25
_UNCOMMON_SPELLING_WEIGHT = 0.92
# Every n-th SOC title stands for jobs in general when the mean vector is estimated.
_BACKGROUND_STRIDE = 12

_MAX_LABEL_LENGTH = 40

# The members of a cached index, in the order of the fields of `Index`, and the keys of their arrays.
_ARRAY_KEYS = {
    "space": ("mean", "whitening"),
    "titles": ("titles",),
    "title_length": ("title_length",),
    "starts": ("starts",),
    "summaries": ("summaries",),
    "duties": ("duties",),
    "prior": ("prior",),
    "spelling": ("rarity", "titles", "first_title", "scales"),
    "glossary": ("telling", "weights", "occupations", "starts"),
    "words": ("words",),
}


class WhiteningTransform(NamedTuple):
    """Centres sentence vectors, and shrinks the directions in which one occupation's titles differ.

    Attributes:
        mean: Shape (dimension,).
        matrix: Fixed-point array of shape (dimension, dimension).
    """

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(
        cls, vectors: np.ndarray, members: sparse.csr_array, background: np.ndarray
    ) -> WhiteningTransform:
        """Estimate the mean and the within-occupation covariance, with more shrinkage for few titles.

        Args:
            vectors: The titles' vectors, grouped by occupation, of shape (title_count, dimension).
            members: The titles' weights, of shape (occupation_count, title_count).
            background: Vectors of general job titles, which stabilise the mean of a small taxonomy.
        """
        centroids = members @ vectors / members.sum(axis=1)[:, None]
        residuals = vectors - np.repeat(centroids, np.diff(members.indptr), axis=0)
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        shrinkage = 1 + vectors.shape[1] / max(len(vectors) - len(centroids), 1)
        scales = 1 / np.sqrt(variances + shrinkage * variances.mean() + 1e-6)
        matrix = np.rint(axes * scales / scales.max() * FIXED_POINT_SCALE)
        mean = (vectors.sum(axis=0) + background.sum(axis=0)) / (len(vectors) + len(background))
        return cls(mean, np.ascontiguousarray(matrix, np.float32))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Return whitened unit vectors for unit `vectors`."""
        # A centred unit vector has a norm of up to 2, and fixed point needs at most 1.
        return normalize_rows(to_fixed_point((vectors - self.mean) / 2) @ self.matrix)


@dataclass(frozen=True)
class Index:
    """Everything that the matcher derives from one taxonomy. All vectors are whitened by `transform`.

    Attributes:
        title_vectors: int8 of shape (title_count, dimension), grouped by occupation.
        title_norm: Shape (1,): the norm of every row of `title_vectors`.
        title_starts: Shape (occupation_count + 1,): the index of each occupation's first title.
        summaries: Fixed-point vectors of shape (occupation_count, dimension), for titles to match.
        duties: Likewise, for descriptions to match.
        prior: Each occupation's constant logit.
        words: The known words as UTF-8 lines, with the titles' words first.
    """

    transform: WhiteningTransform
    title_vectors: np.ndarray
    title_norm: np.ndarray
    title_starts: np.ndarray
    summaries: np.ndarray
    duties: np.ndarray
    prior: np.ndarray
    ngram_index: CharNgramIndex
    term_index: TermIndex
    words: np.ndarray

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Return the encoder's `vectors` as whitened unit vectors."""
        return self.transform.project(vectors)

    def list_words(self) -> list[str]:
        """Return the known words, with the titles' most frequent first."""
        return self.words.tobytes().decode().split("\n")

    def pack(self) -> dict[str, bytes]:
        """Return the archive members that `unpack` reads."""
        members = {}
        for (name, keys), value in zip(_ARRAY_KEYS.items(), vars(self).values(), strict=True):
            arrays = value if isinstance(value, tuple) else (value,)
            members[f"{name}.safetensors"] = safetensors.save(dict(zip(keys, arrays, strict=True)))
        return members

    @classmethod
    def unpack(cls, members: dict[str, bytes]) -> Index:
        """Return the index in `members`, which is emptied to limit peak memory."""

        def read_arrays(name: str) -> list[np.ndarray]:
            arrays = safetensors.load(members.pop(f"{name}.safetensors"))
            return [arrays[key] for key in _ARRAY_KEYS[name]]

        return cls(
            transform=WhiteningTransform(*read_arrays("space")),
            title_vectors=read_arrays("titles")[0],
            title_norm=read_arrays("title_length")[0],
            title_starts=read_arrays("starts")[0],
            summaries=read_arrays("summaries")[0],
            duties=read_arrays("duties")[0],
            prior=read_arrays("prior")[0],
            ngram_index=CharNgramIndex(*read_arrays("spelling")),
            term_index=TermIndex(*read_arrays("glossary")),
            words=read_arrays("words")[0],
        )


def compute_index_key(taxonomy: Taxonomy, encoder: SentenceEncoder, reference_key: str = "") -> str:
    """Return a digest of every input of an index. `reference_key` is that of its reference index, if any."""
    structure = (taxonomy.language, taxonomy.levels, taxonomy.default_level)
    word_lists = [path.read_text(encoding="utf-8") for path in sorted(WORD_LIST_DIRECTORY.iterdir())]
    parameters = " ".join([f"{_REVISION} {encoder.fingerprint} {reference_key} {structure}", *word_lists])
    return compute_digest(parameters, (taxonomy.nodes, taxonomy.terms, _join_duties(taxonomy).to_frame()))


def load_index(
    taxonomy: Taxonomy,
    encoder: SentenceEncoder,
    key: str,
    normalizer: TitleNormalizer | None = None,
    reference: Index | None = None,
) -> Index:
    """Return the index from the disk cache, building it first if it is absent.

    Args:
        taxonomy: The taxonomy to index.
        encoder: Encodes its titles, descriptions and duties.
        key: The result of `compute_index_key`.
        normalizer: Applied to the titles. The default is the taxonomy's own.
        reference: An index whose whitening transform this one must share.
    """

    def build_members() -> dict[str, bytes]:
        title_normalizer = normalizer or TitleNormalizer.from_taxonomy(taxonomy)
        resumable_encoder = ResumableEncoder(encoder, taxonomy.name)
        index = _build_index(taxonomy, encoder, resumable_encoder.encode_texts, title_normalizer, reference)
        resumable_encoder.delete_blocks()
        return index.pack()

    label = re.sub(r"\W+", "-", taxonomy.name, flags=re.ASCII)[:_MAX_LABEL_LENGTH]
    return Index.unpack(load_or_build_index(f"{label}-{key}", build_members))


def get_occupation_titles(taxonomy: Taxonomy) -> pl.DataFrame:
    """Return the columns `occupation` (an index), `kind` and `text`, with each official title first."""
    occupations = taxonomy.nodes[taxonomy.occupations].with_row_index("occupation")
    official = occupations.select("occupation", kind=pl.lit("official"), text="title")
    others = (
        taxonomy.terms.filter(pl.col("kind") != "keyword")
        .join(occupations, on="code", maintain_order="left")
        .with_columns(text=pl.concat_str("text", "industry", separator=", ", ignore_nulls=True))
    )
    return pl.concat([official, others.select(official.columns)]).sort("occupation", maintain_order=True)


def estimate_log_employment(taxonomy: Taxonomy) -> np.ndarray:
    """Return each occupation's log employment, or zeros if the taxonomy has no figures.

    The unallocated employment of the nearest group with a figure is divided among its occupations that
    have none, in proportion to their squared title counts.
    """
    node_employment = taxonomy.nodes["employment"].to_numpy()
    if np.isnan(node_employment).all():
        return np.zeros(len(taxonomy.occupations))
    weights = np.bincount(get_occupation_titles(taxonomy)["occupation"]) ** 2.0
    employment = np.full(len(weights), np.nan)
    for groups in taxonomy.ancestors[::-1, taxonomy.occupations]:
        is_missing = np.isnan(employment)
        allocated = np.bincount(groups, np.nan_to_num(employment))[groups]
        unallocated = np.maximum(node_employment[groups] - allocated, _MIN_EMPLOYMENT)
        total_weights = np.maximum(np.bincount(groups, weights * is_missing)[groups], 1)
        employment = np.where(is_missing, unallocated * weights / total_weights, employment)
    employment = np.nan_to_num(employment, nan=_UNKNOWN_EMPLOYMENT_FRACTION * np.nanmedian(employment))
    return np.log(np.maximum(employment, _MIN_EMPLOYMENT))


def _build_index(
    taxonomy: Taxonomy,
    encoder: SentenceEncoder,
    encode: Callable[[list[str], str], np.ndarray],
    normalizer: TitleNormalizer,
    reference: Index | None,
) -> Index:
    titles = _normalize_titles(taxonomy, normalizer)
    texts = titles["text"].to_list()
    is_common = titles["is_common"].to_numpy()
    weights = np.where(is_common, _COMMON_TITLE_WEIGHT, 1).astype(np.float32)
    members = sparse.csr_array((weights, (titles["occupation"].to_numpy(), np.arange(len(texts)))))
    vectors = encode(texts, "titles")
    if reference:
        transform = reference.transform
    else:
        background_titles = read_soc_nodes()["title"].str.to_lowercase().to_list()[::_BACKGROUND_STRIDE]
        transform = WhiteningTransform.fit(vectors, members, encode(background_titles, "titles"))
    vectors = transform.project(vectors)

    def embed_column(column: pl.Series, noun: str) -> np.ndarray:
        """Return a whitened vector for each text of `column`, and zeros for each null."""
        column_vectors = np.zeros((len(column), encoder.dimension), np.float32)
        is_present = column.is_not_null().to_numpy()
        column_vectors[is_present] = transform.project(encode(column.drop_nulls().to_list(), noun))
        return column_vectors

    duty_texts = _join_duties(taxonomy)
    summaries, duties = _embed_occupations(taxonomy, members, vectors, duty_texts, embed_column)
    prior = _TITLE_COUNT_COEFFICIENT * np.log(np.diff(members.indptr))
    prior += _EMPLOYMENT_COEFFICIENT * estimate_log_employment(taxonomy)

    keys = compute_title_keys(texts)
    title_texts = titles.group_by("occupation", maintain_order=True).agg(pl.col("text").str.join(" "))["text"]
    descriptions = taxonomy.nodes["description"][taxonomy.occupations]
    documents = (title_texts + " " + descriptions.fill_null("") + " " + duty_texts.fill_null("")).to_list()
    words = build_vocabulary(keys)
    words += " ".join(compute_title_keys([*documents, *encoder.whole_words()])).split()
    title_norm = np.iinfo(np.int8).max / np.abs(vectors).max()
    spelling_weights = np.where(is_common, 1, _UNCOMMON_SPELLING_WEIGHT)
    return Index(
        transform=transform,
        title_vectors=np.rint(vectors * title_norm).astype(np.int8),
        title_norm=np.array([title_norm], np.float32),
        title_starts=members.indptr.astype(np.int64),
        summaries=to_fixed_point(summaries),
        duties=to_fixed_point(duties),
        prior=(prior - prior.mean()).astype(np.float32),
        ngram_index=CharNgramIndex.from_ngrams(count_ngrams(keys), spelling_weights),
        term_index=TermIndex.from_texts(documents),
        words=np.frombuffer("\n".join(dict.fromkeys(words)).encode(), np.uint8),
    )


def _embed_occupations(
    taxonomy: Taxonomy,
    members: sparse.csr_array,
    title_vectors: np.ndarray,
    duty_texts: pl.Series,
    embed_column: Callable[[pl.Series, str], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit summary vector and the unit duty vector of each occupation."""
    nodes = taxonomy.nodes
    occupations = nodes[taxonomy.occupations]
    parent_titles = occupations["parent"].replace_strict(nodes["code"], nodes["title"], default=None)
    descriptions = embed_column(occupations["description"], "descriptions")
    parents = embed_column(parent_titles.str.to_lowercase(), "groups")
    centroids = normalize_rows(
        members @ title_vectors + _DESCRIPTION_WEIGHT * descriptions + _PARENT_WEIGHT * parents
    )
    summaries = (
        _CENTROID_FRACTION * centroids
        + _OFFICIAL_TITLE_FRACTION * title_vectors[members.indptr[:-1]]
        + _GROUP_FRACTION * _compute_group_centroids(taxonomy, centroids)
    )
    duties = centroids + _DUTY_WEIGHT * (descriptions + embed_column(duty_texts, "duties"))
    return normalize_rows(summaries), normalize_rows(duties)


def _compute_group_centroids(taxonomy: Taxonomy, centroids: np.ndarray) -> np.ndarray:
    """Return, for each occupation, the centroid of its group one level above the default level."""
    groups = taxonomy.ancestors[max(taxonomy.get_level_index(None) - 1, 0), taxonomy.occupations]
    members = sparse.csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    return normalize_rows(members @ centroids)[groups]


def _normalize_titles(taxonomy: Taxonomy, normalizer: TitleNormalizer) -> pl.DataFrame:
    """Return each occupation's distinct normalised titles, as `occupation`, `text` and `is_common`."""
    titles = get_occupation_titles(taxonomy)
    return (
        titles.with_columns(text=pl.Series(normalizer.normalize(titles["text"].to_list())))
        .group_by("occupation", "text", maintain_order=True)
        .agg(is_common=pl.col("kind").is_in(["official", "common"]).any())
    )


def _join_duties(taxonomy: Taxonomy) -> pl.Series:
    """Return each occupation's keywords, tasks and essential skills as one text, or null."""
    keywords = taxonomy.terms.filter(pl.col("kind") == "keyword").select("code", "text")
    related = taxonomy.relations.filter(pl.col("relation").is_in(DUTY_RELATIONS))
    phrases = pl.concat([keywords, related.select(code="source", text="label")]).drop_nulls()
    texts = phrases.group_by("code").agg(pl.col("text").str.join(", "))
    return taxonomy.nodes[taxonomy.occupations].join(texts, "code", "left", maintain_order="left")["text"]
