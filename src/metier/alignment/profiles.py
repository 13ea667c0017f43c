"""Each concept's text as sentence embeddings, word counts and a distribution over SOC occupations."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from safetensors import numpy as safetensors
from scipy import sparse
from scipy.special import softmax

from metier.alignment.concepts import Concepts, sum_by_group
from metier.cache import compute_digest, load_or_build_index
from metier.coding.loading import load_scorer
from metier.numeric.fixed_point import normalize_rows
from metier.progress import Progress, show_progress
from metier.scorers.base import Scorer
from metier.scorers.model_file import load_soc_model
from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys, to_plain_text
from metier.text.sentences import SentenceEncoder

type Arrays = dict[str, np.ndarray]

BUCKET_COUNT = 2**22
# Increase it with any change to how the cached arrays are computed.
_CACHE_VERSION = 1
_CSR_ARRAYS = ("data", "indices", "indptr")
# A stem this short also joins cognates, such as "plastic" and "plastica".
_STEM_LENGTH = 5
_MAX_TITLE_TOKENS = 32
_MAX_DESCRIPTION_TOKENS = 96
# Encoding dominates a first run, and more titles per node hardly change their mean.
_MAX_ENCODED_TITLES = 12
_MAX_ENCODED_DUTIES = 20
_ENCODING_BATCH_SIZE = 2**15
_CODING_BATCH_SIZE = 2**12
_PROGRESS_DELAY_SECONDS = 2
# How many times each kind of text counts. Any other kind counts once.
_LABEL_WEIGHT = 3
_COMMON_TITLE_WEIGHT = 3
_DESCRIPTION_WEIGHT = 2
# The coefficients of `Profiles.combined`, relative to that of the titles.
_LABEL_COEFFICIENT = 0.5
_DESCRIPTION_COEFFICIENT = 1.5


@dataclass(frozen=True)
class Profiles:
    """Arrays with a row for each concept. A group includes the text of its descendants.

    Attributes:
        label: The embedding of the preferred title.
        titles: The mean embedding of all titles.
        description: The embedding of the description, or else of the duties, or else `titles`.
        combined: The normalised weighted sum of those three.
        parent: The embedding of the parent's label and description.
        neighbor_mean: The mean of `combined` over the concept's `neighbor_groups` group.
        title_count: The weighted number of titles.
        soc_distribution: The square roots of the built-in model's mean probabilities for the titles.
        title_words: Hashed counts of the words and bigrams of the titles.
        words: Hashed counts of the stems of all text.
        parent_words: Those of the parent's own text.
    """

    label: np.ndarray
    titles: np.ndarray
    description: np.ndarray
    combined: np.ndarray
    parent: np.ndarray
    neighbor_mean: np.ndarray
    title_count: np.ndarray
    soc_distribution: np.ndarray
    title_words: sparse.csr_array
    words: sparse.csr_array
    parent_words: sparse.csr_array


def build_profiles(concepts: Concepts, encoder: SentenceEncoder) -> Profiles:
    """Return the profiles of `concepts`. The embeddings from `encoder` are cached on disk."""
    texts = _collect_texts(concepts.taxonomy)
    with show_progress(delay_seconds=_PROGRESS_DELAY_SECONDS) as progress:
        arrays = load_or_build_arrays(
            f"profiles {encoder.fingerprint}",
            texts,
            lambda: _encode_nodes(texts, encoder, concepts.taxonomy.name, progress),
        )
    model = load_soc_model()
    soc_sums = load_or_build_arrays(
        f"codes {model.name}", texts, lambda: _code_titles(texts, load_scorer(model))
    )
    indices = concepts.node_indices
    subtrees = concepts.subtree_matrix
    concept_subtrees = subtrees[indices]
    title_words, words = (
        sparse.csr_array(
            tuple(arrays[f"{name}.{key}"] for key in _CSR_ARRAYS), (subtrees.shape[0], BUCKET_COUNT)
        )
        for name in ("title_words", "words")
    )
    label = arrays["label"]
    titles = normalize_rows(subtrees @ arrays["titles"])
    node_description = arrays["description"]
    description = normalize_rows(node_description + normalize_rows(subtrees @ node_description))
    description = _fill_zero_rows(description, titles)
    combined = normalize_rows(_LABEL_COEFFICIENT * label + titles + _DESCRIPTION_COEFFICIENT * description)
    parent = normalize_rows(label + _fill_zero_rows(node_description, description))
    return Profiles(
        label=label[indices],
        titles=titles[indices],
        description=description[indices],
        combined=combined[indices],
        parent=parent[concepts.parent_indices],
        neighbor_mean=_compute_group_means(combined[indices], concepts.neighbor_groups),
        title_count=concept_subtrees @ arrays["title_count"],
        soc_distribution=np.sqrt(
            concept_subtrees @ soc_sums["chances"] / (concept_subtrees @ soc_sums["weights"])
        ),
        title_words=concept_subtrees @ title_words,
        words=concept_subtrees @ words,
        parent_words=words[concepts.parent_indices],
    )


def load_or_build_arrays(parameters: str, texts: pl.DataFrame, build: Callable[[], Arrays]) -> Arrays:
    """Return the cached result of `build`, which must depend only on `parameters` and `texts`."""

    def serialize_arrays() -> dict[str, bytes]:
        return {
            "arrays": safetensors.save({name: np.ascontiguousarray(array) for name, array in build().items()})
        }

    digest = compute_digest(f"{_CACHE_VERSION} {parameters}", [texts])
    return safetensors.load(load_or_build_index(f"alignment-{digest}", serialize_arrays)["arrays"])


def split_words(texts: pl.Series) -> pl.Series:
    """Return a list of each text's words, in lower case and without accents or a plural "s".

    Unlike `stem_column`, this keeps two-letter words such as "as", and the fitted weights depend on that.
    """
    keys = pl.Series(compute_title_keys(texts.to_list()), dtype=pl.String)
    return keys.str.replace_all(r"(\w\w)s\b", "$1").str.extract_all(r"\S+")


def _fill_zero_rows(vectors: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(vectors.any(axis=1, keepdims=True), vectors, fallback)


def _compute_group_means(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each row of `vectors`, the mean of its group."""
    sizes = np.bincount(groups).astype(np.float32)
    means = sum_by_group(groups, vectors, len(sizes)) / sizes[:, None]
    return means[groups]


