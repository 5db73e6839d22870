"""A pipeline without host computation between its stages, recorded once and replayed on flat lists of arrays.

On a few hundred rows, building and inspecting the pytrees between the stages takes longer than the stages do.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxem.em.driver import PipelineDriver
from jaxem.execution.compilation import Executable, Program
from jaxem.execution.staged_driver import StagedDriver, run_until_finished


@dataclasses.dataclass(frozen=True, eq=False)
class _Placeholder:
    """Stands for one array during the recording. It supports no arithmetic, so no value can be recorded by mistake."""

    index: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse_value(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a recorded pipeline cannot read the value of an array between its stages")

    __bool__ = __eq__ = __array__ = _refuse_value


class _Step(NamedTuple):
    get_executable: Callable[[], Executable]
    argument_indices: list[int]
    output_indices: list[int]
    is_loop: bool


class _RecordingDriver(StagedDriver):
    """Lists the stages, and starts the compilation of each in a thread."""

    def __init__(self, driver: StagedDriver) -> None:
        super().__init__(driver.optimization, driver.minor_optimization, driver.work)
        self.values: list[Any] = []  # the constants, and None for each array that a call provides
        self.steps: list[_Step] = []

    def create_placeholder(self, template: Any, constant: Any = None) -> _Placeholder:
        self.values.append(constant)
        return _Placeholder(len(self.values) - 1, template.shape, template.dtype)

    def find_indices(self, leaves: list[Any]) -> list[int]:
        placeholders = (
            leaf if isinstance(leaf, _Placeholder) else self.create_placeholder(leaf, jax.device_put(leaf))
            for leaf in leaves
        )
        return [placeholder.index for placeholder in placeholders]

    def run_program[R](self, program: Program[R], *args: object, is_loop: bool = False) -> R:
        get_executable, leaves = program.bind_lazily(*args)
        executable = get_executable()
        executable.start_compilation([jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves])
        outputs = list(map(self.create_placeholder, executable.output_shapes))
        self.steps.append(_Step(get_executable, self.find_indices(leaves), self.find_indices(outputs), is_loop))
        result: R = executable.unflatten(outputs)
        return result


class Plan[R]:
    """The stages of `pipeline(inputs, driver)`, for any inputs of the same structure, shapes and dtypes."""

    def __init__[I](self, pipeline: Callable[[I, PipelineDriver], R], inputs: I, driver: StagedDriver) -> None:
        recorder = _RecordingDriver(driver)
        leaves, self._output_structure = jax.tree.flatten(
            pipeline(jax.tree.map(recorder.create_placeholder, inputs), recorder)
        )
        self._output_indices = recorder.find_indices(leaves)
        self._values = recorder.values
        self._steps = recorder.steps
        self._work = driver.work

    def run(self, input_leaves: list[Any]) -> R:
        """Return the outputs as NumPy arrays."""
        values = input_leaves + self._values[len(input_leaves) :]
        for get_executable, argument_indices, output_indices, is_loop in self._steps:
            executable = get_executable()
            arguments = [values[index] for index in argument_indices]
            outputs = run_until_finished(executable, arguments, self._work) if is_loop else executable.run(arguments)
            values[output_indices[0] : output_indices[-1] + 1] = outputs
        result: R = jax.tree.unflatten(
            self._output_structure, [np.array(values[index])[()] for index in self._output_indices]
        )
        return result
