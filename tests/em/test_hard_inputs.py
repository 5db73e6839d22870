import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, FitWarning, Mixture, Status, fit
from tests.common import (
    BINOMIAL_MIXTURE,
    MULTIVARIATE_NORMAL_MIXTURE,
    NORMAL_MIXTURE,
    assert_same_fit,
    compute_normal_log_likelihood,
    fit_ignoring_warnings,
    has_finite_estimates,
    maximize_objective,
    record_fit_warnings,
)

DIAGONAL_MIXTURE = Mixture(jaxem.MultivariateNormal("diag"), 2)


@pytest.fixture
def separated_data(rng):
    return np.r_[rng.normal(0, 1, 500), rng.normal(8, 1, 500)]


def test_no_early_termination_in_either_precision_or_at_any_size(rng):
    y = np.r_[rng.normal(0, 1, 1700), rng.normal(2, 1, 300)]

    def compute_objective(point):
        return compute_normal_log_likelihood(y, [1 - point[0], point[0]], point[1:3], point[3:])

    _, maximum = maximize_objective(compute_objective, [0.15, 0, 2, 1, 1])
    float32_result = jax.vmap(lambda y: fit(NORMAL_MIXTURE, y))(y[None])[0]
    for result in (fit(NORMAL_MIXTURE, y), float32_result, fit(NORMAL_MIXTURE, np.tile(y, 100))):
        weights = np.asarray(result.weights, float)
        params = jax.device_get(result.params)
        assert compute_normal_log_likelihood(y, weights / weights.sum(), **params) > maximum - 1e-3


def test_components_do_not_coincide_for_any_seed(separated_data):
    locs = [fit(NORMAL_MIXTURE, separated_data, seed=seed).params["loc"] for seed in range(100)]
    assert_allclose(locs, [[0, 8]] * 100, atol=0.15)


@pytest.mark.parametrize("unit", [1e-5, 1e8])
def test_fit_ignores_units(separated_data, unit):
    actual = fit(NORMAL_MIXTURE, separated_data * unit).responsibilities(separated_data * unit)
    expected = fit(NORMAL_MIXTURE, separated_data).responsibilities(separated_data)
    assert_allclose(actual, expected, atol=1e-8)


def test_high_variance_noise_column_does_not_hide_components(separated_data, rng):
    y = np.c_[rng.normal(0, 500, 1000), separated_data]
    labels = fit(DIAGONAL_MIXTURE, y).predict(y)
    assert len(set(labels[:500])) == len(set(labels[500:])) == 1
    assert labels[0] != labels[-1]


def test_ties_and_outliers_get_a_component(rng):
    for values, extra in ((rng.normal(size=60), np.full(6, 7.0)), (rng.normal(size=29).round(1), [40])):
        with pytest.warns(FitWarning, match=f"onto {len(extra)} rows? at the value {extra[0]:g}"):
            result = fit(NORMAL_MIXTURE, np.r_[values, extra])
        assert result.status == Status.DEGENERATE
        assert_allclose([result.params["loc"][0], result.params["scale"][0]], [values.mean(), values.std()])


def test_collinear_and_constant_columns_are_named(rng):
    values = rng.normal(size=40)
    with pytest.warns(FitWarning, match=r"columns \['a', 'twice', 'one'\]"):
        result = fit(MULTIVARIATE_NORMAL_MIXTURE, {"a": values, "twice": 2 * values, "one": np.ones(40)})
    assert result.status == Status.DEGENERATE
    assert has_finite_estimates(result)


def test_empty_component_is_not_converged(rng):
    with pytest.warns(FitWarning, match="empty"):
        result = fit(NORMAL_MIXTURE, rng.normal(size=20), init={"loc": [50, 500], "scale": [0.01, 0.01]})
    assert not result.converged
    assert has_finite_estimates(result)


def test_probabilities_of_zero_and_one(rng):
    trials = rng.integers(0, 30, 50)
    results = [fit(BINOMIAL_MIXTURE, Data(probability * trials, trials=trials)) for probability in (0, 1)]
    for probability, result in enumerate(results):
        assert result.converged
        assert result.log_likelihood == pytest.approx(0, abs=1e-9)
        assert_allclose(result.params["probs"], probability, atol=1e-12)
    new_data = Data([0, 3], trials=5)
    assert_allclose(results[0].log_prob(new_data), [0, -np.inf], atol=1e-9)
    assert results[0].predict(new_data)[1] == -1


