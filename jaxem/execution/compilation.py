"""Compiling and calling the programs that jaxem itself launches."""

import dataclasses
import enum
import functools
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

import jax
import jax.extend  # its import, which NumPyro's would cause later, changes the cache key of every compiled program
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxem import tuning
from jaxem.device import get_device_policy, has_single_thread
from jaxem.execution.cache import describe_leaves, get_cached
from jaxem.execution.context import enter_direct_context
from jaxem.execution.progress import wait_for_result
from jaxem.execution.threads import start_thread
from jaxem.numerics.arrays import DType


class Optimization(enum.Flag):
    """The optimizations that are worth their compile time."""

    NONE = 0
    MACHINE_CODE = enum.auto()  # without it, a program compiles in half of the time and runs ten times as long
    TREE_SUMS = enum.auto()  # faster and more accurate on many rows, but each sum takes two or three kernels
    LIBRARY_PRODUCTS = enum.auto()  # YNNPACK's, whose overhead exceeds the time of a whole iteration on small arrays
    LIBRARY_REDUCTIONS = enum.auto()  # likewise; in float64 they are up to ten times slower than XLA's
    FUSED_LOOPS = enum.auto()  # a small loop becomes one kernel, which takes longer to compile than its parts
    EXPENSIVE_PASSES = enum.auto()  # of LLVM, which take a fifth of the compile time and speed up only long loops
    ALL = MACHINE_CODE | EXPENSIVE_PASSES | TREE_SUMS | LIBRARY_PRODUCTS | LIBRARY_REDUCTIONS | FUSED_LOOPS


_PASSES = {Optimization.TREE_SUMS: "tree_reduction_rewriter", Optimization.FUSED_LOOPS: "small-while-loop-hoisting"}


