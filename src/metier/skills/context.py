"""Whether a skill belongs to the field of work of the rest of its text."""

import numpy as np
from scipy import sparse

from metier.numeric.fixed_point import FIXED_POINT_SCALE, normalize_rows, to_fixed_point
from metier.skills.index import SkillIndex

_BLOCK_TEXT_COUNT = 256


class ContextModel:
    """Compares texts with occupations, each as the sum of its skills' vectors.

    It tells that "end of life" is no skill of a network engineer's posting.
    """

    def __init__(self, index: SkillIndex, skill_vectors: np.ndarray) -> None:
        """Take `skill_vectors` of shape (skill_count, dimension)."""
        occupation_count = index.link_occupations.max(initial=0) + 1
        entries = (
            np.ones(len(index.link_occupations), np.float32),
            index.link_occupations,
            index.link_starts,
        )
        self._links = sparse.csr_array(entries, (len(skill_vectors), occupation_count))
        link_counts = np.diff(index.link_starts)
        self._is_specific = (link_counts > 0) & ~index.is_common
        # A skill that many occupations need says little about the field.
        weights = 1 / np.log2(2 + link_counts, dtype=np.float32)
        self._skill_vectors = normalize_rows(skill_vectors - skill_vectors.mean(axis=0)) * weights[:, None]
        self._occupation_vectors = to_fixed_point(normalize_rows(self._links.T @ self._skill_vectors))

    def compute_mismatches(self, texts: np.ndarray, skills: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return, for each match, how much nearer its text is to some occupation than to one with its skill.

        Args:
            texts: Each match's text index, ascending.
            skills: Each match's skill index.
            weights: Each match's weight in its text's vector.

        Returns:
            A difference of cosines, which is 0 for a common skill and for one without occupations.
        """
        mismatches = np.zeros(len(skills))
        for first_text in range(0, texts.max(initial=-1) + 1, _BLOCK_TEXT_COUNT):
            block = slice(*texts.searchsorted([first_text, first_text + _BLOCK_TEXT_COUNT]))
            rows, block_skills = texts[block] - first_text, skills[block]
            entries = (
                weights[block].astype(np.float32),
                block_skills,
                rows.searchsorted(np.arange(_BLOCK_TEXT_COUNT + 1)),
            )
            matches = sparse.csr_array(entries, (_BLOCK_TEXT_COUNT, len(self._skill_vectors)))
            matches = matches[: rows.max(initial=0) + 1]
            cosines = (
                to_fixed_point(normalize_rows(matches @ self._skill_vectors)) @ self._occupation_vectors.T
            )
            is_specific = self._is_specific[block_skills]
            rows, links = rows[is_specific], self._links[block_skills[is_specific]]
            linked_cosines = cosines[np.repeat(rows, np.diff(links.indptr)), links.indices]
            best_cosines = np.maximum.reduceat(linked_cosines, links.indptr[:-1])
            mismatches[block][is_specific] = cosines.max(axis=1)[rows] - best_cosines
        return mismatches / FIXED_POINT_SCALE**2
