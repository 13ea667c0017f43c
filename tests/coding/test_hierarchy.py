import numpy as np
import pytest

from metier.coding.hierarchy import HierarchyProbabilities, build_levels
from metier.scorers.base import Scores


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("count", [1, 40])
def test_top_k_equals_a_stable_sort_despite_ties_and_zeros(built_in_coder, level, count):
    taxonomy = built_in_coder.taxonomy
    levels = build_levels(taxonomy)
    shape = (50, len(taxonomy.occupations))
    logits = np.random.default_rng(0).choice([0, -1, -1000], shape, p=[0.005, 0.005, 0.99])
    scores = Scores(logits, np.ones(len(logits)))
    probabilities = HierarchyProbabilities.from_scores(scores, built_in_coder.model.calibration, levels)
    order = np.argsort(-probabilities.get_level(level).T, axis=1, kind="stable")[:, :count]
    expected = np.full((len(logits), count), -1)
    expected[:, : order.shape[1]] = levels[level].nodes[order]

    assert probabilities.get_top_k(level, count)[0].tolist() == expected.tolist()
