"""The order of the rows affects a fit only through rounding."""

import numpy as np
import pytest

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import UNACCELERATED_OPTIONS, assert_same_fit, select_rows

GAUSSIAN_MIXTURE = Mixture(jaxem.MultivariateNormal(), 3)
BINOMIAL_MIXTURE = Mixture(jaxem.Binomial(), 3)
LOCS = np.array([[0.0, 0.0], [7.0, 2.0], [14.0, -5.0]])
PROBS = np.array([0.1, 0.45, 0.85])


def sample_gaussian_data(rng, row_count):
    y = LOCS[rng.choice(3, row_count, p=[0.6, 0.3, 0.1])] + rng.normal(size=(row_count, 2))
    return Data(y, sample_weight=rng.integers(0, 4, row_count))


def sample_binomial_data(rng, row_count):
    trials = rng.integers(30, 60, row_count)
    return Data(rng.binomial(trials, rng.choice(PROBS, row_count, p=[0.6, 0.3, 0.1])), trials=trials)


def list_reorderings(data, rng):
    ascending = np.argsort(data.y.reshape(len(data.y), -1)[:, 0])
    return [select_rows(data, order) for order in (ascending, ascending[::-1], rng.permutation(ascending))]


# The large case is evaluated in several blocks, and its starts run on a subsample.
CASES = [
    pytest.param(GAUSSIAN_MIXTURE, sample_gaussian_data, 300, {"loc": LOCS + 2}, id="gaussian"),
    pytest.param(GAUSSIAN_MIXTURE, sample_gaussian_data, 40_000, {"loc": LOCS + 2}, id="gaussian_large"),
    pytest.param(BINOMIAL_MIXTURE, sample_binomial_data, 300, {"probs": PROBS + 0.1}, id="binomial"),
]


@pytest.mark.parametrize(("model", "sample_data", "row_count", "init"), CASES)
def test_iterations_from_init_ignore_row_order(rng, model, sample_data, row_count, init):
    data = sample_data(rng, row_count)
    for options in ({"max_iter": 3, **UNACCELERATED_OPTIONS}, {"tol": 1e-12}):
        expected = fit(model, data, init=init, **options)
        for reordered in list_reorderings(data, rng):
            assert_same_fit(fit(model, reordered, init=init, **options), expected, 1e-9)


@pytest.mark.parametrize(("model", "sample_data", "row_count", "init"), CASES)
def test_default_fit_of_separated_data_ignores_row_order(rng, model, sample_data, row_count, init):
    data = sample_data(rng, row_count)
    expected = fit(model, data, init=init)
    for reordered in [data, *list_reorderings(data, rng)]:
        actual = fit(model, reordered)
        assert actual.identified
        assert_same_fit(actual, expected)
