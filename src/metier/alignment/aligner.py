"""The public interface of alignment, and the choice of method and encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from metier.alignment import baselines
from metier.alignment.concepts import Concepts, LabelledPairs, SimilarityMatrix
from metier.alignment.features import compare_profiles
from metier.alignment.feedback import rerank_with_feedback
from metier.alignment.logit_models import MethodConfig
from metier.alignment.profiles import build_profiles
from metier.alignment.proposals import build_review_table, rank_candidates
from metier.alignment.ranking import Ranking
from metier.alignment.relations import RelationClassifier
from metier.alignment.verdicts import read_verdicts, to_labelled_pairs
from metier.crosswalk.review_files import read_review, write_review
from metier.crosswalk.review_format import PAIR_COLUMNS, build_active_filter
from metier.errors import MetierError
from metier.matching.language import is_described, is_english
from metier.tables import to_native
from metier.taxonomy.builtin import read_soc
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.sentences import ENGLISH, MULTILINGUAL, SentenceEncoder

BASELINE_METHODS = ("fasttext-labels", "fasttext-descriptions", "bert-cls", "bert-mean", "sbert")
METHODS = ("default", *BASELINE_METHODS)
DEFAULT_TOP = 5
MAX_PAIR_COUNT = 250_000_000
MAX_ROW_COUNT = 5_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Aligner:
    """Compares two taxonomies once, and then proposes links for any set of verdicts."""

    source: Concepts
    target: Concepts
    method: str = "default"
    encoder: str | None = None
    vectors: str | Path | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise MetierError(f'`method` must be one of {", ".join(METHODS)}, got "{self.method}".')
        if self.method.startswith("fasttext") and self.vectors is None:
            raise MetierError(f"{self.method} needs word vectors. Set `vectors` to a .vec file.")
        if len(self.source) * len(self.target) > MAX_PAIR_COUNT:
            raise MetierError(
                f"{len(self.source):,} sources and {len(self.target):,} targets exceed the limit of "
                f"{MAX_PAIR_COUNT:,} pairs. Align a higher level, or the source in parts."
            )

    @classmethod
    def load(
        cls,
        source: str | Path | Taxonomy,
        target: str | Path | Taxonomy,
        *,
        source_level: str | int | None = None,
        target_level: str | int | None = None,
        method: str = "default",
        encoder: str | None = None,
        vectors: str | Path | None = None,
    ) -> Aligner:
        """Load two taxonomies. They are compared on first use.

        Args:
            source: The taxonomy to find counterparts for, or its name or path.
            target: The taxonomy to find them in.
            source_level: The level of the source's groups to align, or None for its occupations.
            target_level: The same for the target.
            method: One of `METHODS`.
            encoder: A Hugging Face name or a directory, or None to choose by the taxonomies' languages.
            vectors: A .vec file, which the fastText methods need.

        Raises:
            MetierError: An argument is invalid, or there are over `MAX_PAIR_COUNT` pairs.
        """
        return cls(
            Concepts.load(source, source_level), Concepts.load(target, target_level), method, encoder, vectors
        )

    def __repr__(self) -> str:
        return f"<Aligner {self.source.taxonomy.name} to {self.target.taxonomy.name}: {self.method}>"

    @cached_property
    def base_ranking(self) -> Ranking:
        """The method's scores and parameters, without feedback from verdicts."""
        config = MethodConfig.load(self.method)
        if self.method != "default":
            return Ranking(self._compare_with_baseline(config.similarity_weights["cosine"]), config)
        encoder = self._load_encoder()
        source_profiles = build_profiles(self.source, encoder)
        target_profiles = build_profiles(self.target, encoder)
        similarity = compare_profiles(source_profiles, target_profiles, config.similarity_weights)
        return Ranking(similarity, self._select_default_config(encoder.name))

    @cached_property
    def relation_classifier(self) -> RelationClassifier:
        """The classifier of each pair's relation."""
        return RelationClassifier(self.base_ranking.similarity, self.source, self.target)

    def propose(self, known: Any = None, *, top: int = DEFAULT_TOP) -> pl.DataFrame:
        """Return each source's candidates, and every row of `known` that has a verdict or a note.

        Args:
            known: An earlier result with verdicts, or a crosswalk: a file, a table or a list of them.
            top: The number of candidates per source.

        Raises:
            MetierError: `top` is out of range, or a verdict is invalid.
        """
        if top < 1 or len(self.source) * min(top, len(self.target)) > MAX_ROW_COUNT:
            raise MetierError(f"`top` must be at least 1 and give at most {MAX_ROW_COUNT:,} rows, got {top}.")
        verdicts = read_verdicts(known, self.source, self.target)
        labels = to_labelled_pairs(verdicts, self.source, self.target)
        ranking = self.rank_targets(labels)
        relation_weights = self.relation_classifier.refit_weights(labels, ranking.config.relation_weights)
        return build_review_table(
            rank_candidates(ranking, labels, top),
            verdicts,
            ranking=ranking,
            predict_relations=partial(self.relation_classifier.predict_relations, weights=relation_weights),
            source=self.source,
            target=self.target,
        )

    def rank_targets(self, labels: LabelledPairs) -> Ranking:
        """Return `base_ranking` with its scores and confidence adjusted to `labels`."""
        similarity, config = self.base_ranking.similarity, self.base_ranking.config
        scores = rerank_with_feedback(similarity, self.source, labels, config.feedback_weights)
        return Ranking(similarity._replace(scores=scores), config).recalibrate(labels)

    def unmatched(self, table: Any) -> pl.DataFrame:
        """Return the code, title and URI of each target that has no link in the review `table`."""
        linked_codes = read_review(table).filter(build_active_filter())["target_code"]
        nodes = self.target.nodes.filter(~pl.col("code").is_in(linked_codes.implode()))
        fields = ["code", "title", "uri"] if nodes["uri"].count() else ["code", "title"]
        return nodes.select(pl.col(fields).name.prefix("target_"))

    def write(self, table: Any, path: str | Path) -> None:
        """Replace `path` with `table`: as SSSOM for .sssom.tsv, as SKOS for .ttl, and else as a table."""
        write_review(table, Path(path).expanduser(), self.source.taxonomy, self.target.taxonomy)

    def _compare_with_baseline(self, cosine_weight: float) -> SimilarityMatrix:
        sides = (self.source, self.target)
        family, _, variant = self.method.partition("-")
        if family == "fasttext":
            extract_texts = baselines.extract_labels if variant == "labels" else baselines.extract_sentences
            vectors = baselines.embed_with_fasttext(
                list(map(extract_texts, sides)), Path(str(self.vectors)).expanduser()
            )
        elif family == "bert":
            vectors = baselines.embed_with_bert(sides, self.encoder or baselines.BERT, pooling=variant)
        else:
            vectors = baselines.embed_with_sbert(sides, self._load_encoder())
        return baselines.compare_vectors(vectors[0], vectors[1], cosine_weight)

    def _load_encoder(self) -> SentenceEncoder:
        return SentenceEncoder.load(
            self.encoder or (ENGLISH if self._english_side_count == 2 else MULTILINGUAL)
        )

    def _select_default_config(self, encoder_name: str) -> MethodConfig:
        """Return the default method's calibration for this encoder, with or without descriptions."""
        name = "multilingual" if encoder_name == MULTILINGUAL else "default"
        if is_described(self.source.nodes) and is_described(self.target.nodes):
            return MethodConfig.load(name)
        config = MethodConfig.load(f"{name}-titles")
        languages = {self.source.taxonomy.language, self.target.taxonomy.language} - {None}
        # Across languages and without descriptions, even the most confident tenth is under 90% correct.
        if encoder_name == MULTILINGUAL and (len(languages) > 1 or self._english_side_count == 1):
            return replace(config, sure_threshold=1.0)
        return config

    @cached_property
    def _english_side_count(self) -> int:
        soc = read_soc()
        return sum(is_english(side.taxonomy, soc) for side in (self.source, self.target))


