"""The `blend` option: an ensemble of the neighbour vote and a classifier of skills and job text."""

from collections.abc import Iterator
from copy import copy
from string import ascii_lowercase

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import softmax

from metier.coding.inputs import build_jobs
from metier.errors import import_extra
from metier.imputation.config import ImputationConfig
from metier.imputation.imputer import Imputations, Imputer, Method
from metier.imputation.knn import Neighbors
from metier.imputation.postings import GroupCodeCounts, Postings
from metier.imputation.sampling import FOLD_COUNT, iter_fold_masks, subsample_rows
from metier.tables import cast_to_text
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

# Chosen on the validation rows of mcf_singapore.
_VOTE_WEIGHT = 1.5
_BATCH_SIZE = 512
_MAX_TRAINING_ROWS = 200_000
_DIGITS_TO_LETTERS = str.maketrans("0123456789", ascii_lowercase[:10])


class EnsembleImputer(Imputer):
    """score(code) = classifier logit + log P(group | code) + _VOTE_WEIGHT * the code's vote fraction.

    The confidence is the softmax of the scores. One fold is withheld from the classifier's training, for
    early stopping and then for calibration.
    """

    def __init__(self, postings: Postings, training_rows: np.ndarray, config: ImputationConfig) -> None:
        super().__init__(postings, training_rows, config)
        # Folds of whole employers vary in size, so take the one nearest to the nominal size.
        nominal_size = len(training_rows) / FOLD_COUNT
        masks = iter_fold_masks(postings, training_rows, config.seed)
        is_validation = min(masks, key=lambda mask: abs(mask.sum() - nominal_size))
        self._fit_rows = training_rows[~is_validation]
        self._validation_rows = training_rows[is_validation]
        self._classifier = _PostingClassifier(postings, self._fit_rows, self._validation_rows, config.seed)

    def iter_calibration_folds(self) -> Iterator[tuple[Imputer, np.ndarray]]:
        """Yield the classifier's validation fold only, since any other would need retraining."""
        imputer = copy(self)
        imputer._set_training_rows(self._fit_rows)
        yield imputer, self._validation_rows

    def predict(self, rows: np.ndarray, groups: np.ndarray) -> Imputations:
        """Return `Imputer.predict`, rescored where a row has classifier input and several candidates."""
        imputations = super().predict(rows, groups)
        candidate_counts = self.code_counts.candidate_counts[groups]
        is_grouped = candidate_counts > 0
        is_ambiguous = (candidate_counts > 1) | (~is_grouped & self.config.rescue_no_match)
        is_pending = is_ambiguous & self._classifier.has_input[rows]
        imputations.methods[is_pending] = np.where(is_grouped[is_pending], Method.BLEND, Method.BLEND_GLOBAL)
        groups = np.where(is_grouped, groups, -1)
        group_likelihoods = self._compute_group_likelihoods()

        def rescore_rows(indices: np.ndarray, neighbors: Neighbors) -> None:
            for start in range(0, len(indices), _BATCH_SIZE):
                batch = slice(start, start + _BATCH_SIZE)
                batch_indices = indices[batch]
                batch_rows = rows[batch_indices]
                batch_neighbors = Neighbors(neighbors.rows[batch], neighbors.similarities[batch])
                with np.errstate(divide="ignore"):
                    log_likelihoods = np.log(group_likelihoods[groups[batch_indices]].toarray())
                scores = self._classifier.compute_logits(batch_rows) + log_likelihoods
                scores += _VOTE_WEIGHT * self._compute_vote_fractions(batch_rows, batch_neighbors)
                probabilities = softmax(scores, axis=1)
                imputations.codes[batch_indices] = probabilities.argmax(axis=1)
                imputations.confidences[batch_indices] = probabilities.max(axis=1)
            is_pending[indices] = False

        # A second search is cheap beside the classifier, and keeps the neighbours within the memory budget.
        for indices, neighbors in self.iter_neighbors(rows, groups):
            rescore_rows(indices, neighbors)
        text_only_indices = np.flatnonzero(is_pending)
        rescore_rows(text_only_indices, Neighbors.create_empty(len(text_only_indices), 1))
        return imputations

    def _compute_group_likelihoods(self) -> csr_array:
        """Return P(group | code), of shape (group_count + 1, code_count). Group -1 allows any seen code."""
        group_count = len(self.postings.group_names)
        pairs = self.code_counts.pairs
        groups, codes, counts = (pairs[name].to_numpy() for name in ("group", "code", "postings"))
        seen_codes = np.unique(self.postings.codes[self.training_rows])
        likelihoods = np.append(counts / np.bincount(codes, counts)[codes], np.ones(len(seen_codes)))
        coordinates = (np.append(groups, np.full(len(seen_codes), group_count)), np.append(codes, seen_codes))
        return csr_array((likelihoods, coordinates), (group_count + 1, len(self.postings.code_names)))

    def _compute_vote_fractions(self, rows: np.ndarray, neighbors: Neighbors) -> np.ndarray:
        """Return each code's fraction of the vote, of shape (row_count, code_count)."""
        sectors = self.postings.sectors
        query_sectors = sectors[rows, None]
        is_same_sector = (sectors[neighbors.rows] == query_sectors) & (query_sectors >= 0)
        weights = neighbors.similarities * np.where(is_same_sector, self.config.sector_boost, 1)
        code_weights = np.zeros((len(rows), len(self.postings.code_names)))
        np.add.at(code_weights, (np.arange(len(rows))[:, None], self.postings.codes[neighbors.rows]), weights)
        return code_weights / code_weights.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)


