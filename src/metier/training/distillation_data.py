"""The data for distilling the matcher: real and synthetic texts with soft labels."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import sparse

from metier.matching.index import estimate_log_employment, get_occupation_titles
from metier.matching.language import is_english
from metier.matching.matcher import Matcher
from metier.progress import Progress
from metier.taxonomy.builtin import read_soc
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.features import HEAD_WORD, WORD, FeatureMatrix, Featurizer, unpack_keys
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys, normalize_texts
from metier.text.vocabulary import COMPOUND_PART, JOB
from metier.text.word_lists import read_word_list
from metier.training import augmentation
from metier.training.features import select_distillation_features
from metier.training.soft_labels import predict_top_k
from metier.training.vocabulary import build_vocabulary, count_words

_NOISE_LIST_NAMES = (
    "advert-noise.txt",
    "seniority.txt",
    "grades.txt",
    "frames.txt",
    "places.txt",
    "employers.txt",
)
_MAX_ENCODER_WORDS = 25_000
_FEATURIZE_CHUNK_SIZE = 20_000
# Related occupations are those with the same ancestor this many levels above the last.
_GROUP_HEIGHT = 3

# The base size is the number of distinct titles, clipped to this range.
_MIN_BASE_SIZE = 5000
_MAX_BASE_SIZE = 60_000
_NOISY_TITLES_PER_BASE_SIZE = 7
_DESCRIPTIONS_PER_BASE_SIZE = 3
_RECOMBINED_TITLE_COUNT = 60_000
_ASSISTANT_TITLE_COUNT = 3000
_NON_TITLE_REPEAT_COUNT = 5

# The taxonomy's weight in the target of one of its titles. The matcher has the rest.
_TAXONOMY_LABEL_WEIGHT = 0.5
# The total of a target that the matcher has no part in.
_LABEL_PROBABILITY = 0.95
_COMMON_TITLE_WEIGHT = 4
# An example title is sampled this many times as often as the mean title.
_EXAMPLE_WEIGHT = 1.5
# A title whose best occupation has this probability keeps it whatever department is appended.
_MIN_SPECIFIC_PROBABILITY = 0.8
_TITLE_EMPLOYMENT_EXPONENT = 0.3
_HEAD_LIFT_EXPONENT = 0.7
_HEAD_PSEUDOCOUNT = 2

_DESCRIPTION_EMPLOYMENT_EXPONENT = 0.4
_DUTY_REPEAT_COUNT = 3
_MIN_SAMPLED_PHRASES = 10


@dataclass(frozen=True)
class SoftLabels:
    """Texts and their targets.

    Attributes:
        texts: The texts.
        targets: Shape (text_count, occupation_count). What a row lacks to sum to 1 is spread uniformly.
    """

    texts: list[str]
    targets: sparse.csr_array

    def __add__(self, other: SoftLabels) -> SoftLabels:
        return SoftLabels(
            self.texts + other.texts, sparse.vstack([self.targets, other.targets], format="csr")
        )


class FeaturizedLabels(NamedTuple):
    """`SoftLabels` with the texts as a matrix of shape (text_count, feature_count)."""

    features: sparse.csr_array
    targets: sparse.csr_array


class DistillationDataset(NamedTuple):
    """The student's inputs. `word_vectors` has the sentence encoder's vector for each vocabulary word."""

    featurizer: Featurizer
    word_vectors: np.ndarray
    titles: FeaturizedLabels
    descriptions: FeaturizedLabels


def build_distillation_dataset(
    taxonomy: Taxonomy, matcher: Matcher, examples: pl.DataFrame | None, seed: int, progress: Progress
) -> DistillationDataset:
    """Select the student's features, generate texts from `taxonomy`, and label them with `matcher`.

    `examples` has further titles, as `distill_matcher` describes.
    """
    generator = _SoftLabelGenerator(taxonomy, matcher, Random(seed), progress)
    example_titles = None if examples is None else _label_examples(examples, taxonomy)
    featurizer = generator.build_featurizer(example_titles.texts if example_titles else [])
    kinds, first_ids, _ = unpack_keys(featurizer.keys)
    word_ids = first_ids[kinds == WORD]
    words = [featurizer.vocabulary.words[word_id] for word_id in word_ids]
    word_vectors = np.zeros((len(featurizer.vocabulary), matcher.encoder.dimension), np.float32)
    word_vectors[word_ids] = matcher.index.project(matcher.encoder.encode(words))

    real_titles, sampling_weights = generator.build_real_titles()
    if example_titles:
        real_titles += example_titles
        example_weights = np.full(len(example_titles.texts), _EXAMPLE_WEIGHT * sampling_weights.mean())
        sampling_weights = np.append(sampling_weights, example_weights)
    base_size = min(max(len(real_titles.texts), _MIN_BASE_SIZE), _MAX_BASE_SIZE)
    word_labels = generator.predict_labels(words, "Reading words")
    noisy_titles = generator.build_noisy_titles(
        real_titles, sampling_weights, _NOISY_TITLES_PER_BASE_SIZE * base_size
    )
    recombined_titles = generator.build_recombined_titles(words, _RECOMBINED_TITLE_COUNT)
    recombined_titles = _reweight_by_head_word(recombined_titles, real_titles, featurizer, generator.groups)
    titles = real_titles + noisy_titles + recombined_titles + word_labels
    del noisy_titles, recombined_titles
    if generator.is_english:
        titles += generator.build_assistant_titles(_ASSISTANT_TITLE_COUNT)
        # A place or an advert's phrase, alone, has a uniform target.
        non_titles = (
            read_word_list("places.txt") + read_word_list("advert-noise.txt")
        ) * _NON_TITLE_REPEAT_COUNT
        titles += SoftLabels(
            non_titles, sparse.csr_array((len(non_titles), titles.targets.shape[1]), dtype=np.float32)
        )
    descriptions = generator.build_descriptions(word_labels, _DESCRIPTIONS_PER_BASE_SIZE * base_size)
    return DistillationDataset(
        featurizer,
        word_vectors,
        titles=_featurize_labels(titles, featurizer.featurize_titles),
        descriptions=_featurize_labels(descriptions, featurizer.featurize_descriptions),
    )


class _SoftLabelGenerator:
    """Generates texts from a taxonomy, with the matcher as the teacher."""

    def __init__(self, taxonomy: Taxonomy, matcher: Matcher, rng: Random, progress: Progress) -> None:
        self._taxonomy = taxonomy
        self._matcher = matcher
        self._rng = rng
        self._progress = progress
        soc = read_soc()
        self.is_english = is_english(taxonomy, soc)
        group_depth = max(len(taxonomy.levels) - 1 - _GROUP_HEIGHT, 0)
        self.groups = taxonomy.ancestors[group_depth, taxonomy.occupations].tolist()

        title_table = get_occupation_titles(taxonomy)
        self._titles = title_table["text"].to_list()
        self._title_occupations = title_table["occupation"].to_list()
        self._is_common_title = title_table["kind"].is_in(["official", "common"]).to_numpy()
        # The built-in SOC titles are realistic inputs for any English taxonomy.
        soc_titles = set(get_occupation_titles(soc)["text"]) if self.is_english else set()
        self._soc_titles = sorted(soc_titles - set(self._titles))
        self._employment = np.exp(estimate_log_employment(taxonomy))

    def build_featurizer(self, example_titles: list[str]) -> Featurizer:
        titles = self._titles + self._soc_titles + example_titles
        descriptions = [
            phrase for phrases in augmentation.list_duty_phrases(self._taxonomy) for phrase in phrases
        ]
        noise_phrases = []
        if self.is_english:
            noise_phrases = [line for name in _NOISE_LIST_NAMES for line in read_word_list(name)]
            descriptions += read_word_list("boilerplate.txt")
        other_words = [word for word, _ in count_words(descriptions + noise_phrases).most_common()]
        if self.is_english:  # A multilingual encoder's most frequent words are mostly of other languages.
            other_words += count_words(self._matcher.encoder.whole_words()[:_MAX_ENCODER_WORDS])
        vocabulary = build_vocabulary(titles, other_words, is_english=self.is_english)
        if not self.is_english:
            vocabulary.roles[vocabulary.roles & JOB > 0] |= COMPOUND_PART
        return select_distillation_features(vocabulary, titles, noise_phrases, descriptions + titles)

    def predict_labels(self, texts: list[str], stage: str) -> SoftLabels:
        temperature = self._matcher.calibration.temperature
        return SoftLabels(
            texts, predict_top_k(self._matcher, temperature, Jobs(texts), stage, self._progress)
        )

    def build_real_titles(self) -> tuple[SoftLabels, np.ndarray]:
        """Return the taxonomy's distinct titles followed by the SOC titles, and their sampling weights."""
        relative_employment = (self._employment / np.median(self._employment))[self._title_occupations]
        weights = (
            np.where(self._is_common_title, _COMMON_TITLE_WEIGHT, 1)
            * relative_employment**_TITLE_EMPLOYMENT_EXPONENT
        )
        texts, label_weights = _sum_by_title(
            self._titles, self._title_occupations, weights, len(self._employment)
        )
        row_weights = label_weights.sum(axis=1)
        predicted = self.predict_labels(texts, "Reading titles")
        taxonomy_targets = _TAXONOMY_LABEL_WEIGHT * label_weights / row_weights[:, None]
        targets = taxonomy_targets + (1 - _TAXONOMY_LABEL_WEIGHT) * predicted.targets
        titles = SoftLabels(predicted.texts, sparse.csr_array(targets, dtype=np.float32))
        if not self._soc_titles:
            return titles, row_weights
        titles += self.predict_labels(self._soc_titles, "Reading everyday titles")
        return titles, np.concatenate([row_weights, np.ones(len(self._soc_titles))])

    def build_noisy_titles(self, titles: SoftLabels, weights: np.ndarray, count: int) -> SoftLabels:
        """Return `count` weighted samples of `titles`, with label-preserving noise if they are English."""
        rows = self._rng.choices(range(len(weights)), weights.tolist(), k=count)
        texts = [titles.texts[row] for row in rows]
        if self.is_english:
            qualifiers = augmentation.list_qualifiers(titles.texts)
            is_specific = titles.targets.max(axis=1).toarray() > _MIN_SPECIFIC_PROBABILITY
            texts = [
                augmentation.add_noise(text, qualifiers if is_specific[row] else [], self._rng)
                for text, row in zip(texts, rows, strict=True)
            ]
        return SoftLabels(texts, titles.targets[rows])

    def build_assistant_titles(self, count: int) -> SoftLabels:
        """Return titles such as "PA to the director". The matcher labels their simple equivalents."""
        manager_titles = list(filter(augmentation.is_manager_title, self._titles + self._soc_titles))
        pairs = [
            augmentation.build_assistant_title(self._rng.choice(manager_titles), self._rng)
            for _ in range(count)
        ]
        meanings, rows = np.unique([meaning for _, meaning in pairs], return_inverse=True)
        targets = self.predict_labels(meanings.tolist(), "Reading titles").targets
        return SoftLabels([text for text, _ in pairs], targets[rows])

    def build_recombined_titles(self, words: list[str], count: int) -> SoftLabels:
        """Return up to `count` distinct combinations of titles and `words`, labelled by the matcher."""
        rng = self._rng
        title_groups = [self.groups[occupation] for occupation in self._title_occupations]
        titles_by_group = _group_texts(self._titles, title_groups)
        texts = []
        for index in rng.choices(range(len(self._titles)), k=count):
            related_title = rng.choice(titles_by_group[title_groups[index]])
            random_title = rng.choice(self._titles)
            random_word = rng.choice(words)
            texts.append(
                augmentation.combine_titles(
                    self._titles[index], related_title, random_title, random_word, rng
                )
            )
        return self.predict_labels(list(dict.fromkeys(texts)), "Labelling synthetic titles")

    def build_descriptions(self, word_labels: SoftLabels, count: int) -> SoftLabels:
        """Return `count` descriptions made of an occupation's duties, titles and associated words."""
        rng = self._rng
        titles_by_occupation = _group_texts(self._titles, self._title_occupations)
        word_weights_by_occupation = word_labels.targets.T.tocsr()
        occupation_phrases: list[list[str]] = []
        group_phrases: dict[int, list[str]] = {}
        for occupation, duties in enumerate(augmentation.list_duty_phrases(self._taxonomy)):
            sample_size = max(len(duties), _MIN_SAMPLED_PHRASES)
            phrases = duties * _DUTY_REPEAT_COUNT
            word_weights = word_weights_by_occupation[[occupation]]
            if word_weights.nnz:
                indices = rng.choices(
                    word_weights.indices.tolist(), word_weights.data.tolist(), k=sample_size
                )
                phrases += [word_labels.texts[index] for index in indices]
            phrases += rng.choices(titles_by_occupation[occupation], k=sample_size)
            occupation_phrases.append(phrases)
            group_phrases.setdefault(self.groups[occupation], []).extend(phrases)
        all_phrases = [phrase for phrases in group_phrases.values() for phrase in phrases]

        occupation_count = len(occupation_phrases)
        sampling_weights = (self._employment**_DESCRIPTION_EMPLOYMENT_EXPONENT).tolist()
        occupations = rng.choices(range(occupation_count), sampling_weights, k=count)
        texts = [
            augmentation.build_description(
                occupation_phrases[occupation],
                group_phrases[self.groups[occupation]],
                all_phrases,
                word_labels.texts,
                rng,
                is_english=self.is_english,
            )
            for occupation in occupations
        ]
        probabilities = np.full(count, _LABEL_PROBABILITY, np.float32)
        targets = sparse.csr_array(
            (probabilities, (np.arange(count), occupations)), (count, occupation_count)
        )
        return SoftLabels(texts, targets)


