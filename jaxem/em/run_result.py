"""`RunResult`: what the loop over starts keeps of a finished run."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.em.collapse import ComponentDiagnostics, init_diagnostics
from jaxem.em.iteration import EMState, get_final_iterate
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant
from jaxem.status import Status


class RunResult(NamedTuple):
    start: Coordinates
    coordinates: Coordinates
    objective: Array
    penalized_objective: Array  # ranks optima; -inf for a nonfinite run
    status: Array
    iteration_count: Array
    coordinate_scale: Array
    diagnostics: ComponentDiagnostics

    @property
    def is_regular(self) -> Array:
        """Whether the run converged without a collapse."""
        return (self.status == Status.CONVERGED) & (self.diagnostics.collapse_count == 0)


def init_run_result(problem: Problem) -> RunResult:
    """Return a placeholder that every run replaces."""
    zeros = create_constant(0, problem.dtype, problem.layout.size)
    lowest = create_constant(-np.inf, problem.dtype)
    return RunResult(
        start=zeros,
        coordinates=zeros,
        objective=lowest,
        penalized_objective=lowest,
        status=create_constant(Status.NONFINITE, np.int32),
        iteration_count=create_constant(0, np.int32),
        coordinate_scale=create_constant(1, problem.dtype, problem.layout.size),
        diagnostics=init_diagnostics(problem),
    )


def finalize_run(problem: Problem, start: Coordinates, state: EMState) -> RunResult:
    """Return the result of a run, without a penalty."""
    evaluation = state.iterate.evaluation
    coordinates, iteration_count = get_final_iterate(problem.layout, state)
    return RunResult(
        start=start,
        coordinates=coordinates,
        objective=evaluation.objective,
        penalized_objective=jnp.where(state.status == Status.NONFINITE, -jnp.inf, evaluation.objective),
        status=state.status,
        iteration_count=iteration_count,
        coordinate_scale=evaluation.coordinate_scale,
        diagnostics=evaluation.diagnostics,
    )
