"""The solver's pipeline driven from the host, with sums over rows taken chunk by chunk."""

import functools
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.em.driver import Driver, Loops, PipelineDriver
from jaxem.execution.chunks import ChunkReader
from jaxem.execution.compilation import Optimization, Program, choose_optimization, compile_program, run_eagerly
from jaxem.execution.progress import report_iterations
from jaxem.execution.threads import map_in_threads
from jaxem.families.view import DataScaling
from jaxem.model.mixture import Mixture
from jaxem.model.params import ByBlock
from jaxem.model.problem import Problem, build_problem
from jaxem.numerics.pytree import replace


def _build_chunk_problem(schema: Schema, model: Mixture, rows: EncodedData, scalings: ByBlock[DataScaling]) -> Problem:
    return build_problem(model, schema, rows, scalings)


def _load_chunk(resident: Problem, chunk: EncodedData | Problem) -> Problem:
    if isinstance(chunk, Problem):
        return replace(chunk, model=resident.model)
    return compile_program(_build_chunk_problem, 1)(resident.schema, resident.model, chunk, resident.scalings)


def _compile_sum[A, R](stage: Callable[[Problem, A], R], problem: Problem) -> Program[R]:
    return compile_program(stage, optimization=choose_optimization(tuning.MIN_CHUNK_ROWS, 1, problem.dtype))


class HostDriver:
    """A `PipelineDriver` and `Driver` whose loops are Python loops over separately compiled stages.

    Parameters
    ----------
    cached_chunks
        If the chunks stay in memory between passes, the list that holds them. The first pass fills an empty one.
    """

    def __init__(
        self, reader: ChunkReader, resident_driver: PipelineDriver, cached_chunks: list[Problem] | None
    ) -> None:
        self._reader = reader
        self._resident_driver = resident_driver
        self._cached_chunks = cached_chunks

    def get_resident_driver(self) -> PipelineDriver:
        return self._resident_driver

    def call_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        return compile_program(stage)(*args)

    def call_minor_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        return compile_program(stage, optimization=~Optimization.MACHINE_CODE)(*args)

    def call_with_driver[*Args, R](self, stage: Callable[[*Args, Driver], R], *args: *Args) -> R:
        return stage(*args, self)

    def run_loops[O, S](self, loops: Loops[O, S], operands: O, state: S) -> S:
        return loops(self, operands, state, None)[0]

    def sum_over_rows[A, R](self, stage: Callable[[Problem, A], R], problem: Problem, argument: A) -> R:
        """Sum the chunks' results in order and in float64, so that the sum does not depend on the threads."""
        program = _compile_sum(stage, problem)
        load_chunk = functools.partial(_load_chunk, problem)
        if self._cached_chunks == []:
            self._cached_chunks += list(map_in_threads(load_chunk, self._reader.read_chunks()))
        chunks: Iterable[EncodedData | Problem] = self._cached_chunks or self._reader.read_chunks()
        parts = map_in_threads(lambda chunk: run_eagerly(program, load_chunk(chunk), argument), chunks)
        total = functools.reduce(functools.partial(jax.tree.map, functools.partial(np.add, dtype=float)), parts)
        report_iterations(1)
        result: R = jax.tree.map(lambda leaf: leaf.astype(problem.dtype), total)
        return result

    def get_sample_driver(self) -> Driver | None:
        reader = self._reader
        is_long = reader.row_count >= tuning.MIN_PRECONDITIONED_ROW_RATIO * reader.sample.row_count
        return _SampleDriver(reader, self._resident_driver, None) if is_long else None

    def run_starts[S](self, is_running: Callable[[S], Array], run_start: Callable[[S], S], state: S) -> S:
        while is_running(state):
            state = run_start(state)
        return state

    def run_iterations[O, S](
        self, is_running: Callable[[S], Array], step: Callable[[O, S], S], operands: O, state: S
    ) -> S:
        return self.run_starts(is_running, functools.partial(step, operands), state)


class _SampleDriver(HostDriver):
    def sum_over_rows[A, R](self, stage: Callable[[Problem, A], R], problem: Problem, argument: A) -> R:
        return _compile_sum(stage, problem)(problem, argument)
