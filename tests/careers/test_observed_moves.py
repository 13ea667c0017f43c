import numpy as np
import polars as pl
import pytest

from metier import MetierError
from metier.careers.evaluation import compute_top_k_recall


@pytest.fixture
def origins(transitions):
    is_test = pl.col("origin").str.starts_with("A")
    return transitions.select(
        "origin", split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    )


def test_tied_destinations_share_the_last_ranks_and_the_origin_is_excluded():
    scores, fractions = np.zeros((2, 21, 21))
    scores[0, :6], fractions[0, [1, 20]] = 1, 0.5
    assert compute_top_k_recall(scores, fractions, np.array([0])) == pytest.approx(0.5 + 0.5 * 5 / 15)


def test_learning_finds_a_destination_that_other_origins_move_to(careers, transitions, origins):
    evaluation = careers.evaluate(transitions, origins=origins)
    assert evaluation.origins == 11
    assert evaluation.moves["suggested moves"].value < 0.4
    assert evaluation.moves["learning from other origins"].value > 0.9
    moves = careers.learn(transitions, origins=origins).moves("A03", top=3, by="likelihood")
    assert "F11" in moves["target_code"]


def test_the_moves_of_test_origins_are_never_learned(careers, transitions, origins):
    is_test = pl.col("origin").str.starts_with("A")
    changed = transitions.with_columns(
        destination=pl.when(is_test).then(pl.lit("E11")).otherwise("destination")
    )
    first, second = (careers.learn(table, origins=origins).model.matrices for table in (transitions, changed))
    assert np.array_equal(first["learned"], second["learned"])
    assert careers.evaluate(changed, origins=origins).moves["learning from other origins"].value < 0.5


def test_a_model_is_not_scored_on_origins_that_it_learned(careers, transitions, origins):
    assert "as this model learned" not in careers.learn(transitions).evaluate(transitions).moves
    assert (
        "as this model learned"
        in careers.learn(transitions, origins=origins).evaluate(transitions, origins=origins).moves
    )


def test_one_row_a_move_and_other_codes_give_the_same_metrics(careers, transitions):
    expected = careers.evaluate(transitions).moves["suggested moves"]
    people = transitions.select(pl.col("origin", "destination").repeat_by(transitions["moves"])).explode(
        pl.all()
    )
    assert careers.evaluate(people).moves["suggested moves"] == pytest.approx(expected)
    recoded = transitions.with_columns(pl.col("origin", "destination") + "x")
    mapping = careers.occupations.select("code", survey=pl.col("code") + "x")
    assert careers.evaluate(recoded, mapping=mapping).moves["suggested moves"] == pytest.approx(expected)
    with pytest.raises(MetierError, match="`mapping`"):
        careers.evaluate(recoded)


def test_moves_to_unknown_codes_count_as_missed(careers, transitions):
    evaluation = careers.evaluate(transitions.with_columns(pl.col("destination").replace("F11", "ZZ")))
    assert evaluation.moves["the most that a list can reach"].value == pytest.approx(0.25)
    assert "ZZ" in evaluation.notes[0]


def test_totals_under_an_unknown_heading_are_not_read_as_single_moves(careers, transitions):
    with pytest.raises(MetierError, match=r"numbers in switchers.*`count`"):
        careers.learn(transitions.rename({"moves": "switchers"}))


def test_a_year_beside_single_moves_is_not_taken_for_their_count(careers, transitions):
    moves = transitions.drop("moves")
    expected = careers.learn(moves).moves("A03")
    assert careers.learn(moves.with_columns(year=2024)).moves("A03").equals(expected)
