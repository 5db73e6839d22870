"""Collapse as a local event: a component on tied or isolated rows stops at a floor, and the others converge."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.families.parameters import Params, Statistics
from jaxem.families.protocols import HasWidthFloor, HasWidths
from jaxem.families.settings import Prior
from jaxem.families.support import REALS
from jaxem.families.view import BlockData, DataScaling
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import BlockParams
from jaxem.model.permutation import compute_reference_means
from jaxem.model.problem import Problem
from jaxem.model.statistics import FitStatistics
from jaxem.numerics.arrays import AnyArray, DType, HostArray, create_constant, divide_safely, get_namespace, is_tracer
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.status import Status


class Widths(NamedTuple):
    """Each has the shape (components, columns) of a family block."""

    values: Array
    is_collapsed: Array


class ComponentDiagnostics(NamedTuple):
    """What one iteration shows about the components."""

    weight_sums: Array  # (k,)
    widths: tuple[Widths | None, ...]  # for each family block; None if it cannot collapse
    is_singular: Array  # a Newton step found a direction that the data do not determine

    @property
    def collapse_count(self) -> Array | int:
        return sum(widths.is_collapsed.sum(dtype=np.int32) for widths in self.widths if widths)


class CollapseReport(NamedTuple):
    """Where a fit has collapsed, for its warning."""

    row_counts: Array  # (k, columns of y): the observed values, but at least 1, where collapsed; elsewhere 0
    means: Array  # (k, columns of y)
    has_converged: Array


def _reduce_masks(block: ParameterBlock, masks: list[HostArray]) -> HostArray:
    """Return (components, columns or 1): whether any of the parameter masks is set."""
    reduced = np.zeros((block.batch_shape[0], math.prod(block.batch_shape[1:])), bool)
    for mask in masks:
        reduced |= mask.reshape(*reduced.shape, -1).any(2)
    return reduced


def _list_scale_names(block: ParameterBlock) -> list[str]:
    return [name for name, parameter in block.parameters.items() if parameter.scale]


def get_collapsible_mask(block: ParameterBlock) -> HostArray:
    """Mark the components and columns whose scale is not fixed."""
    names = _list_scale_names(block)
    return ~_reduce_masks(block, [block.fixed_masks[name] for name in names]) & bool(names)


def can_collapse(block: ParameterBlock) -> bool:
    return bool(get_collapsible_mask(block).any())


def has_free_location_and_scale(block: FamilyBlock) -> AnyArray:
    """Mark the components and columns that can concentrate on any few rows."""
    masks = []
    for name in _list_scale_names(block):
        masks += [block.shared_masks[name], block.build_mask(name, lambda part: isinstance(part.setting, Prior))]
    for name in block.factor.find_parameters("location"):
        masks += [block.fixed_masks[name], block.shared_masks[name]]
    return get_collapsible_mask(block) & ~_reduce_masks(block, masks) & block.family.can_concentrate


def count_location_parameters(block: FamilyBlock, view: BlockData) -> AnyArray:
    """Return the rows that each column can fit exactly. In a full covariance it is regressed on the previous ones."""
    count = block.family.count_exact_fit_rows(view)
    counts = np.full(len(block.columns), count) if block.is_columnwise else np.arange(1, len(block.columns) + 1)
    minimum: AnyArray = get_namespace(count).minimum(counts, count).astype(view.y.dtype)
    return minimum


def may_collapse_on_subspace(block: FamilyBlock, view: BlockData) -> bool:
    """Return whether a component can fit several rows exactly, or whether traced values decide that."""
    count = block.family.count_exact_fit_rows(view)
    return is_tracer(count) or bool(count > 1)


def init_diagnostics(problem: Problem) -> ComponentDiagnostics:
    def init_widths(block: FamilyBlock) -> Widths:
        shape = (len(block.components), len(block.columns))
        return Widths(create_constant(1, problem.dtype, shape), create_constant(False, bool, shape))

    widths = tuple(init_widths(block) if can_collapse(block) else None for block in problem.layout.family_blocks)
    return ComponentDiagnostics(
        create_constant(0, problem.dtype, problem.layout.k), widths, create_constant(False, bool)
    )


def measure_widths(block: FamilyBlock, params: Params, statistics: Statistics, scaling: DataScaling) -> Widths:
    family = block.family
    if not isinstance(family, HasWidths):
        raise TypeError(f"{type(family).__name__} has a Parameter with scale=True, so it must define widths")
    values, is_collapsed = family.widths(params, statistics, scaling)
    is_collapsed = jnp.broadcast_to(is_collapsed.reshape(len(values), -1), values.shape)
    if not isinstance(family, HasWidthFloor):
        is_collapsed |= values < scaling.min_width
    return Widths(values, is_collapsed & get_collapsible_mask(block))


def _apply_width_floor(block: ParameterBlock, params: Params, scaling: DataScaling) -> Params:
    """Return the free parameters that the family's floor may change."""
    floored = block.factor.apply_width_floor(params, scaling) if isinstance(block.factor, HasWidthFloor) else {}
    return {name: values for name, values in floored.items() if name in block.free_names}


