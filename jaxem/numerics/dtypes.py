"""The floating-point type of a computation."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxem.numerics.arrays import DType


class HasDtype(Protocol):
    @property
    def dtype(self) -> DType: ...


def cast_tree[T](tree: T, dtype: DTypeLike, is_traced: bool = False) -> T:
    """Convert every leaf to an array of `dtype`."""
    xp = jnp if is_traced else np
    converted: T = jax.tree.map(lambda leaf: xp.asarray(leaf, dtype), tree)
    return converted


def get_epsilon(like: HasDtype) -> float:
    return float(np.finfo(like.dtype).eps)


def select_by_dtype[T](like: HasDtype, values: tuple[T, T]) -> T:
    """Return the first of `values` for float32, and the second for float64."""
    return values[0] if like.dtype == np.float32 else values[1]
