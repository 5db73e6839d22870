"""The path of the best run, recomputed from its start so that other runs store nothing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxem.em.driver import Driver
from jaxem.em.finalization import DifferentiableOutputs, compute_outputs, compute_reported_order, decode_in_order
from jaxem.em.iteration import get_final_iterate, init_em_state, run_em_loop
from jaxem.em.options import SolverOptions
from jaxem.em.run_result import RunResult
from jaxem.model.params import Coordinates, NamedParams
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_fit_statistics


@jax.tree_util.register_static
class HistoryLength(int):
    """A length that stays static as the argument of a stage."""


def compute_history(
    problem: Problem,
    options: SolverOptions,
    best: RunResult,
    init: NamedParams | None,
    length: HistoryLength,
    driver: Driver,
) -> DifferentiableOutputs:
    """Return `length` entries. Entry 0 is the start, and those from `best.iteration_count` on are the optimum."""
    count = int(length)
    options = options._replace(max_iter=jnp.maximum(best.iteration_count, 1))
    initial = init_em_state(problem, best.start, history_length=count)
    final = run_em_loop(problem, options, initial, jnp.asarray(-np.inf, problem.dtype), driver)
    assert final.history is not None
    last_index = jnp.minimum(get_final_iterate(problem.layout, final)[1], best.iteration_count)
    path = jnp.where(last_index <= np.arange(count, dtype=np.int32)[:, None], best.coordinates, final.history)
    order = compute_reported_order(problem, best, init)

    def build_entry(coordinates: Coordinates) -> DifferentiableOutputs:
        params = decode_in_order(problem, coordinates, order)
        return compute_outputs(problem, params, compute_fit_statistics(problem, params))

    history: DifferentiableOutputs = lax.map(build_entry, path)
    return history
