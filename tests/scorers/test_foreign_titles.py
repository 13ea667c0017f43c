from dataclasses import replace

import numpy as np
import pytest

from metier import Coder
from metier.coding.predictions import REVIEW_THRESHOLD
from metier.text.jobs import Jobs
from metier.text.vocabulary import FOREIGN


@pytest.fixture(scope="module")
def trained_scorer():
    """The built-in weights with the two settings that training on labelled rows changes."""
    scorer = Coder.load().scorer
    vocabulary = scorer.features.vocabulary
    vocabulary = replace(vocabulary, roles=vocabulary.roles & ~np.uint8(FOREIGN))
    return replace(scorer, features=replace(scorer.features, vocabulary=vocabulary), full_input_quality=0.45)


@pytest.mark.parametrize(
    "title", ["chef de projet", "Chef de chantier", "Chef d'équipe", "Agent de sécurité"]
)
def test_trained_english_model_limits_the_quality_of_a_foreign_title(trained_scorer, title):
    assert trained_scorer.score(Jobs([title])).input_quality[0] < REVIEW_THRESHOLD


@pytest.mark.parametrize("title", ["chef de partie", "cocinero", "nurse at Clinica del Sol", "cook, Del Mar"])
def test_trained_english_model_gives_full_quality_to_learned_words_and_names(trained_scorer, title):
    assert trained_scorer.score(Jobs([title])).input_quality[0] == 1
