import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem import tuning
from jaxem.numerics.linalg import (
    apply_coefficients,
    compute_hessian,
    compute_precision_cholesky,
    factorize_ldl,
    sum_weighted_features,
)

pytestmark = pytest.mark.usefixtures("x64")


def sample_positive_definite(rng, size, count=3):
    factors = rng.normal(size=(count, size, 2 * size))
    return factors @ factors.mT


@pytest.mark.parametrize("size", [1, 2, 5])
def test_ldl_matches_cholesky(rng, size):
    matrices = sample_positive_definite(rng, size)
    inverse_lower, pivots = factorize_ldl(np.moveaxis(matrices, 0, -1))
    cholesky = np.linalg.cholesky(matrices)
    diagonal = np.linalg.diagonal(cholesky)
    assert_allclose(pivots.T, diagonal**2)
    assert_allclose(np.moveaxis(inverse_lower, -1, 0), np.linalg.inv(cholesky / diagonal[:, None]), atol=1e-12)


def test_ldl_diagonalizes_singular_indefinite_matrix():
    matrix = np.array([[1.0, 2, 1], [2, 4, 2], [1, 2, -3]])
    inverse_lower, pivots = factorize_ldl(matrix)
    assert pivots.tolist() == [1, 0, -4]
    assert_allclose(inverse_lower @ matrix @ inverse_lower.T, np.diag(pivots))


@pytest.mark.parametrize("size", [3, tuning.MAX_LDL_SIZE + 1])
def test_precision_cholesky_matches_numpy(rng, size):
    covariance = sample_positive_definite(rng, size)
    precision_cholesky, conditional_std = compute_precision_cholesky(jnp.asarray(covariance))
    cholesky = np.linalg.cholesky(covariance)
    assert_allclose(precision_cholesky, np.linalg.inv(cholesky), atol=1e-12)
    assert_allclose(conditional_std, np.linalg.diagonal(cholesky))


@pytest.mark.parametrize("feature_count", [2, tuning.MAX_FUSED_OUTPUTS + 1], ids=["fused", "matmul"])
def test_products_match_numpy(rng, feature_count):
    features = rng.normal(size=(feature_count, 50))
    coefficients = rng.normal(size=(3, feature_count))
    weights = rng.random((3, 50))
    assert_allclose(apply_coefficients(jnp.asarray(coefficients), jnp.asarray(features)), coefficients @ features)
    assert_allclose(sum_weighted_features(jnp.asarray(weights), jnp.asarray(features)), weights @ features.T)


@pytest.mark.parametrize("size", [3, tuning.HESSIAN_BATCH_SIZE + 5])
def test_hessian_of_quadratic_form(rng, size):
    matrix = sample_positive_definite(rng, size)[0]
    point = rng.normal(size=size)
    gradient, hessian = compute_hessian(lambda x: 0.5 * x @ matrix @ x, jnp.asarray(point))
    assert_allclose(gradient, matrix @ point)
    assert_allclose(hessian, matrix)
