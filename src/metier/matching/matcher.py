"""`Matcher`, the scorer that needs only a taxonomy's own text."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.matching.index import Index, compute_index_key, load_index
from metier.matching.language import Lexicon, is_described, is_english
from metier.matching.queries import QueryFeaturizer
from metier.matching.scoring import compute_logits
from metier.matching.title_normalizer import TitleNormalizer
from metier.metrics.calibration import Calibration
from metier.scorers.base import Scores
from metier.taxonomy.builtin import read_soc
from metier.taxonomy.taxonomy import Taxonomy
from metier.taxonomy.tree import FAMILY_LEVEL
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys
from metier.text.sentences import ENGLISH, MULTILINGUAL, SentenceEncoder

# If fewer occupations match, those that receive titles would outscore those that receive none.
_MIN_TRANSFER_FRACTION = 0.9
# An encoder is multilingual if it has tokens for this Russian word.
_MULTILINGUAL_PROBE = "повар"
_MIN_PROBE_COVERAGE = 0.9


class _CalibrationPreset(NamedTuple):
    """Fitted on labelled titles, because a taxonomy's own held-out titles give overconfident values."""

    temperature: float
    rejection_threshold: float


_TRANSFER_PRESET = _CalibrationPreset(temperature=0.75, rejection_threshold=3.0)
_REFERENCE_PRESET = _CalibrationPreset(temperature=1.1, rejection_threshold=3.5)
_STANDALONE_PRESET = _CalibrationPreset(temperature=0.85, rejection_threshold=5.0)


@dataclass(frozen=True)
class Matcher:
    """Scores jobs by their similarity to a taxonomy's titles and descriptions. Create one with `load`.

    Attributes:
        reference_index: The index of the built-in titles, for an English taxonomy with other codes.
        rejection_threshold: The similarity at which a title is as likely as not to be outside the taxonomy.
        key: The cache key of `index`.
    """

    featurizer: QueryFeaturizer
    index: Index
    reference_index: Index | None
    calibration: Calibration
    rejection_threshold: float
    key: str

    @classmethod
    def load(
        cls, taxonomy: Taxonomy, encoder: str | SentenceEncoder | None = None, *, builtin_titles: bool = True
    ) -> Matcher:
        """Return the matcher of `taxonomy`. Its index is built on first use, and cached on disk.

        Args:
            taxonomy: The taxonomy whose occupations are scored.
            encoder: "english", "multilingual", a Hugging Face name, a directory or a loaded encoder. The
                default depends on the taxonomy's language.
            builtin_titles: Whether an English taxonomy may use the titles of the built-in SOC.
        """
        soc = read_soc()
        is_in_english = is_english(taxonomy, soc)
        if is_in_english:
            taxonomy = replace(taxonomy, language="en")
        encoder = encoder or (ENGLISH if is_in_english else MULTILINGUAL)
        if isinstance(encoder, str | PathLike):
            encoder = SentenceEncoder.load(encoder)

        preset = _STANDALONE_PRESET
        reference = None
        reference_key = ""
        if is_in_english and builtin_titles:
            if extended := transfer_titles(taxonomy, soc):
                preset = _TRANSFER_PRESET
                taxonomy = extended
            else:
                preset = _REFERENCE_PRESET
                reference_key = compute_index_key(soc, encoder)
                reference = load_index(soc, encoder, reference_key)
        key = compute_index_key(taxonomy, encoder, reference_key)
        normalizer = TitleNormalizer.from_taxonomy(taxonomy, soc if reference else None)
        index = load_index(taxonomy, encoder, key, normalizer, reference)

        words = reference.list_words() + index.list_words() if reference else index.list_words()
        english_only = is_in_english and not _is_multilingual(encoder)
        lexicon = Lexicon(words, english_only=english_only)
        has_descriptions = is_described(taxonomy.nodes[taxonomy.occupations])
        title_as_description = english_only and reference is not None and has_descriptions
        featurizer = QueryFeaturizer(encoder, reference or index, normalizer, lexicon, title_as_description)
        calibration = replace(
            Calibration.create_default(len(taxonomy.levels)), temperature=preset.temperature
        )
        return cls(featurizer, index, reference, calibration, preset.rejection_threshold, key)

    @property
    def encoder(self) -> SentenceEncoder:
        """The sentence encoder of the jobs and the index."""
        return self.featurizer.encoder

    @property
    def settings(self) -> dict[str, str]:
        """The `Model.settings` that identify this matcher."""
        return {"encoder": self.encoder.name, "fingerprint": self.encoder.fingerprint, "index": self.key}

    def score(self, jobs: Jobs) -> Scores:
        """Return the logits of `jobs`, with a low input quality for a title far from every occupation."""
        features = self.featurizer.featurize(jobs)
        logits, similarities = compute_logits(features, self.index, self.reference_index)
        # A softmax sums to 1 even if the job is none of the occupations, so that case is scored separately.
        in_taxonomy = 1 / (1 + np.exp(self.rejection_threshold - similarities.astype(np.float64)))
        has_title = features.title_quality > 0
        input_quality = np.where(
            has_title, features.title_quality * in_taxonomy, features.description_quality
        )
        return Scores(logits, input_quality)


def transfer_titles(taxonomy: Taxonomy, source: Taxonomy) -> Taxonomy | None:
    """Return `taxonomy` with the terms of the `source` nodes that have the same code and official title.

    Employment is copied too, if `taxonomy` has none. The result is None unless nearly all the occupations
    of both taxonomies match.
    """
    # A taxonomy of job families has its parent's titles already, shared out between parents and families.
    if FAMILY_LEVEL in taxonomy.levels:
        return None
    occupations = _select_title_keys(taxonomy.nodes[taxonomy.occupations])
    shared_codes = occupations.join(_select_title_keys(source.nodes), on=["code", "key"], how="semi")["code"]
    # A six-digit code receives the titles of the O*NET occupations under it.
    target = (
        pl.when(pl.col("code").is_in(shared_codes.implode()))
        .then("code")
        .when(pl.col("parent").is_in(shared_codes.implode()))
        .then("parent")
    )
    links = source.nodes[source.occupations].select("code", "title", target=target)
    if len(shared_codes) < _MIN_TRANSFER_FRACTION * occupations.height:
        return None
    if links["target"].count() < _MIN_TRANSFER_FRACTION * links.height:
        return None

    children = links.filter(pl.col("code") != pl.col("target"))
    child_titles = children.select("code", kind=pl.lit("common"), text="title")
    transferred_terms = (
        pl.concat([source.terms, child_titles], how="diagonal")
        .join(links, on="code", maintain_order="left")
        .drop_nulls("target")
        .with_columns(code="target")
        .select(taxonomy.terms.columns)
    )
    terms = pl.concat([taxonomy.terms, transferred_terms]).unique(maintain_order=True)
    nodes = taxonomy.nodes
    if not nodes["employment"].count():
        employment = pl.col("code").replace_strict(
            source.nodes["code"], source.nodes["employment"], default=None
        )
        nodes = nodes.with_columns(employment=employment)
    return replace(taxonomy, nodes=nodes, terms=terms)


def _select_title_keys(nodes: pl.DataFrame) -> pl.DataFrame:
    return nodes.select("code", key=pl.Series(compute_title_keys(nodes["title"].to_list())))


def _is_multilingual(encoder: SentenceEncoder) -> bool:
    return bool(encoder.readable([_MULTILINGUAL_PROBE])[0] > _MIN_PROBE_COVERAGE)
