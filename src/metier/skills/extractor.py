"""`SkillExtractor`, which finds a taxonomy's skills in texts."""

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import polars as pl

from metier.errors import MetierError
from metier.numeric.linear_model import compute_sigmoid
from metier.progress import Progress, ignore_progress
from metier.skills.catalog import SkillCatalog
from metier.skills.confidence import MISMATCH_WEIGHT, compute_logits
from metier.skills.index import SkillIndex
from metier.skills.matching import SEMANTIC_CANDIDATE_COUNT, Candidates, SkillMatcher
from metier.skills.passages import MAX_PASSAGE_WORDS, split_texts
from metier.skills.statements import format_evidence, mask_markup
from metier.skills.words import load_word_encoder
from metier.taxonomy.taxonomy import Taxonomy

DEFAULT_MIN_CONFIDENCE = 0.25
MAX_TEXT_LENGTH = 100_000
MAX_TOP = 200
OFFSET_COLUMNS = ("evidence_start", "evidence_end")
_CHUNK_CHARACTER_COUNT = 2_000_000
_CHUNK_TEXT_COUNT = 10_000
_CONFIDENCE_DECIMALS = 4
# Less probable matches do not count towards their text's field of work.
_MIN_CONTEXT_PROBABILITY = 0.1
# Gives a skill in boilerplate or a negation the confidence 0, and a rank below all others.
_EXCLUSION_PENALTY = 100
_MATCH_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("passage_index", "skill_index", "first_word", "last_word"), pl.Int64()),
        **dict.fromkeys(("logit", "mismatch_weight"), pl.Float64()),
    }
)


class SkillExtractor:
    """Finds the skills that postings, résumés and lists state. It is thread-safe.

    Attributes:
        skills: One row per skill: `skill_code`, `skill_title` and, for ESCO, `skill_uri`.
        links: One row per occupation and skill that it needs: `occupation_code`, `skill_code`, `relation`
            and `weight`, from 0 to 1.
    """

    def __init__(self, catalog: SkillCatalog, index: SkillIndex) -> None:
        self.catalog, self.index = catalog, index
        self.skills, self.links = catalog.skills, catalog.links
        self.matcher = SkillMatcher(index, load_word_encoder(), catalog.language)

    def __reduce__(self) -> tuple[type[SkillExtractor], tuple[SkillCatalog, SkillIndex]]:
        """Leave the word vectors out of a pickle, since every installation has them."""
        return type(self), (self.catalog, self.index)

    @classmethod
    def load(
        cls, taxonomy: str | Path | Taxonomy = "soc", *, progress: Progress = ignore_progress
    ) -> SkillExtractor:
        """Return the extractor of a taxonomy's skills.

        Args:
            taxonomy: A name, path or `Taxonomy`.
            progress: Receives the progress of indexing, which is needed once per taxonomy.

        Raises:
            MetierError: The taxonomy is unknown, or lists no skills.
        """
        catalog = SkillCatalog.load(taxonomy)
        return cls(catalog, SkillIndex.load_or_fit(catalog, load_word_encoder(), progress))

    def extract(
        self,
        texts: Sequence[str],
        top: int | None = None,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        *,
        offsets: bool = False,
    ) -> pl.DataFrame:
        """Return one row per text and skill that it states, most confident first.

        Args:
            texts: Plain text or HTML. The first `MAX_TEXT_LENGTH` characters of each are read.
            top: The maximum number of skills per text. None is no limit.
            min_confidence: The lowest confidence to return.
            offsets: Whether to add `evidence_start` and `evidence_end`, the evidence's slice of the text.

        Returns:
            The columns `row` (from 1), `rank`, `skill_code`, `skill_title`, `skill_confidence`,
            `skill_evidence` and, for ESCO, `skill_uri`.

        Raises:
            MetierError: `top` or `min_confidence` is out of range.
        """
        check_limits(top, min_confidence)
        tables = [
            self._extract_chunk(chunk, top, min_confidence).with_columns(pl.col("row") + start)
            for start, chunk in _iter_chunks(texts)
        ]
        return pl.concat(tables).drop(() if offsets else OFFSET_COLUMNS)

    def _extract_chunk(self, texts: list[str], top: int | None, min_confidence: float) -> pl.DataFrame:
        masked_texts = list(map(mask_markup, texts))
        matches = (
            self._add_confidences(self._find_matches(masked_texts, top, min_confidence))
            .filter(pl.col("skill_confidence") >= min_confidence)
            .sort("text_index", -pl.col("logit"), "skill_index", "evidence_start")
            .unique(["text_index", "skill_index"], keep="first", maintain_order=True)
            .with_columns(rank=pl.int_range(1, pl.len() + 1).over("text_index"))
            .filter(pl.col("rank") <= (top or self.skills.height))
        )
        evidence = [
            format_evidence(masked_texts[index][start:end])
            for index, start, end in matches.select("text_index", *OFFSET_COLUMNS).iter_rows()
        ]
        skills = self.skills[matches["skill_index"]]
        return matches.select(
            (pl.col("text_index") + 1).alias("row"),
            "rank",
            *skills[:, :2],
            "skill_confidence",
            pl.Series("skill_evidence", evidence, pl.String),
            *skills[:, 2:],
            *OFFSET_COLUMNS,
        )

    def _find_matches(self, masked_texts: list[str], top: int | None, min_confidence: float) -> pl.DataFrame:
        """Return `_MATCH_SCHEMA`, `text_index` and `OFFSET_COLUMNS` for each match, in text order."""
        split = split_texts(masked_texts, self.catalog.language, with_excluded=min_confidence == 0)
        semantic_count = max(top or 0, SEMANTIC_CANDIDATE_COUNT)
        blocks = [pl.DataFrame(schema=_MATCH_SCHEMA)]
        passage_count = 0
        for candidates in self.matcher.iter_candidates(split.vocabulary, split.passages, semantic_count):
            blocks.append(_select_matches(candidates, passage_count, min_confidence))
            passage_count += len(candidates.skills)
        occurrences = pl.DataFrame(
            {
                "passage_index": split.passage_indices,
                "text_index": split.text_indices,
                "is_excluded": split.is_excluded,
            }
        )
        matches = occurrences.with_row_index().join(
            pl.concat(blocks), on="passage_index", maintain_order="left_right"
        )
        return matches.with_columns(
            logit=pl.col("logit") - _EXCLUSION_PENALTY * pl.col("is_excluded").cast(pl.Float64),
            evidence_start=split.starts[matches["index"], matches["first_word"]],
            evidence_end=split.ends[matches["index"], matches["last_word"]],
        )

    def _add_confidences(self, matches: pl.DataFrame) -> pl.DataFrame:
        """Lower the `logit` of each match that is foreign to its text, and add `skill_confidence`."""
        columns = matches["text_index", "skill_index", "logit", "mismatch_weight"]
        texts, skills, logits, mismatch_weights = (column.to_numpy() for column in columns)
        probabilities = compute_sigmoid(logits)
        probabilities[probabilities < _MIN_CONTEXT_PROBABILITY] = 0
        logits = logits + mismatch_weights * self.matcher.context.compute_mismatches(
            texts, skills, probabilities
        )
        confidences = compute_sigmoid(logits).round(_CONFIDENCE_DECIMALS)
        return matches.with_columns(logit=logits, skill_confidence=confidences)


