import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Data, Mixture, Regression, fit
from tests.common import compute_numerical_errors, get_second_component_mask, has_finite_estimates, maximize_objective
from tests.family_cases import build_negative_binomial

ROW_COUNT = 150
_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(ROW_COUNT, 2))
EXPOSURE = _RNG.lognormal(0, 0.5, ROW_COUNT)
NOISE = _RNG.normal(0, 0.5, ROW_COUNT)
DESIGN_MATRIX = sm.add_constant(X)
TRUE_COEFFICIENTS = [0.5, 0.6, -0.4]
LINEAR_PREDICTOR = DESIGN_MATRIX @ TRUE_COEFFICIENTS
LINEAR_MIXTURE = Mixture(Regression(jaxem.Normal()), 2)
Y = np.where(get_second_component_mask(ROW_COUNT), 6 - X[:, 0], 2 * X[:, 0]) + 0.5 * X[:, 1] + NOISE


def concatenate_coefficients(values):
    return np.r_[values["intercept"][0], values["coefficients"][0]]


def assert_matches_glm(family, data, glm):
    result = fit(Mixture(Regression(family), 1), data)
    expected = glm.fit(tol=1e-12)
    assert_allclose(concatenate_coefficients(result.params), expected.params, atol=1e-7)
    assert_allclose(concatenate_coefficients(result.standard_errors(data)), expected.bse, rtol=1e-5)
    assert result.log_likelihood == pytest.approx(expected.llf)


def test_one_poisson_component_equals_glm(rng):
    counts = rng.poisson(np.exp(LINEAR_PREDICTOR) * EXPOSURE)
    glm = sm.GLM(counts, DESIGN_MATRIX, sm.families.Poisson(), exposure=EXPOSURE)
    assert_matches_glm(jaxem.Poisson(), Data(counts, x=X, exposure=EXPOSURE), glm)


def test_one_binomial_component_equals_glm(rng):
    heads = rng.binomial(8, special.expit(LINEAR_PREDICTOR))
    glm = sm.GLM(np.c_[heads, 8 - heads], DESIGN_MATRIX, sm.families.Binomial())
    assert_matches_glm(jaxem.Binomial(), Data(heads, x=X, trials=8), glm)


def test_one_gamma_component_equals_glm(rng):
    data = Data(rng.gamma(3, np.exp(LINEAR_PREDICTOR) / 3), x=X)
    result = fit(Mixture(Regression(jaxem.Gamma()), 1), data)
    expected = sm.GLM(data.y, DESIGN_MATRIX, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-14)
    assert_allclose(concatenate_coefficients(result.params), expected.params, atol=1e-6)

    def compute_objective(point):
        return stats.gamma.logpdf(data.y, point[3], scale=np.exp(DESIGN_MATRIX @ point[:3]) / point[3]).sum()

    estimate = np.r_[concatenate_coefficients(result.params), result.params["concentration"]]
    expected_errors = compute_numerical_errors(compute_objective, estimate)
    assert_allclose(concatenate_coefficients(result.standard_errors(data)), expected_errors[:3], rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "build_distribution", "dispersion"),
    [
        (jaxem.NegativeBinomial(), lambda eta, concentration: build_negative_binomial(np.exp(eta), concentration), 2.0),
        (jaxem.StudentT(df=3.0), lambda eta, scale: stats.t(3, eta, scale), 1.0),
    ],
)
def test_other_responses_reach_direct_maximum(family, build_distribution, dispersion):
    y = build_distribution(LINEAR_PREDICTOR, dispersion).rvs(random_state=1)

    def compute_objective(point):
        distribution = build_distribution(DESIGN_MATRIX @ point[:3], point[3])
        return (distribution.logpmf if family.discrete else distribution.logpdf)(y).sum()

    _, maximum = maximize_objective(compute_objective, [*TRUE_COEFFICIENTS, dispersion])
    assert fit(Mixture(Regression(family), 1), Data(y, x=X)).log_likelihood == pytest.approx(maximum, abs=1e-6)


def test_fit_ignores_covariate_units():
    result = fit(LINEAR_MIXTURE, Data(Y, x=X))
    assert_allclose(result.params["coefficients"], [[2, 0.5], [-1, 0.5]], atol=0.2)
    for transformed in (X * 1e6, X + 1e6):
        assert_allclose(fit(LINEAR_MIXTURE, Data(Y, x=transformed)).log_likelihood, result.log_likelihood, atol=1e-6)


def test_predicted_means_follow_coefficients():
    result = fit(LINEAR_MIXTURE, Data(Y, x=X))
    component_means = result.params["intercept"] + X[:3] @ result.params["coefficients"].T
    assert_allclose(result.predict_mean(Data(None, x=X[:3]), by_component=True), component_means)
    assert_allclose(result.predict_mean(Data(Y[:3], x=X[:3])), component_means @ result.weights)


def test_float32_fit_matches_float64():
    actual = jax.jit(lambda y, x: fit(LINEAR_MIXTURE, Data(y, x=x)))(Y, X)
    expected = fit(LINEAR_MIXTURE, Data(Y, x=X))
    assert_allclose(actual.params["coefficients"], expected.params["coefficients"], atol=1e-3)


def test_text_covariate_with_coefficient_shared_by_name():
    is_treated = X[:, 1] > 0
    data = Data(Y, x=pd.DataFrame({"dose": X[:, 0], "arm": np.where(is_treated, "treated", "control")}))
    result = fit(Mixture(Regression(jaxem.Normal(), coefficients=jaxem.Shared("arm")), 2), data)

    def compute_objective(point):
        means = point[1:3] + X[:, :1] * point[3:5] + point[5] * is_treated[:, None]
        return special.logsumexp(stats.norm.logpdf(Y[:, None], means, point[6:]), 1, [point[0], 1 - point[0]]).sum()

    _, maximum = maximize_objective(compute_objective, [0.6, -0.4, 5.6, 2, -1, 0.8, 0.6, 0.6])
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-6)
    assert result.n_parameters == 8
    assert "coefficients[arm[treated]]" in repr(result)
    assert jaxem.cross_check(result, data).verdict == "agree"


def test_collinear_covariates_are_named():
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*collinear"):
        fit(LINEAR_MIXTURE, Data(Y, x={"a": X[:, 0], "c": X[:, 1], "b": 3 * X[:, 0] + 1}))


def test_perfect_separation_terminates_and_is_unidentified():
    result = fit(Mixture(Regression(jaxem.Bernoulli()), 1), Data(X[:, 0] > 0, x=X))
    assert has_finite_estimates(result)
    assert result.n_iter < 300
    assert not result.identified
