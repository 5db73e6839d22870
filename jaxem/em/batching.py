"""Batching rules under which `jax.vmap` of a fit costs the mean number of iterations, and not the maximum."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, PartitionSpec

from jaxem import tuning
from jaxem.device import get_device_policy
from jaxem.numerics.control import run_while_loop

SCHEDULES = ("auto", "sequential", "tiles")

type Advance[O, S] = Callable[[O, S], tuple[S, Array]]  # by a few iterations; also returns whether it is still running


def compute_tile_size(schedule: str, elements_per_dataset: int) -> int:
    """Return how many datasets advance together, or 0 if they run sequentially."""
    if schedule == "sequential" or (schedule == "auto" and get_device_policy().is_cpu):
        return 0
    return max(tuning.TILE_ELEMENTS // elements_per_dataset, 1)


def _run_tiles[O, S](advance: Advance[O, S], operands: O, is_batched: O, states: S, tile_size: int) -> S:
    """Repeatedly gather a tile of unfinished states, advance them, and scatter them back."""
    batch_size = len(jax.tree.leaves(states)[0])
    operand_axes = [0 if flag else None for flag in jax.tree.leaves(is_batched)]
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, operands))  # a constant may be a Python scalar

    def advance_leaves(leaves: list[Array], state: S) -> tuple[S, Array]:
        return advance(jax.tree.unflatten(structure, leaves), state)

    def run_tile(carry: tuple[S, Array]) -> tuple[S, Array]:
        states, is_running = carry
        (batch_indices,) = jnp.nonzero(is_running, size=tile_size, fill_value=batch_size)

        def gather(leaf: Array) -> Array:
            # A free lane repeats the first, so that it adds no iteration to the tile.
            return leaf[jnp.where(batch_indices < batch_size, batch_indices, batch_indices[0])]

        tile_leaves = [leaf if axis is None else gather(leaf) for leaf, axis in zip(leaves, operand_axes, strict=True)]
        advanced = jax.vmap(advance_leaves, (operand_axes, 0))(tile_leaves, jax.tree.map(gather, states))
        merged: tuple[S, Array] = jax.tree.map(
            lambda old, new: old.at[batch_indices].set(new, mode="drop"), carry, advanced
        )
        return merged

    return run_while_loop(lambda carry: carry[1].any(), run_tile, (states, jnp.ones(batch_size, bool)))[0]


def run_in_tiles[O, S](finish: Callable[[O, S], S], advance: Advance[O, S], operands: O, state: S, tile_size: int) -> S:
    """Return `finish(operands, state)`. Under `vmap`, call `advance` on tiles of the unfinished states instead."""

    def run_batched(batch_size: int, is_batched: Sequence[O], operands: O, state: S) -> tuple[S, S]:
        states = jax.tree.map(
            lambda flag, leaf: leaf if flag else jnp.broadcast_to(leaf, (batch_size, *jnp.shape(leaf))),
            is_batched[1],
            state,
        )
        states = _run_tiles(advance, operands, is_batched[0], states, min(tile_size, batch_size))
        return states, jax.tree.map(lambda _: True, states)

    batchable = jax.custom_batching.custom_vmap(finish)
    batchable.def_vmap(run_batched)
    final_state: S = batchable(operands, state)
    return final_state


def _find_batch_axes(leaves: Sequence[Array]) -> tuple[AbstractMesh, tuple[Hashable, ...]]:
    """Return the mesh axes that divide the first axis of `leaves`. Types hide automatic ones, so all are used."""
    shardings = [jax.typeof(leaf).sharding for leaf in leaves]
    sharding = max(shardings, key=lambda sharding: (sharding.spec[0] is not None, not sharding.mesh.empty))
    mesh = sharding.mesh
    if (axes := sharding.spec[0]) is not None:
        return mesh, axes if isinstance(axes, tuple) else (axes,)
    is_divisible = len(leaves[0]) % math.prod(mesh.shape[axis] for axis in mesh.auto_axes) == 0
    return mesh, mesh.auto_axes if is_divisible and not mesh.manual_axes else ()


def batch_by_device[R](function: Callable[..., R], is_sequential: bool) -> Callable[..., R]:
    """Return `function` with a batching rule in which each device runs its own part of the batch independently."""
    batchable = jax.custom_batching.custom_vmap(function)

    @batchable.def_vmap
    def run_batched(_: int, is_batched: Sequence[Any], *args: Any) -> tuple[R, R]:
        leaves, structure = jax.tree.flatten(args)
        flags = jax.tree.leaves(is_batched)
        batched = {index: leaf for index, leaf in enumerate(leaves) if flags[index]}
        shared = {index: leaf for index, leaf in enumerate(leaves) if not flags[index]}

        def run_part(batched: dict[int, Array], shared: dict[int, Array]) -> R:
            def run_item(item: dict[int, Array]) -> R:
                arguments = jax.tree.unflatten(structure, jax.tree.leaves(item | shared))
                return (batchable if is_sequential else function)(*arguments)

            outputs: R = lax.map(run_item, batched) if is_sequential else jax.vmap(run_item)(batched)
            return outputs

        mesh, axes = _find_batch_axes(list(batched.values()))
        if axes:
            specs = (PartitionSpec(axes), PartitionSpec())
            run_part = jax.shard_map(run_part, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
        outputs = run_part(batched, shared)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return batchable
