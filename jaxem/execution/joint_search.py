"""One search over the related candidates of a selection, in which each also starts from the fits of its neighbors."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxem import tuning
from jaxem.em.driver import PipelineDriver
from jaxem.em.finalization import FitRecord, finalize_solution
from jaxem.em.multistart import MultistartState, init_multistart, reopen_multistart
from jaxem.em.neighbors import NeighborStart
from jaxem.em.options import SolverOptions
from jaxem.em.solver import IS_VALID, Dataset, PreparedSearch, prepare_search, refine_optima, search_optima
from jaxem.execution.candidates import Candidate
from jaxem.execution.compilation import run_eagerly
from jaxem.execution.context import enter_direct_context, select_device_context
from jaxem.execution.loading import LoadedRows
from jaxem.execution.neighborhood import (
    build_equivalent_start,
    build_queue,
    compare_nesting,
    find_neighbors,
    propose_neighbor_starts,
)
from jaxem.execution.progress import track_progress
from jaxem.execution.threads import map_in_threads
from jaxem.status import Status


class _CandidateSolver:
    """The steps of the pipeline for one candidate. States are on the host."""

    def __init__(
        self, candidate: Candidate, search: PreparedSearch, options: SolverOptions, driver: PipelineDriver
    ) -> None:
        self.candidate = candidate
        self.search = search.with_model(candidate.padded, candidate.padded_layout)
        self._options = options
        self._driver = driver

    def run_starts(
        self, state: MultistartState | None, queued: Sequence[NeighborStart] = (), **options: float
    ) -> MultistartState:
        """Continue `state`, or begin a search: with the `queued` starts alone, if there are any."""
        problem = self.search.problem
        state = init_multistart(problem, IS_VALID) if state is None else reopen_multistart(problem, state)
        if queued:
            options["n_starts"] = int(state.start_count) + len(queued)
        changes = {name: np.array(value, getattr(self._options, name).dtype) for name, value in options.items()}
        queue = build_queue(self.candidate, queued, int(state.start_count), problem.dtype)
        search = self.search._replace(starts=self.search.starts._replace(neighbors=queue))
        return run_eagerly(search_optima, search, self._options._replace(**changes), state, self._driver)

    def refine(self, state: MultistartState) -> MultistartState:
        return run_eagerly(refine_optima, self.search, self._options, state, IS_VALID, self._driver)

    def run_on_all_rows(self, start: NeighborStart) -> MultistartState:
        """Run one start, which on a subsample takes no step."""
        if self.search.starts.sample.is_complete:
            return self.refine(self.run_starts(None, [start]))
        state = self.run_starts(None, [start], max_iter=1)
        return self.refine(state._replace(best=state.best._replace(coordinates=state.best.start)))

    def finalize(self, state: MultistartState) -> FitRecord:
        return run_eagerly(
            lambda: self._driver.call_with_driver(finalize_solution, self.search.whole_problem, state, None)
        )


def _create_solvers(
    candidates: Sequence[Candidate], loaded: LoadedRows, options: SolverOptions
) -> list[_CandidateSolver]:
    """Prepare the rows once for each bucket, which begins the compilation of all its stages."""

    def prepare_bucket(candidate: Candidate) -> tuple[PreparedSearch, PipelineDriver]:
        dataset = Dataset(candidate.padded, loaded.padded, candidate.padded_layout.schema)

        def run_pipeline(driver: PipelineDriver) -> None:
            solver = _CandidateSolver(candidate, driver.call_minor_stage(prepare_search, dataset), options, driver)
            solver.finalize(solver.refine(solver.run_starts(None)))

        driver = loaded.create_driver(candidate.padded_layout, run_pipeline)
        search = driver.get_resident_driver().call_minor_stage(prepare_search, dataset)
        return search._replace(stream_totals=loaded.stream_totals), driver

    representatives = {candidate.padded.k: candidate for candidate in candidates}
    buckets = {bucket: prepare_bucket(candidate) for bucket, candidate in representatives.items()}
    return [
        _CandidateSolver(each, buckets[each.padded.k][0], options, buckets[each.padded.k][1]) for each in candidates
    ]


@dataclasses.dataclass
class _CandidateSearch:
    """The search of one candidate.

    Attributes
    ----------
    is_exhausted
        Whether a whole series of the default search has failed to improve its best fit.
    used_objectives
        For each neighbor, the objective of the fit from which this candidate has already started.
    """

    solver: _CandidateSolver
    state: MultistartState
    is_exhausted: bool
    used_objectives: dict[int, float] = dataclasses.field(default_factory=dict)

    @property
    def objective(self) -> float:
        return float(self.state.best.penalized_objective)

    @property
    def is_regular(self) -> bool:
        return bool(self.state.best.is_regular)


def _map_candidates[Job, Output](
    function: Callable[[Job], Output], jobs: Sequence[Job], show_progress: bool, *, use_threads: bool = True
) -> list[Output]:
    outputs = []
    with track_progress(show_progress, len(jobs), " models") as progress:
        for output in map_in_threads(function, jobs, max_pending=len(jobs)) if use_threads else map(function, jobs):
            outputs.append(output)
            progress.update()
    return outputs


def _begin_search(is_exhaustive: bool, solver: _CandidateSolver) -> _CandidateSearch:
    if is_exhaustive:
        return _CandidateSearch(solver, solver.run_starts(None), is_exhausted=True)
    max_starts = max(tuning.SCREENING_WORK // solver.candidate.k**2, tuning.MIN_SCREENING_STARTS)
    state = solver.run_starts(None, max_starts=max_starts)
    return _CandidateSearch(solver, state, is_exhausted=bool(state.start_count < max_starts))


def _collect_new_starts(entry: _CandidateSearch, neighbors: dict[int, _CandidateSearch]) -> list[NeighborStart]:
    """Return the starts from the neighbors whose fits have improved since `entry` last started from them."""
    starts: list[NeighborStart] = []
    tolerance = tuning.DISTINCT_CANDIDATE_ATOL * float(entry.solver.search.starts.sample.problem.weight_unit)
    for index, neighbor in neighbors.items():
        if (
            neighbor.objective > entry.used_objectives.get(index, -math.inf) + tolerance
            and entry.solver.candidate.k > 1
        ):
            entry.used_objectives[index] = neighbor.objective
            starts += propose_neighbor_starts(neighbor.solver.candidate, neighbor.state.best, entry.solver.candidate)
    return starts


def _continue_search(job: tuple[_CandidateSearch, list[NeighborStart], bool]) -> None:
    entry, starts, is_competitive = job
    best_start_index = entry.state.best_start_index
    for queued in itertools.batched(starts, tuning.NEIGHBOR_QUEUE_SIZE):
        entry.state = entry.solver.run_starts(entry.state, queued)
    entry.is_exhausted &= bool(entry.state.best_start_index == best_start_index)
    if is_competitive and not entry.is_exhausted:
        # The series of moves counts from the last improvement, so it begins again here.
        entry.state = entry.solver.run_starts(
            entry.state._replace(best_start_index=entry.state.start_count - np.int32(1))
        )
        entry.is_exhausted = True


def _compute_scores(entries: Sequence[_CandidateSearch], parameter_cost: float) -> list[float]:
    """Return the criterion of each candidate, on the scale of a log-likelihood."""
    return [entry.objective - parameter_cost * entry.solver.candidate.layout.n_parameters for entry in entries]


def _find_best_score(entries: Sequence[_CandidateSearch], scores: Sequence[float]) -> float:
    return max((score for entry, score in zip(entries, scores, strict=True) if entry.is_regular), default=-math.inf)


def _exchange_starts(entries: Sequence[_CandidateSearch], parameter_cost: float, show_progress: bool) -> None:
    """In rounds, start from improved neighbors, and complete the search of any candidate that may be selected."""
    neighbors = find_neighbors([entry.solver.candidate for entry in entries])
    max_gap = tuning.COMPETITIVE_CRITERION_GAP * float(entries[0].solver.search.starts.sample.problem.weight_unit)
    for round_index in range(tuning.MAX_NEIGHBOR_ROUNDS):
        scores = _compute_scores(entries, parameter_cost)
        min_score = _find_best_score(entries, scores) - max_gap
        jobs = []
        for entry, indices, score in zip(entries, neighbors, scores, strict=True):
            starts = _collect_new_starts(entry, {index: entries[index] for index in indices})
            is_competitive = round_index > 0 and (score > min_score or len(entries) <= tuning.MAX_EXHAUSTIVE_CANDIDATES)
            if starts or (is_competitive and not entry.is_exhausted):
                jobs.append((entry, starts, is_competitive))
        _map_candidates(_continue_search, jobs, show_progress)


def _enforce_nesting(entries: Sequence[_CandidateSearch], parameter_cost: float) -> None:
    """Continue any nested fit of higher likelihood. The ranking can prefer a lower one that has no penalty."""
    candidates = [entry.solver.candidate for entry in entries]
    is_nested, _ = compare_nesting(candidates)
    best_score = _find_best_score(entries, _compute_scores(entries, parameter_cost))
    objectives = np.array([entry.state.best.objective if entry.is_regular else -np.inf for entry in entries], float)
    for index in np.argsort(is_nested.sum(0), kind="stable"):
        entry, candidate = entries[index], candidates[index]
        source = int(np.argmax(np.where(is_nested[:, index], objectives, -np.inf)))
        tolerance = tuning.OBJECTIVE_ATOL * float(entry.solver.search.problem.weight_unit)
        if not (is_nested[source, index] and objectives[source] > entry.state.best.objective + tolerance):
            continue
        state = entry.solver.run_on_all_rows(
            build_equivalent_start(candidates[source], entries[source].state.best, candidate)
        )
        best = state.best
        is_chance = best.penalized_objective < entries[source].objective - tolerance
        would_be_selected = (
            best.is_regular and best.objective - parameter_cost * candidate.layout.n_parameters > best_score
        )
        is_higher = best.status != Status.NONFINITE and best.objective > entry.state.best.objective
        if is_higher and not (is_chance and would_be_selected):
            entry.state = state._replace(start_count=entry.state.start_count + state.start_count)
            objectives[index] = best.objective if best.is_regular else -np.inf


def search_jointly(
    candidates: Sequence[Candidate],
    loaded: LoadedRows,
    options: SolverOptions,
    compute_parameter_cost: Callable[[float], float],
    show_progress: bool,
) -> list[FitRecord]:
    """Fit the candidates of one `pad_candidates`.

    Parameters
    ----------
    compute_parameter_cost
        From the total weight, the log-likelihood that a parameter must gain under the selection's criterion.
    """
    with select_device_context(loaded.element_count * candidates[0].padded.k), enter_direct_context():
        solvers = _create_solvers(candidates, loaded, options)
        parameter_cost = compute_parameter_cost(float(solvers[0].search.whole_problem.total_weight))
        is_exhaustive = len(candidates) <= tuning.MAX_EXHAUSTIVE_CANDIDATES
        entries = _map_candidates(functools.partial(_begin_search, is_exhaustive), solvers, show_progress)
        if not options.n_starts:
            _exchange_starts(entries, parameter_cost, show_progress)
        # A stream is read by one pass at a time, in the caller's thread.
        map_entries = functools.partial(
            _map_candidates, jobs=entries, show_progress=show_progress, use_threads=not loaded.reader
        )
        refined = map_entries(lambda entry: entry.solver.refine(entry.state))
        for entry, state in zip(entries, refined, strict=True):
            entry.state = state
        _enforce_nesting(entries, parameter_cost)
        records = map_entries(lambda entry: entry.solver.finalize(entry.state))
    return [loaded.correct_record(each.trim_record(record)) for each, record in zip(candidates, records, strict=True)]