def pool(aligners: Sequence[Aligner], known: Any = None, *, top: int = DEFAULT_TOP) -> pl.DataFrame:
    """Merge the proposals of several methods into one review table, with each pair once.

    Args:
        aligners: Aligners of the same two taxonomies.
        known: As in `Aligner.propose`.
        top: The number of candidates per source and method.

    Returns:
        Each pair's row from the method that ranked it highest. The column `methods` lists its proposers.
    """
    tables = [
        aligner.propose(known, top=top).with_columns(methods=pl.lit(aligner.method)) for aligner in aligners
    ]
    has_target = pl.col("target_code").is_not_null()
    is_proposed = pl.col("rank").is_not_null() | ~has_target
    methods = pl.col("methods").filter(is_proposed).str.join("|").over(PAIR_COLUMNS)
    rows = pl.concat(tables, how="diagonal").with_columns(methods)
    rows = rows.sort("source_code", has_target, "rank", nulls_last=True, maintain_order=True)
    return rows.unique(PAIR_COLUMNS, keep="first", maintain_order=True)


def align(
    source: str | Path | Taxonomy,
    target: str | Path | Taxonomy,
    *,
    known: Any = None,
    top: int = DEFAULT_TOP,
    **options: Any,
) -> Any:
    """Propose targets for each source, with a confidence and a relation.

    Args:
        source: The taxonomy to find counterparts for, or its name or path.
        target: The taxonomy to find them in.
        known: An earlier result with verdicts, or a crosswalk: a file, a table or a list of them.
        top: The number of candidates per source.
        options: Passed to `Aligner.load`.

    Returns:
        The type of table that `known` is, or else a Polars frame.
    """
    table = Aligner.load(source, target, **options).propose(known, top=top)
    return table if known is None or isinstance(known, str | Path | list | tuple) else to_native(known, table)
