"""The pipeline of every fit: search for optima, refine them on all rows, and finalize the best."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.em.batching import batch_by_device, compute_tile_size
from jaxem.em.collapse import can_collapse
from jaxem.em.driver import PipelineDriver, TracedDriver
from jaxem.em.finalization import FitRecord, finalize_solution, mask_invalid_record
from jaxem.em.history import HistoryLength, compute_history
from jaxem.em.identification import needs_perturbation_test
from jaxem.em.misfit import estimate_empirical_log_density
from jaxem.em.multistart import MultistartState, init_multistart, run_multistart
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.sample import draw_sample, may_subsample, recognize_table
from jaxem.em.search import InitStart, SampleOptima, SearchStarts
from jaxem.em.spacing import measure_spacings, set_width_floors
from jaxem.model.coverage import compute_coverage, has_mixed_measures
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.params import NamedParams
from jaxem.model.problem import DataTotals, Problem, build_problem
from jaxem.model.violations import is_valid_dataset
from jaxem.numerics.arrays import create_constant, get_namespace, is_tracer
from jaxem.numerics.library_fusions import avoid_library_fusions
from jaxem.numerics.pytree import pytree, replace, static_field, tree_where

IS_VALID = create_constant(True, bool)


@pytree
class Dataset:
    """A model and rows in memory, not yet bound."""

    model: Mixture
    rows: EncodedData
    schema: Schema = static_field()
    shard_count: int = static_field(default=1)

    @functools.cached_property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(self.model, self.schema)


class PreparedSearch(NamedTuple):
    """The rows of a search. `problem` has the floors and the weight unit that follow from the sample."""

    problem: Problem
    starts: SearchStarts
    stream_totals: DataTotals | None = None  # if `problem` holds only a sample of a stream

    @property
    def whole_problem(self) -> Problem:
        """The problem whose sums over all rows a driver provides."""
        return replace(self.problem, totals=self.stream_totals) if self.stream_totals else self.problem

    def with_model(self, model: Mixture, layout: ParameterLayout) -> "PreparedSearch":
        """Bind the same rows to a model of the same pytree structure. The host reads only the shapes in `layout`."""
        bind = functools.partial(replace, model=model, layout=layout)
        sample = self.starts.sample._replace(problem=bind(self.starts.sample.problem))
        return self._replace(problem=bind(self.problem), starts=self.starts._replace(sample=sample))


def _bind_dataset(dataset: Dataset) -> Problem:
    return replace(build_problem(dataset.model, dataset.schema, dataset.rows), shard_count=dataset.shard_count)


def prepare_search(dataset: Dataset) -> PreparedSearch:
    problem = _bind_dataset(dataset)
    sample = draw_sample(problem)
    spacings = measure_spacings(sample.problem)
    sample = recognize_table(sample, spacings)
    sample = sample._replace(problem=set_width_floors(sample.problem, spacings))
    problem = replace(set_width_floors(problem, spacings), weight_unit=sample.data_weight_unit)
    return PreparedSearch(
        problem, SearchStarts(sample, spacings, estimate_empirical_log_density(sample.problem, spacings))
    )


def _prepare_single_start(dataset: Dataset) -> Problem:
    problem = _bind_dataset(dataset)
    return prepare_search(dataset).problem if any(map(can_collapse, problem.layout.family_blocks)) else problem


def _raise_tol(options: SolverOptions, min_tol: float, condition: Array | bool = True) -> SolverOptions:
    xp = get_namespace(options, condition)
    return options._replace(tol=xp.where(condition, xp.maximum(options.tol, min_tol), options.tol))


def _get_resident_options(search: PreparedSearch, options: SolverOptions) -> SolverOptions:
    """The resident rows of a stream only rank the optima, and each further run reads the stream."""
    if not search.stream_totals or needs_perturbation_test(search.problem):
        return options
    return _raise_tol(options, tuning.STREAM_SAMPLE_TOL)


def search_optima(
    search: PreparedSearch, options: SolverOptions, state: MultistartState, driver: PipelineDriver
) -> MultistartState:
    """Run the starts on the sample, from `state` on."""
    sample = search.starts.sample
    options = _get_resident_options(search, options)
    if may_subsample(search.problem):
        is_subsample = get_namespace(sample.is_complete).logical_not(sample.is_complete)
        options = _raise_tol(options, tuning.SUBSAMPLE_TOL, is_subsample)
    return run_multistart(sample.problem, options, search.starts, state, driver.get_resident_driver())


def _continue_optima(
    problem: Problem, options: SolverOptions, optima: SampleOptima, is_valid: Array, driver: PipelineDriver
) -> MultistartState:
    """Continue the optima of a sample on more rows. The counts of starts remain those of the search."""
    refined = run_multistart(problem, options, optima, init_multistart(problem, is_valid), driver)
    searched = optima.sample_state
    xp = get_namespace(refined, searched)
    hit_count = xp.where(xp.equal(refined.best_start_index, 0), searched.best_hit_count, refined.best_hit_count)
    return refined._replace(start_count=searched.start_count, best_hit_count=hit_count)


def refine_optima(
    search: PreparedSearch, options: SolverOptions, state: MultistartState, is_valid: Array, driver: PipelineDriver
) -> MultistartState:
    """Continue the best optima of the sample on the rows in memory, and then on any stream."""
    starts = search.starts._replace(neighbors=None)
    is_complete = starts.sample.is_complete
    if may_subsample(search.problem) and (is_tracer(is_complete) or not is_complete):
        optima = SampleOptima(starts, state, tuning.TOP_CANDIDATE_COUNT, is_complete)
        is_needed = is_valid & ~is_complete if is_tracer(is_complete) else is_valid
        resident_options = _get_resident_options(search, options)
        refined = _continue_optima(search.problem, resident_options, optima, is_needed, driver.get_resident_driver())
        state = tree_where(is_complete, state, refined) if is_tracer(is_complete) else refined
    if not search.stream_totals:
        return state
    return _continue_optima(search.whole_problem, options, SampleOptima(starts, state, 1, True), is_valid, driver)


def solve_dataset(
    dataset: Dataset,
    options: SolverOptions,
    init: NamedParams | None,
    driver: PipelineDriver,
    *,
    is_valid: Array = IS_VALID,
    stream_totals: DataTotals | None = None,
    history_length: int = 0,
) -> FitRecord:
    """Run the whole pipeline.

    Parameters
    ----------
    init
        One start, in place of the search.
    stream_totals
        The totals of all rows, if `dataset` holds only a sample of a stream.
    """
    resident_driver = driver.get_resident_driver()
    if init is None:
        search = resident_driver.call_minor_stage(prepare_search, dataset)._replace(stream_totals=stream_totals)
        search = search.with_model(dataset.model, dataset.layout)  # a layout does not pass through a compiled stage
        problem = search.whole_problem
        state = search_optima(search, options, init_multistart(problem, is_valid), driver)
        state = refine_optima(search, options, state, is_valid, driver)
    else:
        problem = resident_driver.call_minor_stage(_prepare_single_start, dataset)
        problem = replace(problem, totals=stream_totals or problem.totals, layout=dataset.layout)
        state = run_multistart(problem, options, InitStart(init), init_multistart(problem, is_valid), driver)
    record = driver.call_with_driver(finalize_solution, problem, state, init)
    if not history_length:
        return record
    length = HistoryLength(history_length)
    return record._replace(history=driver.call_with_driver(compute_history, problem, options, state.best, init, length))


def solve_rows(
    config: SolverConfig, model: Mixture, rows: EncodedData, options: SolverOptions, init: NamedParams | None
) -> FitRecord:
    """Fit rows that are in memory, as one pure function that has its own batching rule."""
    driver = TracedDriver(compute_tile_size(config.schedule, rows.y.size * model.k))

    @jax.jit
    def solve_one(model: Mixture, rows: EncodedData, options: SolverOptions, init: NamedParams | None) -> FitRecord:
        # A dataset that only pads a batch of validated ones has no weight.
        is_valid = jnp.asarray(
            rows.sample_weight.any() if rows.is_validated else is_valid_dataset(model, config.schema, rows, jnp)
        )
        if has_mixed_measures(model) and not rows.is_validated:
            is_valid &= ~compute_coverage(model, config.schema, rows, jnp).mixes_measures.any()
        dataset = Dataset(model, rows, config.schema, config.shard_count)
        record = solve_dataset(dataset, options, init, driver, is_valid=is_valid, history_length=config.history_length)
        return record if rows.is_validated else mask_invalid_record(record, is_valid)

    solve = avoid_library_fusions(solve_one) if config.avoids_library_fusions else solve_one
    record: FitRecord = batch_by_device(solve, is_sequential=not driver.tile_size)(model, rows, options, init)
    return record
