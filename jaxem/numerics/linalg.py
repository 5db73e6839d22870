"""Products over rows, and factorizations of many small matrices."""

import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.device import get_device_policy
from jaxem.numerics.arrays import cache_trace
from jaxem.numerics.control import mark_varying, run_fori_loop


def matmul(left: Array, right: Array) -> Array:
    """Multiply at full precision; GPUs would otherwise round float32 operands to TF32.

    The algorithm is named, since `precision="highest"` keeps a CPU from vectorizing a small product.
    """
    is_float32 = np.result_type(left.dtype, right.dtype) == np.float32
    return jnp.matmul(left, right, precision="F32_F32_F32" if is_float32 else "default")


def apply_coefficients(coefficients: Array, features: Array) -> Array:
    """Multiply (..., i, j) coefficients by (..., j, n) features, giving (..., i, n)."""
    term_count = coefficients.shape[-1]
    if not 0 < term_count <= tuning.MAX_FUSED_TERMS:
        return matmul(coefficients, features)
    products = (coefficients[..., j : j + 1] * features[..., j : j + 1, :] for j in range(term_count))
    return functools.reduce(operator.add, products)


def sum_weighted_features(weights: Array, features: Array) -> Array:
    """Sum the products of (..., i, n) weights and (..., j, n) features over rows, giving (..., i, j)."""
    counts = weights.shape[-2], features.shape[-2]
    if weights.ndim == features.ndim == 2 and 0 < min(counts) <= tuning.MAX_FUSED_TERMS and get_device_policy().is_cpu:
        # XLA vectorizes the sums of a matrix-vector product, and not those of a reduction or a thin matrix product.
        if counts[0] < counts[1]:
            return jnp.stack([matmul(features, vector) for vector in weights])
        return jnp.stack([matmul(weights, vector) for vector in features], 1)
    if math.prod(counts) <= tuning.MAX_FUSED_OUTPUTS:
        return (weights[..., :, None, :] * features[..., None, :, :]).sum(-1)
    return matmul(weights, jnp.swapaxes(features, -1, -2))


@cache_trace
def factorize_ldl(matrix: Array, min_pivot: float = 0.0) -> tuple[Array, Array]:
    """Factorize symmetric matrices as A = L D L', by Gaussian elimination (Golub and Van Loan 2013, section 4.1).

    Parameters
    ----------
    matrix
        Shape (p, p, ...). The batch axes are last, so that they fill vector registers.
    min_pivot
        A pivot of at most this magnitude eliminates nothing.

    Returns
    -------
    inverse_lower
        The inverse of L, shape (p, p, ...).
    pivots
        The diagonal of D, shape (p, ...).
    """
    size = matrix.shape[0]
    index = np.arange(size, dtype=np.int32).reshape((size,) + (1,) * (matrix.ndim - 2))
    identity = jnp.broadcast_to((index[:, None] == index[None]).astype(matrix.dtype), matrix.shape)

    def eliminate_column(column: Array, augmented: Array) -> Array:
        row = lax.dynamic_index_in_dim(augmented, column, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, column)
        is_usable = jnp.abs(pivot) > min_pivot
        factors = jnp.where((index > column) & is_usable, row[:size] / jnp.where(is_usable, pivot, 1), 0)
        reduced: Array = augmented - factors[:, None] * row[None]
        return reduced

    augmented = jnp.concatenate([matrix, identity], 1)
    if size == 2:
        augmented = eliminate_column(jnp.int32(0), augmented)
    elif size > 2:
        augmented = run_fori_loop(0, size - 1, eliminate_column, augmented)
    return augmented[:, size:], (augmented[:, :size] * identity).sum(1)


def invert_lower_triangular(lower: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def compute_precision_cholesky(covariance: Array) -> tuple[Array, Array]:
    """For (k, d, d) matrices C = L L', return the inverse of L and the diagonal of L.

    The diagonal holds the standard deviation of each column given the columns before it.
    """
    if covariance.shape[-1] > tuning.MAX_LDL_SIZE:
        lower = jnp.linalg.cholesky(covariance)
        return invert_lower_triangular(lower), get_diagonal(lower)
    inverse_lower, pivots = factorize_ldl(jnp.moveaxis(covariance, 0, -1))
    conditional_std = jnp.sqrt(pivots.T)
    return jnp.moveaxis(inverse_lower, -1, 0) / conditional_std[..., None], conditional_std


def get_diagonal(matrices: Array) -> Array:
    """Return the diagonals of (..., d, d) matrices, in a form that XLA fuses; `jnp.diagonal` is a gather."""
    return (matrices * np.eye(matrices.shape[-1], dtype=matrices.dtype)).sum(-1)


def build_diagonal(diagonals: Array) -> Array:
    """Return the (..., d, d) matrices that have these (..., d) diagonals."""
    return jnp.where(np.eye(diagonals.shape[-1], dtype=bool), diagonals[..., None], 0)


def apply_hessian(function: Callable[[Array], Array], point: Array, tangents: Array) -> tuple[Array, Array]:
    """Return the gradient g, and H v for each v on the first axis of `tangents` (Pearlmutter 1994)."""

    def differentiate(tangent: Array) -> tuple[Array, Array]:
        primals, tangents = mark_varying(((point,), (jnp.broadcast_to(tangent, point.shape),)))
        gradient, product = jax.jvp(jax.grad(function), primals, tangents)
        return gradient, product

    return jax.vmap(differentiate, out_axes=(None, 0))(tangents)


def compute_hessian(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """Return the gradient and the Hessian at a vector, in batches of columns so that memory stays bounded."""
    size = len(point)
    if size <= tuning.HESSIAN_BATCH_SIZE:
        return apply_hessian(function, point, jnp.eye(size, dtype=point.dtype))
    padded_size = size + -size % tuning.HESSIAN_BATCH_SIZE
    tangents = jnp.eye(padded_size, size, dtype=point.dtype).reshape(-1, tuning.HESSIAN_BATCH_SIZE, size)
    gradients, columns = lax.map(functools.partial(apply_hessian, function, point), tangents)
    return gradients[0], columns.reshape(-1, size)[:size]
