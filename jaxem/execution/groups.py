"""One compiled function over groups of any sizes, for `fit_many`, the bootstraps and the methods of a batch."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.groups import GroupIndex
from jaxem.data.padding import pad_rows, round_up_size
from jaxem.device import get_device_policy
from jaxem.execution.compilation import choose_optimization, compile_program, run_eagerly
from jaxem.execution.context import select_device_context
from jaxem.execution.mesh import to_auto_mesh
from jaxem.execution.progress import track_progress
from jaxem.execution.threads import map_in_threads
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import index_tree


class GroupTask[G, R](NamedTuple):
    """A function of one group, with its arguments.

    Attributes
    ----------
    function
        Takes `(static_args, shared_args, the group's part of group_args, the group's rows)`. It returns a pytree for
        the group, and a pytree with rows on the last axis.
    group_args
        A pytree with a leading axis of groups.
    relative_cost
        The work for one row, relative to that of a fit.
    """

    function: Callable[[Any, Any, Any, EncodedData], tuple[G, R]]
    static_args: Hashable
    shared_args: object
    group_args: object
    relative_cost: int = 1


class _Batch(NamedTuple):
    """Groups for one compiled call, whose arguments are padded to (batch_size, row_count)."""

    groups: HostArray
    batch_size: int
    row_count: int


class _BatchOutputs[G, R](NamedTuple):
    groups: HostArray
    row_indices: HostArray  # of the real rows, in the table
    is_real: HostArray  # (batch_size, row_count)
    group_outputs: G
    row_outputs: R


def _partition_by_size(sizes: HostArray) -> Iterator[tuple[int, HostArray]]:
    """Yield padded sizes, largest first and at least a factor of 2 apart, each with its groups."""
    remaining = np.argsort(-sizes, kind="stable")
    while len(remaining):
        remaining_sizes = sizes[remaining]
        padded_size = round_up_size(int(remaining_sizes[0]))
        padding = padded_size - remaining_sizes
        is_small_padding = (padding < remaining_sizes) | (padding <= tuning.NEGLIGIBLE_PADDING_ROWS)
        count = max(int((is_small_padding | (np.cumsum(padding) <= tuning.MAX_PADDING_ROWS)).sum()), 1)
        yield padded_size, remaining[:count]
        remaining = remaining[count:]


def _plan_batches(sizes: HostArray, cost_per_row: int, device_count: int) -> Iterator[_Batch]:
    policy = get_device_policy()
    for row_count, groups in _partition_by_size(sizes):
        batch_size = max(policy.batch_elements // (row_count * cost_per_row), 1)
        if not policy.is_cpu:  # a CPU skips padding groups one by one, but a tile holds them
            batch_size = min(batch_size, round_up_size(len(groups)))
        elif len(groups) >= tuning.MIN_BATCHES_FOR_LONG_CALLS * max(batch_size, tuning.MIN_LONG_CALL_GROUPS):
            batch_size *= tuning.LONG_CALL_RATIO
        batch_size *= device_count
        for start in range(0, len(groups), batch_size):
            yield _Batch(groups[start : start + batch_size], batch_size, row_count)


def _map_batch[O](function: Callable[..., O], static_args: Hashable, mesh: Mesh | None, *args: object) -> O:
    batched = jax.vmap(functools.partial(function, static_args), (None, 0, 0))
    if mesh is not None:
        by_group = PartitionSpec(mesh.axis_names)
        in_specs = (PartitionSpec(), by_group, by_group)
        batched = jax.shard_map(batched, mesh=mesh, in_specs=in_specs, out_specs=by_group, check_vma=False)
    return batched(*args)


def _run_batch[G, R](
    task: GroupTask[G, R], rows: EncodedData, groups: GroupIndex, mesh: Mesh | None, batch: _Batch
) -> _BatchOutputs[G, R]:
    padded_groups = np.resize(batch.groups, batch.batch_size)
    offsets = np.arange(batch.row_count)
    is_real = (offsets < groups.sizes[padded_groups, None]) & (np.arange(batch.batch_size) < len(batch.groups))[:, None]
    row_indices = groups.convert_sorted_rows(np.where(is_real, groups.starts[padded_groups, None] + offsets, 0))
    batch_rows = rows.map_fields(lambda values: np.moveaxis(np.asarray(values)[..., row_indices], -2, 0))
    batch_rows = batch_rows.replace_fields(sample_weight=np.where(is_real, batch_rows.sample_weight, 0))
    optimization = choose_optimization(
        batch.row_count, len(rows.y) ** 2 * task.relative_cost, rows.dtype, has_short_sums=not rows.has_subjects
    )
    program = functools.partial(
        compile_program(_map_batch, 3, mesh, optimization), task.function, task.static_args, mesh
    )
    outputs = run_eagerly(program, task.shared_args, index_tree(task.group_args, padded_groups), batch_rows)
    return _BatchOutputs(batch.groups, row_indices[is_real], is_real, *outputs)


def _allocate_outputs[G, R](first: _BatchOutputs[G, R], group_count: int, row_count: int) -> tuple[G, R]:
    return (
        jax.tree.map(lambda leaf: np.empty((group_count, *leaf.shape[1:]), leaf.dtype), first.group_outputs),
        jax.tree.map(lambda leaf: np.empty((row_count, *leaf.shape[1:-1]), leaf.dtype), first.row_outputs),
    )


def _store_outputs[G, R](batch: _BatchOutputs[G, R], group_outputs: G, row_outputs: R) -> None:
    for target, values in zip(jax.tree.leaves(group_outputs), jax.tree.leaves(batch.group_outputs), strict=True):
        target[batch.groups] = values[: len(batch.groups)]
    for target, values in zip(jax.tree.leaves(row_outputs), jax.tree.leaves(batch.row_outputs), strict=True):
        target[batch.row_indices] = np.moveaxis(values, -1, 1)[batch.is_real]


def map_groups[G, R](
    task: GroupTask[G, R],
    rows: EncodedData,
    groups: GroupIndex,
    *,
    mesh: Mesh | None = None,
    progress: bool = True,
    progress_unit: str = "group",
) -> tuple[G, R]:
    """Run `task` on every group. Return the outputs with a leading axis of groups, and with one of the table's rows."""
    mesh = None if mesh is None else to_auto_mesh(mesh)
    row_count = rows.row_count
    rows = rows if row_count else pad_rows(rows, 1)  # padding copies row 0
    batches = _plan_batches(groups.sizes, len(rows.y) * task.relative_cost, 1 if mesh is None else mesh.size)
    run_batch = functools.partial(_run_batch, task, rows, groups, mesh)
    thread_count = None if mesh is None else 1  # processes that share a mesh must issue their calls in one order
    outputs = None
    placement = select_device_context(int(groups.sizes.sum()) * len(rows.y) * task.relative_cost)
    with (
        nullcontext() if mesh is not None else placement,
        track_progress(progress, groups.group_count, progress_unit) as progress_bar,
    ):
        for batch in map_in_threads(run_batch, batches, thread_count):
            outputs = outputs or _allocate_outputs(batch, groups.group_count, row_count)
            _store_outputs(batch, *outputs)
            progress_bar.update(len(batch.groups))
    if outputs is None:
        raise ValueError("the data have no groups")
    return outputs
