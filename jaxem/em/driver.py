"""Who runs the solver's loops and sums over rows: one compiled program, or the host between compiled stages.

The solver is written once against `PipelineDriver` and `Driver`. A stage is a pure function of pytrees.
"""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.batching import run_in_tiles
from jaxem.model.problem import Problem
from jaxem.numerics.control import run_while_loop


class Driver(Protocol):
    """Runs what lies inside a search or a finalization."""

    def call_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        """Return `stage(*args)`."""

    def call_minor_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        """Return `stage(*args)`, for a stage outside the iterations that takes longer to compile than to run."""

    def sum_over_rows[A, R](self, stage: Callable[[Problem, A], R], problem: Problem, argument: A) -> R:
        """Return `stage(problem, argument)` as if `problem` held all rows. The result must add over rows."""

    def get_sample_driver(self) -> "Driver | None":
        """Return a driver that sums over a problem's own rows, if those are a small sample of a stream on the host."""

    def run_starts[S](self, is_running: Callable[[S], Array], run_start: Callable[[S], S], state: S) -> S:
        """Run the outer loop, over starts."""

    def run_iterations[O, S](
        self, is_running: Callable[[S], Array], step: Callable[[O, S], S], operands: O, state: S
    ) -> S:
        """Run the inner loop, over the iterations of one start."""


class Loops[O, S](Protocol):
    def __call__(self, driver: Driver, operands: O, state: S, iteration_budget: Array | None, /) -> tuple[S, Array]:
        """Advance `state` to its end, or by about `iteration_budget`. Return it, and whether it is still running."""


class PipelineDriver(Protocol):
    """Runs the steps of the pipeline."""

    def get_resident_driver(self) -> "PipelineDriver":
        """Return the driver for the rows that are in memory."""

    def call_minor_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        """Return `stage(*args)`, for a stage that runs once."""

    def call_with_driver[*Args, R](self, stage: Callable[[*Args, Driver], R], *args: *Args) -> R:
        """Return `stage(*args, driver)`, for a stage that runs once and sums over all rows."""

    def run_loops[O, S](self, loops: Loops[O, S], operands: O, state: S) -> S:
        """Advance `state` to its end."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class TracedDriver:
    """Traces everything into one program, for a problem that holds its rows, sharded or not.

    With a `tile_size`, `vmap` advances that many searches together, each at its own start and iteration.
    """

    tile_size: int = 0

    def get_resident_driver(self) -> "TracedDriver":
        return self

    def call_stage[*Args, R](self, stage: Callable[[*Args], R], *args: *Args) -> R:
        return stage(*args)

    call_minor_stage = call_stage

    def call_with_driver[*Args, R](self, stage: Callable[[*Args, Driver], R], *args: *Args) -> R:
        return stage(*args, self)

    def run_loops[O, S](self, loops: Loops[O, S], operands: O, state: S) -> S:
        def finish(operands: O, state: S) -> S:
            return loops(self, operands, state, None)[0]

        def advance(operands: O, state: S) -> tuple[S, Array]:
            return loops(_SingleStartDriver(), operands, state, jnp.int32(tuning.COMPACTION_INTERVAL))

        return (
            run_in_tiles(finish, advance, operands, state, self.tile_size)
            if self.tile_size
            else finish(operands, state)
        )

    def sum_over_rows[A, R](self, stage: Callable[[Problem, A], R], problem: Problem, argument: A) -> R:
        return stage(problem, argument)

    def get_sample_driver(self) -> None:
        return None

    def run_starts[S](self, is_running: Callable[[S], Array], run_start: Callable[[S], S], state: S) -> S:
        return run_while_loop(is_running, run_start, state)

    def run_iterations[O, S](
        self, is_running: Callable[[S], Array], step: Callable[[O, S], S], operands: O, state: S
    ) -> S:
        return run_while_loop(is_running, lambda state: step(operands, state), state)


class _SingleStartDriver(TracedDriver):
    """Advances only the current start, or the next if that has ended. A tile so holds one start of each dataset."""

    def run_starts[S](self, is_running: Callable[[S], Array], run_start: Callable[[S], S], state: S) -> S:
        return run_start(state)
