"""The parts of a cross-check that need no sampling."""

from typing import NamedTuple

from jaxem import tuning
from jaxem.api.cross_check.stationarity import Stationarity, measure_stationarity
from jaxem.api.options import FitOptions
from jaxem.api.refit import RefitInputs, rerun_multistart
from jaxem.bayesian.priors import collect_priors
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.execution.groups import map_groups
from jaxem.families.settings import Prior
from jaxem.model.named_params import Sites
from jaxem.numerics.arrays import AnyArray
from jaxem.results.operations import FittedModel, build_group_task
from jaxem.results.result import Result
from jaxem.results.standard_errors import compute_site_errors, get_fit_claims


class DeterministicChecks(NamedTuple):
    """Each has a leading axis of fits."""

    stationarity: Stationarity
    priors: dict[str, Prior]
    errors: Sites
    restart_results: Result


def _examine_fit(
    schema: Schema, fitted: FittedModel, _: None, rows: EncodedData
) -> tuple[tuple[Stationarity, dict[str, Prior]], tuple[()]]:
    problem, params = fitted.bind(schema, rows)
    return (measure_stationarity(problem, params), collect_priors(problem.layout, problem.scalings, params)), ()


def run_deterministic_checks(inputs: RefitInputs, seed: AnyArray) -> DeterministicChecks:
    result = inputs.result
    schema = inputs.anonymous_schema
    cost = tuning.DETERMINISTIC_CHECK_COST
    stationarity_task = build_group_task(_examine_fit, schema, inputs.fitted, None, cost)
    examined = map_groups(stationarity_task, inputs.rows, inputs.groups, progress=False)[0]
    errors_task = build_group_task(compute_site_errors, schema, inputs.fitted, get_fit_claims(result), cost)
    site_errors, _ = map_groups(errors_task, inputs.rows, inputs.groups, progress=False)
    start_count = 1 if result.k == 1 else min(tuning.RESTARTS_PER_COMPONENT * result.k, tuning.MAX_RESTARTS)
    restart_results = rerun_multistart(inputs, FitOptions(start_count, seed), cost)
    return DeterministicChecks(*inputs.restore_names((*examined, site_errors.errors)), restart_results)
