"""Anderson acceleration of a fixed-point iteration x <- g(x), with residual f(x) = g(x) - x."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.numerics.arrays import DType, create_constant, get_namespace
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.linalg import factorize_ldl, matmul


class AndersonState(NamedTuple):
    """The latest differences of f and of g, in ring buffers of shape (memory, size).

    `pair_count` pairs have been stored since the last restart, from row 0 on. Any further rows are ignored.
    """

    residual_differences: Array
    map_differences: Array
    pair_count: Array


def count_secants(degrees_of_freedom: int | Array) -> Any:
    """Return the number of pairs of differences to keep."""
    limits, counts = zip(*tuning.ANDERSON_MEMORY, strict=True)
    xp = get_namespace(degrees_of_freedom)
    return xp.select([degrees_of_freedom <= limit for limit in limits[:-1]], counts[:-1], counts[-1]).astype(np.int32)


def init_anderson(size: int, degrees_of_freedom: int, dtype: DType) -> AndersonState:
    differences = create_constant(0, dtype, (int(count_secants(degrees_of_freedom)), size))
    return AndersonState(differences, differences, create_constant(0, np.int32))


def update_anderson(
    state: AndersonState, residual_difference: Array, map_difference: Array, is_valid: Array, memory: int | Array
) -> AndersonState:
    """If `is_valid`, store one pair of differences, in place of the oldest of `memory` pairs."""
    index = lax.rem(state.pair_count, memory)

    def store_row(rows: Array, row: Array) -> Array:
        rows += jnp.zeros_like(row)  # gives constant buffers the mesh of `row`, which the update requires
        kept = lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)
        stored = jnp.where(is_valid, row, kept)
        updated: Array = lax.dynamic_update_index_in_dim(rows, stored, index, 0, allow_negative_indices=False)
        return updated

    return AndersonState(
        store_row(state.residual_differences, residual_difference),
        store_row(state.map_differences, map_difference),
        state.pair_count + is_valid,
    )


def restart_anderson(state: AndersonState, should_restart: Array) -> AndersonState:
    return state._replace(pair_count=jnp.where(should_restart, 0, state.pair_count))


def _multiply_rows(left: Array, right: Array) -> Array:
    """Return the inner products of the rows of (i, m) and (j, m) arrays."""
    if left.shape[1] <= tuning.MAX_FUSED_SECANT_SIZE:
        return (left[:, None] * right[None]).sum(-1)
    products: Array = lax.map(functools.partial(matmul, right), left)  # a thin matrix product is several times slower
    return products


def _fit_secants(state: AndersonState, target: Array, norm_weights: Array) -> Array:
    """Return the c that minimizes |target - W dF' c|."""
    is_stored = np.arange(len(state.map_differences), dtype=np.int32)[:, None] < state.pair_count
    columns = jnp.where(is_stored, state.residual_differences * norm_weights, 0)
    gram = _multiply_rows(columns, columns)
    ridge = select_by_dtype(target, tuning.ANDERSON_RIDGE) * np.eye(len(gram), dtype=target.dtype)
    inverse_lower, pivots = factorize_ldl(gram * (1 + ridge))
    rhs = (inverse_lower * _multiply_rows(target[None], columns)).sum(1)
    solution = jnp.where(pivots > 0, rhs / jnp.where(pivots > 0, pivots, 1), 0)
    return (inverse_lower * solution[:, None]).sum(0)


def predict_residual(state: AndersonState, residual: Array, norm_weights: Array) -> Array:
    """Return f - dF' c: the residual from which `extrapolate_step` takes a plain step."""
    coefficients = _fit_secants(state, residual * norm_weights, norm_weights)
    return residual - (coefficients[:, None] * state.residual_differences).sum(0)


def extrapolate_step(state: AndersonState, residual: Array, norm_weights: Array) -> tuple[Array, Array]:
    """Compute the correction -dG' c to g(x), where c minimizes |W (f - dF' c)| (Walker and Ni 2011, type II).

    Returns
    -------
    correction
        Shape (size,).
    is_reversed
        Whether the extrapolated point lay opposite to the residual, as a saddle point does. The correction is then
        negated, so that it leads away from the saddle.
    """
    target = residual * norm_weights
    coefficients = _fit_secants(state, target, norm_weights)
    correction = -(coefficients[:, None] * state.map_differences).sum(0)
    is_reversed = ((correction * norm_weights + target) * target).sum() < 0
    return jnp.where(is_reversed, -correction, correction), is_reversed
