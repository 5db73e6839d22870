"""The M-step of mclust's structures. One program with traced flags serves all 14, for each shape and dtype."""

import itertools

import jax
import numpy as np
import pytest
from scipy import linalg, stats

from jaxem.families.eigen_structure import EIGEN_STRUCTURES, MCLUST_NAMES
from jaxem.families.structured_update import mask_matrices, project_matrices, update_matrices
from tests.covariance_structures import assert_has_structure, build_covariances, count_coordinates

pytestmark = pytest.mark.usefixtures("x64")

WEIGHTS = np.array([30.0, 55.0, 15.0])
COLUMN_COUNT = 4


def compute_step(structure, weights, estimates, current):
    return update_matrices(structure, weights, mask_matrices(structure, estimates), current)


traced_step = jax.jit(compute_step)
traced_projection = jax.jit(project_matrices)


def run_steps(name, estimates, current, count=1, weights=WEIGHTS):
    for _ in range(count):
        current = np.asarray(traced_step(EIGEN_STRUCTURES[name], weights.astype(current.dtype), estimates, current))
    return current


def compute_deviance(estimates, matrices):
    return WEIGHTS @ (np.linalg.slogdet(matrices)[1] + np.linalg.solve(matrices, estimates).trace(axis1=1, axis2=2))


def draw_estimates(seed):
    return stats.wishart(8, np.eye(COLUMN_COUNT) / 8).rvs(3, random_state=seed) * np.array([1, 3, 0.4])[:, None, None]


def draw_structured(name, seed):
    coordinates = np.random.default_rng(seed).normal(size=count_coordinates(name, 3, COLUMN_COUNT))
    return build_covariances(name, coordinates, 3, COLUMN_COUNT)


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_step_improves_on_every_nested_structure(name):
    nested = [other for other in MCLUST_NAMES if EIGEN_STRUCTURES[other].is_nested_in(EIGEN_STRUCTURES[name])]
    for seed, other in itertools.product(range(5), nested):
        estimates = draw_estimates(seed)
        for current in (draw_structured(other, seed), run_steps(other, estimates, estimates, 30)):
            updated = run_steps(name, estimates, current)
            assert_has_structure(name, updated)
            assert compute_deviance(estimates, updated) <= compute_deviance(estimates, current) + 1e-9


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_fixed_point_is_stationary(name):
    estimates = draw_estimates(1)
    matrices = run_steps(name, estimates, draw_estimates(2), 500)
    size = count_coordinates(name, 3, COLUMN_COUNT)
    for step in 1e-5 * np.eye(size):
        ahead, behind = (build_covariances(name, sign * step, 3, COLUMN_COUNT, matrices) for sign in (1, -1))
        assert abs(compute_deviance(estimates, ahead) - compute_deviance(estimates, behind)) / 2e-5 < 1e-6


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_projection_imposes_structure_and_keeps_points_that_have_it(name):
    assert_has_structure(name, np.asarray(traced_projection(EIGEN_STRUCTURES[name], WEIGHTS, draw_estimates(0))))
    matrices = draw_structured(name, 0)
    np.testing.assert_allclose(traced_projection(EIGEN_STRUCTURES[name], WEIGHTS, matrices), matrices, atol=1e-11)


@pytest.mark.parametrize("name", MCLUST_NAMES)
@pytest.mark.parametrize("weight", [0, 1e-200])
def test_component_without_weight_has_no_effect(name, weight):
    weights = np.array([30, weight, 15])
    estimates = draw_estimates(0)
    expected = run_steps(name, estimates, estimates, 20, weights)
    current = estimates.copy()
    current[1] = 1e6 * draw_estimates(1)[0]
    estimates[1] = np.nan
    updated = run_steps(name, estimates, current, 20, weights)
    np.testing.assert_allclose(updated[::2], expected[::2], rtol=1e-12)
    assert (np.linalg.eigvalsh(updated) > 0).all()


@pytest.mark.parametrize("name", ["EVE", "VVE", "EEV", "VEV"])
@pytest.mark.parametrize(("dtype", "ratio"), [(np.float64, 1e6), (np.float32, 1e3)])
def test_columns_of_very_different_scales_keep_their_digits(name, dtype, ratio):
    # Equal estimates have every one of these structures, so they are the optimum.
    scales = ratio ** np.array([0, -1, 1, -0.9])
    estimates = np.tile(draw_estimates(0)[0] * np.outer(scales, scales), (3, 1, 1)).astype(dtype)
    error = (run_steps(name, estimates, estimates) - estimates) / np.outer(scales, scales)
    assert np.abs(error).max() < 100 * np.finfo(dtype).eps


def test_common_orientation_leaves_saddle_with_equal_variances():
    estimates = np.tile(linalg.toeplitz([1, 0.5, 0.2, 0.1]), (3, 1, 1))
    updated = run_steps("VVE", estimates, np.tile(np.eye(COLUMN_COUNT), (3, 1, 1)), 20)
    np.testing.assert_allclose(updated, estimates, atol=1e-12)


@pytest.mark.parametrize(("name", "k", "column_count"), [("VVE", 1, 1), ("VEV", 2, 9), ("EVI", 2, 3), ("EVE", 2, 3)])
def test_constant_structure_recovers_matrices_that_have_it(name, k, column_count):
    coordinates = np.random.default_rng(0).normal(size=count_coordinates(name, k, column_count))
    matrices = build_covariances(name, coordinates, k, column_count)
    updated = jax.jit(lambda values: compute_step(EIGEN_STRUCTURES[name], WEIGHTS[:k], values, 2 * values))(matrices)
    np.testing.assert_allclose(updated, matrices, atol=1e-11)
