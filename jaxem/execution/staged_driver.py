"""The solver's pipeline for rows in memory, as a few programs that compile at the same time and return often."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.device import get_device_policy
from jaxem.em.driver import Driver, Loops, PipelineDriver, TracedDriver
from jaxem.execution.compilation import Executable, Optimization, Program, choose_optimization, compile_program
from jaxem.execution.progress import report_iterations
from jaxem.numerics.arrays import DType


def run_until_finished(executable: Executable, leaves: list[Any], work: int) -> list[Array]:
    """Call the program of a `Loops` until it has ended. Its last arguments are the state and the budget."""
    iteration_count = tuning.FIRST_CALL_WORK / (work + tuning.ITERATION_OVERHEAD_WORK)
    while True:
        start_time = time.perf_counter()
        budget = int(min(max(iteration_count, 1), tuning.MAX_CALL_ITERATIONS))
        outputs = executable.run([*leaves[:-1], np.int32(budget)])
        is_running = bool(outputs[-1])
        report_iterations(budget if is_running else 0)
        if not is_running:
            return outputs
        leaves = leaves[: -len(outputs)] + outputs
        growth = tuning.SEARCH_CALL_SECONDS / (time.perf_counter() - start_time)
        iteration_count = budget * min(growth, tuning.MAX_CALL_GROWTH)


@dataclasses.dataclass
class StagedDriver:
    """A `PipelineDriver` that compiles each stage, and runs each search in calls of a limited number of iterations.

    Attributes
    ----------
    work
        Rows times coordinates, to which the time of an iteration is roughly proportional.
    pipeline
        Runs the whole pipeline with the given driver. It is called when a stage has to be compiled, to find the others.
    """

    optimization: Optimization
    minor_optimization: Optimization
    work: int
    pipeline: Callable[[PipelineDriver], object] | None = None

    def get_resident_driver(self) -> PipelineDriver:
        return self

    def _compile_pipeline(self, executable: Executable) -> None:
        if not executable.compilation and (pipeline := self.pipeline):
            self.pipeline = None
            pipeline(_CompilingDriver(self.optimization, self.minor_optimization, self.work))

    def run_program[R](self, program: Program[R], *args: object, is_loop: bool = False) -> R:
        executable, leaves = program.bind(*args)
        self._compile_pipeline(executable)
        outputs = run_until_finished(executable, leaves, self.work) if is_loop else executable.run(leaves)
        result: R = executable.unflatten(outputs)
        return result

    def call_minor_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        return self.run_program(compile_program(stage, optimization=self.minor_optimization), *args)

    def call_with_driver[*Args, R](self, stage: Callable[[*Args, Driver], R], *args: *Args) -> R:
        return self.run_program(compile_program(stage, optimization=self.minor_optimization), *args, TracedDriver())

    def run_loops[O, S](self, loops: Loops[O, S], operands: O, state: S) -> S:
        program: Program[tuple[S, Array]] = compile_program(loops, optimization=self.optimization)
        return self.run_program(program, TracedDriver(), operands, state, np.int32(0), is_loop=True)[0]


class _CompilingDriver(StagedDriver):
    """Starts the compilation of each stage in a thread, and passes on zeros without running it."""

    def run_program[R](self, program: Program[R], *args: object, is_loop: bool = False) -> R:
        executable, leaves = program.bind(*args)
        executable.start_compilation(leaves)
        zeros: R = executable.unflatten(
            [np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) for leaf in executable.output_shapes]
        )
        return zeros


def create_staged_driver(
    row_count: int,
    coordinate_count: int,
    dtype: DType,
    pipeline: Callable[[PipelineDriver], object] | None = None,
    has_short_sums: bool = False,
) -> StagedDriver:
    work = row_count * coordinate_count
    optimization = choose_optimization(row_count, coordinate_count, dtype, has_short_sums)
    # A stage that runs once is not worth its machine code on a small problem.
    minor_optimization = optimization & ~Optimization.FUSED_LOOPS
    if work <= tuning.MAX_SMALL_WORK and get_device_policy().is_cpu:
        minor_optimization &= ~Optimization.MACHINE_CODE
    return StagedDriver(optimization, minor_optimization, work, pipeline)
