import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem.numerics.anderson import AndersonState, extrapolate_step, init_anderson, restart_anderson, update_anderson

pytestmark = pytest.mark.usefixtures("x64")


def extrapolate_linear_map(eigenvalues):
    """Iterate x <- eigenvalues * x, whose fixed point is 0. Return the last iterate and `extrapolate_step` there."""
    iterates = np.array(eigenvalues) ** np.arange(4)[:, None]
    residuals = np.diff(iterates, axis=0)
    state = init_anderson(2, 2, np.dtype(float))
    for residual_difference, map_difference in zip(np.diff(residuals, axis=0), residuals[1:], strict=True):
        state = update_anderson(state, residual_difference, map_difference, True, np.int32(3))
    return iterates[-1], *extrapolate_step(state, jnp.asarray(residuals[-1]), jnp.ones(2))


def test_linear_contraction_is_solved():
    iterate, correction, is_reversed = extrapolate_linear_map([0.9, 0.3])
    assert_allclose(iterate + correction, 0, atol=1e-5)
    assert not is_reversed


def test_step_toward_repelling_fixed_point_is_reversed():
    iterate, correction, is_reversed = extrapolate_linear_map([1.5, 0.3])
    assert_allclose(correction, iterate, atol=1e-5)
    assert is_reversed


def test_correction_solves_weighted_least_squares(rng):
    residual_differences, map_differences = rng.normal(size=(2, 3, 8))
    residual = rng.normal(size=8)
    norm_weights = rng.lognormal(size=8)
    state = AndersonState(jnp.asarray(residual_differences), jnp.asarray(map_differences), 3)
    correction, is_reversed = extrapolate_step(state, jnp.asarray(residual), jnp.asarray(norm_weights))
    coefficients = np.linalg.lstsq((residual_differences * norm_weights).T, residual * norm_weights)[0]
    assert_allclose(correction, (1 if is_reversed else -1) * coefficients @ map_differences, rtol=1e-6)


@pytest.mark.parametrize("size", [8, 100])
def test_only_the_latest_pairs_since_a_restart_are_used(rng, size):
    residual_differences, map_differences = rng.normal(size=(2, 9, size))
    residual = rng.normal(size=size)
    state = init_anderson(size, 30, np.dtype(float))
    for index, pair in enumerate(zip(residual_differences, map_differences, strict=True)):
        state = update_anderson(restart_anderson(state, index == 4), *pair, True, np.int32(3))
        used = slice(max(index - 2, 4 * (index >= 4)), index + 1)
        correction, is_reversed = extrapolate_step(state, jnp.asarray(residual), jnp.ones(size))
        coefficients = np.linalg.lstsq(residual_differences[used].T, residual)[0]
        assert_allclose(correction, (1 if is_reversed else -1) * coefficients @ map_differences[used], atol=1e-7)


def test_invalid_differences_are_not_stored():
    state = update_anderson(init_anderson(2, 2, np.dtype(float)), jnp.full(2, jnp.nan), jnp.ones(2), False, np.int32(3))
    correction, _ = extrapolate_step(state, jnp.ones(2), jnp.ones(2))
    assert correction.tolist() == [0, 0]
