"""The three forms of a model's parameters.

`NamedParams` is what users see. `BlockParams` is what families compute on. `Coordinates` is the one vector of free
values on which the solver iterates.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from jax import Array

from jaxem.families.parameters import Params
from jaxem.latent.base import NamedValues
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.pytree import pytree

# Nested as the model is: a dict of arrays, inside a dict by column for `Independent`, inside a list for a family list.
type ComponentParams = dict[Hashable, Any] | list[dict[Hashable, Any]]


class NamedParams(NamedTuple):
    """The attributes `weights`, `params` and `membership` of a result."""

    weights: AnyArray | None
    params: ComponentParams
    membership: NamedValues | None = None


@pytree
class ByBlock[T]:
    """One value for each block of families, and one for the latent model. Iteration follows that order."""

    families: tuple[T, ...]
    latent: T

    @staticmethod
    def collect[V](values: Iterable[V]) -> "ByBlock[V]":
        """Collect values that are in the order of iteration."""
        *families, latent = values
        return ByBlock(tuple(families), latent)

    def __iter__(self) -> Iterator[T]:
        return iter((*self.families, self.latent))

    def __getitem__(self, block_index: int) -> T:
        return tuple(self)[block_index]


type BlockParams = ByBlock[Params]
type Coordinates = Array