def check_limits(top: int | None, min_confidence: float) -> None:
    """Raise `MetierError` unless `top` and `min_confidence` are valid for `SkillExtractor.extract`."""
    if top is not None and not (isinstance(top, Integral) and 1 <= top <= MAX_TOP):
        raise MetierError(f"`top` must be an integer from 1 to {MAX_TOP}, got {top!r}.")
    if not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
        raise MetierError(f"`min_confidence` must be a number from 0 to 1, got {min_confidence!r}.")


def _iter_chunks(texts: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield at least one chunk of truncated texts, each with the index of its first text."""
    start, character_count = 0, 0
    chunk: list[str] = []
    for index, text in enumerate(texts):
        if character_count >= _CHUNK_CHARACTER_COUNT or len(chunk) == _CHUNK_TEXT_COUNT:
            yield start, chunk
            start, character_count, chunk = index, 0, []
        chunk.append(text[:MAX_TEXT_LENGTH])
        character_count += len(chunk[-1])
    yield start, chunk


def _select_matches(candidates: Candidates, first_passage: int, min_confidence: float) -> pl.DataFrame:
    """Return the candidates that may reach `min_confidence` or count as context, with `_MATCH_SCHEMA`."""
    logits = compute_logits(candidates)
    confidences = compute_sigmoid(logits).round(_CONFIDENCE_DECIMALS)
    is_selected = (confidences >= min(min_confidence, _MIN_CONTEXT_PROBABILITY)) & (candidates.skills >= 0)
    evidence = candidates.evidence[is_selected]
    columns = (
        first_passage + is_selected.nonzero()[0],
        candidates.skills[is_selected],
        evidence.argmax(axis=1),
        MAX_PASSAGE_WORDS - 1 - evidence[:, ::-1].argmax(axis=1),
        logits[is_selected],
        MISMATCH_WEIGHT * (1 - np.asarray(candidates.features.is_alone)[is_selected]),
    )
    return pl.DataFrame(dict(zip(_MATCH_SCHEMA, columns, strict=True))).cast(_MATCH_SCHEMA)
