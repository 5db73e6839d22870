"""`FitRecord`: the solver's report of the best run."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.data.weights import is_total_weight_too_small
from jaxem.em.collapse import CollapseReport, assemble_collapse_mask, report_collapse
from jaxem.em.driver import Driver
from jaxem.em.identification import has_empty_component, is_identified
from jaxem.em.multistart import MultistartState
from jaxem.em.run_result import RunResult
from jaxem.model.boundaries import get_boundary_mask
from jaxem.model.named_params import to_named_params
from jaxem.model.params import BlockParams, Coordinates, NamedParams
from jaxem.model.permutation import compute_canonical_order, permute_components
from jaxem.model.problem import Problem
from jaxem.model.statistics import FitStatistics, compute_fit_statistics
from jaxem.numerics.pytree import tree_where
from jaxem.status import Status


class DifferentiableOutputs(NamedTuple):
    named_params: NamedParams
    log_likelihood: Array
    objective: Array
    entropy: Array
    log_certainty: Array
    n_observations: Array


class FitRecord(NamedTuple):
    """Its fields, besides `collapse`, are those of `Result`. `history` has a leading axis of iterations."""

    outputs: DifferentiableOutputs
    status: Array
    identified: Array
    on_boundary: Array
    n_iter: Array
    n_starts: Array
    n_starts_at_best: Array
    n_parameters: Array
    collapse: CollapseReport
    history: DifferentiableOutputs | None = None


def compute_outputs(problem: Problem, params: BlockParams, statistics: FitStatistics) -> DifferentiableOutputs:
    is_too_small = is_total_weight_too_small(statistics.total_weight, statistics.unit_count, jnp)
    return DifferentiableOutputs(
        named_params=to_named_params(problem.layout, params, statistics.mixing_weight_sums / statistics.total_weight),
        log_likelihood=statistics.log_likelihood,
        objective=statistics.log_likelihood + problem.layout.compute_log_prior(params),
        entropy=statistics.entropy,
        log_certainty=statistics.log_certainty,
        n_observations=jnp.where(is_too_small, np.nan, statistics.total_weight),
    )


def compute_reported_order(problem: Problem, best: RunResult, init: NamedParams | None) -> Array | None:
    """Return the canonical order of the best run's components, or None to keep the order of `init`."""
    if init is not None or problem.layout.k == 1:
        return None
    return compute_canonical_order(problem, problem.from_coordinates(best.coordinates), best.diagnostics.weight_sums)


def decode_in_order(problem: Problem, coordinates: Coordinates, order: Array | None) -> BlockParams:
    params = problem.from_coordinates(coordinates)
    return params if order is None else permute_components(problem.layout, params, order)


def _decode_best(problem: Problem, best: RunResult, init: NamedParams | None) -> tuple[BlockParams, Array]:
    order = compute_reported_order(problem, best, init)
    params = decode_in_order(problem, best.coordinates, order)
    is_collapsed = assemble_collapse_mask(problem, best.diagnostics)
    return params, is_collapsed if order is None else is_collapsed[order]


def _build_record(
    problem: Problem,
    state: MultistartState,
    init: NamedParams | None,
    params: BlockParams,
    is_collapsed: Array,
    statistics: FitStatistics,
) -> FitRecord:
    best = state.best
    outputs = compute_outputs(problem, params, statistics)
    status = jnp.where(jnp.isfinite(outputs.objective), best.status, np.int32(Status.NONFINITE))
    is_degenerate = is_collapsed.any() & (status != Status.NONFINITE)
    if init is not None:  # a search has tried to use an empty component without gain; a single start has not
        is_degenerate |= (status == Status.CONVERGED) & has_empty_component(problem, statistics)
    status = jnp.where(is_degenerate, np.int32(Status.DEGENERATE), status)
    is_regular = (status == Status.CONVERGED) | (status == Status.MAX_ITER)
    is_on_boundary = get_boundary_mask(problem.layout, best.coordinates, best.coordinate_scale)
    return FitRecord(
        outputs=outputs,
        status=status,
        identified=is_regular & ~best.diagnostics.is_singular & is_identified(problem, params, statistics),
        on_boundary=is_regular & problem.layout.mask_spare_coordinates(is_on_boundary).any(),
        n_iter=best.iteration_count,
        n_starts=state.start_count,
        n_starts_at_best=state.best_hit_count,
        n_parameters=jnp.asarray(problem.layout.active_parameter_count, np.int32),
        collapse=report_collapse(problem, params, statistics, is_collapsed, best.status),
    )


def finalize_solution(problem: Problem, state: MultistartState, init: NamedParams | None, driver: Driver) -> FitRecord:
    """Order the components of the best run, evaluate it on all rows, and assess its status and identification."""
    params, is_collapsed = driver.call_minor_stage(_decode_best, problem, state.best, init)
    statistics = driver.sum_over_rows(compute_fit_statistics, problem, params)
    return driver.call_minor_stage(_build_record, problem, state, init, params, is_collapsed, statistics)


def mask_invalid_record(record: FitRecord, is_valid: Array) -> FitRecord:
    """Replace the record of invalid data by NaN and 0, with status `INVALID_DATA`."""
    blank: FitRecord = jax.tree.map(
        lambda leaf: np.full((), np.nan if leaf.dtype.kind == "f" else 0, leaf.dtype), record
    )
    blank = blank._replace(status=jnp.asarray(Status.INVALID_DATA, np.int32), n_parameters=record.n_parameters)
    return tree_where(is_valid, record, blank)
