"""Sums over the last axis of arrays, in blocks of rows that stay in cache."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.device import get_device_policy
from jaxem.numerics.control import run_scan

type RowSlicer = Callable[[Array], Array]


def sum_blocks[T](function: Callable[[RowSlicer, Array], T], row_count: int, size: int, shard_count: int = 1) -> T:
    """Sum the pytree `function(slice_rows, is_new)` over blocks of `size` rows from each shard.

    The last block overlaps the one before it, so `function` must give no weight to a row unless it `is_new`. Its slices
    should pass an `optimization_barrier`, without which XLA repeats the index arithmetic in every kernel.
    """
    shard_length = row_count // shard_count

    @jax.jit
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute_block(block_index: Array) -> T:
        start = jnp.minimum(block_index * size, shard_length - size)

        def slice_rows(values: Array) -> Array:
            by_shard = values.reshape(*values.shape[:-1], shard_count, shard_length)
            return lax.dynamic_slice_in_dim(by_shard, start, size, -1).reshape(*values.shape[:-1], shard_count * size)

        return function(slice_rows, block_index * size - start <= np.tile(np.arange(size, dtype=np.int32), shard_count))

    def add_block(total: T, block_index: Array) -> T:
        added: T = jax.tree.map(jnp.add, total, compute_block(block_index))
        return added

    zeros: T = jax.tree.map(jnp.zeros_like, compute_block.eval_shape(np.int32(0)))
    return run_scan(add_block, zeros, jnp.asarray(np.arange(-(-shard_length // size), dtype=np.int32)))


def sum_in_row_blocks(
    function: Callable[..., Array], elements_per_row: int, weights: Array, *arrays: Array | None
) -> Array:
    """Return `function(weights, *arrays)`, a weighted sum over the last axis, with intermediates of bounded size."""
    row_count = weights.shape[-1]
    size = max(get_device_policy().block_elements // elements_per_row, tuning.MIN_BLOCK_ROWS)
    if row_count <= 2 * size or row_count * elements_per_row <= tuning.MAX_UNBLOCKED_ELEMENTS or len(weights) == 1:
        return function(weights, *arrays)

    def compute_block(slice_rows: RowSlicer, is_new: Array) -> Array:
        blocks = jnp.where(is_new, slice_rows(weights), 0), *jax.tree.map(slice_rows, arrays)
        return function(*lax.optimization_barrier(blocks))

    return sum_blocks(compute_block, row_count, size)