def _select_options(optimization: Optimization) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # the default is 256 bits even with AVX-512
    if Optimization.MACHINE_CODE not in optimization:
        options["xla_backend_optimization_level"] = 0
    elif Optimization.EXPENSIVE_PASSES not in optimization:
        options |= {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
    if Optimization.LIBRARY_PRODUCTS not in optimization or has_single_thread():  # see numerics/library_fusions.py
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    elif Optimization.LIBRARY_REDUCTIONS not in optimization:
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    if disabled_passes := [name for flag, name in _PASSES.items() if flag not in optimization]:
        options["xla_disable_hlo_passes"] = ",".join(disabled_passes)
    return options


def choose_optimization(
    row_count: int, elements_per_row: int, dtype: DType, has_short_sums: bool = False
) -> Optimization:
    """Omit what slows a problem on a CPU. Sums in float32 need their tree for accuracy.

    A fit `has_short_sums` unless subjects keep its E-step from summing blocks of rows.
    """
    if dtype == np.float32 or not get_device_policy().is_cpu:
        return Optimization.ALL
    if row_count > tuning.MAX_ROWS_FOR_PLAIN_SUMS and not has_short_sums:
        return ~Optimization.LIBRARY_REDUCTIONS
    if row_count * elements_per_row > tuning.MAX_SMALL_WORK:
        return ~(Optimization.TREE_SUMS | Optimization.LIBRARY_REDUCTIONS)
    return Optimization.MACHINE_CODE | Optimization.FUSED_LOOPS


@dataclasses.dataclass(frozen=True)
class Program[R]:
    """A function that compiles once for each structure and shape of its arguments. See `compile_program`."""

    function: Callable[..., R]
    static_count: int
    mesh: Mesh | None
    optimization: Optimization

    def bind_lazily(self, *args: object) -> "tuple[Callable[[], Executable], list[Any]]":
        """Return a lookup of the executable for `args`, which does not keep it from eviction, and its arguments."""
        leaves, structure = jax.tree.flatten(args[self.static_count :])
        static_args = args[: self.static_count]
        key = (self, static_args, structure, describe_leaves(leaves))
        return functools.partial(get_cached, key, lambda: Executable(self, static_args, structure)), leaves

    def bind(self, *args: object) -> "tuple[Executable, list[Any]]":
        get_executable, leaves = self.bind_lazily(*args)
        return get_executable(), leaves

    def __call__(self, *args: object) -> R:
        executable, leaves = self.bind(*args)
        outputs: R = executable.unflatten(executable.run(leaves))
        return outputs


class Executable:
    """A program for one signature, from and to flat lists of arrays.

    It has its own jitted function, so that JAX frees the code along with it.
    """

    def __init__(self, program: Program[Any], static_args: tuple[Hashable, ...], structure: Any) -> None:
        output_structures: list[Any] = []  # set by tracing; a closure over `self` would form a reference cycle

        def call_function(*leaves: Any) -> list[Array]:
            outputs, output_structure = jax.tree.flatten(
                program.function(*static_args, *jax.tree.unflatten(structure, leaves))
            )
            output_structures[:] = [output_structure]
            # A weak type would make the next stage compile again.
            return [lax.convert_element_type(leaf, jax.typeof(leaf).dtype) for leaf in outputs]

        call_function.__name__ = getattr(program.function, "__name__", "program")
        mesh = program.mesh
        sharding: dict[str, Any] = {} if mesh is None else {"out_shardings": NamedSharding(mesh, PartitionSpec())}
        self.jitted = jax.jit(call_function, compiler_options=_select_options(program.optimization), **sharding)
        self.compilation: Future[object] | None = None
        self.output_shapes: list[Any] = []
        self._output_structures = output_structures
        self._has_mesh = mesh is not None
        self._is_short_running = False
        self._lock = threading.Lock()

    def unflatten(self, outputs: list[Any]) -> Any:
        return jax.tree.unflatten(self._output_structures[0], outputs)

    def start_compilation(self, leaves: list[Any]) -> Future[object]:
        """Trace, which sets `output_shapes`, and compile in another thread."""
        with self._lock:
            if self.compilation is None or (self.compilation.done() and self.compilation.exception()):
                lowered = self.jitted.lower(*leaves)
                self.output_shapes = lowered.out_info
                self.compilation = start_thread(lowered.compile)
            return self.compilation

    def run(self, leaves: list[Any]) -> list[Array]:
        if not self._is_short_running:
            compilation = self.start_compilation(leaves)
            compilation.result() if compilation.done() else wait_for_result(compilation, "compiling")
            # Only the main thread gets Ctrl-C, and not while it runs compiled code.
            if threading.current_thread() is threading.main_thread():
                return wait_for_result(start_thread(self._run_timed, leaves))
        outputs: list[Array] = self.jitted(*leaves)
        return outputs

    def _run_timed(self, leaves: list[Any]) -> list[Array]:
        start_time = time.perf_counter()
        outputs: list[Array] = jax.block_until_ready(self.jitted(*leaves))
        # On a mesh the whole fit is one call, whose time depends on its options.
        self._is_short_running = not self._has_mesh and time.perf_counter() - start_time < tuning.MAX_BLOCKING_SECONDS
        return outputs


def compile_program[R](
    function: Callable[..., R],
    static_count: int = 0,
    mesh: Mesh | None = None,
    optimization: Optimization = Optimization.ALL,
) -> Program[R]:
    """Apply `jax.jit` with compiler options, which JAX refuses inside another `jit`. Call it in a direct context.

    The first `static_count` arguments are static. With a `mesh`, the outputs are replicated on it, so that every
    process can read them.
    """
    return Program(function, static_count, mesh, optimization)


def run_eagerly[R](program: Callable[..., R], *args: object) -> R:
    """Call with float64 enabled, and return NumPy arrays, which keep their dtype afterward."""
    with enter_direct_context():
        outputs: R = jax.tree.map(lambda leaf: np.array(leaf)[()], program(*args))
    return outputs
