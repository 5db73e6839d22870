"""Penalties of unfinished runs, without which no run on wide data would be pruned.

There every optimum has a large penalty, so any unpenalized objective exceeds the penalized objective of the best.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.collapse import can_collapse
from jaxem.em.iteration import EMState
from jaxem.em.run_result import RunResult
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant


class EarlyRanking(NamedTuple):
    min_penalty: Array  # an estimated lower bound of the run's final penalty
    next_index: Array  # the iteration after which the run pauses for its penalty


def needs_early_ranking(problem: Problem) -> bool:
    blocks = problem.layout.family_blocks
    return any(can_collapse(block) and len(block.columns) >= tuning.MIN_EARLY_RANKING_COLUMNS for block in blocks)


def init_early_ranking(problem: Problem) -> EarlyRanking:
    """Return the ranking of a run that never pauses for it."""
    return EarlyRanking(create_constant(0, problem.dtype), create_constant(np.iinfo(np.int32).max, np.int32))


def begin_early_ranking(problem: Problem, best: RunResult) -> EarlyRanking:
    """Rank a run early only if the penalty of the `best` one is too large to be that of a few chance clusters."""
    is_penalty_large = best.objective - best.penalized_objective > tuning.EARLY_RANKING_PENALTY * problem.total_weight
    unused = init_early_ranking(problem)
    return unused._replace(next_index=jnp.where(is_penalty_large, tuning.MIN_PRUNING_ITERATIONS - 1, unused.next_index))


def update_early_ranking(problem: Problem, ranking: EarlyRanking, state: EMState, penalty: Array) -> EarlyRanking:
    """Record the `penalty` at `next_index`. It is not stationary, so its later change is linear in the distance.

    A run that may end close to the best is not pruned for its penalty, since it can lengthen the search or seed a move.
    """
    distance = state.iterate.measure_step(state.iterate.residual) * state.termination.error_amplification
    max_change = tuning.MAX_PENALTY_SLOPE * problem.total_weight * distance
    margin = max_change + tuning.DECISIVE_OBJECTIVE_GAP * problem.weight_unit
    return EarlyRanking(jnp.fmax(penalty - margin, 0), 2 * ranking.next_index)
