"""When a run stops: convergence, pruning, failure and the iteration limit."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.acceleration import Extrapolation
from jaxem.em.acceptance import Iterate, Transition
from jaxem.em.options import SolverOptions
from jaxem.model.layout import ParameterLayout
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray, DType, create_constant
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.status import Status

# Statuses of a run, besides those of `Status`.
RUNNING = -1
PRUNED = -2


class TerminationState(NamedTuple):
    """The progress of a run.

    Attributes
    ----------
    error_amplification
        An estimate of 1 / (1 - rate of convergence), by which the distance to the fixed point exceeds the residual.
    progress_objective
        The objective when `stall_count` was last 0.
    stall_count
        Iterations since the residual last reached a new minimum or the objective last increased.
    """

    error_amplification: Array
    min_residual_norm: Array
    progress_objective: Array
    stall_count: Array
    iteration_count: Array


def init_termination(dtype: DType) -> TerminationState:
    zero = create_constant(0, np.int32)
    return TerminationState(
        create_constant(1, dtype), create_constant(np.inf, dtype), create_constant(-np.inf, dtype), zero, zero
    )


def compute_resolution(layout: ParameterLayout, iterate: Iterate) -> Array:
    """Return the rounding error of each coordinate. That of a logarithm is at least the relative one of its value."""
    scale = iterate.evaluation.coordinate_scale
    floor = layout.build_vector(lambda block, name: block.constraints[name].is_logarithmic, scale.dtype)
    magnitude = jnp.abs(iterate.coordinates) + (jnp.maximum(scale, floor) if floor.any() else scale)
    return tuning.COORDINATE_ROUNDING_ULPS * get_epsilon(magnitude) * magnitude


def update_termination(state: TerminationState, transition: Transition, resolution: Array) -> TerminationState:
    """Record a transition. The error amplification is the largest secant ratio |dx| / |d residual| so far."""
    previous = transition.previous
    candidate = transition.candidate
    current = transition.current
    step_norm = current.measure_step(candidate.coordinates - previous.coordinates)
    rounding_norm = current.measure_step(resolution)
    ratio = step_norm / (current.measure_step(transition.residual_difference) + rounding_norm)
    amplification = state.error_amplification
    # Gains add up, since each step away from a saddle can gain less than the rounding error.
    objective = current.evaluation.objective
    has_improved = objective > state.progress_objective + transition.objective_tolerance + transition.collapse_error
    has_progressed = transition.is_accepted & ((transition.residual_norm < state.min_residual_norm) | has_improved)
    return TerminationState(
        error_amplification=jnp.where(transition.is_secant_valid, jnp.fmax(amplification, ratio), amplification),
        min_residual_norm=jnp.minimum(transition.residual_norm, state.min_residual_norm),
        progress_objective=jnp.where(has_progressed, objective, state.progress_objective),
        stall_count=jnp.where(has_progressed, 0, state.stall_count + 1),
        iteration_count=state.iteration_count + 1,
    )


def _are_scales_stable(transition: Transition) -> Array | bool:
    """Return whether no component narrowed. A collapse onto an oblique subspace takes steps too short to measure."""
    is_stable: Array | bool = True
    before = transition.previous.evaluation.diagnostics.widths
    after = transition.current.evaluation.diagnostics.widths
    for old, new in zip(before, after, strict=True):
        if old is not None and new is not None:
            is_narrower = new.values < old.values * select_by_dtype(new.values, tuning.MIN_STABLE_SCALE_RATIO)
            has_narrowed = (is_narrower & ~new.is_collapsed).any()
            is_stable = transition.is_accepted & ~has_narrowed & is_stable
    return is_stable


def has_converged(
    state: TerminationState, transition: Transition, resolution: Array, tol: AnyArray, total_weight: Array
) -> Array:
    """Test |residual| / (1 - rate) < tol, or that only rounding error remains.

    The change in the objective is not used: on a flat ridge it is small far from the optimum.
    """
    current = transition.current
    residual_norm = transition.residual_norm
    has_rate = state.iteration_count >= tuning.MIN_CONVERGENCE_ITERATIONS
    is_within_tol = has_rate & (residual_norm * state.error_amplification < tol)
    is_below_rounding = residual_norm <= current.measure_step(resolution)
    excess_norm = current.measure_step(jnp.maximum(jnp.abs(current.residual) - resolution, 0))
    at_machine_precision = is_below_rounding & (excess_norm < tuning.MAX_RESIDUAL_ABOVE_ROUNDING)
    is_gain_negligible = total_weight * residual_norm**2 < tuning.STALL_GAIN_RATIO * transition.objective_tolerance
    is_noise = is_below_rounding | (total_weight * residual_norm < transition.collapse_error)
    # A measurable residual without a measurable gain may be a plateau, which EM is slow to cross.
    is_plateau = ~is_noise & (residual_norm > tuning.MIN_PLATEAU_RESIDUAL)
    max_stall_count = jnp.where(is_plateau, tuning.MAX_PLATEAU_ITERATIONS, tuning.MAX_STALL_ITERATIONS)
    has_stalled = (state.stall_count >= max_stall_count) & (is_noise | is_gain_negligible)
    return ((is_within_tol | at_machine_precision) & _are_scales_stable(transition)) | has_stalled


def should_prune(
    state: TerminationState,
    transition: Transition,
    extrapolation: Extrapolation,
    incumbent_objective: Array,
    problem: Problem,
) -> Array:
    """Return whether the run cannot beat the incumbent. Its remaining gain is about n |residual| distance."""
    distance = jnp.maximum(transition.residual_norm * state.error_amplification, extrapolation.proposed_norm)
    max_gain = tuning.PRUNING_SAFETY_FACTOR * problem.total_weight * transition.residual_norm * distance
    upper_estimate = transition.current.evaluation.objective + max_gain
    is_reliable = transition.is_accepted & (state.iteration_count >= tuning.MIN_PRUNING_ITERATIONS)
    margin = tuning.OBJECTIVE_ATOL * problem.weight_unit + transition.objective_tolerance
    is_worse = upper_estimate < incumbent_objective + margin
    return is_reliable & ~extrapolation.is_reversed & is_worse


def select_status(
    problem: Problem,
    options: SolverOptions,
    state: TerminationState,
    transition: Transition,
    is_converged: Array,
    is_pruned: Array,
) -> Array:
    has_closed_form = problem.layout.has_closed_form
    # A nonfinite extrapolation or Newton step is only rejected.
    is_nonfinite = ~transition.is_finite & ~transition.is_extrapolated & (transition.is_first | has_closed_form)
    # The last iteration of a Newton run only verifies the step before it.
    reached_max_iter = state.iteration_count >= options.max_iter + (not has_closed_form)
    conditions = {
        Status.NONFINITE: is_nonfinite,
        Status.CONVERGED: is_converged & (options.tol > 0),
        PRUNED: is_pruned,
        Status.MAX_ITER: reached_max_iter,
    }
    return jnp.select(list(conditions.values()), [np.int32(status) for status in conditions], np.int32(RUNNING))
