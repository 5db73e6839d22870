"""Undoing label switching: matching the components of two sets of parameters by their responsibilities."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.model.params import BlockParams
from jaxem.model.permutation import get_exchangeability_matrix, permute_components
from jaxem.model.posterior import Density, compute_posterior
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks
from jaxem.numerics.control import run_while_loop
from jaxem.numerics.linalg import sum_weighted_features


def _compute_overlap(problem: Problem, reference: BlockParams, params: BlockParams) -> Array:
    """Return (k, k) Bhattacharyya coefficients, sum_i sqrt(r_ij s_il) / sqrt(sum_i r_ij sum_i s_il)."""

    def compute_block(data: ModelData) -> tuple[Array, Array, Array]:
        first, second = (
            compute_posterior(problem.layout, data, values, Density.UNNORMALIZED).responsibilities
            * data.units.unit_weight
            for values in (reference, params)
        )
        return sum_weighted_features(jnp.sqrt(first), jnp.sqrt(second)), first.sum(1), second.sum(1)

    products, first_sums, second_sums = sum_over_row_blocks(compute_block, problem)
    return jnp.nan_to_num(products * lax.rsqrt(first_sums[:, None] * second_sums + tuning.DIVISION_GUARD))


def align_labels(problem: Problem, reference: BlockParams, params: BlockParams) -> BlockParams:
    """Swap exchangeable components of `params` for as long as a swap increases their overlap with `reference`."""
    k = problem.layout.k
    overlap = _compute_overlap(problem, reference, params)
    is_exchangeable = get_exchangeability_matrix(problem)

    def compute_swap_gains(order: Array) -> Array:
        matched = overlap[:, order]
        current = jnp.diagonal(matched)
        return jnp.where(is_exchangeable, matched + matched.T - current - current[:, None], 0)

    def can_improve(order: Array) -> Array:
        return compute_swap_gains(order).max() > tuning.MIN_ALIGNMENT_GAIN

    def apply_best_swap(order: Array) -> Array:
        i, j = jnp.divmod(compute_swap_gains(order).argmax(), k)
        return order.at[i].set(order[j]).at[j].set(order[i])

    order = run_while_loop(can_improve, apply_best_swap, jnp.arange(k, dtype=np.int32))
    return permute_components(problem.layout, params, order)
