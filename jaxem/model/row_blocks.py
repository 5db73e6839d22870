"""Sums over rows in blocks that stay in cache, so that no array of all rows by components exists."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.device import get_device_policy
from jaxem.model.problem import Problem
from jaxem.numerics.row_blocks import RowSlicer, sum_blocks


def _compute_row_block_size(problem: Problem, runs_once: bool) -> int:
    """Return the rows of one block on one shard; or all rows, if they are few or subjects link them."""
    layout = problem.layout
    blocks = zip(layout.blocks, problem.data.views, strict=True)
    elements_per_row = sum(block.factor.estimate_elements_per_row(layout.k, view) for block, view in blocks)
    policy = get_device_policy()
    size = policy.block_elements / elements_per_row
    if policy.is_cpu:
        size = min(2 ** round(np.log2(size)), tuning.MAX_CPU_BLOCK_ROWS)
    size = max(int(size), tuning.MIN_BLOCK_ROWS)
    is_one_block = problem.units.has_subjects or problem.padded_row_count <= 2 * size * problem.shard_count
    is_one_block |= runs_once and problem.padded_row_count * elements_per_row <= tuning.MAX_UNBLOCKED_ELEMENTS
    return problem.padded_row_count if is_one_block else size


def sum_over_row_blocks[T](function: Callable[..., T], problem: Problem, *arrays: object, runs_once: bool = False) -> T:
    """Sum the pytree `function(data, *arrays)` over blocks of rows. `arrays` are pytrees whose last axis is the rows.

    A sum that `runs_once` for each start is not worth compiling a loop unless its intermediate arrays are large.
    """
    size = _compute_row_block_size(problem, runs_once)
    if size == problem.padded_row_count:
        return function(problem.data, *arrays)

    def compute_block(slice_rows: RowSlicer, is_new: Array) -> T:
        data = problem.data.map_rows(slice_rows)
        data = data.replace_row_weight(jnp.where(is_new, data.units.row_weight, 0))
        return function(data.map_rows(lax.optimization_barrier), *jax.tree.map(slice_rows, arrays))

    return sum_blocks(compute_block, problem.padded_row_count, size, problem.shard_count)
