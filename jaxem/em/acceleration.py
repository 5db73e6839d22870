"""Corrections to the plain EM step: Anderson extrapolation in a trust region, and escapes from a boundary."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.acceptance import Iterate, Transition
from jaxem.model.boundaries import compute_boundary_distance, get_reflection_mask
from jaxem.model.layout import ParameterLayout
from jaxem.numerics.anderson import (
    AndersonState,
    count_secants,
    extrapolate_step,
    init_anderson,
    restart_anderson,
    update_anderson,
)
from jaxem.numerics.arrays import AnyArray, DType
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.trust_region import TrustRegionState, clip_step, init_trust_region, update_trust_region


class AccelerationState(NamedTuple):
    anderson: AndersonState
    trust_region: TrustRegionState


class Correction(NamedTuple):
    step: Array  # added to the plain EM step; 0 unless `is_used`
    is_used: Array


class Extrapolation(NamedTuple):
    correction: Correction
    proposed_norm: Array  # before clipping; an estimate of the distance to the fixed point
    is_reversed: Array  # the fixed point is a saddle


def init_acceleration(layout: ParameterLayout, dtype: DType) -> AccelerationState:
    return AccelerationState(init_anderson(layout.size, layout.n_parameters, dtype), init_trust_region(dtype))


def update_acceleration(
    layout: ParameterLayout, state: AccelerationState, transition: Transition, is_enabled: AnyArray
) -> tuple[AccelerationState, Extrapolation]:
    """Learn from the transition, and extrapolate from the current iterate. After a rejection, the step is plain."""
    current = transition.current
    map_difference = transition.candidate.evaluation.next_iterate - transition.previous.evaluation.next_iterate
    memory = count_secants(layout.active_parameter_count)
    anderson = update_anderson(
        state.anderson, transition.residual_difference, map_difference, transition.is_secant_valid, memory
    )
    # Earlier secants would extrapolate a collapsed width below its floor.
    anderson = restart_anderson(anderson, transition.is_accepted & transition.changes_collapse)
    trust_region = update_trust_region(
        state.trust_region, transition.is_extrapolated, transition.is_accepted, min_radius=transition.residual_norm
    )
    step, is_reversed = extrapolate_step(anderson, current.residual, current.evaluation.norm_weights)
    step_norm = current.measure_step(step)
    trust_region, step = clip_step(trust_region, step, step_norm)
    is_used = transition.is_accepted & is_enabled & (step_norm > 0) & jnp.isfinite(step_norm)
    correction = Correction(layout.mask_spare_coordinates(jnp.where(is_used, step, 0)), is_used)
    return AccelerationState(anderson, trust_region), Extrapolation(correction, step_norm, is_reversed)


def compute_boundary_escape(layout: ParameterLayout, iterate: Iterate) -> Correction:
    """Double the distance of coordinates that EM moves away from a boundary by steps too short to register."""
    scale = iterate.evaluation.coordinate_scale
    before = jnp.abs(compute_boundary_distance(layout, iterate.coordinates))
    after = compute_boundary_distance(layout, iterate.evaluation.next_iterate)
    is_near = (before < tuning.BOUNDARY_ESCAPE_DISTANCE * scale) & get_reflection_mask(layout)
    is_leaving = layout.mask_spare_coordinates(is_near) & (
        jnp.abs(after) > select_by_dtype(after, tuning.MIN_BOUNDARY_GROWTH) * before
    )
    step = jnp.sign(after) * jnp.maximum(jnp.abs(after), tuning.MIN_BOUNDARY_ESCAPE_STEP * scale)
    return Correction(jnp.where(is_leaving, step, 0), is_leaving.any())
