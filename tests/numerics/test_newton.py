import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem.numerics.newton import compute_gradient_and_hessian, compute_newton_direction

pytestmark = pytest.mark.usefixtures("x64")
GRADIENT = np.array([1.0, -2.0, 0.5])
HESSIAN = -np.array([[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 2.0]])
NEWTON_STEP = np.linalg.solve(-HESSIAN, GRADIENT)


def compute_direction(gradient=GRADIENT, hessian=HESSIAN, is_free=(True, True, True), max_step=np.inf):
    return compute_newton_direction(*map(jnp.asarray, (gradient, hessian, is_free, max_step)))


def test_concave_problem_gives_newton_step():
    step, is_singular = compute_direction()
    assert_allclose(step, NEWTON_STEP)
    assert not is_singular


def test_fixed_coordinate_does_not_move():
    step, _ = compute_direction(is_free=(True, True, False))
    assert_allclose(step, [*np.linalg.solve(-HESSIAN[:2, :2], GRADIENT[:2]), 0])


def test_long_step_is_shortened_along_its_direction():
    step, _ = compute_direction(max_step=0.1)
    assert_allclose(step, 0.1 * NEWTON_STEP / np.abs(NEWTON_STEP).max())


def test_convex_problem_gives_ascent_direction():
    step, _ = compute_direction(hessian=-HESSIAN)
    assert_allclose(step, NEWTON_STEP)


def test_flat_direction_is_reported_and_gets_no_step():
    step, is_singular = compute_direction([1.0, 0.0, 1.0], np.diag([-2.0, 0.0, -4.0]))
    assert_allclose(step, [0.5, 0, 0.25])
    assert is_singular


def test_independent_problems_get_separate_derivatives(rng):
    x, y = point = rng.normal(size=(2, 4))
    gradient, hessian = compute_gradient_and_hessian(lambda p: (p[0] ** 2 * jnp.sin(p[1])).sum(), jnp.asarray(point))
    mixed_derivative = 2 * x * np.cos(y)
    assert_allclose(gradient, [2 * x * np.sin(y), x**2 * np.cos(y)])
    assert_allclose(hessian, [[2 * np.sin(y), mixed_derivative], [mixed_derivative, -(x**2) * np.sin(y)]])
