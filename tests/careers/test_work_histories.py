import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from metier import Careers, MetierError, Taxonomy
from metier.careers import learning
from metier.careers.transitions import TransitionSource, read_transitions


def build_histories(person_count, seed):
    """People hold two jobs in A to D. Then those with a degree move to F11, and the others to E11."""
    rng = np.random.default_rng(seed)
    rows = []
    for person in range(person_count):
        field, step = rng.choice(list("ABCD")), rng.integers(10)
        education, last_code = ("Bachelor", "F11") if rng.random() < 0.5 else ("High school", "E11")
        rows += [
            (person, code, education) for code in (f"{field}{step:02}", f"{field}{step + 1:02}", last_code)
        ]
    return pl.DataFrame(rows, ["person", "code", "education"], orient="row")


@pytest.fixture(scope="module")
def learned_careers(careers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "_MIN_EXAMPLE_COUNT", 100)
        return careers.learn(histories=build_histories(1000, seed=0))


def get_recall(careers):
    metrics = careers.evaluate(histories=build_histories(40, seed=1)).to_dict()["histories"]
    return metrics["new_last_job"]["match, from all earlier jobs"]["value"]


def test_learning_from_histories_finds_new_peoples_last_jobs(careers, learned_careers):
    assert get_recall(careers) < 0.2
    assert get_recall(learned_careers) == 1


def test_a_few_histories_adjust_moves(careers):
    learned = careers.learn(histories=build_histories(100, seed=0))
    assert "F11" not in careers.moves("A05", by="likelihood")["target_code"]
    assert "F11" in learned.moves("A05", by="likelihood")["target_code"]


@pytest.mark.parametrize(("education", "expected_code"), [("Bachelor", "F11"), ("High school", "E11")])
def test_education_is_learned(learned_careers, education, expected_code):
    matches = learned_careers.match(pl.DataFrame({"code": ["A03", "A04"], "education": education}))
    assert matches.filter(pl.col("target_code").is_in(["E11", "F11"]))["target_code"][0] == expected_code


def test_a_saved_model_gives_the_same_matches(learned_careers, tmp_path):
    learned_careers.save(tmp_path / "model")
    jobs = build_histories(4, seed=2)
    assert_frame_equal(Careers.load(tmp_path / "model").match(jobs), learned_careers.match(jobs))


def test_learning_again_replaces_the_histories(careers, learned_careers, transitions):
    jobs = build_histories(4, seed=2)
    assert_frame_equal(learned_careers.learn(transitions).match(jobs), careers.learn(transitions).match(jobs))


def test_a_job_held_before_is_not_new(careers):
    jobs = pl.DataFrame({"person": [1, 1, 1, 2, 2, 3], "code": ["A01", "A02", "A01", "B01", "B02", "C01"]})
    metrics = careers.evaluate(histories=jobs).histories
    assert (metrics.people, metrics.movers) == (2, 1)


@pytest.mark.parametrize("method", ["learn", "evaluate"])
def test_histories_of_one_job_are_rejected(careers, method):
    with pytest.raises(MetierError, match="No person in `histories` has two jobs"):
        getattr(careers, method)(histories=pl.DataFrame({"person": [1, 2], "code": ["A01", "A02"]}))


def test_an_occupation_does_not_cover_those_nested_in_it():
    rows = [("G", None, "group"), ("G.1", "G", "job"), ("G.1.1", "G.1", "job"), ("G.2", "G", "job")]
    nodes = pl.DataFrame(rows, ["code", "parent", "level"], orient="row").with_columns(title="code")
    taxonomy = Taxonomy.build(name="nested", release="1", language="en", levels=("group", "job"), nodes=nodes)
    source = TransitionSource(pl.DataFrame({"origin": ["G.2"], "destination": ["G.1"]}))
    observed = read_transitions(source, taxonomy, ["G.1", "G.1.1", "G.2"])
    assert observed.membership[observed.codes.index("G.1")].tolist() == [1, 0, 0]
