import numpy as np
import pytest
from scipy.special import softmax

from metier.metrics.calibration import (
    Calibration,
    TemperatureGrid,
    fit_calibration,
    list_temperatures,
    predict_out_of_fold,
)

PRIOR = Calibration(1.0, (0.97, 0.9))


def simulate_grid(row_count, temperature=1.0, ceiling=1.0, seed=0):
    """Twenty occupations in groups of 11, 3, 3 and 3, with labels drawn from a known calibration."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(row_count, 20)) * rng.uniform(1, 12, (row_count, 1))
    labels = (logits / temperature + rng.gumbel(size=logits.shape)).argmax(axis=1)
    is_predictable = rng.random(row_count) < ceiling
    temperatures, confidences, is_correct = list_temperatures(1.0), [], []
    for candidate in temperatures:
        for groups in (np.repeat(range(4), [11, 3, 3, 3]), np.arange(20)):
            masses = softmax(logits / candidate, axis=1) @ np.eye(20)[groups]
            confidences.append(masses.max(axis=1))
            is_correct.append((masses.argmax(axis=1) == groups[labels]) & is_predictable)
    shape = (len(temperatures), 2, row_count)
    return TemperatureGrid(
        temperatures, np.reshape(confidences, shape), np.reshape(is_correct, shape), np.ones((2, row_count))
    )


@pytest.mark.parametrize(("temperature", "ceiling"), [(2.0, 0.8), (0.5, 0.95)])
def test_a_known_calibration_is_recovered(temperature, ceiling):
    fitted = fit_calibration(simulate_grid(5000, temperature, ceiling), 1, PRIOR)
    assert fitted.temperature == pytest.approx(temperature, rel=0.25)
    assert fitted.ceilings == pytest.approx((ceiling, ceiling), abs=0.03)
    assert fitted.labelled_rows == 5000


def test_few_rows_stay_near_the_prior():
    few, many = (fit_calibration(simulate_grid(row_count, ceiling=0.4), 1, PRIOR) for row_count in (8, 800))
    assert many.ceilings[1] < 0.5
    assert few.ceilings[1] > 0.65


def test_ceilings_are_non_increasing_and_below_1():
    grid = simulate_grid(300)
    grid.is_correct[:, 1], grid.is_correct[:, 0, :100] = True, False
    top, bottom = fit_calibration(grid, 1, PRIOR).ceilings
    assert top < 1
    assert top >= bottom


def test_a_level_without_labels_follows_the_level_above():
    grid = simulate_grid(500, ceiling=0.6)
    grid.weights[1] = 0
    top, bottom = fit_calibration(grid, 0, PRIOR).ceilings
    assert top == bottom
    assert top == pytest.approx(0.6, abs=0.08)


def test_wrong_predictions_with_zero_confidence_are_penalized():
    grid = simulate_grid(500)
    grid.confidences[-1], grid.is_correct[-1] = 0, False
    assert fit_calibration(grid, 1, PRIOR).temperature < 2


def test_weights_count_by_their_proportions_only():
    grid = simulate_grid(600)
    grid.is_correct[..., :300] = False
    weights = grid.weights * np.repeat([0.01, 1], 300)
    fitted, scaled = (
        fit_calibration(grid._replace(weights=weights * factor), 1, PRIOR) for factor in (1, 1000)
    )
    assert fitted == scaled
    assert fitted.ceilings[1] > 0.9
    assert fit_calibration(grid, 1, PRIOR).ceilings[1] < 0.6


def test_a_held_out_confidence_does_not_depend_on_the_rows_own_label():
    grid = simulate_grid(50, ceiling=0.7)
    before = predict_out_of_fold(grid, 1, PRIOR)[0]
    grid.is_correct[..., 0] ^= True
    after = predict_out_of_fold(grid, 1, PRIOR)[0]
    assert before[0] == after[0]
    assert (before != after).any()
