"""Feature selection for static models, and featurisation of a training set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from metier.progress import Progress
from metier.scorers.static import CONTEXT, DESCRIPTION, TITLE
from metier.text.features import (
    BIGRAM,
    CONTEXT_WORD,
    DESCRIPTION_BIGRAM,
    DESCRIPTION_WORD,
    HEAD_PAIR,
    HEAD_WORD,
    NGRAM,
    WORD,
    FeatureMatrix,
    Featurizer,
    add_magnitudes,
    extract_description_entries,
    extract_title_entries,
    pack_keys,
    unpack_keys,
)
from metier.text.normalization import normalize_texts
from metier.text.title_parser import parse_titles
from metier.text.vocabulary import FILLER, FOREIGN, HEAD, RESERVED, SEPARATOR, UNKNOWN_ID, Vocabulary
from metier.training.training_set import TrainingSet
from metier.training.vocabulary import build_vocabulary, count_words

_CHUNK_SIZE = 512

# A classifier's features are selected on samples of this size, within limits that bound the model's size.
_TITLE_SAMPLE_SIZE = 300_000
_DESCRIPTION_SAMPLE_SIZE = 30_000
_MAX_WORDS = 60_000
_MAX_WORD_PAIRS = 40_000
_MAX_FIELD_WORDS = 40_000

# These limits keep a distilled model near 20 MB for any taxonomy.
_MAX_DISTILLED_HEAD_PAIRS = 60_000
_MAX_DISTILLED_BIGRAMS = 16_000
_MAX_DISTILLED_DESCRIPTION_WORDS = 22_000
_MAX_DISTILLED_DESCRIPTION_BIGRAMS = 10_000


def select_classifier_features(
    dataset: TrainingSet, extra_words: list[str], *, is_english: bool
) -> Featurizer:
    """Return a featurizer of each field's words and the most frequent word pairs in titles.

    Args:
        dataset: The training set.
        extra_words: Words to include even if `dataset` lacks them.
        is_english: Whether to apply English grammar and aliases.
    """
    jobs = dataset.jobs
    titles = sample_evenly(jobs.titles, _TITLE_SAMPLE_SIZE)
    description_words = _list_repeated_words(
        jobs.descriptions, _DESCRIPTION_SAMPLE_SIZE, has_magnitudes=False
    )
    context_words = _list_repeated_words(jobs.contexts, _TITLE_SAMPLE_SIZE, has_magnitudes=True)
    vocabulary = build_vocabulary(
        titles, [*extra_words, *description_words, *context_words], is_english=is_english
    )
    # The labelled rows determine the job words, whatever their language.
    vocabulary = replace(vocabulary, roles=vocabulary.roles & ~np.uint8(FOREIGN))
    if description_words:
        # A description may name a job that so far occurs only among the taxonomy's titles.
        description_words += count_words([jobs.titles[row] for row in dataset.taxonomy_rows.tolist()])

    def get_content_word_ids(words: list[str]) -> np.ndarray:
        word_ids = np.array(
            [vocabulary.word_ids[word] for word in words if word in vocabulary.word_ids], np.int64
        )
        is_content = vocabulary.roles[word_ids] & (SEPARATOR | FILLER) == 0
        return word_ids[is_content & (word_ids >= len(RESERVED))]

    title_keys = _extract_title_keys(titles, vocabulary)
    keys = [
        *_build_word_keys(vocabulary, get_content_word_ids(vocabulary.words[:_MAX_WORDS])),
        _select_frequent_pairs(title_keys, HEAD_PAIR, max_count=_MAX_WORD_PAIRS),
        _select_frequent_pairs(title_keys, BIGRAM, max_count=_MAX_WORD_PAIRS),
        pack_keys(DESCRIPTION_WORD, get_content_word_ids(description_words)),
        pack_keys(CONTEXT_WORD, get_content_word_ids(context_words)),
    ]
    return Featurizer(vocabulary, np.unique(np.concatenate(keys)))


def select_distillation_features(
    vocabulary: Vocabulary, titles: list[str], noise_phrases: list[str], descriptions: list[str]
) -> Featurizer:
    """Return a featurizer of every word of `vocabulary` and the most frequent word pairs in the texts."""
    word_ids = np.flatnonzero(vocabulary.roles & (SEPARATOR | FILLER | FOREIGN) == 0)
    word_ids = word_ids[word_ids >= len(RESERVED)]
    title_keys = _extract_title_keys(titles, vocabulary)
    noise_keys = _extract_title_keys(noise_phrases, vocabulary)
    description_keys = extract_description_entries(normalize_texts(descriptions), vocabulary)[0].key
    # Kept even if rare: the bigram "de partie" shows that "chef de partie" is an English title.
    first_ids = unpack_keys(title_keys)[1] % len(vocabulary)
    loanword_keys = title_keys[vocabulary.roles[first_ids] & FOREIGN > 0]
    keys = [
        *_build_word_keys(vocabulary, word_ids),
        pack_keys(DESCRIPTION_WORD, word_ids[:_MAX_DISTILLED_DESCRIPTION_WORDS]),
        _select_frequent_pairs(title_keys, HEAD_PAIR, max_count=_MAX_DISTILLED_HEAD_PAIRS),
        _select_frequent_pairs(title_keys, BIGRAM, max_count=_MAX_DISTILLED_BIGRAMS, min_frequency=2),
        _select_frequent_pairs(
            np.concatenate([noise_keys, loanword_keys]), BIGRAM, max_count=_MAX_DISTILLED_BIGRAMS
        ),
        _select_frequent_pairs(
            description_keys,
            DESCRIPTION_BIGRAM,
            max_count=_MAX_DISTILLED_DESCRIPTION_BIGRAMS,
            min_frequency=2,
        ),
    ]
    return Featurizer(vocabulary, np.unique(np.concatenate(keys)))


def featurize_dataset(
    dataset: TrainingSet, featurizer: Featurizer, progress: Progress
) -> dict[int, FeatureMatrix]:
    """Return a feature matrix for each of TITLE, DESCRIPTION and CONTEXT that `dataset` has."""
    jobs = dataset.jobs
    fields = [
        (TITLE, jobs.titles, featurizer.featurize_titles),
        (DESCRIPTION, jobs.descriptions, featurizer.featurize_descriptions),
        (CONTEXT, jobs.contexts, featurizer.featurize_contexts),
    ]
    builders = {field: _FeatureMatrixBuilder() for field, texts, _ in fields if texts}
    for start in range(0, len(jobs), _CHUNK_SIZE):
        for field, texts, featurize in fields:
            if texts:
                builders[field].append_rows(featurize(normalize_texts(texts[start : start + _CHUNK_SIZE])))
        progress("Reading the text", start / len(jobs))
    return {field: builder.build_matrix(len(featurizer.keys)) for field, builder in builders.items()}


class _FeatureMatrixBuilder:
    """Appends rows in place. Stacking the chunks at the end would hold every entry twice."""

    def __init__(self) -> None:
        self._weights = bytearray()
        self._indices = bytearray()
        self._input_quality = bytearray()
        self._row_sizes = [0]

    def append_rows(self, matrix: FeatureMatrix) -> None:
        self._weights += matrix.weights.data.astype(np.float32).tobytes()
        self._indices += matrix.weights.indices.astype(np.int32).tobytes()
        self._input_quality += matrix.input_quality.astype(np.float32).tobytes()
        self._row_sizes += np.diff(matrix.weights.indptr).tolist()

    def build_matrix(self, feature_count: int) -> FeatureMatrix:
        indptr = np.cumsum(self._row_sizes, dtype=sparse.get_index_dtype(maxval=sum(self._row_sizes)))
        entries = np.frombuffer(self._weights, np.float32), np.frombuffer(self._indices, np.int32), indptr
        input_quality = np.frombuffer(self._input_quality, np.float32)
        return FeatureMatrix(sparse.csr_array(entries, (len(input_quality), feature_count)), input_quality)


def _extract_title_keys(titles: list[str], vocabulary: Vocabulary) -> np.ndarray:
    return extract_title_entries(parse_titles(normalize_texts(titles), vocabulary)).key


def _build_word_keys(vocabulary: Vocabulary, word_ids: np.ndarray) -> list[np.ndarray]:
    """Return the feature keys of the words, of the head words among them, and of all n-grams."""
    return [
        pack_keys(WORD, word_ids),
        pack_keys(HEAD_WORD, word_ids[vocabulary.roles[word_ids] & HEAD > 0]),
        pack_keys(NGRAM, np.arange(len(vocabulary.ngrams))),
    ]


def _select_frequent_pairs(
    keys: np.ndarray, kind: int, *, max_count: int, min_frequency: int = 1
) -> np.ndarray:
    """Return the most frequent `keys` of type `kind` whose two words are both in the vocabulary."""
    kinds, first_ids, second_ids = unpack_keys(keys)
    is_candidate = (kinds == kind) & (first_ids > UNKNOWN_ID) & (second_ids > UNKNOWN_ID)
    distinct_keys, frequencies = np.unique(keys[is_candidate], return_counts=True)
    count = min(max_count, int((frequencies >= min_frequency).sum()))
    return distinct_keys[np.argsort(-frequencies, kind="stable")[:count]]


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    return list(items[:: len(items) // max_count + 1])


def _list_repeated_words(texts: list[str] | None, sample_size: int, *, has_magnitudes: bool) -> list[str]:
    """Return the words that occur more than once in a sample of `texts`, most frequent first."""
    sample = sample_evenly([text for text in texts or () if text], sample_size)
    counts = Counter[str]()
    for start in range(0, len(sample), _CHUNK_SIZE):
        normalized = normalize_texts(sample[start : start + _CHUNK_SIZE])
        counts.update((add_magnitudes(normalized) if has_magnitudes else normalized).split())
    return [word for word, count in counts.most_common(_MAX_FIELD_WORDS) if count > 1]