class _PostingClassifier:
    """Metier's classifier, trained on skills and job text. `has_input` marks the postings with either."""

    def __init__(
        self, postings: Postings, training_rows: np.ndarray, validation_rows: np.ndarray, seed: int
    ) -> None:
        import_extra("torch", extra="train", purpose="The blend")
        from metier.training.config import TrainingConfig
        from metier.training.trainer import train_classifier

        self._skills = postings.skills
        self._skill_words = _convert_skills_to_words(postings.skill_names)
        self._texts = {
            role: cast_to_text(postings.table[role]).fill_null("")
            for role in ("title", "description")
            if role in postings.columns
        }
        self.has_input = postings.skills.sizes > 0
        for texts in self._texts.values():
            self.has_input |= texts.str.contains(r"\p{L}").to_numpy()
        training_rows = subsample_rows(training_rows[self.has_input[training_rows]], _MAX_TRAINING_ROWS)
        rows = np.append(training_rows, validation_rows[self.has_input[validation_rows]])
        taxonomy = _build_taxonomy(postings, rows)
        self._coder = train_classifier(
            self._build_jobs(rows),
            [[f"code{code}"] for code in postings.codes[rows].tolist()],
            taxonomy,
            TrainingConfig(seed=seed, refit=False),  # Calibration needs the validation rows to stay unseen.
            is_validation=np.arange(len(rows)) >= len(training_rows),
        )
        column_codes = taxonomy.nodes["code"][taxonomy.occupations].str.strip_prefix("code").cast(pl.Int64)
        self._column_order = column_codes.arg_sort().to_numpy()

    def compute_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return temperature-scaled logits of shape (row_count, code_count)."""
        logits = self._coder.scorer.score(self._build_jobs(rows)).logits
        return logits[:, self._column_order].astype(float) / self._coder.model.calibration.temperature

    def _build_jobs(self, rows: np.ndarray) -> Jobs:
        """Return `rows` as jobs whose description begins with their skills."""
        skill_sets = self._skills.take(rows)
        titles, descriptions = (
            self._texts[role][rows].to_list() if role in self._texts else [""] * len(rows)
            for role in ("title", "description")
        )
        skill_lists = np.split(skill_sets.indices, skill_sets.offsets[1:-1])
        sentences = (", ".join(self._skill_words[np.sort(skills)]) for skills in skill_lists)
        return build_jobs(titles, map(". ".join, zip(sentences, descriptions, strict=False)))


def _convert_skills_to_words(names: pl.Series) -> np.ndarray:
    """Replace each name that is an id or a URI with a unique synthetic word: the trainer reads words."""
    is_id = names.str.contains(r"^\S*\d\S*$|://")
    synthetic_words = (f"{index:04d}qz".translate(_DIGITS_TO_LETTERS) for index in range(len(names)))
    return pl.Series(synthetic_words, dtype=pl.String).zip_with(is_id, names).to_numpy()


def _build_taxonomy(postings: Postings, rows: np.ndarray) -> Taxonomy:
    """Put each code under its modal group. Nodes are named by index, so that any text can be a code."""
    rows = rows[postings.groups[rows] >= 0]
    # With codes and groups swapped, the "modal codes" are each code's modal group.
    counts = GroupCodeCounts(postings.codes[rows], postings.groups[rows], rows, len(postings.code_names))
    parents = counts.modal_codes[:-1]
    group_nodes = [(f"group{parent}", None, "group") for parent in np.unique(parents)]
    code_nodes = [(f"code{code}", f"group{parent}", "code") for code, parent in enumerate(parents)]
    schema = dict.fromkeys(("code", "parent", "level"), pl.String)
    nodes = pl.DataFrame([*group_nodes, *code_nodes], schema, orient="row").with_columns(title="code")
    return Taxonomy.build(name="codes", release="", language=None, levels=["group", "code"], nodes=nodes)
