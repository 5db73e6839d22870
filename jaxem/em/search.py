"""The sources of starts: the default search, the user's `init`, and the optima of a sample."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.early_ranking import needs_early_ranking
from jaxem.em.initialization import convert_init
from jaxem.em.multistart import MultistartState
from jaxem.em.neighbors import NeighborQueue
from jaxem.em.options import SolverOptions
from jaxem.em.proposals import propose_start
from jaxem.em.ranking import compute_penalty
from jaxem.em.run_result import RunResult
from jaxem.em.sample import Sample
from jaxem.em.spacing import Spacings
from jaxem.model.boundaries import project_to_interior
from jaxem.model.params import Coordinates, NamedParams
from jaxem.model.problem import Problem


def _compute_start_budget(sample: Sample, options: SolverOptions, state: MultistartState) -> Array:
    """Return the number of starts. The search ends after a series of them that does not improve the best optimum.

    The series grows with the number of possible moves, with parameters that few rows determine, with each start that
    has found another good optimum, and with the penalty of the best, which may be a chance cluster.
    """
    problem = sample.problem
    layout = problem.layout
    k = problem.active_k
    move_count = tuning.STARTS_PER_PAIR * k * (k - 1) + math.log(len(problem.schema.y.names), 4)
    move_count += tuning.NEWTON_EXTRA_STARTS * (not layout.has_closed_form)
    penalty = jnp.nan_to_num(state.best.objective - state.best.penalized_objective) / problem.weight_unit
    penalty = jnp.where(state.best.diagnostics.collapse_count > 0, np.inf, penalty)
    rival_count = state.rival_count.astype(problem.dtype) + jnp.minimum(penalty, tuning.MAX_PENALTY_AS_RIVALS)
    distinct_count = (problem.units.row_weight > 0).sum().astype(problem.dtype)
    start_work = distinct_count * jnp.maximum(problem.active_parameter_count, 1)
    affordable_count = tuning.SEARCH_WORK / start_work
    max_length = jnp.clip(
        affordable_count, jnp.maximum(2 * k, tuning.MIN_AFFORDABLE_STARTS), tuning.MAX_STARTS_PER_COMPONENT * k
    )
    length = jnp.minimum(move_count * (1 + sample.overfit) * (1 + tuning.STARTS_PER_RIVAL * rival_count), max_length)
    length = jnp.minimum(length, jnp.maximum(tuning.MAX_SERIES_WORK / start_work, tuning.MIN_AFFORDABLE_STARTS))
    count = jnp.minimum(state.best_start_index + 1 + length, tuning.MAX_SERIES_COUNT * max_length)
    # After few iterations every move is an improvement, only because it continues the run before it.
    count = jnp.minimum(count, jnp.maximum(affordable_count, jnp.maximum(options.max_iter, 1).astype(problem.dtype)))
    # Rounding must not decide where the count is a whole number.
    return jnp.where(k > 1, jnp.ceil(count - tuning.TIE_BREAKING_NOISE), 1).astype(np.int32)


class SearchStarts(NamedTuple):
    """Fresh starts, moves of the best fit, and any starts from the fits of neighboring models."""

    sample: Sample
    spacings: Spacings
    empirical_log_density: Array
    neighbors: NeighborQueue | None = None

    def propose_start(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Coordinates:
        return propose_start(self.sample, self.empirical_log_density, options.seed, state, self.neighbors)

    def compute_penalty(self, problem: Problem, run: RunResult, is_needed: Array) -> Array:
        return compute_penalty(
            self.sample.problem, self.spacings, run.coordinates, run.diagnostics, problem.weight_unit, is_needed
        )

    def needs_early_ranking(self) -> bool:
        return needs_early_ranking(self.sample.problem)

    def count_starts(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Array:
        budget = jnp.minimum(_compute_start_budget(self.sample, options, state), options.max_starts)
        return jnp.where(options.n_starts > 0, options.n_starts, budget)

    def has_excluded_ridge(self) -> Array:
        """The optima of a subsample are too rough for the test, which then follows their refinement."""
        return ~self.sample.is_complete


class InitStart(NamedTuple):
    """The user's `init`."""

    init: NamedParams

    def propose_start(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Coordinates:
        return convert_init(problem, options, self.init)

    def compute_penalty(self, problem: Problem, run: RunResult, is_needed: Array) -> Array:
        return jnp.zeros_like(run.objective)

    def needs_early_ranking(self) -> bool:
        return False

    def count_starts(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Array:
        return jnp.ones((), np.int32)

    def has_excluded_ridge(self) -> bool:
        return False


class SampleOptima(NamedTuple):
    """The optima that a multistart found on a sample of the rows, best first."""

    search: SearchStarts
    sample_state: MultistartState
    max_count: int
    has_tested_ridge: Array | bool

    def propose_start(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Coordinates:
        best = self.sample_state.best
        top = self.sample_state.top_candidates
        # A nonfinite best run has no top candidate.
        ranked = top.coordinates[jnp.argsort(-top.objectives)].at[0].set(best.coordinates)
        margin = tuning.RESTART_BOUNDARY_MARGIN * best.coordinate_scale
        return project_to_interior(problem.layout, ranked[state.start_count], margin)

    def compute_penalty(self, problem: Problem, run: RunResult, is_needed: Array) -> Array:
        return self.search.compute_penalty(problem, run, is_needed)

    def needs_early_ranking(self) -> bool:
        return False

    def count_starts(self, problem: Problem, options: SolverOptions, state: MultistartState) -> Array:
        """Count the optima that are near enough to the best to overtake it on more rows."""
        max_gap = tuning.DECISIVE_OBJECTIVE_GAP + tuning.CANDIDATE_GAP_PER_PARAMETER * problem.active_parameter_count
        min_objective = self.sample_state.best.penalized_objective - max_gap * self.search.sample.problem.weight_unit
        return jnp.clip((self.sample_state.top_candidates.objectives > min_objective).sum(), 1, self.max_count)

    def has_excluded_ridge(self) -> Array:
        """More rows remove ridges and add none, so only a ridge on the sample needs the test on all rows."""
        best = self.sample_state.best
        return self.has_tested_ridge & best.is_regular & ~best.diagnostics.is_singular
