"""The correspondence between one array that users see and a slice of a parameter block."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.families.parameters import Parameter, Parameterized
from jaxem.families.settings import Setting
from jaxem.model.assignments import Assignment, format_site_name
from jaxem.numerics.arrays import AnyArray, Shape


@dataclasses.dataclass(frozen=True, eq=False)
class ParameterSlice:
    """One parameter of one assignment.

    Attributes
    ----------
    index, block_shape
        Its index and its shape in the block's array.
    axes, shape
        The names and lengths of the axes of a fixed value. They omit axes of the block that users do not see.
    """

    assignment: Assignment[Parameterized]
    name: str
    index: tuple[slice, ...]
    block_shape: Shape
    axes: tuple[str, ...]
    shape: Shape

    @property
    def parameter(self) -> Parameter:
        return self.assignment.factor.parameters[self.name]

    @property
    def setting(self) -> Setting:
        return self.assignment.factor.settings[self.name]

    @property
    def site(self) -> str:
        return format_site_name(self.assignment.path, self.name)

    @property
    def result_shape(self) -> Shape:
        """Its shape in a result, where a "class" axis includes the reference class."""
        return tuple(length + (axis == "class") for axis, length in zip(self.axes, self.shape, strict=True))

    def extract_value[A: AnyArray](self, block_values: A) -> A:
        """Return its part of the block's array, in `shape`."""
        values = block_values[self.index]
        is_tied = math.prod(self.block_shape) != math.prod(self.shape)
        return (values[:1] if is_tied else values).reshape(self.shape)  # type: ignore[return-value]

    def broadcast_value(self, value: ArrayLike) -> Array:
        """Convert a value that broadcasts to `shape` to `block_shape`."""
        self.check_shape(np.shape(value))
        shape = (-1, *self.block_shape[1:]) if math.prod(self.shape) else self.block_shape
        return jnp.broadcast_to(jnp.broadcast_to(value, self.shape).reshape(shape), self.block_shape)

    def check_shape(self, shape: Shape, prefix: str = "") -> None:
        """Raise unless `shape` broadcasts to this parameter and has its whole event shape."""
        event_ndim = self.parameter.domain.event_ndim
        pairs = zip(reversed(shape), reversed(self.shape), strict=False)
        broadcasts = len(shape) <= len(self.shape) and all(actual in (1, expected) for actual, expected in pairs)
        if not broadcasts or (event_ndim and shape[-event_ndim:] != self.shape[-event_ndim:]):
            axes = " by ".join(self.axes) or "one number"
            raise ValueError(f"{prefix}{self.site} has shape {shape}, but needs {self.shape}: {axes}")
