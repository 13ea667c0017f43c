"""Candidate skills for each passage, and the features that tell whether it states them.

A passage's result does not depend on its batch: each product either has a shape that is fixed per passage,
or is an exact sum of integers below 2**24.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.numeric.fixed_point import normalize_rows
from metier.skills.context import ContextModel
from metier.skills.index import MAX_LABEL_WORDS, VECTOR_SCALE, SkillIndex, compute_lengths
from metier.skills.labels import LabelKind
from metier.skills.passages import MAX_PASSAGE_WORDS, Passages
from metier.skills.word_lists import read_word_set
from metier.skills.words import WordEncoder, compute_stem, to_singular

SEMANTIC_CANDIDATE_COUNT, LEXICAL_CANDIDATE_COUNT = 16, 12
_BLOCK_PASSAGE_COUNT = 128
# Retrieval first finds the best groups of this many skills, which is faster than a partition of all scores.
_GROUP_COUNT = 512
_FILLER_WEIGHT = 0.2
# A label is a lexical candidate if the passage has its rarest stem, and this fraction of its weight.
_MIN_LEXICAL_COVERAGE = 0.6
# Two words with this cosine or less are unrelated.
_UNRELATED_COSINE = 0.3
# A label's word that matches at least this well is part of the evidence.
_MIN_ALIGNED_SIMILARITY = 0.3
_MAX_SPAN_WORDS = 5
# A name that fewer occupations use is ambiguous if it is a frequent English word, as the language "Forth" is.
_MIN_WELL_KNOWN_OCCUPATIONS = 10

_POSITIONS = np.arange(MAX_PASSAGE_WORDS)
# Each run of up to `_MAX_SPAN_WORDS` words, as a mask of shape (span_count, MAX_PASSAGE_WORDS).
_SPANS = np.array(
    [
        (start <= _POSITIONS) & (start + length > _POSITIONS)
        for length in range(1, _MAX_SPAN_WORDS + 1)
        for start in range(MAX_PASSAGE_WORDS - length + 1)
    ]
)


class Features(NamedTuple):
    """Evidence that a passage states a skill. The label is the skill's label that the passage covers best.

    Attributes:
        passage_cosine: Between the skill's vector and the passage's.
        span_cosine: The same for the best run of words in the passage.
        coverage: The IDF-weighted mean, over the label's words, of the best similarity to a passage word.
        worst_similarity: The least of those similarities.
        is_exact: Whether the passage has the label's words, adjacent, in order and in one clause.
        clause_fraction: `coverage` times the fraction of the evidence's clauses that the label explains.
        gap: The logarithm of 1 + the number of other words and clause ends between the matched words.
        label_weight: `coverage` times the logarithm of the matched words' summed IDF.
        is_alternative: Whether the label is an alternative one.
        is_phrase: `is_exact`, if the label is a phrase of postings.
        is_reordered: `coverage`, if the matched words are in another order than the label's.
        is_alone: `coverage`, if the label explains the whole passage, such as an item of a list.
        is_leading: The similarity of the label's first word, if it matches the passage's first, as verbs do.
        is_single_word: Whether the label is one ordinary word, and the passage has others.
        is_fragment: 1 - `coverage`, if the whole passage is part of the label, as "location" is of many.
        is_name: `is_exact`, if the skill is a proper name.
        is_misnamed: Whether the skill is a proper name that the passage lacks, or uses as an ordinary word.
        is_common: Whether the skill is a standard one, or has phrases of postings.
        is_broad: Whether the skill is an O*NET activity.
        occupation_count: The logarithm of 1 + the number of occupations that need the skill.
    """

    passage_cosine: np.ndarray | float
    span_cosine: np.ndarray | float
    coverage: np.ndarray | float
    worst_similarity: np.ndarray | float
    is_exact: np.ndarray | float
    clause_fraction: np.ndarray | float
    gap: np.ndarray | float
    label_weight: np.ndarray | float
    is_alternative: np.ndarray | float
    is_phrase: np.ndarray | float
    is_reordered: np.ndarray | float
    is_alone: np.ndarray | float
    is_leading: np.ndarray | float
    is_single_word: np.ndarray | float
    is_fragment: np.ndarray | float
    is_name: np.ndarray | float
    is_misnamed: np.ndarray | float
    is_common: np.ndarray | float
    is_broad: np.ndarray | float
    occupation_count: np.ndarray | float


class Candidates(NamedTuple):
    """Candidate skills of a block of passages. Arrays start with the shape (passage_count, candidate_count).

    Attributes:
        skills: Skill indices, or -1 for no candidate.
        evidence: Whether each of the passage's words shows the skill, on a third axis.
    """

    skills: np.ndarray
    features: Features
    evidence: np.ndarray


class _Vocabulary(NamedTuple):
    """The words of a batch of passages. `vectors` are rounded to integers."""

    vectors: np.ndarray
    lengths: np.ndarray
    projected_vectors: np.ndarray
    weights: np.ndarray
    stems: np.ndarray
    singulars: np.ndarray
    is_ambiguous: np.ndarray
    is_frequent: np.ndarray
    is_past_tense: np.ndarray


class SkillMatcher:
    """Finds candidate skills by their vectors and by their labels' words. It is thread-safe."""

    def __init__(self, index: SkillIndex, encoder: WordEncoder, language: str) -> None:
        self._index, self._encoder, self._language = index, encoder, language
        self._stem_indices = {stem: position for position, stem in enumerate(index.stems)}
        self._singular_indices: dict[str, int] = {}
        self._word_singulars = np.array(
            [
                self._singular_indices.setdefault(to_singular(word), len(self._singular_indices))
                for word in index.words
            ]
        )
        self._skill_count = len(index.skill_vectors)
        projected = index.projected_skills.astype(np.float32)
        self.context = ContextModel(index, projected)
        self._projected_skills = np.pad(projected, ((0, -len(projected) % _GROUP_COUNT), (0, 0)))
        self._occupation_counts = np.diff(index.link_starts)
        self._label_stems = index.word_stems[index.label_words]
        self._label_weights = index.stem_weights[self._label_stems] * (index.label_words > 0)
        self._label_totals = np.maximum(self._label_weights.sum(axis=1), 1e-6)
        label_indices = np.arange(len(index.label_skills))
        rarest_stems = self._label_stems[label_indices, self._label_weights.argmax(axis=1)]
        entries = np.ones(len(label_indices), bool)
        self._labels_by_stem = sparse.csr_array(
            (entries, (rarest_stems, label_indices)), (len(index.stems), len(entries))
        )
        self._label_starts = index.label_skills.searchsorted(np.arange(self._skill_count + 1))

    def iter_candidates(
        self, words: list[str], passages: Passages, semantic_count: int = SEMANTIC_CANDIDATE_COUNT
    ) -> Iterator[Candidates]:
        """Yield the candidates of consecutive blocks of `passages`.

        Args:
            words: The vocabulary that the passages index.
            passages: The passages.
            semantic_count: The number of candidates to retrieve by vector.
        """
        vocabulary = self._encode_vocabulary(words)
        for start in range(0, len(passages.words), _BLOCK_PASSAGE_COUNT):
            block = passages.select(slice(start, start + _BLOCK_PASSAGE_COUNT))
            has_stem = np.zeros((len(block.words), len(self._index.stems)), bool)
            np.put_along_axis(has_stem, vocabulary.stems[block.words], True, axis=1)
            has_stem[:, 0] = False
            skills = np.hstack(
                [
                    self._retrieve_by_vector(block, vocabulary, semantic_count),
                    self._retrieve_by_label(has_stem),
                ]
            )
            skills.sort(axis=1)
            skills[:, 1:][skills[:, 1:] == skills[:, :-1]] = -1
            yield self._compute_features(block, vocabulary, skills, self._select_labels(has_stem, skills))

    def _encode_vocabulary(self, words: list[str]) -> _Vocabulary:
        vectors = np.rint(self._encoder.encode_words(words, self._language) * VECTOR_SCALE)
        stems = np.array([self._stem_indices.get(compute_stem(word, self._language), 0) for word in words])
        fillers, ambiguous_names = read_word_set("filler words"), read_word_set("ambiguous names")
        weights = self._index.stem_weights[stems] * [
            _FILLER_WEIGHT if word in fillers or word.isdigit() else 1 for word in words
        ]
        weights[0] = 0
        return _Vocabulary(
            vectors,
            compute_lengths(vectors),
            vectors @ self._index.projection,
            weights.astype(np.float32),
            stems,
            np.array([self._singular_indices.get(to_singular(word), -1) for word in words]),
            np.array(
                [not ambiguous_names.isdisjoint((word, to_singular(word), f"{word}s")) for word in words]
            ),
            np.array([self._encoder.general.is_frequent(word) for word in words]),
            np.array([word.endswith("ed") for word in words]),
        )

    def _retrieve_by_vector(self, passages: Passages, vocabulary: _Vocabulary, count: int) -> np.ndarray:
        weights = vocabulary.weights[passages.words][:, None, :]
        vectors = (weights @ vocabulary.projected_vectors[passages.words])[:, 0]
        scores = np.rint(normalize_rows(vectors) * VECTOR_SCALE) @ self._projected_skills.T
        scores[:, self._skill_count :] = -np.inf
        # Skill i is in group i % _GROUP_COUNT. The best skills are all in the groups with the best maxima.
        grouped = scores.reshape(len(scores), -1, _GROUP_COUNT)
        groups = _select_largest(grouped.max(axis=1), count)
        members = (groups[:, None, :] + _GROUP_COUNT * np.arange(grouped.shape[1])[:, None]).reshape(
            len(scores), -1
        )
        best = _select_largest(np.take_along_axis(scores, members, axis=1), count)
        skills = np.take_along_axis(members, best, axis=1)
        return np.where(skills < self._skill_count, skills, -1)

    def _retrieve_by_label(self, has_stem: np.ndarray) -> np.ndarray:
        rows, stems = np.divmod(np.flatnonzero(has_stem), has_stem.shape[1])
        pairs = self._labels_by_stem[stems]
        rows, labels = np.repeat(rows, np.diff(pairs.indptr)), pairs.indices
        coverage, scores = self._score_labels(has_stem, rows, labels)
        order = np.flatnonzero(coverage >= _MIN_LEXICAL_COVERAGE)
        order = order[np.lexsort((-scores[order], rows[order]))]
        rows, skills = rows[order], self._index.label_skills[labels[order]]
        firsts = np.sort(np.unique(rows * self._skill_count + skills, return_index=True)[1])
        rows, skills = rows[firsts], skills[firsts]
        ranks = np.arange(len(rows)) - rows.searchsorted(rows)
        is_kept = ranks < LEXICAL_CANDIDATE_COUNT
        candidates = np.full((len(has_stem), LEXICAL_CANDIDATE_COUNT), -1)
        candidates[rows[is_kept], ranks[is_kept]] = skills[is_kept]
        return candidates

    def _score_labels(
        self, has_stem: np.ndarray, rows: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fraction of each label's weight that its passage has, and a score that adds length."""
        is_present = has_stem.ravel()[self._label_stems[labels] + rows[:, None] * has_stem.shape[1]]
        weights = np.einsum("ij,ij->i", self._label_weights[labels], is_present)
        coverage = weights / self._label_totals[labels]
        return coverage, coverage + weights / 100

    def _select_labels(self, has_stem: np.ndarray, skills: np.ndarray) -> np.ndarray:
        """Return the label of each candidate that its passage covers best. A tie goes to the title."""
        flat_skills = skills.ravel().clip(0)
        first_labels = self._label_starts[flat_skills]
        counts = np.where(skills.ravel() < 0, 1, self._label_starts[flat_skills + 1] - first_labels)
        starts = counts.cumsum() - counts
        labels = np.repeat(first_labels - starts, counts) + np.arange(counts.sum())
        rows = np.repeat(np.arange(skills.size) // skills.shape[1], counts)
        _, scores = self._score_labels(has_stem, rows, labels)
        is_best = scores == np.repeat(np.maximum.reduceat(scores, starts), counts)
        return np.minimum.reduceat(np.where(is_best, labels, len(self._label_totals)), starts).reshape(
            skills.shape
        )

    def _compute_features(
        self, passages: Passages, vocabulary: _Vocabulary, skills: np.ndarray, labels: np.ndarray
    ) -> Candidates:
        index = self._index
        vectors = vocabulary.vectors[passages.words]
        weights = vocabulary.weights[passages.words]
        passage_cosines, span_cosines, span_words = self._compare_spans(vectors, weights, skills)
        similarities, positions = self._align_labels(passages, vocabulary, vectors, labels)
        is_label_word = index.label_words[labels] > 0
        coverage = (similarities * self._label_weights[labels]).sum(axis=2) / self._label_totals[labels]
        worst_similarities = np.where(is_label_word, similarities, 1).min(axis=2) * is_label_word[..., 0]

        # The matched words of each candidate, as bits.
        bits = np.bitwise_or.reduce((similarities >= _MIN_ALIGNED_SIMILARITY) << positions, axis=2)
        is_matched = (bits[..., None] >> _POSITIONS & 1).astype(bool)
        first = is_matched.argmax(axis=2)
        last = np.where(bits > 0, MAX_PASSAGE_WORDS - 1 - is_matched[..., ::-1].argmax(axis=2), 0)
        first_clauses, last_clauses = (
            np.take_along_axis(passages.clauses, ends, axis=1) for ends in (first, last)
        )
        matched_counts = np.bitwise_count(bits)
        gaps = np.where(bits > 0, last - first + 1 - matched_counts + last_clauses - first_clauses, 0)
        clauses = passages.clauses[:, None, :]
        is_in_clauses = (first_clauses[..., None] <= clauses) & (clauses <= last_clauses[..., None])
        matched_weights, clause_weights = (
            (mask.astype(np.float32) @ weights[..., None])[..., 0] for mask in (is_matched, is_in_clauses)
        )
        clause_fractions = matched_weights / np.maximum(clause_weights, 1e-6)
        is_ordered = ((np.diff(positions) > 0) | ~is_label_word[..., 1:]).all(axis=2)
        is_exact = (worst_similarities == 1) & (gaps == 0) & is_ordered

        kinds = index.label_kinds[labels]
        is_name = index.is_name[skills]
        first_words = np.take_along_axis(passages.words, first, axis=1)
        is_rare_name = (
            is_name
            & ~index.is_common[skills]
            & (self._occupation_counts[skills] < _MIN_WELL_KNOWN_OCCUPATIONS)
        )
        is_ambiguous = np.where(
            is_rare_name,
            vocabulary.is_frequent[first_words],
            vocabulary.is_ambiguous[first_words] & (is_name | (kinds == LabelKind.PHRASE)),
        )
        is_capitalized = np.take_along_axis(passages.is_capitalized, first, axis=1)
        is_alone = (clause_fractions > 0.999) & (
            (passages.words > 0).sum(axis=1, keepdims=True) == matched_counts
        )
        is_single_word = is_label_word.sum(axis=2) == 1
        features = Features(
            passage_cosine=passage_cosines,
            span_cosine=span_cosines,
            coverage=coverage,
            worst_similarity=worst_similarities,
            is_exact=is_exact,
            clause_fraction=coverage * clause_fractions,
            gap=np.log1p(gaps),
            label_weight=coverage * np.log1p(np.minimum(self._label_totals[labels], matched_weights)),
            is_alternative=kinds == LabelKind.ALTERNATIVE,
            is_phrase=is_exact & (kinds == LabelKind.PHRASE),
            is_reordered=coverage * ~is_ordered,
            is_alone=coverage * is_alone,
            is_leading=similarities[..., 0] * (positions[..., 0] == 0) * ~is_single_word,
            is_single_word=is_single_word & ~is_name & ~is_alone,
            is_fragment=(1 - coverage) * is_alone,
            is_name=is_name & is_exact,
            is_misnamed=(is_name & ~is_exact) | (is_ambiguous & ~is_capitalized & ~is_alone),
            is_common=index.is_common[skills],
            is_broad=index.is_broad[skills],
            occupation_count=np.log1p(self._occupation_counts[skills]),
        )
        evidence = np.where(
            (coverage > 0.5)[..., None], is_matched, span_words & (passages.words > 0)[:, None, :]
        )
        return Candidates(skills, features, evidence)

    def _compare_spans(
        self, vectors: np.ndarray, weights: np.ndarray, skills: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return each candidate's cosine with the passage and with its best span, and that span's mask."""
        products = self._index.skill_vectors[skills].astype(np.float32) @ vectors.transpose(0, 2, 1)
        products /= self._index.skill_lengths[skills][..., None]
        span_weights = weights[:, None, :] * np.vstack([_SPANS, np.ones(MAX_PASSAGE_WORDS, bool)])
        gram = vectors @ vectors.transpose(0, 2, 1)
        lengths = np.sqrt(np.einsum("psw,psw->ps", span_weights @ gram, span_weights).clip(1e-6))
        cosines = products @ (span_weights / lengths[..., None]).transpose(0, 2, 1)
        best = cosines[..., :-1].argmax(axis=2)
        return cosines[..., -1], np.take_along_axis(cosines, best[..., None], axis=2)[..., 0], _SPANS[best]

    def _align_labels(
        self, passages: Passages, vocabulary: _Vocabulary, vectors: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each label word's best similarity to a passage word, from 0 to 1, and that word's index.

        Both have the shape (passage_count, candidate_count, MAX_LABEL_WORDS).
        """
        index = self._index
        label_words = index.label_words[labels].reshape(len(labels), -1)
        # The candidates of a passage share many words, so each distinct word is compared once.
        order = label_words.argsort(axis=1)
        sorted_words = np.take_along_axis(label_words, order, axis=1)
        slots = (np.diff(sorted_words, axis=1, prepend=0) > 0).cumsum(axis=1)
        words = np.zeros((len(labels), slots.max() + 1), np.int32)
        np.put_along_axis(words, slots, sorted_words, axis=1)
        cosines = index.word_vectors[words].astype(np.float32) @ vectors.transpose(0, 2, 1)
        cosines /= index.word_lengths[words][..., None] * vocabulary.lengths[passages.words][:, None, :]
        has_same_stem = index.word_stems[words][..., None] == vocabulary.stems[passages.words][:, None, :]
        is_same_word = (
            self._word_singulars[words][..., None] == vocabulary.singulars[passages.words][:, None, :]
        )
        is_same_word |= has_same_stem & vocabulary.is_past_tense[passages.words][:, None, :]
        cosines = np.where(
            is_same_word, 1, np.where(has_same_stem, (1 + cosines) / 2, cosines).clip(max=0.99)
        )
        cosines *= (words > 0)[..., None] & (passages.words > 0)[:, None, :]
        word_slots = np.empty_like(slots)
        np.put_along_axis(word_slots, order, slots, axis=1)
        best_cosines, positions = (
            np.take_along_axis(values, word_slots, axis=1).reshape(*labels.shape, MAX_LABEL_WORDS)
            for values in (cosines.max(axis=2), cosines.argmax(axis=2))
        )
        return (1 - (1 - best_cosines) / (1 - _UNRELATED_COSINE)).clip(0), positions


def _select_largest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of each row's `count` largest scores, or of all, in no particular order."""
    count = min(count, scores.shape[1])
    return np.argpartition(scores, -count, axis=1)[:, -count:]