def test_unidentifiable_models_are_reported(rng):
    single_trials = Data(rng.integers(0, 2, 30), trials=1)
    for model, data in (
        (BINOMIAL_MIXTURE, single_trials),
        (Mixture(jaxem.Bernoulli(), 8), rng.integers(0, 2, (200, 3))),
        (NORMAL_MIXTURE, [1.5]),
    ):
        result = fit_ignoring_warnings(model, data)
        assert not result.identified
        assert has_finite_estimates(result)

    result = fit(BINOMIAL_MIXTURE, single_trials)
    assert result.converged
    assert "Not identified" in repr(result)
    errors = result.standard_errors(single_trials)
    assert np.isnan(errors["probs"]).all()
    assert "do not identify" in errors.reasons[0]


@pytest.fixture
def incomplete_data(rng):
    y = rng.normal(size=(100, 3)) + 5 * (np.arange(100) % 2)[:, None]
    y[::7, 0] = np.nan
    return y


def test_missing_values_are_marginalized(incomplete_data):
    result = fit(DIAGONAL_MIXTURE, incomplete_data)
    assert result.n_parameters == 13
    assert_same_fit(result, fit(DIAGONAL_MIXTURE, np.r_[incomplete_data, np.full((1, 3), np.nan)]))
    assert_allclose(result.params["loc"], [np.nanmean(incomplete_data[i::2], 0) for i in (0, 1)], atol=1e-4)


def test_column_unobserved_in_one_component_is_unidentified(incomplete_data):
    incomplete_data[1::2, 0] = np.nan
    incomplete_data[1::2, 1:] += 30
    result = fit_ignoring_warnings(DIAGONAL_MIXTURE, incomplete_data)
    assert has_finite_estimates(result)
    assert result.params["loc"].shape == (2, 3)
    assert not result.identified


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collapsing_shared_scale_is_degenerate(dtype):
    y = np.repeat([-0.81, 0.93, 1.86], 12).astype(dtype)
    with pytest.warns(FitWarning, match="degenerate"):
        fit(Mixture(jaxem.Normal(scale=jaxem.Shared()), 3), y)


def assert_status_matches_covariances(data, seed, is_regular):
    """A fit must be CONVERGED if `is_regular` holds for its covariances, and DEGENERATE with a warning otherwise."""
    result, warning_message = record_fit_warnings(fit, MULTIVARIATE_NORMAL_MIXTURE, data, seed=seed)
    assert has_finite_estimates(result)
    covariances = result.params["covariance"].astype(float)
    expected_status = Status.CONVERGED if is_regular(covariances) else Status.DEGENERATE
    assert result.status == expected_status, f"seed {seed}: eigenvalues {np.linalg.eigvalsh(covariances)}"
    assert ("degenerate" in warning_message) == (expected_status == Status.DEGENERATE)


def test_collapse_onto_oblique_line_is_degenerate():
    y = [[-1.27, -0.14], [1.01, 1.35], [0.65, np.nan], [np.nan, 0.55], [0.18, -1.07], [np.nan, 0.38]]
    data = Data(y, sample_weight=[2, 1, 2, 1, 1, 2])

    def is_regular(covariances):
        return np.linalg.cond(covariances).max() < 1e6 and np.linalg.eigvalsh(covariances).min() > 1e-6

    for seed in range(30):
        assert_status_matches_covariances(data, seed, is_regular)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradual_collapse_onto_ties_is_degenerate(dtype):
    first_column = [3, 2, np.nan, np.nan, 1, 1, 2, 3, 2, 3, np.nan, np.nan, 1, 0, np.nan]
    second_column = [1, 1, 3, 1, np.nan, 1, 1, 0, 2, 2, 3, 2, 1, 2, 3]
    weights = [7, 1, 1, 7, 2, 2, 1, 7, 2, 2, 1, 7, 1, 1, 7]
    data = Data(1000 * np.c_[first_column, second_column].astype(dtype), sample_weight=weights)
    for seed in range(35, 45):
        assert_status_matches_covariances(data, seed, lambda covariances: np.linalg.eigvalsh(covariances).min() > 1)