def _collect_texts(taxonomy: Taxonomy) -> pl.DataFrame:
    """Return each `text` with its `node` index, `weight` and `kind`: label, title, description or duty."""
    nodes = taxonomy.nodes.with_row_index("node")
    duties = taxonomy.relations.filter(pl.col("relation").is_in(DUTY_RELATIONS))
    term_kind = pl.when(kind="keyword").then(pl.lit("duty")).otherwise(pl.lit("title"))
    term_weight = pl.when(kind="common").then(_COMMON_TITLE_WEIGHT).otherwise(1)
    tables = [
        nodes.select("code", kind=pl.lit("label"), text="title", weight=_LABEL_WEIGHT),
        nodes.select("code", kind=pl.lit("description"), text="description", weight=_DESCRIPTION_WEIGHT),
        taxonomy.terms.select("code", kind=term_kind, text="text", weight=term_weight),
        duties.select(code="source", kind=pl.lit("duty"), text="label", weight=1),
    ]
    texts = pl.concat(tables).filter(pl.col("text") != "")
    return texts.join(nodes.select("code", "node"), on="code", maintain_order="left").drop("code")


def _encode_nodes(texts: pl.DataFrame, encoder: SentenceEncoder, name: str, progress: Progress) -> Arrays:
    """Return the embeddings and word counts of each node's own `texts`."""
    texts = texts.with_columns(text=pl.Series(to_plain_text(texts["text"].to_list())))
    labels = texts.filter(kind="label")
    node_count = labels.height
    titles = texts.filter(pl.col("kind").is_in(["label", "title"]))
    # Some publishers write titles in capitals, which a cased encoder embeds badly.
    titles = titles.with_columns(pl.col("text").str.to_lowercase()).sort("weight", descending=True)
    titles = titles.unique(["node", "text"], keep="first").sort("text", "node")
    # Duties replace a missing description. In addition to one, their embeddings do not improve accuracy.
    duties = (
        texts.filter(kind="duty").group_by("node").agg(pl.col("text").head(_MAX_ENCODED_DUTIES).str.join(" "))
    )
    descriptions = pl.concat([texts.filter(kind="description").select("node", "text"), duties])
    descriptions = descriptions.unique("node", keep="first").with_columns(weight=1)
    sampled_titles = _sample_titles(titles)
    count_titles = _create_counter(
        progress, f"Encoding the titles of {name}, once", node_count + sampled_titles.height
    )
    count_descriptions = _create_counter(
        progress, f"Encoding the descriptions of {name}, once", descriptions.height
    )
    label_texts = labels["text"].str.to_lowercase().to_list()
    arrays = {
        "label": encoder.encode(label_texts, max_tokens=_MAX_TITLE_TOKENS, progress=count_titles),
        "titles": _sum_embeddings(sampled_titles, node_count, encoder, _MAX_TITLE_TOKENS, count_titles),
        "description": _sum_embeddings(
            descriptions, node_count, encoder, _MAX_DESCRIPTION_TOKENS, count_descriptions
        ),
        "title_count": np.bincount(titles["node"], titles["weight"], node_count).astype(np.float32),
    }
    all_texts = pl.concat([titles, texts.filter(pl.col("kind").is_in(["description", "duty"]))])
    term_counts = {
        "title_words": _count_terms(_add_bigrams(_explode_words(titles)), node_count),
        "words": _count_terms(
            _explode_words(all_texts).with_columns(pl.col("term").str.head(_STEM_LENGTH)), node_count
        ),
    }
    for prefix, counts in term_counts.items():
        arrays |= {f"{prefix}.{key}": getattr(counts, key) for key in _CSR_ARRAYS}
    return arrays