def _label_examples(examples: pl.DataFrame, taxonomy: Taxonomy) -> SoftLabels:
    """Return the distinct titles of `examples`, with targets in proportion to the weights of their codes."""
    codes = taxonomy.nodes["code"].gather(taxonomy.occupations)
    occupations = examples["code"].replace_strict(codes, range(len(codes))).to_numpy()
    texts, weights = _sum_by_title(
        examples["text"].to_list(), occupations, examples["weight"].to_numpy(), len(codes)
    )
    return SoftLabels(
        texts, sparse.csr_array(_LABEL_PROBABILITY * weights / weights.sum(axis=1)[:, None], dtype=np.float32)
    )


def _sum_by_title(
    titles: list[str], occupations: ArrayLike, weights: np.ndarray, occupation_count: int
) -> tuple[list[str], sparse.csr_array]:
    """Return the distinct `titles`, and their total weights, of shape (title_count, occupation_count)."""
    keys = np.array(compute_title_keys(titles), object)
    _, first_indices, rows = np.unique(keys, return_index=True, return_inverse=True)
    totals = sparse.csr_array((weights, (rows, occupations)), (len(first_indices), occupation_count))
    return [titles[index] for index in first_indices], totals


def _reweight_by_head_word(
    titles: SoftLabels, reference: SoftLabels, featurizer: Featurizer, groups: list[int]
) -> SoftLabels:
    """Shift each target towards the groups in which `reference` uses the title's head word.

    The matcher overweights modifiers: without this, a "physics professor" would be a physicist.
    """
    head_features = np.flatnonzero(unpack_keys(featurizer.keys)[0] == HEAD_WORD)

    def extract_heads(labels: SoftLabels) -> sparse.csr_array:
        return featurizer.featurize_titles(normalize_texts(labels.texts)).weights[:, head_features]

    _, group_ids = np.unique(groups, return_inverse=True)
    membership = sparse.csr_array((np.ones(len(group_ids)), (np.arange(len(group_ids)), group_ids)))
    counts = (extract_heads(reference).T @ reference.targets @ membership).toarray()
    group_prior = (counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1])
    lifts = (counts / group_prior + _HEAD_PSEUDOCOUNT) / (
        counts.sum(axis=1, keepdims=True) + _HEAD_PSEUDOCOUNT
    )

    # Titles without a head word have index -1, which selects a last row of ones.
    lifts = np.vstack([lifts, np.ones(len(group_prior))])
    head_indices = np.full(len(titles.texts), -1)
    heads = extract_heads(titles).tocoo()
    head_indices[heads.row] = heads.col
    targets = titles.targets.tocoo()
    rows = targets.row
    values = targets.data * lifts[head_indices[rows], group_ids[targets.col]] ** _HEAD_LIFT_EXPONENT
    # Restore each row's sum.
    values *= np.bincount(rows, targets.data)[rows] / np.maximum(np.bincount(rows, values)[rows], 1e-30)
    return SoftLabels(
        titles.texts, sparse.csr_array((values, (rows, targets.col)), targets.shape, np.float32)
    )


def _featurize_labels(labels: SoftLabels, featurize: Callable[[str], FeatureMatrix]) -> FeaturizedLabels:
    starts = range(0, len(labels.texts), _FEATURIZE_CHUNK_SIZE)
    chunks = (labels.texts[start : start + _FEATURIZE_CHUNK_SIZE] for start in starts)
    features = sparse.vstack([featurize(normalize_texts(chunk)).weights for chunk in chunks], "csr")
    return FeaturizedLabels(features, labels.targets)


def _group_texts(texts: list[str], groups: list[int]) -> dict[int, list[str]]:
    return dict(pl.DataFrame({"group": groups, "text": texts}).group_by("group").agg("text").iter_rows())
