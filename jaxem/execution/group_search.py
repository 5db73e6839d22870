"""Fitting each of many groups: one model, or the related candidates of a selection."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.groups import GroupIndex
from jaxem.em.finalization import FitRecord
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import solve_rows
from jaxem.execution.candidates import Candidate
from jaxem.execution.groups import GroupTask, map_groups
from jaxem.execution.neighborhood import compare_nesting
from jaxem.model.assignments import get_by_path, list_family_assignments, nest_by_path
from jaxem.model.mixture import Mixture
from jaxem.model.params import NamedParams
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import index_tree
from jaxem.status import Status


def _fit_group(
    config: SolverConfig,
    shared_args: tuple[Mixture, SolverOptions, NamedParams | None],
    group_init: NamedParams | None,
    rows: EncodedData,
) -> tuple[FitRecord, None]:
    model, options, shared_init = shared_args
    return solve_rows(config, model, rows, options, group_init or shared_init), None


def fit_groups(
    config: SolverConfig,
    model: Mixture,
    options: SolverOptions,
    rows: EncodedData,
    groups: GroupIndex,
    shared_init: NamedParams | None = None,
    group_inits: NamedParams | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> FitRecord:
    """Fit an anonymous model. The record has a leading axis of groups."""
    task = GroupTask(_fit_group, config, (model, options, shared_init), group_inits)
    return map_groups(task, rows, groups, mesh=mesh, progress=progress)[0]


def _copy_last_component(named: NamedParams, source: Candidate, target: Candidate) -> NamedParams:
    """Convert padded parameters with a leading axis of groups to those of `target` that have the same density."""
    order = np.minimum(np.arange(target.padded.k), source.k - 1)
    factors = np.where(order == source.k - 1, 1 / (target.k - source.k + 1), 1)
    by_path = {}
    for assignment in list_family_assignments(target.padded, target.padded_layout.schema.y):
        parameters = assignment.factor.parameters
        values = get_by_path(named.params, assignment.path)
        by_path[assignment.path] = {
            name: each if parameters[name].tied else each[:, order] for name, each in values.items()
        }
    weights: Any = named.weights
    membership: Any = jax.tree.map(lambda each: each[:, order], named.membership)
    if membership:
        membership["intercept"] += np.log(factors, dtype=weights.dtype)
    return NamedParams(
        (weights[:, order] * factors).astype(weights.dtype), nest_by_path(target.padded, by_path), membership
    )


def _replace_groups(record: FitRecord, indices: HostArray, replacement: FitRecord) -> None:
    replacement = replacement._replace(n_starts=record.n_starts[indices] + replacement.n_starts)
    is_converged = replacement.status == Status.CONVERGED
    for target, values in zip(jax.tree.leaves(record), jax.tree.leaves(replacement), strict=True):
        target[indices[is_converged]] = values[is_converged]


def search_groups(
    candidates: Sequence[Candidate],
    config: SolverConfig,
    options: SolverOptions,
    rows: EncodedData,
    groups: GroupIndex,
    show_progress: bool,
) -> list[FitRecord]:
    """Fit each candidate to each group. Where a smaller k has a higher likelihood, the larger k continues its fit."""
    is_nested, is_same_structure = compare_nesting(candidates)
    records: dict[int, FitRecord] = {}
    for index in sorted(range(len(candidates)), key=lambda index: candidates[index].k):
        candidate = candidates[index]
        record = fit_groups(config, candidate.padded, options, rows, groups, progress=show_progress)
        for source in reversed(records):
            if not (
                is_nested[source, index] and is_same_structure[source, index] and candidates[source].k < candidate.k
            ):
                continue
            gain = records[source].outputs.objective - record.outputs.objective
            is_lower = (records[source].status == Status.CONVERGED) & (gain > tuning.CRITERION_ATOL / 2)
            if len(indices := np.flatnonzero(is_lower)):
                named = index_tree(records[source].outputs.named_params, indices)
                inits = _copy_last_component(named, candidates[source], candidate)
                lower_groups = groups.select_groups(indices)
                continued = fit_groups(
                    config, candidate.padded, options, rows, lower_groups, group_inits=inits, progress=show_progress
                )
                _replace_groups(record, indices, continued)
        records[index] = record
    return [candidate.trim_record(records.pop(index)) for index, candidate in enumerate(candidates)]
