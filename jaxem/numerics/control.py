"""Control flow that also works inside `jax.shard_map`.

There a value's type says whether it varies between devices, and a loop's state or a branch's result must keep its
type. So these functions mark it as varying. Elsewhere they are those of `jax.lax`.
"""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def get_varying_axes(value: ArrayLike) -> frozenset[Hashable]:
    """Return the axes of an enclosing `shard_map` over which `value` varies."""
    return frozenset(jax.typeof(value).manual_axis_type.varying)


def mark_varying[T](tree: T) -> T:
    """Mark every leaf as varying over all axes of an enclosing `shard_map`.

    A point of differentiation needs that too, since its gradient would otherwise be summed over the devices.
    """
    axes = jax.sharding.get_abstract_mesh().manual_axes

    def mark_leaf(leaf: ArrayLike) -> object:
        return lax.pcast(leaf, tuple(axis for axis in axes if axis not in get_varying_axes(leaf)), to="varying")

    marked: T = jax.tree.map(mark_leaf, tree) if axes else tree
    return marked


def run_while_loop[S](is_running: Callable[[S], ArrayLike], step: Callable[[S], S], state: S) -> S:
    return lax.while_loop(is_running, lambda state: mark_varying(step(state)), mark_varying(state))


def run_fori_loop[S](start: ArrayLike, stop: ArrayLike, step: Callable[[Array, S], S], state: S) -> S:
    final: S = lax.fori_loop(start, stop, lambda index, state: mark_varying(step(index, state)), mark_varying(state))
    return final


def run_scan[S, X](step: Callable[[S, X], S], state: S, inputs: X) -> S:
    """Apply `step` to each slice of `inputs`, and return the final state."""
    return lax.scan(lambda state, item: (mark_varying(step(state, item)), None), mark_varying(state), inputs)[0]


def run_branch[T](condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    result: T = lax.cond(condition, lambda: mark_varying(if_true()), lambda: mark_varying(if_false()))
    return result


def compute_if[T](condition: Array, compute: Callable[[], T], default: T | None = None) -> T:
    """Return `compute()` if `condition` holds, and otherwise `default`, or zeros if that is None.

    It is a loop of one or no iteration. On a CPU, XLA compiles a small loop as one kernel, whereas it dispatches each
    kernel of a `lax.cond`, which on a hundred rows takes longer than their arithmetic.
    """
    traced = jax.jit(compute)
    initial: T = jax.tree.map(jnp.zeros_like, traced.eval_shape()) if default is None else default
    return run_while_loop(lambda state: state[0], lambda _: (jnp.asarray(False), traced()), (condition, initial))[1]
