"""Fitting the built-in subword encoder to a taxonomy's own titles, with no labelled data."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from safetensors.numpy import load
from scipy import sparse

from metier.cache import compute_digest, load_or_build_index
from metier.metrics.calibration import Calibration
from metier.numeric.fixed_point import normalize_rows
from metier.progress import Progress, show_progress
from metier.scorers.ensemble import has_same_occupations
from metier.scorers.model_file import ISCO_MODEL_PATH, Model
from metier.scorers.subword import (
    ANCHORS_MEMBER,
    SCORER_KIND,
    WEIGHTS_MEMBER,
    QuantizedRows,
    SubwordEncoder,
    SubwordModel,
)
from metier.taxonomy.builtin import read_soc
from metier.taxonomy.merging import add_installed_languages
from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy
from metier.taxonomy.tree import FAMILY_LEVEL
from metier.text.normalization import normalize_texts
from metier.text.subwords import featurize_subwords

# Part of the cache key. Increase it with any change to the result of a fit.
_REVISION = 2
_ISCO_NAME = re.compile(r"isco(:[a-z]{2})?")
_LOGIT_SCALE = 14.0
_REJECTION_LOGIT = 4.0
_EXAMPLE_WEIGHTS = {"official": 3.0, "common": 3.0, "duty": 0.5, "group": 0.3}
_MAX_DUTIES_PER_OCCUPATION = 12
# With more examples than this, each step's softmax takes fewer classes, which bounds the time per example.
_LARGE_EXAMPLE_COUNT = 100_000
_NEGATIVE_COUNT = 3200
_LARGE_NEGATIVE_COUNT = 1000
# An occupation's vector gains this much of the pretrained class vectors that are nearest to it.
_ANCHOR_WEIGHTS = {"soc": 0.3, "isco": 0.15}
_PRIOR_WEIGHT = 0.45
_PRIOR_SMOOTHING = 0.5
# A job family's bias exceeds that of the occupation that it refines by this much.
_FAMILY_MARGIN = 0.5
_BLOCK_SIZE = 50_000


def load_subword_model(taxonomy: Taxonomy, progress: Progress | None = None) -> Model:
    """Return the built-in model if `taxonomy` is ISCO-08, and otherwise one that is fitted to `taxonomy`.

    The first call for a taxonomy fits the model, and later ones read the disk cache.

    Args:
        taxonomy: Its titles may be in any mix of languages.
        progress: Receives reports during a fit. By default, a long fit reports to standard error.
    """
    base = Model.load(ISCO_MODEL_PATH)
    if _ISCO_NAME.fullmatch(taxonomy.name) and has_same_occupations(taxonomy, base.taxonomy):
        return _add_official_index(base, taxonomy)
    return _load_fitted_model(base, add_installed_languages(taxonomy), progress)


def _add_official_index(model: Model, release: Taxonomy) -> Model:
    """Return the built-in model with the nodes and the index entries of the ILO's own `release`."""
    entries = release.terms.filter(kind="index")
    if entries.is_empty():
        return model
    taxonomy = replace(release, terms=pl.concat([model.taxonomy.terms, entries]))
    return replace(
        model, taxonomy=taxonomy, settings=model.settings | {"index": compute_digest("", [entries])}
    )


def _load_fitted_model(base: Model, taxonomy: Taxonomy, progress: Progress | None) -> Model:
    duties = taxonomy.relations.filter(pl.col("relation").is_in(DUTY_RELATIONS))
    tables = (taxonomy.nodes, taxonomy.terms, duties.select("source", "label"))
    key = compute_digest(f"{_REVISION} {base.name} {taxonomy.levels}", tables)

    def build() -> dict[str, bytes]:
        from metier.matching.matcher import transfer_titles

        encoder = SubwordModel.unpack(base.settings, base.members).encoder
        source = replace(taxonomy, relations=duties)
        with show_progress(delay_seconds=1) as default_progress:
            scorer = _fit_taxonomy(
                transfer_titles(source, read_soc()) or source,
                encoder,
                load(base.members[ANCHORS_MEMBER]),
                progress or default_progress,
            )
        return {WEIGHTS_MEMBER: scorer.pack_weights()}

    members = base.members | load_or_build_index(f"subword-{key}", build)
    del members[ANCHORS_MEMBER]
    calibration = Calibration.create_default(len(taxonomy.levels))
    card = {
        "method": "The built-in subword encoder, fitted to the taxonomy's titles with no labelled data",
        "confidence": "Approximate unless calibration.labelled_rows is above 0",
    }
    return Model(taxonomy, calibration, SCORER_KIND, {"rejection_logit": _REJECTION_LOGIT}, members, card)


