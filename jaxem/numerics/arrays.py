"""Array types, and helpers for code that runs both on NumPy arrays and under a JAX trace."""

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike, NDArray

type HostArray = NDArray[Any]
type AnyArray = Array | HostArray
type DType = np.dtype[Any]
type Shape = tuple[int, ...]
type Namespace = ModuleType  # numpy or jax.numpy; by convention named `xp`


def is_tracer(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_sharded(value: object) -> bool:
    """Return whether `value` is a concrete array on several devices."""
    return isinstance(value, Array) and not is_tracer(value) and len(value.devices()) > 1


def contains_tracer(tree: object) -> bool:
    return any(map(is_tracer, jax.tree.leaves(tree)))


def is_traced(*inputs: object) -> bool:
    """Return whether the call is under `jit`, `vmap` or `grad`, even one that closes over all its inputs."""
    return contains_tracer(inputs) or is_tracer(jax.lax.stop_gradient(np.float32(0)))


def get_namespace(*inputs: object) -> Namespace:
    """Return `jax.numpy` if an input contains a tracer, and otherwise `numpy`."""
    return jnp if contains_tracer(inputs) else np


def move_to_host(values: AnyArray) -> AnyArray:
    """Return a NumPy array, unless `values` is traced. An operation on a concrete JAX array would compile."""
    return values if is_tracer(values) else np.asarray(values)


def cache_trace[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Apply `jax.jit` to a helper, so that it is traced once for each signature, and keep its type."""
    return cast(Callable[P, R], jax.jit(function))


def create_constant(value: float, dtype: DTypeLike, shape: Shape | int = ()) -> Array:
    """Return a NumPy array in place of a JAX one, which outside a trace would compile a program of its own."""
    return cast(Array, np.full(shape, value, dtype))


def divide_safely(numerator: Array, denominator: Array) -> Array:
    """Divide by a nonnegative denominator, taking 0 / 0 as 0."""
    return numerator / jnp.where(denominator > 0, denominator, 1)


def compute_norm(vector: Array) -> Array:
    return jnp.sqrt((vector * vector).sum())


def validate_integer(value: object, name: str, minimum: int) -> int:
    """Return `value` as an `int`, or raise if it is not an integer of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    integer = operator.index(value)
    if integer < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {integer}")
    return integer
