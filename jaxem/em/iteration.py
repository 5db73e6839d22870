"""One run of accelerated EM, from a start to its termination."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.acceleration import (
    AccelerationState,
    Correction,
    compute_boundary_escape,
    init_acceleration,
    update_acceleration,
)
from jaxem.em.acceptance import Iterate, Transition, assess_candidate
from jaxem.em.driver import Driver
from jaxem.em.e_step import EStepStatistics, run_e_step
from jaxem.em.m_step import init_evaluation, run_m_step
from jaxem.em.options import SolverOptions
from jaxem.em.preconditioning import Preconditioner
from jaxem.em.termination import (
    RUNNING,
    TerminationState,
    compute_resolution,
    has_converged,
    init_termination,
    select_status,
    should_prune,
    update_termination,
)
from jaxem.model.boundaries import get_reflection_mask, project_coordinates
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant, get_namespace
from jaxem.numerics.pytree import tree_where
from jaxem.status import Status


class EMState(NamedTuple):
    candidate: Coordinates  # evaluated by the next iteration
    is_extrapolated: Array  # `candidate` is not a plain EM step
    iterate: Iterate  # the last accepted candidate
    acceleration: AccelerationState
    termination: TerminationState
    status: Array
    history: Array | None  # (length, size): `iterate` after each iteration


def init_em_state(
    problem: Problem, start: Coordinates, is_active: Array | bool = True, history_length: int = 0
) -> EMState:
    """Return the state before the first iteration. A run that is not active takes no iteration."""
    return EMState(
        candidate=start,
        is_extrapolated=create_constant(False, bool),
        iterate=Iterate(start, init_evaluation(problem, start)),
        acceleration=init_acceleration(problem.layout, problem.dtype),
        termination=init_termination(problem.dtype),
        status=get_namespace(is_active).where(is_active, np.int32(RUNNING), np.int32(Status.NONFINITE)),
        history=jnp.broadcast_to(start, (history_length, len(start))) if history_length else None,
    )


def _compute_next_candidate(problem: Problem, transition: Transition, correction: Correction) -> Coordinates:
    layout = problem.layout
    current = transition.current
    candidate = project_coordinates(layout, current.evaluation.next_iterate + correction.step)
    is_modified = correction.is_used
    if not layout.has_closed_form:
        rejected_step = transition.candidate.coordinates - current.coordinates
        shortened = current.coordinates + tuning.NEWTON_BACKTRACKING_FACTOR * rejected_step
        is_shortened = ~(transition.is_accepted | transition.is_extrapolated)
        candidate = jnp.where(is_shortened, shortened, candidate)
        is_modified |= is_shortened
    projected = problem.enforce_structure(candidate, current.evaluation.diagnostics.weight_sums)
    # A plain step satisfies the structure, and a projection would only add rounding error to it.
    return candidate if projected is candidate else jnp.where(is_modified, projected, candidate)


def update_em_state(
    problem: Problem, options: SolverOptions, state: EMState, statistics: EStepStatistics, incumbent_objective: Array
) -> EMState:
    """Complete the iteration whose E-step at `state.candidate` gave `statistics`."""
    layout = problem.layout
    iteration_index = state.termination.iteration_count
    candidate = Iterate(state.candidate, run_m_step(problem, state.candidate, statistics))
    transition = assess_candidate(problem, state.iterate, candidate, state.is_extrapolated, iteration_index == 0)
    acceleration, extrapolation = update_acceleration(layout, state.acceleration, transition, options.accelerate)
    resolution = compute_resolution(layout, transition.current)
    termination = update_termination(state.termination, transition, resolution)
    correction = extrapolation.correction
    is_converged = has_converged(termination, transition, resolution, options.tol, problem.total_weight)
    if get_reflection_mask(layout).any():  # a boundary is a fixed point even where it is not a maximum
        escape = compute_boundary_escape(layout, transition.current)
        correction = tree_where(
            is_converged & escape.is_used & options.accelerate & transition.is_accepted, escape, correction
        )
        is_converged &= ~escape.is_used | (termination.stall_count >= tuning.MAX_BOUNDARY_STALL_ITERATIONS)
    is_pruned = should_prune(termination, transition, extrapolation, incumbent_objective, problem)
    history = state.history
    if history is not None:
        history = lax.dynamic_update_index_in_dim(history, transition.current.coordinates, iteration_index, 0)
    return EMState(
        candidate=_compute_next_candidate(problem, transition, correction),
        is_extrapolated=correction.is_used,
        iterate=transition.current,
        acceleration=acceleration,
        termination=termination,
        status=select_status(problem, options, termination, transition, is_converged, is_pruned),
        history=history,
    )


def run_em_loop(
    problem: Problem,
    options: SolverOptions,
    state: EMState,
    incumbent_objective: Array,
    driver: Driver,
    pause_index: Array | None = None,
) -> EMState:
    """Iterate until the run terminates, or reaches iteration `pause_index`.

    It is pruned once it cannot beat `incumbent_objective`.
    """
    sample_driver = driver.get_sample_driver()
    preconditioner = Preconditioner(problem, sample_driver) if sample_driver else None

    def is_running(state: EMState) -> Array:
        is_unfinished = state.status == RUNNING
        return (
            is_unfinished if pause_index is None else is_unfinished & (state.termination.iteration_count < pause_index)
        )

    def run_iteration(operands: tuple[Problem, SolverOptions, Array], state: EMState) -> EMState:
        problem, options, incumbent_objective = operands
        statistics = driver.sum_over_rows(run_e_step, problem, state.candidate)
        state = driver.call_stage(update_em_state, problem, options, state, statistics, incumbent_objective)
        if preconditioner and state.status == RUNNING and state.is_extrapolated:
            candidate = preconditioner.extend_candidate(
                state.candidate, state.iterate, state.acceleration, state.termination
            )
            return state._replace(candidate=candidate)
        return state

    operands = (problem, options, incumbent_objective)
    return driver.run_iterations(is_running, run_iteration, operands, state)


def get_final_iterate(layout: ParameterLayout, state: EMState) -> tuple[Coordinates, Array]:
    """Return the coordinates to report, and the number of steps that led to them."""
    iteration_count = state.termination.iteration_count
    if not layout.has_closed_form:
        return state.iterate.coordinates, jnp.maximum(iteration_count - 1, 0)
    has_failed = state.status == Status.NONFINITE
    # An extrapolation is compared with the iterate and not with its image, so reporting the image here could let a
    # larger max_iter give a lower objective.
    is_extrapolation_pending = (state.status == Status.MAX_ITER) & state.is_extrapolated
    next_iterate = state.iterate.evaluation.next_iterate
    return jnp.where(has_failed | is_extrapolation_pending, state.iterate.coordinates, next_iterate), iteration_count
