"""The starts of one large search on every core, with the result of running them in order.

A start depends only on its index and on the best optima so far, which most starts do not change. So later starts run
ahead in threads. They are recorded in order, and discarded if an earlier one has changed those optima.
"""

import contextlib
import functools
import itertools
import threading
from typing import Any

import jax
import numpy as np

from jaxem import tuning
from jaxem.device import get_cpu_count, get_device_policy
from jaxem.em.driver import Loops, TracedDriver
from jaxem.em.multistart import Checkpoint, MultistartState, StartSource, advance_multistart
from jaxem.em.options import SolverOptions
from jaxem.em.search import SearchStarts
from jaxem.execution.compilation import compile_program
from jaxem.execution.progress import track_progress
from jaxem.execution.staged_driver import StagedDriver
from jaxem.execution.threads import map_in_threads
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import create_constant


def _count_threads(problem: Problem) -> int:
    """Return 1 for a small search, and in a worker thread, whose siblings use the other cores."""
    row_count = problem.padded_row_count
    is_large = row_count * problem.layout.size > tuning.MIN_SPECULATION_WORK
    if not (is_large and get_device_policy().is_cpu and threading.current_thread() is threading.main_thread()):
        return 1
    return max(min(get_cpu_count(), tuning.MAX_SPECULATION_ELEMENTS // (row_count * problem.layout.k)), 1)


def _fork_checkpoint(checkpoint: Checkpoint, offset: int) -> Checkpoint:
    """Return a fork whose run is `offset` starts after the next one."""
    state = checkpoint.state._replace(start_count=create_constant(int(checkpoint.state.start_count) + offset, np.int32))
    return checkpoint._replace(state=state, is_fork=create_constant(True, bool))


def _can_run_ahead(state: MultistartState) -> bool:
    """The first start always changes the best optimum, and each run of the perturbation test changes the next."""
    return int(state.start_count) > 0 and not (state.perturbation and state.perturbation.is_pending)


def _has_same_proposal_inputs(before: MultistartState, after: MultistartState) -> bool:
    def list_inputs(state: MultistartState) -> list[Any]:
        return jax.tree.leaves((state.best, state.runner_up, state.best_start_index, state.perturbation))

    is_same = functools.partial(np.array_equal, equal_nan=True)
    return bool(after.is_running) and all(map(is_same, list_inputs(before), list_inputs(after)))


def _run_starts_in_threads(
    driver: StagedDriver, operands: tuple[Problem, SolverOptions, StartSource], checkpoint: Checkpoint
) -> Checkpoint:
    problem = operands[0]
    work = problem.padded_row_count * problem.layout.size
    worker = StagedDriver(driver.optimization, driver.minor_optimization, work, driver.pipeline)
    run_fork = functools.partial(worker.run_loops, advance_multistart, operands)
    program = compile_program(advance_multistart, optimization=driver.optimization)
    with track_progress(True, unit=" starts") as progress:
        while checkpoint.state.is_running:
            origin = checkpoint
            offsets = itertools.count() if _can_run_ahead(origin.state) else [0]
            forks = map(functools.partial(_fork_checkpoint, origin), offsets)
            ended_forks = map_in_threads(run_fork, forks, _count_threads(problem))
            # Leaving the inner block of progress cancels the forks that still run.
            with track_progress(False), contextlib.closing(ended_forks):
                for fork in ended_forks:
                    # With a budget of 1, the program only records the run.
                    checkpoint, _ = program(TracedDriver(), operands, checkpoint._replace(run=fork.run), np.int32(1))
                    progress.update()
                    if not _has_same_proposal_inputs(origin.state, checkpoint.state):
                        break
    return checkpoint


class SpeculativeDriver(StagedDriver):
    """A `StagedDriver` that runs the starts of a large search in threads."""

    def run_loops(self, loops: Loops[Any, Any], operands: Any, state: Any) -> Any:
        is_search = loops is advance_multistart and isinstance(operands[-1], SearchStarts)
        if is_search and _count_threads(operands[0]) > 1:
            return _run_starts_in_threads(self, operands, state)
        return super().run_loops(loops, operands, state)
