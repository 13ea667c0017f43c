from dataclasses import replace

import numpy as np
import pytest

from metier import Coder, Taxonomy
from metier.matching.matcher import Matcher
from metier.metrics.calibration import Calibration
from metier.scorers.base import Scores
from metier.scorers.model_file import Model


class UniformMatcher:
    def __init__(self):
        self.calibration = Calibration.create_default(5)
        self.settings = {"encoder": "english"}

    def score(self, jobs):
        return Scores(np.zeros((len(jobs), 1016), np.float32), np.ones(len(jobs)))


@pytest.fixture(scope="module")
def onet():
    """The SOC model's occupations, under other titles so that the built-in ones are not transferred."""
    soc = Taxonomy.load("soc")
    nodes = soc.nodes.with_columns(soc.nodes["title"] + " (all)")
    return replace(soc, name="onet", nodes=nodes, terms=soc.terms.clear())


@pytest.fixture(scope="module")
def coder(onet):
    return Coder.load(taxonomy=onet)


def test_taxonomy_of_the_soc_occupations_is_combined_with_the_soc_model(coder):
    assert coder.model.settings["seconded_by"] == Coder.load().model.name


def test_text_that_the_soc_model_cannot_read_is_coded_by_the_subword_model(coder):
    assert [answer.code for answer in coder.code(["baker", "пекарь"])] == ["51-3011", "51-3011"]


def test_saved_ensemble_gives_the_same_answers(coder, tmp_path):
    coder.save(tmp_path / "onet.metier")
    assert Coder.load(tmp_path / "onet.metier").code("baker") == coder.code("baker")


def test_matcher_that_was_saved_as_an_ensemble_stays_one(onet, monkeypatch, tmp_path):
    monkeypatch.setattr(Matcher, "load", lambda taxonomy, encoder: UniformMatcher())
    settings = {"encoder": "english", "seconded_by": "soc"}
    Model(onet, Calibration.create_default(5), "matcher", settings).save(tmp_path / "onet.metier")
    assert Coder.load(tmp_path / "onet.metier").code("baker").code == "51-3011"


def test_named_encoder_is_used_alone(onet, monkeypatch):
    monkeypatch.setattr(Matcher, "load", lambda taxonomy, encoder: UniformMatcher())
    assert Coder.load(taxonomy=onet, encoder="multilingual").code("baker").code is None
