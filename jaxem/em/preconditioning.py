"""Fewer passes over a long stream: its sample predicts the EM steps that would follow each pass.

Let g be the EM map on the sample, and r the residual on all rows at x. The step s = r + g(x + s) - g(x) leads to the
fixed point on all rows, up to the sampling error of the derivative of g. This is the coarse-grid correction of Brandt
(1977). It only proposes a candidate, which the next pass tests like any extrapolation.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.acceleration import AccelerationState
from jaxem.em.acceptance import Iterate
from jaxem.em.driver import Driver
from jaxem.em.e_step import EStepStatistics, run_e_step
from jaxem.em.m_step import run_m_step
from jaxem.em.termination import TerminationState
from jaxem.model.boundaries import project_coordinates
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.anderson import (
    AndersonState,
    count_secants,
    extrapolate_step,
    init_anderson,
    predict_residual,
    update_anderson,
)
from jaxem.numerics.arrays import create_constant
from jaxem.numerics.trust_region import TrustRegionState, clip_step


class _StepSolver(NamedTuple):
    """Anderson's iteration on x + s, which starts at x."""

    candidate: Coordinates
    offset: Array  # x + r - g(x)
    image: Coordinates  # of the previous candidate, under g plus `offset`
    residual: Array  # of the previous candidate
    anderson: AndersonState
    residual_ratio: Array  # |residual| / |r|
    is_first: Array


def _update_solver(
    problem: Problem, iterate: Iterate, secants: AndersonState, solver: _StepSolver, statistics: EStepStatistics
) -> tuple[_StepSolver, Array]:
    """Return the next state, and s - r. Here r is the part of the residual that the `secants` do not explain."""
    norm_weights = iterate.evaluation.norm_weights
    target = predict_residual(secants, iterate.residual, norm_weights)
    is_first = solver.is_first
    image = run_m_step(problem, solver.candidate, statistics).next_iterate
    offset = jnp.where(is_first, iterate.coordinates + target - image, solver.offset)
    image += offset
    residual = image - solver.candidate
    memory = count_secants(problem.layout.n_parameters)
    anderson = update_anderson(solver.anderson, residual - solver.residual, image - solver.image, ~is_first, memory)
    candidate = project_coordinates(problem.layout, image + extrapolate_step(anderson, residual, norm_weights)[0])
    ratio = iterate.measure_step(residual) / iterate.measure_step(target)
    updated = _StepSolver(candidate, offset, image, residual, anderson, ratio, jnp.asarray(False))
    return updated, candidate - iterate.coordinates - target


def _init_solver(problem: Problem, iterate: Iterate) -> _StepSolver:
    dtype = problem.dtype
    zeros = create_constant(0, dtype, problem.layout.size)
    return _StepSolver(
        candidate=iterate.coordinates,
        offset=zeros,
        image=zeros,
        residual=zeros,
        anderson=init_anderson(problem.layout.size, problem.layout.n_parameters, dtype),
        residual_ratio=create_constant(1, dtype),
        is_first=create_constant(True, bool),
    )


def _add_step(
    problem: Problem, candidate: Coordinates, step: Array, iterate: Iterate, trust_region: TrustRegionState
) -> Coordinates:
    _, step = clip_step(trust_region, step, iterate.measure_step(step))
    candidate = project_coordinates(problem.layout, candidate + problem.layout.mask_spare_coordinates(step))
    return problem.enforce_structure(candidate, iterate.evaluation.diagnostics.weight_sums)


class Preconditioner:
    """Extends the extrapolations of one run, on the host, until it first fails to solve for a step.

    The sample then has a direction in which EM is so slow that sampling error decides the length of the step.
    """

    def __init__(self, problem: Problem, sample_driver: Driver) -> None:
        self._problem = problem
        self._driver = sample_driver
        self._has_failed = False

    def extend_candidate(
        self, candidate: Coordinates, iterate: Iterate, acceleration: AccelerationState, termination: TerminationState
    ) -> Coordinates:
        """Add the predicted steps to Anderson's `candidate`, if EM converges slowly near `iterate`."""
        problem = self._problem
        driver = self._driver
        is_near = termination.min_residual_norm < tuning.MAX_PRECONDITIONED_RESIDUAL
        is_slow = termination.error_amplification > tuning.MIN_PRECONDITIONED_AMPLIFICATION
        if self._has_failed or not (is_near and is_slow):
            return candidate
        solver = _init_solver(problem, iterate)
        for _ in range(tuning.MAX_SAMPLE_ITERATIONS):
            statistics = driver.sum_over_rows(run_e_step, problem, solver.candidate)
            solver, step = driver.call_minor_stage(
                _update_solver, problem, iterate, acceleration.anderson, solver, statistics
            )
            if solver.residual_ratio < tuning.SAMPLE_RESIDUAL_RATIO:
                return driver.call_minor_stage(_add_step, problem, candidate, step, iterate, acceleration.trust_region)
        self._has_failed = True
        return candidate
