import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import (
    BINOMIAL_MIXTURE,
    NORMAL_MIXTURE,
    compute_normal_log_likelihood,
    compute_numerical_errors,
    sample_two_normals,
)

Y = sample_two_normals(150)


@pytest.fixture(scope="module")
def result():
    return fit(NORMAL_MIXTURE, Y)


def test_errors_match_numerical_hessian(result):
    def compute_objective(point):
        return compute_normal_log_likelihood(Y, [point[0], 1 - point[0]], point[1:3], point[3:])

    estimate = np.r_[result.weights[0], result.params["loc"], result.params["scale"]]
    expected = compute_numerical_errors(compute_objective, estimate)
    errors = result.standard_errors(Y)
    assert_allclose(np.r_[errors["weights"][1], errors["loc"], errors["scale"]], expected, rtol=1e-4)
    assert not errors.reasons
    assert "std error" in result.summary(Y)


def test_intervals_are_symmetric_on_unconstrained_scale(result):
    bounds = result.intervals(Y, level=0.9)
    assert_allclose(bounds["loc"][:, 1] - result.params["loc"], stats.norm.ppf(0.95) * result.standard_errors(Y)["loc"])
    assert_allclose(bounds["scale"].prod(1), result.params["scale"] ** 2)


def test_different_data_raise(result):
    with pytest.raises(ValueError, match="not the data"):
        result.standard_errors(2 * Y)


def test_boundary_parameter_has_nan_error_and_reason():
    data = Data(np.r_[np.zeros(15), np.full(15, 20)], trials=40)
    errors = fit(BINOMIAL_MIXTURE, data).standard_errors(data)
    assert_allclose(errors["probs"], [np.nan, (0.25 / 600) ** 0.5], rtol=1e-5)
    assert "boundary" in errors.reasons[0]


@pytest.mark.parametrize("factor", [1, 1000])
def test_survey_weights_give_sandwich_errors_at_any_scale(rng, factor):
    weight = rng.lognormal(size=150)
    mean = np.average(Y, weights=weight)
    data = Data(Y, survey_weight=factor * weight)
    result = fit(Mixture(jaxem.Normal(), 1), data)
    assert result.n_observations == pytest.approx(150)
    assert result.params["loc"] == pytest.approx([mean])
    assert_allclose(result.standard_errors(data)["loc"], np.sqrt(((weight * (Y - mean)) ** 2).sum()) / weight.sum())