def _fit_taxonomy(
    taxonomy: Taxonomy, encoder: SubwordEncoder, anchors: dict[str, np.ndarray], progress: Progress
) -> SubwordModel:
    """Start each occupation at the centroid of its texts, then fine-tune it with those texts' features."""
    # Imported here because it loads Numba, which a cached model does not need.
    from metier.scorers.subword_trainer import SubwordConfig, Task, train_vectors

    stage = f"Fitting the encoder to {taxonomy.name}, once"
    progress(stage, 0)
    examples = _collect_examples(taxonomy)
    labels, weights = examples["occupation"].to_numpy(), examples["weight"].to_numpy()
    features = featurize_subwords(normalize_texts(examples["text"].to_list()))
    keys, rows = np.unique(features.keys, return_inverse=True)
    term_rows = sparse.csr_array(
        (features.feature_weights, rows.astype(np.int32), features.feature_starts),
        (features.term_weights.shape[1], len(keys)),
    )
    table = np.empty((len(keys), encoder.dimension), np.float32)
    for start in range(0, len(keys), _BLOCK_SIZE):
        block = keys[start : start + _BLOCK_SIZE]
        ones = np.ones(len(block), np.float32)
        table[start : start + len(block)] = encoder.embed_terms(np.arange(len(block) + 1), block, ones)[0]

    centroids = np.zeros((len(taxonomy.occupations), encoder.dimension), np.float32)
    for start in range(0, len(labels), _BLOCK_SIZE):
        span = slice(start, start + _BLOCK_SIZE)
        vectors = normalize_rows(features.term_weights[span] @ term_rows @ table)
        entries = (weights[span], (labels[span], np.arange(len(vectors))))
        centroids += sparse.csr_array(entries, (len(centroids), len(vectors))) @ vectors
    centroids = normalize_rows(centroids)

    task = Task(features.term_weights, labels, weights, centroids.copy())
    config = SubwordConfig(
        epoch_count=3,
        batch_size=256,
        dropout=0.5,
        logit_scale=_LOGIT_SCALE,
        table_rate=0.3,
        class_rate=0.1,
        negative_count=_NEGATIVE_COUNT if len(labels) < _LARGE_EXAMPLE_COUNT else _LARGE_NEGATIVE_COUNT,
    )
    train_vectors([task], term_rows, table, config, progress, stage)

    occupations = task.class_vectors
    for name, anchor_weight in _ANCHOR_WEIGHTS.items():
        odds = np.exp(_LOGIT_SCALE * centroids @ anchors[name].T)
        occupations += anchor_weight * (odds / odds.sum(axis=1, keepdims=True)) @ anchors[name]
    occupations *= _LOGIT_SCALE / max(np.linalg.norm(occupations, axis=1).mean(), 1)
    tuned = replace(encoder, tuned_keys=keys, tuned_rows=QuantizedRows.from_vectors(table))
    bias = _favor_families(taxonomy, _estimate_prior(tuned, occupations))
    return SubwordModel(tuned, occupations, bias, _REJECTION_LOGIT)


def _collect_examples(taxonomy: Taxonomy) -> pl.DataFrame:
    """Return the `occupation` index, `text` and `weight` of each title, duty and parent group's title."""
    nodes = taxonomy.nodes[taxonomy.occupations].with_row_index("occupation")
    terms = taxonomy.terms.with_columns(
        text=pl.concat_str("text", "industry", separator=", ", ignore_nulls=True)
    )
    sentences = nodes.select("code", text=pl.col("description").str.extract_all(r"[^.;。\n]{8,}"))
    duties = pl.concat(
        [
            sentences.explode("text"),
            terms.filter(kind="keyword").select("code", "text"),
            taxonomy.relations.select(code="source", text="label"),
        ]
    ).drop_nulls()
    duties = duties.filter(pl.int_range(pl.len()).over("code") < _MAX_DUTIES_PER_OCCUPATION)
    parent_title = pl.col("parent").replace_strict(
        taxonomy.nodes["code"], taxonomy.nodes["title"], default=None
    )
    texts = pl.concat(
        [
            nodes.select("code", kind=pl.lit("official"), text="title"),
            terms.filter(pl.col("kind") != "keyword").select("code", "kind", "text"),
            duties.select("code", kind=pl.lit("duty"), text="text"),
            nodes.select("code", kind=pl.lit("group"), text=parent_title),
        ]
    )
    return (
        texts.drop_nulls()
        .unique(["code", "text"], keep="first", maintain_order=True)
        .join(nodes.select("code", "occupation"), on="code", maintain_order="left")
        .select(
            pl.col("occupation").cast(pl.Int64),
            "text",
            weight=pl.col("kind").replace_strict(_EXAMPLE_WEIGHTS, default=1.0, return_dtype=pl.Float32),
        )
    )


def _estimate_prior(encoder: SubwordEncoder, occupations: np.ndarray) -> np.ndarray:
    """Return a bias for each occupation, from how many of the built-in everyday titles it attracts."""
    titles = read_soc().terms.filter(kind="common")["text"].to_list()
    counts = np.full(len(occupations), _PRIOR_SMOOTHING)
    vectors, _ = encoder.encode_titles(normalize_texts(titles))
    for block in np.array_split(vectors, 16):
        odds = np.exp(block @ occupations.T)
        counts += (odds / (odds.sum(axis=1, keepdims=True) + np.exp(_REJECTION_LOGIT))).sum(axis=0)
    log_counts = np.log(counts)
    return (_PRIOR_WEIGHT * (log_counts - log_counts.mean())).astype(np.float32)


def _favor_families(taxonomy: Taxonomy, bias: np.ndarray) -> np.ndarray:
    """Return `bias` with each job family above its parent occupation, whose many titles would outweigh it."""
    if FAMILY_LEVEL not in taxonomy.levels:
        return bias
    family_depth = taxonomy.levels.index(FAMILY_LEVEL)
    node_biases = np.full(taxonomy.nodes.height, np.nan, np.float32)
    node_biases[taxonomy.occupations] = bias
    parent_biases = node_biases[taxonomy.ancestors[family_depth - 1, taxonomy.occupations]]
    is_family = taxonomy.depths[taxonomy.occupations] >= family_depth
    return np.where(is_family, np.fmax(bias, parent_biases + _FAMILY_MARGIN), bias)
