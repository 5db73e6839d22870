"""The perturbation test of identification.

EM from a perturbed optimum returns to it if it is a strict maximum. On a ridge, it ends displaced by the projection of
the perturbation on the ridge, with the same objective.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.options import SolverOptions
from jaxem.em.run_result import RunResult
from jaxem.model.boundaries import project_coordinates
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant, divide_safely
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.pytree import tree_where
from jaxem.numerics.random import generate_uniform, hash_seed


class PerturbationState(NamedTuple):
    is_pending: Array  # the next run starts from the perturbed optimum
    run_count: Array
    direction: Array  # in coordinate scales, with elements in [-1/2, 1/2]; zeros stand for a random one


def init_perturbation(problem: Problem) -> PerturbationState:
    return PerturbationState(
        create_constant(False, bool),
        create_constant(0, np.int32),
        create_constant(0, problem.dtype, problem.layout.size),
    )


def perturb_optimum(problem: Problem, options: SolverOptions, state: PerturbationState, best: RunResult) -> Coordinates:
    random_direction = generate_uniform(hash_seed(options.seed), np.arange(problem.layout.size), problem.dtype) - 0.5
    direction = jnp.where(state.direction.any(), state.direction, random_direction)
    step = tuning.PERTURBATION_RANGE * problem.layout.mask_spare_coordinates(direction) * best.coordinate_scale
    perturbed = best.coordinates + jnp.where(problem.layout.get_unfixed_mask(), step, 0)
    perturbed = problem.enforce_structure(perturbed, best.diagnostics.weight_sums, includes_linear=True)
    return project_coordinates(problem.layout, perturbed)


def _compute_displacement(problem: Problem, best: RunResult, run: RunResult) -> Array:
    # Decoding and encoding removes differences that leave the parameters unchanged, such as the norm of a simplex.
    before, after = (problem.to_coordinates(problem.from_coordinates(each.coordinates)) for each in (best, run))
    return problem.layout.mask_spare_coordinates((after - before) / best.coordinate_scale)


def update_perturbation(
    problem: Problem,
    options: SolverOptions,
    state: PerturbationState,
    best: RunResult,
    run: RunResult,
    rounding_error: Array,
) -> tuple[PerturbationState, RunResult]:
    """Compare the perturbed `run` with `best`, and return `best` marked as singular if they lie on a ridge.

    Two outcomes need another run. A small displacement may come from a direction nearly orthogonal to a ridge, so the
    next run is along that displacement. A slightly higher objective shows that `best` stopped short of the maximum,
    as it can beside a boundary, so `run` replaces it.
    """
    displacement = _compute_displacement(problem, best, run)
    distance = jnp.abs(displacement).max(initial=0)
    gain = run.objective - best.objective
    is_converged = run.is_regular
    is_level = is_converged & (jnp.abs(gain) < tuning.RIDGE_OBJECTIVE_ATOL * problem.weight_unit + rounding_error)
    is_displaced = is_level & (distance > tuning.MIN_RIDGE_DISTANCE_PER_TOL * options.tol)
    is_on_ridge = is_displaced & (distance > select_by_dtype(distance, tuning.MIN_RIDGE_DISTANCE))
    is_improved = is_converged & ~is_level & (gain > 0) & (gain < tuning.SAME_OPTIMUM_ATOL * problem.weight_unit)
    run_count = state.run_count + 1
    is_pending = ((is_displaced & ~is_on_ridge) | is_improved) & (run_count < tuning.MAX_PERTURBATION_RUNS)
    direction = jnp.where(is_displaced, 0.5 * divide_safely(displacement, distance), state.direction)
    best = tree_where(is_improved, run._replace(start=best.start, iteration_count=best.iteration_count), best)
    diagnostics = best.diagnostics._replace(is_singular=best.diagnostics.is_singular | is_on_ridge)
    return PerturbationState(is_pending, run_count, direction), best._replace(diagnostics=diagnostics)
