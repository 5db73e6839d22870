"""Keeping a computation out of XLA's YNNPACK fusions, which on one CPU thread take memory in every iteration.

There they allocate each intermediate array whole and aligned, and glibc's heap fragments by up to a thousand such
arrays. A compiler option disables them, but JAX ignores the options of a nested `jit`. So the operations that start
such a fusion are replaced by equivalent ones that YNNPACK does not support.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

_MIN_FUSED_ELEMENTS = 4096  # YNNPACK leaves smaller reductions to XLA, and smaller products take little memory
_REDUCERS = {"reduce_sum": (lax.add, 0.0), "reduce_max": (lax.max, -np.inf), "reduce_min": (lax.min, np.inf)}


def _reduce_opaquely(equation: JaxprEqn, values: Array) -> Array:
    combine, identity = _REDUCERS[equation.primitive.name]
    initial = np.array(identity, values.dtype)
    reduced: Array = lax.reduce(
        values, initial, lambda left, right: lax.optimization_barrier(combine(left, right)), equation.params["axes"]
    )
    return reduced


def _pack_halves(values: Array, axis: int) -> Array:
    padding = [(0, length % 2 * (index == axis)) for index, length in enumerate(values.shape)]
    return lax.complex(*jnp.split(jnp.pad(values, padding), 2, axis))


def _multiply_as_complex(equation: JaxprEqn, left: Array, right: Array) -> Array:
    """Compute a1 b1 + a2 b2, over the two halves of the contracted axis, as Re((a1 + i a2) (b1 - i b2))."""
    dimensions = equation.params["dimension_numbers"]
    (left_axis, *_), (right_axis, *_) = dimensions[0]
    return lax.dot_general(_pack_halves(left, left_axis), _pack_halves(right, right_axis).conj(), dimensions).real


def _find_replacement(equation: JaxprEqn) -> Callable[..., Array] | None:
    name = equation.primitive.name
    if name in _REDUCERS:
        replacement: Callable[..., Array] = _reduce_opaquely
    elif name == "dot_general" and equation.params["dimension_numbers"][0][0]:
        replacement = _multiply_as_complex
    else:
        return None
    types: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    is_float = {value.dtype.name for value in types} in ({"float32"}, {"float64"})
    is_large = max(value.size for value in types) >= _MIN_FUSED_ELEMENTS
    return functools.partial(replacement, equation) if is_float and is_large else None


def _rewrite_equation(equation: JaxprEqn, rewrite_jaxpr: Callable[[Jaxpr], Jaxpr]) -> JaxprEqn:
    if replacement := _find_replacement(equation):
        call = jax.make_jaxpr(jax.jit(replacement))(*(variable.aval for variable in equation.invars)).eqns[0]
        return cast(JaxprEqn, call.replace(invars=equation.invars, outvars=equation.outvars))

    def rewrite_parameter(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(rewrite_parameter, value))
        return rewrite_jaxpr(value) if isinstance(value, Jaxpr) else value

    params = {name: rewrite_parameter(value) for name, value in equation.params.items()}
    return cast(JaxprEqn, equation.replace(params=params))


def avoid_library_fusions[R](function: Callable[..., R]) -> Callable[..., R]:
    """Return `function` with its large reductions and matrix products replaced. It is not for differentiation."""

    def call_rewritten(*args: Any) -> R:
        @functools.cache
        def rewrite_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
            rewritten: Jaxpr = jaxpr.replace(
                eqns=[_rewrite_equation(equation, rewrite_jaxpr) for equation in jaxpr.eqns]
            )
            return rewritten

        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = jaxpr_as_fun(rewrite_jaxpr(jaxpr))(*jax.tree.leaves(args))
        outputs: R = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
        return outputs

    return call_rewritten
