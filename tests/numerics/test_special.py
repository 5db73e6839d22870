import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxem.numerics.special import (
    compute_deviance,
    compute_safe_log,
    compute_saturated_poisson,
    compute_scaled_log1p,
    compute_stirling_remainder,
    compute_vectorized_log,
    restore_infinity,
)

pytestmark = pytest.mark.usefixtures("x64")
PRECISIONS = [(np.float32, 1e-5), (np.float64, 1e-12)]


def test_vectorized_log_matches_numpy():
    values = np.r_[np.geomspace(1e-300, 1e300, 999), np.linspace(0.5, 2, 301), 1 + 1e-12]
    assert_allclose(jax.jit(compute_vectorized_log)(values), np.log(values), rtol=1e-15)
    assert_allclose(jax.vmap(jax.grad(compute_vectorized_log))(values), 1 / values, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_safe_log_is_finite_at_zero(dtype):
    values = jnp.array([0, 0.5], dtype)
    logarithms = compute_safe_log(values)
    assert np.isfinite(logarithms).all()
    assert_allclose(restore_infinity(logarithms), [-np.inf, np.log(0.5)], rtol=1e-6)
    assert jax.vmap(jax.grad(compute_safe_log))(values).tolist() == [0, 2]


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_stirling_remainder_and_derivatives_match_scipy(dtype, tolerance):
    x = np.geomspace(0.05, 50, 40).astype(dtype).astype(float)
    expected_derivatives = [
        special.gammaln(x) - (x - 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi),
        special.digamma(x) - np.log(x) + 0.5 / x,
        special.polygamma(1, x) - 1 / x - 0.5 / x**2,
    ]
    function = compute_stirling_remainder
    for expected in expected_derivatives:
        assert_allclose(jax.jit(jax.vmap(function))(x.astype(dtype)), expected, rtol=tolerance, atol=tolerance)
        function = jax.grad(function)


def test_stirling_remainder_does_not_cancel_at_large_arguments():
    assert_allclose(compute_stirling_remainder(jnp.array(1e12)), 1 / 12e12, rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_saturated_term_minus_deviance_is_poisson_density(dtype, tolerance):
    count, mean = np.meshgrid([0.0, 1, 2, 7, 8, 30, 200], [0.125, 1, 6.5, 8, 33, 190])
    saturated_term = compute_saturated_poisson(count.astype(dtype))
    actual = saturated_term - compute_deviance(count.astype(dtype), mean.astype(dtype))
    assert actual.dtype == dtype
    assert_allclose(actual, stats.poisson.logpmf(count, mean), rtol=tolerance)


def test_deviance_does_not_cancel_in_float32():
    count = np.float32([1e6, 1e6, 1e7])
    mean = count + np.float32([1000, -1000, 3000])
    assert_allclose(compute_deviance(count, mean), special.kl_div(count.astype(float), mean.astype(float)), rtol=1e-5)


def test_deviance_gradient_matches_formula():
    count, mean = np.reshape(np.meshgrid([0.5, 3.0, 100.0], [0.45, 3.0, 110.0]), (2, -1))
    count_gradient, mean_gradient = jax.vmap(jax.grad(compute_deviance, (0, 1)))(count, mean)
    assert_allclose(count_gradient, np.log(count / mean), rtol=1e-12, atol=1e-15)
    assert_allclose(mean_gradient, 1 - count / mean, rtol=1e-12, atol=1e-15)


def test_scaled_log1p_matches_numpy_and_has_accurate_gradient():
    scale = np.geomspace(1e-2, 1e12, 30)
    assert_allclose(compute_scaled_log1p(jnp.array(3.0), scale), scale * np.log1p(3 / scale), rtol=1e-14)
    # The derivative in scale tends to (value / scale)^2 / 2.
    assert_allclose(jax.grad(compute_scaled_log1p, 1)(3.0, 1e10), 4.5e-20, rtol=1e-8)