def contain_collapse(
    block: FamilyBlock, previous: Params, updated: Params, params: Params, widths: Widths, scaling: DataScaling
) -> Params:
    """Return the coordinates that replace those of an M-step, which went from `previous` to `updated`.

    `params` and `widths` are those of `updated`. Without a floor, a collapsed component and column keeps its previous
    coordinates, which cannot lower Q since Q is a sum over components and columns.
    """
    is_held = widths.is_collapsed if block.is_columnwise else widths.is_collapsed.any(1)
    held_names = set(updated)
    if isinstance(block.family, HasWidthFloor):  # only a shape parameter can still raise the likelihood without bound
        held_names -= {*_list_scale_names(block), *block.family.find_parameters("location")}
    held = {
        name: jnp.where(jnp.expand_dims(is_held, range(is_held.ndim, values.ndim)), previous[name], values)
        for name, values in updated.items()
        if name in held_names
    }
    floored = _apply_width_floor(block, params, scaling)
    return held | {name: block.constraints[name].to_coordinates(values) for name, values in floored.items()}


def estimate_collapse_error(problem: Problem, diagnostics: ComponentDiagnostics) -> Array | float:
    """Estimate the objective's rounding error from collapses onto a subspace, whose residuals are differences."""
    weight: Array | float = 0.0
    for (block, view), widths in zip(problem.iterate_family_data(), diagnostics.widths, strict=True):
        if widths and may_collapse_on_subspace(block, view):
            weight += (block.select_components(diagnostics.weight_sums) * (widths.is_collapsed.sum(1) > 1)).sum()
    return select_by_dtype(problem, tuning.COLLAPSED_DENSITY_ERROR) * weight


def _assemble_blocks(problem: Problem, values: list[Array | None], dtype: DType) -> Array:
    table = jnp.zeros((problem.layout.k, len(problem.schema.y.names)), dtype)
    for block, block_values in zip(problem.layout.family_blocks, values, strict=True):
        if block_values is None:
            continue
        is_whole = block_values.shape == table.shape and block.columns == tuple(sorted(block.columns))
        table = block_values if is_whole else table.at[np.ix_(block.components, block.columns)].set(block_values)
    return table


def assemble_collapse_mask(problem: Problem, diagnostics: ComponentDiagnostics) -> Array:
    """Return the (k, columns of y) mask of collapses."""
    masks = [widths and widths.is_collapsed for widths in diagnostics.widths]
    return _assemble_blocks(problem, masks, np.dtype(bool))


def report_collapse(
    problem: Problem, params: BlockParams, statistics: FitStatistics, is_collapsed: Array, status: Array
) -> CollapseReport:
    units = problem.units
    rows_per_weight = problem.rows_per_weight
    if units.has_subjects:
        rows_per_weight = divide_safely(problem.totals.row_count, units.row_weight.sum())
    means: list[Array | None] = []
    row_counts: list[Array | None] = []
    for (block, values, view), counts in zip(problem.iterate_families(params), statistics.observed_counts, strict=True):
        mean = compute_reference_means(block, values, view) if can_collapse(block) else None
        if mean is not None and block.family.support is REALS:  # rounding error must not pass for a tied value
            mean = jnp.where(jnp.abs(mean) < view.scaling.min_width, 0, mean)
        means.append(mean)
        row_counts.append(None if mean is None else jnp.broadcast_to(counts * rows_per_weight, mean.shape))
    collapsed_counts = jnp.where(is_collapsed, jnp.maximum(_assemble_blocks(problem, row_counts, problem.dtype), 1), 0)
    return CollapseReport(collapsed_counts, _assemble_blocks(problem, means, problem.dtype), status == Status.CONVERGED)
