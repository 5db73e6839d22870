"""The loop over starts. Each run continues only while it may beat the best so far."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.acceptance import estimate_rounding_error
from jaxem.em.driver import Driver, PipelineDriver
from jaxem.em.early_ranking import EarlyRanking, begin_early_ranking, init_early_ranking, update_early_ranking
from jaxem.em.identification import needs_perturbation_test
from jaxem.em.iteration import EMState, init_em_state, run_em_loop
from jaxem.em.options import SolverOptions
from jaxem.em.perturbation import PerturbationState, init_perturbation, perturb_optimum, update_perturbation
from jaxem.em.run_result import RunResult, finalize_run, init_run_result
from jaxem.em.termination import PRUNED, RUNNING
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant
from jaxem.numerics.control import compute_if, run_branch
from jaxem.numerics.pytree import tree_where
from jaxem.status import Status


class TopCandidates(NamedTuple):
    """The best distinct optima, in no order. An unused entry has objective -inf."""

    coordinates: Array
    objectives: Array


class MultistartState(NamedTuple):
    best: RunResult
    top_candidates: TopCandidates
    runner_up: Coordinates  # the latest optimum that is close to the best in objective, or else the best
    rival_count: Array  # of starts that improved the best optimum, or ended at another good one
    start_count: Array
    best_hit_count: Array  # of starts that reached the best optimum
    best_start_index: Array  # the first of them
    is_running: Array
    perturbation: PerturbationState | None  # None if the model needs no such test


class StartSource(Protocol):
    """A pytree that supplies the starts of one multistart."""

    def propose_start(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Coordinates:
        """Return start number `state.start_count`."""

    def compute_penalty(self, problem: Problem, run: RunResult, is_needed: Array) -> Array:
        """Return what is subtracted from the objective of `run` to rank it, if that `is_needed`."""

    def needs_early_ranking(self) -> bool:
        """Return whether runs may pause for their penalty, so that they can be pruned."""

    def count_starts(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Array:
        """Return how many starts to run in all, given the results so far."""

    def has_excluded_ridge(self) -> Array | bool:
        """Return whether the starts have passed the perturbation test on a sample, so that it is not repeated."""


class _Run(NamedTuple):
    start: Coordinates
    em_state: EMState
    ranking: EarlyRanking | None  # None if the source needs none
    is_pending: Array  # it has begun and is not recorded


class Checkpoint(NamedTuple):
    """A multistart between two iterations. A fork of one stops when its run has ended, and does not record it."""

    state: MultistartState
    run: _Run | None  # the latest one; None where the loops never pause
    is_fork: Array

    @property
    def is_running(self) -> Array:
        if self.run is None:
            return self.state.is_running
        return self.state.is_running & ~(self.is_fork & self.run.is_pending & (self.run.em_state.status != RUNNING))


def init_multistart(problem: Problem, is_valid: Array) -> MultistartState:
    """Return the state before the first start. Invalid data get no run."""
    best = init_run_result(problem)
    count = tuning.TOP_CANDIDATE_COUNT
    zero = create_constant(0, np.int32)
    return MultistartState(
        best=best,
        top_candidates=TopCandidates(
            create_constant(0, problem.dtype, (count, problem.layout.size)),
            create_constant(-np.inf, problem.dtype, count),
        ),
        runner_up=best.coordinates,
        rival_count=zero,
        start_count=zero,
        best_hit_count=zero,
        best_start_index=zero,
        is_running=is_valid,
        perturbation=init_perturbation(problem) if needs_perturbation_test(problem) else None,
    )


def reopen_multistart(problem: Problem, state: MultistartState) -> MultistartState:
    """Let a finished multistart take further starts."""
    return state._replace(
        is_running=create_constant(True, bool), perturbation=state.perturbation and init_perturbation(problem)
    )


def _begin_run(
    problem: Problem, options: SolverOptions, source: StartSource, state: MultistartState, latest: _Run | None
) -> tuple[_Run, Array]:
    """Return the `latest` run if it is pending, or else the next; and the objective that it must be able to beat."""
    best = state.best
    is_resumed = jnp.asarray(False if latest is None else latest.is_pending)

    def create_run() -> _Run:
        # Under `vmap` both branches run, and a proposal's steps are skipped only if no state is running.
        start = source.propose_start(problem, options, state._replace(is_running=state.is_running & ~is_resumed))
        if state.perturbation is not None:
            perturbed = perturb_optimum(problem, options, state.perturbation, best)
            start = jnp.where(state.perturbation.is_pending, perturbed, start)
        ranking = begin_early_ranking(problem, best) if source.needs_early_ranking() else None
        return _Run(start, init_em_state(problem, start, state.is_running), ranking, state.is_running)

    run = create_run() if latest is None else run_branch(is_resumed, lambda: latest, create_run)
    objective = best.penalized_objective + run.ranking.min_penalty if run.ranking else best.penalized_objective
    if state.perturbation is None:
        return run, objective
    return run, jnp.where(state.perturbation.is_pending, -jnp.inf, objective)


def _update_top_candidates(top: TopCandidates, run: RunResult, tolerance: Array) -> TopCandidates:
    """Let a better run replace the candidate at its own optimum, or else the worst one."""
    is_same = jnp.abs(top.objectives - run.penalized_objective) < tolerance
    index = jnp.where(is_same.any(), jnp.argmax(is_same), jnp.argmin(top.objectives))
    is_replaced = (index == np.arange(len(is_same), dtype=np.int32)) & (run.penalized_objective > top.objectives)
    return TopCandidates(
        jnp.where(is_replaced[:, None], run.coordinates, top.coordinates),
        jnp.where(is_replaced, run.penalized_objective, top.objectives),
    )


def _is_better_run(run: RunResult, state: MultistartState, tolerance: Array) -> Array:
    """Prefer the earlier of two runs at one optimum, unless only the later one converged."""
    best = state.best
    is_first_to_converge = (run.status == Status.CONVERGED) & (best.status != Status.CONVERGED)
    margin = jnp.where(is_first_to_converge, -1, 0.5) * tolerance
    is_higher = (run.status != PRUNED) & (run.penalized_objective > best.penalized_objective + margin)
    is_first_finite = (best.status == Status.NONFINITE) & (run.status != Status.NONFINITE)
    return is_higher | (state.start_count == 0) | is_first_finite


def _record_start(state: MultistartState, run: RunResult, weight_unit: Array, rounding_error: Array) -> MultistartState:
    gap = jnp.abs(run.penalized_objective - state.best.penalized_objective)
    is_same_optimum = gap < tuning.SAME_OPTIMUM_ATOL * weight_unit + rounding_error
    is_better = _is_better_run(run, state, tuning.OBJECTIVE_ATOL * weight_unit + rounding_error)
    is_new_optimum = is_better & ~is_same_optimum
    is_runner_up = ~is_same_optimum & (gap < tuning.RUNNER_UP_GAP * weight_unit)
    is_rival = ~is_same_optimum & (is_better | (gap < tuning.DECISIVE_OBJECTIVE_GAP * weight_unit))
    hit_count = jnp.where(is_new_optimum, jnp.isfinite(run.penalized_objective), state.best_hit_count + is_same_optimum)
    return state._replace(
        best=tree_where(is_better, run, state.best),
        top_candidates=_update_top_candidates(
            state.top_candidates, run, tuning.DISTINCT_CANDIDATE_ATOL * weight_unit + rounding_error
        ),
        runner_up=jnp.where(is_better | is_runner_up, run.coordinates, state.runner_up),
        rival_count=state.rival_count + (is_rival & (state.start_count > 0)),
        start_count=state.start_count + 1,
        best_hit_count=hit_count.astype(np.int32),
        best_start_index=jnp.where(is_new_optimum, state.start_count, state.best_start_index),
    )


def _end_run(problem: Problem, options: SolverOptions, source: StartSource, checkpoint: Checkpoint) -> Checkpoint:
    """Record a finished run, and decide what runs next; or rank a run that has paused for that."""
    state, run, is_fork = checkpoint
    assert run
    start, em_state, ranking, is_pending = run
    has_ended = is_pending & (em_state.status != RUNNING) & ~is_fork
    needs_penalty = has_ended | (em_state.termination.iteration_count == ranking.next_index) if ranking else has_ended
    result = finalize_run(problem, start, em_state)
    penalty = source.compute_penalty(problem, result, needs_penalty)
    result = result._replace(penalized_objective=result.penalized_objective - penalty)
    state = compute_if(has_ended, lambda: _record_run(problem, options, source, state, result), state)
    ranking = ranking and tree_where(needs_penalty, update_early_ranking(problem, ranking, em_state, penalty), ranking)
    return Checkpoint(state, _Run(start, em_state, ranking, is_pending & ~has_ended), is_fork)


def _record_run(
    problem: Problem, options: SolverOptions, source: StartSource, state: MultistartState, run: RunResult
) -> MultistartState:
    rounding_error = 2 * estimate_rounding_error(run.objective, problem.total_weight)  # of a difference
    updated = _record_start(state, run, problem.weight_unit, rounding_error)
    has_more_starts = updated.start_count < source.count_starts(problem, options, updated)
    if state.perturbation is None:
        return updated._replace(is_running=has_more_starts)
    is_test_next = ~(has_more_starts | source.has_excluded_ridge()) & updated.best.is_regular
    is_test_next &= problem.layout.active_k > 1
    after_start = updated._replace(
        is_running=has_more_starts | is_test_next, perturbation=state.perturbation._replace(is_pending=is_test_next)
    )
    perturbation, best = update_perturbation(problem, options, state.perturbation, state.best, run, rounding_error)
    after_test = state._replace(best=best, is_running=perturbation.is_pending, perturbation=perturbation)
    return tree_where(state.perturbation.is_pending, after_test, after_start)


def advance_multistart(
    driver: Driver,
    operands: tuple[Problem, SolverOptions, StartSource],
    checkpoint: Checkpoint,
    iteration_budget: Array | None,
) -> tuple[Checkpoint, Array]:
    """The `Loops` of a multistart. Where it pauses has no effect on its result."""
    problem, options, source = operands

    def is_running(carry: tuple[Checkpoint, Array | None]) -> Array:
        current, budget = carry
        return current.is_running if budget is None else current.is_running & (budget > 0)

    def run_start(carry: tuple[Checkpoint, Array | None]) -> tuple[Checkpoint, Array | None]:
        current, budget = carry
        run, incumbent_objective = driver.call_minor_stage(_begin_run, *operands, current.state, current.run)
        budget_index = None if budget is None else run.em_state.termination.iteration_count + budget
        pause_index = run.ranking.next_index if run.ranking else budget_index
        if run.ranking and budget_index is not None:
            pause_index = jnp.minimum(run.ranking.next_index, budget_index)
        em_state = run_em_loop(problem, options, run.em_state, incumbent_objective, driver, pause_index)
        ended = driver.call_minor_stage(_end_run, *operands, current._replace(run=run._replace(em_state=em_state)))
        if budget_index is not None:
            budget = budget_index - em_state.termination.iteration_count - tuning.ITERATIONS_PER_PROPOSAL
        return ended._replace(run=current.run and ended.run), budget

    can_pause = iteration_budget is not None or source.needs_early_ranking()
    initial = checkpoint if can_pause else checkpoint._replace(run=None)
    final = driver.run_starts(is_running, run_start, (initial, iteration_budget))[0]
    return final._replace(run=final.run or checkpoint.run), final.is_running


def run_multistart(
    problem: Problem, options: SolverOptions, source: StartSource, state: MultistartState, driver: PipelineDriver
) -> MultistartState:
    """Run the starts of `source`, and then the perturbation test if it is needed."""
    zeros = create_constant(0, problem.dtype, problem.layout.size)
    idle_ranking = init_early_ranking(problem) if source.needs_early_ranking() else None
    idle_run = _Run(
        zeros, init_em_state(problem, zeros, is_active=False), idle_ranking, is_pending=create_constant(False, bool)
    )
    checkpoint = Checkpoint(state, idle_run, is_fork=create_constant(False, bool))
    return driver.run_loops(advance_multistart, (problem, options, source), checkpoint).state
