"""The ensemble of a taxonomy's scorer and the SOC model, for a taxonomy with the same occupations (O*NET)."""

from dataclasses import dataclass

import numpy as np

from metier.scorers.base import Scorer, Scores
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.title_parser import FOREIGN_TEXT_QUALITY

# Chosen on validation rows, for use with the built-in model's calibration.
MATCHER_WEIGHT = 0.5
MODEL_WEIGHT = 0.6
# Offsets the built-in model's temperature.
_FOREIGN_TEXT_WEIGHT = 0.85


def has_same_occupations(first: Taxonomy, second: Taxonomy) -> bool:
    """Return whether both taxonomies have the same occupation codes, in the same order."""
    first_codes = first.nodes["code"].gather(first.occupations)
    return first_codes.equals(second.nodes["code"].gather(second.occupations))


@dataclass(frozen=True)
class EnsembleScorer:
    """Two scorers of the same occupations.

    Attributes:
        matcher: The scorer that was built from the taxonomy's text.
        model: The SOC model, which reads only English.
        is_multilingual: Whether `matcher` alone scores the jobs that `model` cannot read.
    """

    matcher: Scorer
    model: Scorer
    is_multilingual: bool = False

    def score(self, jobs: Jobs) -> Scores:
        """Return the weighted sum of both scorers' logits, with an input quality that suits both."""
        matcher_scores = self.matcher.score(jobs)
        model_scores = self.model.score(jobs)
        logits = MATCHER_WEIGHT * matcher_scores.logits + MODEL_WEIGHT * model_scores.logits
        if not self.is_multilingual:
            return Scores(logits, np.minimum(matcher_scores.input_quality, model_scores.input_quality))
        is_foreign = model_scores.input_quality <= FOREIGN_TEXT_QUALITY
        logits[is_foreign] = _FOREIGN_TEXT_WEIGHT * matcher_scores.logits[is_foreign]
        return Scores(logits, np.where(is_foreign, matcher_scores.input_quality, model_scores.input_quality))
