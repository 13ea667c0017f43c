"""What a static classifier knows before training: job words, and a vector for each feature."""

from functools import cache

import numpy as np

from metier.scorers.model_file import ISCO_MODEL_PATH, Model, load_soc_model
from metier.scorers.static import StaticModel
from metier.scorers.subword import SubwordModel
from metier.taxonomy.readers.package_data import list_isco_languages, read_isco_terms
from metier.text.features import (
    CONTEXT_WORD,
    DESCRIPTION_WORD,
    NGRAM,
    WORD,
    Featurizer,
    pack_keys,
    unpack_keys,
)
from metier.text.normalization import normalize_texts
from metier.text.sentences import SentenceEncoder
from metier.text.subwords import featurize_subwords
from metier.text.tokenizer import KeyTable
from metier.text.vocabulary import FOREIGN, JOB, UNKNOWN_ID
from metier.training.config import BUILT_IN_VECTORS, NO_VECTORS
from metier.training.features import sample_evenly
from metier.training.training_set import TrainingSet
from metier.training.vocabulary import count_words

_LANGUAGE_SAMPLE_SIZE = 500
_MIN_ENGLISH_FRACTION = 0.7
# A built-in language is the postings' if its titles have this fraction of the words of their titles.
_MIN_LANGUAGE_FRACTION = 0.4
_WORD_BLOCK_SIZE = 5000


def is_english_dataset(dataset: TrainingSet) -> bool:
    """Return whether at least 70% of the words in a sample of the postings are known English words."""
    postings = dataset.jobs.take(sample_evenly(dataset.training_rows.tolist(), _LANGUAGE_SAMPLE_SIZE))
    counts = count_words(postings.titles + (postings.descriptions or []))
    vocabulary = _load_soc_scorer().features.vocabulary
    word_ids = vocabulary.word_ids
    is_native = vocabulary.roles & FOREIGN == 0
    words = list(filter(str.isalpha, counts))
    english_count = sum(counts[word] for word in words if word in word_ids and is_native[word_ids[word]])
    return english_count >= _MIN_ENGLISH_FRACTION * sum(counts[word] for word in words)


def list_job_words(dataset: TrainingSet, *, is_english: bool) -> list[str]:
    """Return the words of the built-in job titles in the language of `dataset`, or none if there are none."""
    if is_english:
        vocabulary = _load_soc_scorer().features.vocabulary
        return [vocabulary.words[word_id] for word_id in np.flatnonzero(vocabulary.roles & JOB).tolist()]
    rows = sample_evenly(dataset.training_rows.tolist(), _LANGUAGE_SAMPLE_SIZE)
    counts = count_words(dataset.jobs.take(rows).titles)

    def count_covered_words(job_words: list[str]) -> int:
        return sum(counts[word] for word in job_words)

    best_words = max(map(_read_isco_job_words, list_isco_languages()), key=count_covered_words)
    return best_words if count_covered_words(best_words) > _MIN_LANGUAGE_FRACTION * counts.total() else []


def load_pretrained_vectors(
    featurizer: Featurizer, scales: np.ndarray, source: str, *, is_english: bool
) -> list[np.ndarray]:
    """Return a float32 array of shape (feature_count, its_dimension) for each model that `source` names.

    A feature that a model lacks has zeros.

    Args:
        featurizer: The features.
        scales: Each feature's IDF weight, which multiplies its vectors.
        source: "built-in", "none", or a sentence encoder's name.
        is_english: Whether "built-in" includes the SOC model, besides the subword encoder.
    """
    if source == NO_VECTORS:
        return []
    scales = scales.astype(np.float32)[:, None]
    if source != BUILT_IN_VECTORS:
        return [scales * _encode_words(featurizer, SentenceEncoder.load(source))]
    # The length of a subword vector is already the word's weight in a title.
    is_title_word = unpack_keys(featurizer.keys)[0] == WORD
    subword_vectors = np.where(is_title_word[:, None], 1, scales) * _embed_subwords(featurizer)
    return [subword_vectors, scales * _look_up_soc_vectors(featurizer)] if is_english else [subword_vectors]


@cache
def _read_isco_job_words(language: str) -> list[str]:
    terms = read_isco_terms(language)
    return list(count_words(terms["text"].filter(terms["kind"] != "keyword").drop_nulls().to_list()))


def _embed_subwords(featurizer: Featurizer) -> np.ndarray:
    """Return the built-in subword encoder's vectors for the word features, and zeros for the others."""
    model = Model.load(ISCO_MODEL_PATH)
    encoder = SubwordModel.unpack(model.settings, model.members).encoder
    words = featurizer.vocabulary.words
    blocks = []
    for start in range(0, len(words), _WORD_BLOCK_SIZE):
        texts = normalize_texts(words[start : start + _WORD_BLOCK_SIZE])
        features = featurize_subwords(texts, with_order=False)
        term_vectors, _ = encoder.embed_terms(
            features.feature_starts, features.keys, features.feature_weights
        )
        blocks.append(features.term_weights @ term_vectors)
    kinds, word_ids, _ = unpack_keys(featurizer.keys)
    is_word = np.isin(kinds, (WORD, DESCRIPTION_WORD, CONTEXT_WORD))
    vectors = np.zeros((len(kinds), encoder.dimension), np.float32)
    vectors[is_word] = np.concatenate(blocks)[word_ids[is_word]]
    return vectors


@cache
def _load_soc_scorer() -> StaticModel:
    model = load_soc_model()
    return StaticModel.unpack(model.settings, model.members)


def _look_up_soc_vectors(featurizer: Featurizer) -> np.ndarray:
    model = _load_soc_scorer()
    soc_vocabulary, vocabulary = model.features.vocabulary, featurizer.vocabulary
    unknown_ngram_id = len(soc_vocabulary.ngrams)
    soc_word_ids = np.array([soc_vocabulary.word_ids.get(word, UNKNOWN_ID) for word in vocabulary.words])
    soc_ngram_ids = np.array(
        [soc_vocabulary.ngram_ids.get(ngram, unknown_ngram_id) for ngram in vocabulary.ngrams], int
    )
    kinds, first_ids, second_ids = unpack_keys(featurizer.keys)
    is_ngram = kinds == NGRAM
    first_ids[is_ngram] = soc_ngram_ids[first_ids[is_ngram]]
    first_ids[~is_ngram] = soc_word_ids[first_ids[~is_ngram]]
    rows = KeyTable(model.features.keys).find(pack_keys(kinds, first_ids, soc_word_ids[second_ids]))
    return model.vectors[rows] * (model.scales[rows] * (rows >= 0))[:, None]


def _encode_words(featurizer: Featurizer, encoder: SentenceEncoder) -> np.ndarray:
    """Return centred embeddings for the word features, and zeros for the others."""
    kinds, first_ids, _ = unpack_keys(featurizer.keys)
    is_word = np.isin(kinds, (WORD, DESCRIPTION_WORD))
    word_ids, inverse_indices = np.unique(first_ids[is_word], return_inverse=True)
    embeddings = encoder.encode([featurizer.vocabulary.words[word_id] for word_id in word_ids.tolist()])
    vectors = np.zeros((len(kinds), embeddings.shape[1]), np.float32)
    vectors[is_word] = (embeddings - embeddings.mean(axis=0))[inverse_indices]
    return vectors
