import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Data, Mixture, bootstrap, bootstrap_lrt, fit
from tests.common import NORMAL_MIXTURE, POISSON_MIXTURE, sample_two_poissons

Y = sample_two_poissons()
NULL_MODEL = POISSON_MIXTURE.with_k(1)
REGRESSION_MODEL = Mixture(jaxem.Regression(jaxem.Normal()), 1)


@pytest.mark.parametrize("method", ["rows", "parametric"])
def test_bootstrap_errors_approximate_hessian_errors(method):
    result = fit(POISSON_MIXTURE, Y, init={"rate": [10, 2]})  # the reverse of the canonical order of the replicates
    estimate = bootstrap(result, Y, method=method, n_replicates=400)
    assert_allclose(estimate.standard_errors["rate"], result.standard_errors(Y)["rate"], rtol=0.25)
    lower, upper = estimate.intervals["rate"].T
    assert (lower < result.params["rate"]).all()
    assert (result.params["rate"] < upper).all()
    assert estimate.n_failed == 0


def test_failed_replicates_are_counted():
    y = np.array([0.0, 0.4, 1.1, 1.3, 7.0, 7.9, 9.0])
    with pytest.warns(jaxem.FitWarning, match="replicates did not converge"):
        estimate = bootstrap(fit(NORMAL_MIXTURE, y), y, n_replicates=100)
    assert 0 < estimate.n_failed < 100
    assert estimate.n_failed == np.isnan(estimate.replicates["loc"][:, 0]).sum()
    assert f"{estimate.n_failed} failed" in repr(estimate)


def test_likelihood_ratio_test_rejects_false_null():
    test = bootstrap_lrt(fit(NULL_MODEL, Y), fit(POISSON_MIXTURE, Y), Y, n_replicates=99)
    assert test.p_value == 0.01
    assert np.nanmin(test.replicates) > -1e-3
    assert "p = 0.01" in repr(test)


def test_likelihood_ratio_test_rarely_rejects_true_null(rng):
    p_values = [
        bootstrap_lrt(NULL_MODEL, POISSON_MIXTURE, rng.poisson(4, 150), n_replicates=39, seed=seed).p_value
        for seed in range(30)
    ]
    assert np.mean(np.array(p_values) <= 0.1) < 0.3


def test_null_with_more_parameters_raises():
    with pytest.raises(ValueError, match=r"null.n_parameters \(3\) must be less than"):
        bootstrap_lrt(POISSON_MIXTURE, NULL_MODEL, Y)


@pytest.mark.parametrize("method", ["rows", "parametric"])
def test_other_data_are_refused(method, rng):
    y = rng.poisson(3, 100_000)
    with pytest.raises(ValueError, match="not the data that the fit was made on"):
        bootstrap(fit(NULL_MODEL, y), rng.poisson(3, len(y)), method=method)


def test_likelihood_ratio_test_names_fit_of_other_data():
    with pytest.raises(ValueError, match=r"differs from null\.log_likelihood"):
        bootstrap_lrt(fit(NULL_MODEL, Y + 1), POISSON_MIXTURE, Y)
    with pytest.raises(ValueError, match=r"differs from alternative\.log_likelihood"):
        bootstrap_lrt(NULL_MODEL, fit(POISSON_MIXTURE, Y + 1), Y)


def test_nested_regressions_keep_their_own_covariates(rng):
    x = {"a": rng.normal(size=60), "b": rng.normal(size=60)}
    y = rng.normal(x["a"])
    test = bootstrap_lrt(fit(REGRESSION_MODEL, Data(y, x={"a": x["a"]})), REGRESSION_MODEL, Data(y, x=x))
    f_statistics = 57 * np.expm1(test.replicates / 60)
    assert stats.kstest(f_statistics, stats.f(1, 57).cdf).pvalue > 1e-3


def test_angle_summaries_do_not_depend_on_origin(rng):
    y = rng.vonmises(np.pi, 4, 200)
    result = fit(Mixture(jaxem.Custom(dist.VonMises), 1), y)
    estimate = bootstrap(result, y, n_replicates=200)
    expected_error = np.sqrt(special.i0(4) / (200 * 4 * special.i1(4)))
    assert_allclose(estimate.standard_errors["loc"], expected_error, rtol=0.25)
    assert_allclose(estimate.intervals["loc"][0] - result.params["loc"], [-2 * expected_error, 2 * expected_error], 0.3)


def test_values_without_rows_are_omitted(rng):
    """About 13% of the resamples lack both rows of the level "a", and as many both values of the second column."""
    x = {"group": ["a"] * 2 + ["b"] * 98, "dose": rng.normal(size=100)}
    data = Data(rng.normal(5.0 * (np.arange(100) >= 2), 0.3), x=x)
    with pytest.warns(jaxem.FitWarning, match=r"no rows that determine .*group\[b\]"):
        estimate = bootstrap(fit(REGRESSION_MODEL, data), data, n_replicates=300)
    is_omitted = np.isnan(estimate.replicates["coefficients"][:, 0])
    assert is_omitted.mean(0) == pytest.approx([0.98**100, 0], abs=0.06)
    assert not is_omitted[:, 1].any()
    assert (np.isnan(estimate.replicates["intercept"][:, 0]) == is_omitted[:, 0]).all()
    assert estimate.intervals["coefficients"][0, 0] == pytest.approx([5, 5], abs=1)
    assert f"up to {is_omitted.sum()} of 300" in repr(estimate)

    y = np.c_[rng.poisson(3, 100), [40, 41, *[np.nan] * 98]]
    with pytest.warns(jaxem.FitWarning, match=r"no rows that determine \['rate\[1\]'\]"):
        estimate = bootstrap(fit(NULL_MODEL, y), y, n_replicates=300)
    assert estimate.intervals["rate"][0, 1] == pytest.approx([40, 41])
