"""Calling traced code under the caller's mesh, whose axes may be automatic, explicit or manual."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax import Array, lax
from jax.sharding import AbstractMesh, PartitionSpec

from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.control import get_varying_axes, mark_varying


def _list_arrays(tree: object) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]


def _find_mesh(tree: object) -> AbstractMesh:
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(leaf).sharding.mesh for leaf in _list_arrays(tree))]
    return max(meshes, key=lambda mesh: not mesh.empty)


def get_explicit_spec(values: AnyArray, axis_count: int) -> PartitionSpec:
    """Return how explicit mesh axes shard the first `axis_count` axes of an array."""
    return PartitionSpec(*(jax.typeof(values).sharding.spec[:axis_count] if isinstance(values, jax.Array) else ()))


def count_row_shards(values: AnyArray) -> int:
    """Return the number of parts into which explicit mesh axes divide the first axis of an array."""
    axes = jax.tree.leaves(tuple(get_explicit_spec(values, 1)))
    return math.prod(jax.typeof(values).sharding.mesh.shape[axis] for axis in axes)


def _restore_invariance[T](outputs: T, varying_axes: frozenset[Hashable]) -> T:
    """Mark the outputs as varying over no more axes than the inputs. Along the others, all devices hold the same."""

    def restore_leaf(leaf: Array) -> Array:
        axes = tuple(sorted(get_varying_axes(leaf) - varying_axes, key=str))
        restored: Array = lax.all_gather(leaf, axes, to="invarying")[0] if axes else leaf
        return restored

    restored: T = jax.tree.map(restore_leaf, outputs)
    return restored


def call_under_mesh[R](function: Callable[..., R], *args: Any, out_specs: object = None) -> R:
    """Call a function that knows nothing of sharding. XLA partitions it over explicit axes as over automatic ones.

    `out_specs` is a prefix of the outputs with their sharding over explicit axes; by default they are replicated.
    """
    mesh = _find_mesh(args)
    if mesh.empty:
        return function(*args)
    arrays = _list_arrays(args)
    used_axes = jax.tree.leaves([tuple(jax.typeof(leaf).sharding.spec) for leaf in arrays])
    if axes := tuple(axis for axis in mesh.explicit_axes if axis in used_axes):
        function = jax.sharding.auto_axes(function, axes=axes, out_sharding=out_specs or PartitionSpec())
    with jax.sharding.use_abstract_mesh(mesh):
        if not mesh.manual_axes:
            return function(*args)
        return _restore_invariance(function(*mark_varying(args)), frozenset().union(*map(get_varying_axes, arrays)))