def _create_counter(progress: Progress, stage: str, total: int) -> Callable[[int], None]:
    """Return a callback that accumulates its argument, and reports the sum as a fraction of `total`."""
    completed = 0

    def add_count(count: int) -> None:
        nonlocal completed
        completed += count
        progress(stage, completed / total)

    return add_count


def _sample_titles(titles: pl.DataFrame) -> pl.DataFrame:
    """Keep each node's titles of highest weight. A checksum breaks ties, as alphabetical order is biased."""
    checksums = pl.Series([zlib.crc32(text.encode()) for text in titles["text"].to_list()])
    rank = pl.int_range(pl.len()).over("node", order_by=[-pl.col("weight"), "checksum"])
    return titles.with_columns(checksum=checksums).filter(rank < _MAX_ENCODED_TITLES)


def _sum_embeddings(
    texts: pl.DataFrame,
    node_count: int,
    encoder: SentenceEncoder,
    max_tokens: int,
    on_batch: Callable[[int], None],
) -> np.ndarray:
    """Return each node's weighted sum of embeddings. Equal texts in one batch are encoded once."""
    sums = np.zeros((node_count, encoder.dimension), np.float32)
    for batch in texts.iter_slices(_ENCODING_BATCH_SIZE):
        distinct_vectors = encoder.encode(
            batch["text"].unique().sort().to_list(), max_tokens=max_tokens, progress=on_batch
        )
        vectors = distinct_vectors[batch["text"].rank("dense").to_numpy() - 1]
        weights = batch["weight"].to_numpy().astype(np.float32)
        sums += sum_by_group(batch["node"].to_numpy(), vectors * weights[:, None], node_count)
    return sums


def _explode_words(texts: pl.DataFrame) -> pl.DataFrame:
    """Return each word of `texts` as `term`, with its `text_index`, `node` and `weight`."""
    words = texts.select("node", "weight", term=split_words(texts["text"])).with_row_index("text_index")
    return words.explode("term").drop_nulls()


def _add_bigrams(words: pl.DataFrame) -> pl.DataFrame:
    bigrams = words.with_columns(pl.col("term") + " " + pl.col("term").shift(-1))
    return pl.concat([words, bigrams.filter(pl.col("text_index") == pl.col("text_index").shift(-1))])


def _count_terms(terms: pl.DataFrame, node_count: int) -> sparse.csr_array:
    """Return shape (node_count, BUCKET_COUNT): each node's weighted counts of hashed `terms`."""
    distinct_terms = terms["term"].unique()
    buckets = [zlib.crc32(term.encode()) % BUCKET_COUNT for term in distinct_terms.to_list()]
    columns = terms["term"].replace_strict(distinct_terms, buckets, return_dtype=pl.Int32).to_numpy()
    weights = terms["weight"].to_numpy().astype(np.float32)
    return sparse.csr_array((weights, (terms["node"].to_numpy(), columns)), (node_count, BUCKET_COUNT))


def _code_titles(texts: pl.DataFrame, scorer: Scorer) -> Arrays:
    """Return each node's sum of its titles' probabilities, scaled by input quality, and of their weights."""
    node_count = texts.filter(kind="label").height
    titles = texts.filter(pl.col("kind").is_in(["label", "title"]))
    nodes = titles["node"].to_numpy()
    weights = titles["weight"].to_numpy().astype(np.float32)[:, None]
    probability_sums = np.zeros((), np.float32)
    for start in range(0, titles.height, _CODING_BATCH_SIZE):
        batch = slice(start, start + _CODING_BATCH_SIZE)
        logits, input_quality = scorer.score(Jobs(titles["text"][batch].to_list()))
        row_weights = (weights[batch] * input_quality[:, None]).astype(np.float32)
        probability_sums = probability_sums + sum_by_group(
            nodes[batch], softmax(logits, axis=1) * row_weights, node_count
        )
    return {
        "chances": probability_sums.astype(np.float32),
        "weights": sum_by_group(nodes, weights, node_count),
    }
