import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import jaxem
from jaxem.testing import check_family

MODEL = jaxem.Mixture(jaxem.Weibull(), 2)
SINGLE_COMPONENT_MODEL = jaxem.Mixture(jaxem.Weibull(), 1)
ROW_COUNTS = [200, 300]
ROW_COUNT = sum(ROW_COUNTS)
DTYPES = [np.float32, np.float64]


def build_reference(scale, concentration):
    return stats.weibull_min(concentration, scale=scale)


def sample_mixture(rng, scale, concentration, dtype=np.float64):
    return (np.repeat(scale, ROW_COUNTS) * rng.weibull(np.repeat(concentration, ROW_COUNTS))).astype(dtype)


def compute_reference_log_prob(y, weights, scale, concentration):
    """Use SciPy's Gumbel density of log(y), since its Weibull density is NaN where the power overflows."""
    log_y = np.log(np.float64(y))[:, None]
    with np.errstate(over="ignore"):
        log_prob = stats.gumbel_l.logpdf(log_y, np.log(np.float64(scale)), 1 / np.float64(concentration)) - log_y
    return logsumexp(log_prob + np.log(np.float64(weights)), 1)


def test_weibull_satisfies_contract():
    truth = [{"scale": 1.0, "concentration": 1.5}, {"scale": 12.0, "concentration": 6.0}]
    check_family(jaxem.Weibull(), truth, build_reference)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("scale", "concentration"),
    [([1e-8, 1e8], [600, 600]), ([1e-8, 1e8], [0.2, 0.2]), ([1e-8, 1e8], [600, 0.2]), ([1e8, 1.02e8], [300, 600])],
)
def test_extreme_parameters_are_recovered(rng, scale, concentration, dtype):
    y = sample_mixture(rng, scale, concentration, dtype)
    result = jaxem.fit(MODEL, y)
    assert result.converged
    expected = compute_reference_log_prob(y, result.weights, **result.params)
    assert_allclose(result.log_prob(y), expected, atol=1e-3 if dtype == np.float32 else 1e-9, rtol=0)
    assert expected.sum() > compute_reference_log_prob(y, np.divide(ROW_COUNTS, ROW_COUNT), scale, concentration).sum()
    assert np.isfinite(list(result.standard_errors(y).values())).all()


def test_narrow_component_at_scale_one_converges_in_float32(rng):
    for _ in range(30):
        assert jaxem.fit(MODEL, sample_mixture(rng, [1, 5], [600, 3], np.float32)).n_iter < 200


@pytest.mark.parametrize("dtype", DTYPES)
def test_row_far_above_every_component_is_assigned(rng, dtype):
    result = jaxem.fit(MODEL, sample_mixture(rng, [1, 2], [300, 300], dtype))
    assert (result.predict(np.full(ROW_COUNT, 1e30, dtype)) == 1).all()


def test_narrow_component_with_fixed_concentration_is_found(rng):
    model = jaxem.Mixture(jaxem.Weibull(concentration=[300, 0.2]), 2)
    result = jaxem.fit(model, sample_mixture(rng, [1, 5], [300, 0.2]))
    assert result.params["scale"][0] == pytest.approx(1, abs=1e-3)


def test_single_component_matches_scipy(rng):
    y = 3 * rng.weibull(1.7, ROW_COUNT)
    concentration, _, scale = stats.weibull_min.fit(y, floc=0)
    result = jaxem.fit(SINGLE_COMPONENT_MODEL, y)
    assert_allclose([result.params["scale"][0], result.params["concentration"][0]], [scale, concentration], rtol=1e-4)
    assert_allclose(result.predict_mean(y), build_reference(scale, concentration).mean(), rtol=1e-4)
    expected_error = scale / concentration * np.sqrt((1 + 6 * (1 - np.euler_gamma) ** 2 / np.pi**2) / ROW_COUNT)
    assert_allclose(result.standard_errors(y)["scale"], expected_error, rtol=0.02)


def test_large_outlier_does_not_slow_convergence(rng):
    y = np.append(rng.weibull(300, ROW_COUNT - 1), 1e6)
    assert jaxem.fit(SINGLE_COMPONENT_MODEL, y).n_iter < 20


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [1e-8, 0.3, 1, 1e8])
def test_tied_values_are_degenerate(value, dtype):
    with pytest.warns(jaxem.FitWarning):
        result = jaxem.fit(MODEL, np.full(ROW_COUNT, value, dtype))
    assert result.status == jaxem.Status.DEGENERATE


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_nonpositive_value_is_refused_with_its_row(value):
    with pytest.raises(ValueError, match=r"row 2\b.*must be positive"):
        jaxem.fit(MODEL, [1.0, 2.0, value, 4.0])


def test_settings_on_columns_with_missing_values_match_custom(rng):
    y = np.column_stack([sample_mixture(rng, [1, 8], [3, 3]), sample_mixture(rng, [20, 5], [2, 2])])
    y[rng.random(y.shape) < 0.1] = np.nan
    settings = {"scale": dist.LogNormal(1.0, 0.5), "concentration": jaxem.Shared()}
    actual = jaxem.fit(jaxem.Mixture(jaxem.Weibull(**settings), 2), y)
    expected = jaxem.fit(jaxem.Mixture(jaxem.Custom(dist.Weibull, **settings), 2), y)
    for name in settings:
        assert_allclose(actual.params[name], expected.params[name], rtol=1e-6)


def test_cross_check_agrees_where_numpyro_density_overflows(rng):
    y = sample_mixture(rng, [1e-3, 1e3], [200, 5])
    assert jaxem.cross_check(jaxem.fit(MODEL, y), y).verdict == "agree"


def test_loaded_result_samples_positive_values(rng, tmp_path):
    """At concentration 0.05, about 1% of NumPyro's float32 samples underflow to 0."""
    y = np.maximum(sample_mixture(rng, [1e-3, 1e3], [0.05, 50], np.float32), np.float32(1e-37))
    jaxem.fit(MODEL, y).save(tmp_path / "weibull.jaxem")
    samples, _ = jaxem.load(tmp_path / "weibull.jaxem").sample(5000)
    assert (samples > 0).all()
    assert np.isfinite(samples).all()
