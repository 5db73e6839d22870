"""Sorting floats by their bits, which XLA does about three times as fast on a CPU."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.numerics.control import run_fori_loop

_THRESHOLD_BITS = 22  # of a float32: its sign, its exponent and 13 more


def convert_to_sort_key(values: Array) -> Array:
    """Return integers in the order of the floats. The two zeros get the same key."""
    dtype = np.dtype(f"i{values.dtype.itemsize}")
    magnitude = lax.bitcast_convert_type(jnp.abs(values), dtype)
    return jnp.where(values < 0, -magnitude, magnitude)


def compute_sort_order(keys: Sequence[Array]) -> Array:
    """Return the indices that sort the last axis by the first float array, and its ties by the next ones."""
    indices = lax.broadcasted_iota(np.int32, keys[0].shape, keys[0].ndim - 1)
    return lax.sort((*map(convert_to_sort_key, keys), indices), is_stable=False, num_keys=len(keys))[-1]


def invert_permutation(order: Array) -> Array:
    return jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype), unique_indices=True)


def mark_smallest(values: Array, count: Array) -> Array:
    """Mark the `count` smallest finite values, and any that equal the last of them to about four digits.

    The threshold is found bit by bit, since a sort keeps XLA from compiling the enclosing loop as one kernel.
    """
    keys = convert_to_sort_key(values.astype(np.float32)) >> (32 - _THRESHOLD_BITS)

    def bisect(bit: Array, threshold: Array) -> Array:
        raised = threshold + (np.int32(2 ** (_THRESHOLD_BITS - 1)) >> bit)
        return jnp.where((keys < raised).sum(dtype=np.int32) < count, raised, threshold)

    threshold: Array = run_fori_loop(
        np.int32(0), np.int32(_THRESHOLD_BITS), bisect, jnp.int32(-(2 ** (_THRESHOLD_BITS - 1)))
    )
    return (keys <= threshold) & (values < np.inf)
