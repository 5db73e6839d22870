"""The M-step, for every family and setting."""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.em.collapse import (
    ComponentDiagnostics,
    Widths,
    can_collapse,
    contain_collapse,
    init_diagnostics,
    measure_widths,
)
from jaxem.em.e_step import BlockStatistics, EStepStatistics
from jaxem.em.newton_update import compute_newton_update
from jaxem.families.domains import Transform, identity
from jaxem.families.parameters import Params
from jaxem.families.protocols import HasClosedFormUpdate, RatioUpdate
from jaxem.families.view import DataScaling
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import ByBlock, Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant
from jaxem.numerics.special import get_underflow_threshold


class EMEvaluation(NamedTuple):
    """The result of one E-step and M-step at an iterate.

    Attributes
    ----------
    objective
        At the iterate, up to terms without parameters.
    next_iterate
        The image of the iterate under the EM map.
    coordinate_scale
        The change in each coordinate that one row of its component can detect.
    norm_weights
        Convert a change of coordinates to its approximate length in the per-observation Fisher metric.
    """

    objective: Array
    next_iterate: Coordinates
    coordinate_scale: Array
    norm_weights: Array
    diagnostics: ComponentDiagnostics


class _BlockUpdate(NamedTuple):
    coordinates: Params
    coordinate_scales: Params
    norm_weights: Params
    widths: Widths | None
    is_singular: Array | bool


def init_evaluation(problem: Problem, start: Coordinates) -> EMEvaluation:
    """Return a placeholder with objective -inf, for the state before the first iteration."""
    ones = create_constant(1, problem.dtype, start.shape)
    return EMEvaluation(create_constant(-np.inf, problem.dtype), start, ones, ones, init_diagnostics(problem))


def _build_ratio_update(block: ParameterBlock, current_params: Params) -> RatioUpdate:
    def update_ratio(
        name: str, numerator: Array, denominator: Array, base: Array | float = 0, transform: Transform = identity
    ) -> Array:
        current = current_params[name]
        if name not in block.free_names or name in block.newton_names:
            return current
        numerator = block.sum_shared(name, numerator)
        denominator = block.sum_shared(name, denominator)
        has_data = denominator > get_underflow_threshold(denominator)
        value = jnp.where(has_data, transform(base + numerator / jnp.where(has_data, denominator, 1)), current)
        return jnp.where(block.fixed_masks[name], current, value) if block.fixed_masks[name].any() else value

    return update_ratio


def _update_block(
    block: ParameterBlock,
    coordinates: Params,
    params: Params,
    scaling: DataScaling,
    sums: BlockStatistics,
    component_weight_sums: Array,
    problem: Problem,
) -> _BlockUpdate:
    """Take the Newton step, and then the closed-form update given its result."""
    weight_sums = block.select_weight_sums(component_weight_sums, problem.total_weight)
    scales = block.compute_coordinate_scales(params, scaling)
    new_params = params
    new_coordinates: Params = {}
    is_singular: Array | bool = False
    if sums.derivatives is not None:
        new_coordinates, is_singular = compute_newton_update(
            block, coordinates, sums.derivatives, scales, weight_sums, scaling
        )
        new_params = block.from_coordinates(coordinates | new_coordinates, scaling)
    if block.free_names and isinstance(block.factor, HasClosedFormUpdate):
        update_ratio = _build_ratio_update(block, new_params)
        new_params = new_params | block.factor.update(params, sums.statistics, update_ratio, scaling)
    for name in block.free_names:
        if name not in block.newton_names:
            new_coordinates[name] = block.constraints[name].to_coordinates(new_params[name])
    widths = None
    if isinstance(block, FamilyBlock) and can_collapse(block):
        widths = measure_widths(block, new_params, sums.statistics, scaling)
        mask_spare = problem.layout.mask_spare_components
        widths = Widths(mask_spare(widths.values, 1), mask_spare(widths.is_collapsed))
        new_coordinates |= contain_collapse(block, coordinates, new_coordinates, new_params, widths, scaling)
    # A prior determines the parameters of a component without rows too.
    information = jnp.maximum(weight_sums, problem.weight_unit) if block.prior_slices else weight_sums
    sqrt_fraction = jnp.sqrt(information / problem.total_weight)
    norm_weights = {
        name: sqrt_fraction.reshape((-1,) + (1,) * (scale.ndim - 1)) / scale for name, scale in scales.items()
    }
    return _BlockUpdate(new_coordinates, scales, norm_weights, widths, is_singular)


def run_m_step(problem: Problem, coordinates: Coordinates, statistics: EStepStatistics) -> EMEvaluation:
    """Increase Q plus the log-prior in every block, from the statistics of the E-step at `coordinates`."""
    layout = problem.layout
    params = problem.from_coordinates(coordinates)
    blocks = zip(
        layout.blocks, layout.unravel_coordinates(coordinates), params, problem.scalings, statistics.blocks, strict=True
    )
    updates = ByBlock.collect(
        _update_block(*arguments, statistics.component_weight_sums, problem) for arguments in blocks
    )
    norm_weights = layout.ravel_coordinates((update.norm_weights for update in updates), problem.dtype)
    return EMEvaluation(
        objective=statistics.log_likelihood + layout.compute_log_prior(params),
        next_iterate=layout.ravel_coordinates((update.coordinates for update in updates), problem.dtype),
        coordinate_scale=layout.ravel_coordinates((update.coordinate_scales for update in updates), problem.dtype),
        norm_weights=layout.mask_spare_coordinates(norm_weights),
        diagnostics=ComponentDiagnostics(
            statistics.component_weight_sums,
            tuple(update.widths for update in updates.families),
            jnp.asarray(functools.reduce(operator.or_, (update.is_singular for update in updates))),
        ),
    )
