"""Starts from the fit of a neighboring model: one with a component more or fewer, or with another structure."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.em.schedule import Move, MoveKind
from jaxem.model.params import ByBlock, Coordinates
from jaxem.model.permutation import permute_components
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray


class NeighborStart(NamedTuple):
    """A fit in the coordinates of the same `PaddedMixture`, and how to change it.

    Attributes
    ----------
    order, weight_factors
        Shape (k,): component i starts as component `order[i]`, with its weight times `weight_factors[i]`.
    move_kind, parent_offset
        The move that then places the least useful component. `PARTITION` stands for none.
    """

    coordinates: AnyArray
    order: AnyArray
    weight_factors: AnyArray
    move_kind: AnyArray
    parent_offset: AnyArray

    @property
    def move(self) -> Move:
        is_set = jnp.asarray(True)
        return Move(jnp.asarray(self.move_kind), is_set, jnp.int32(0), jnp.asarray(self.parent_offset), ~is_set)


class NeighborQueue(NamedTuple):
    """Starts number `first_index` to `first_index + length - 1`, on a leading axis of fixed size."""

    starts: NeighborStart
    first_index: AnyArray
    length: AnyArray

    def get_start(self, start_index: Array) -> tuple[NeighborStart, Array]:
        """Return an entry, and whether it is that of `start_index`."""
        index = start_index - self.first_index
        start: NeighborStart = jax.tree.map(lambda values: jnp.asarray(values).at[index].get(mode="clip"), self.starts)
        return start, (index >= 0) & (index < self.length)

    def has_plain_start(self, start_index: Array) -> Array:
        start, is_queued = self.get_start(start_index)
        return is_queued & (start.move_kind == np.int32(MoveKind.PARTITION))


def rearrange_components(problem: Problem, start: NeighborStart) -> Coordinates:
    """Apply the order and the weight factors of `start`."""
    layout = problem.layout
    params = permute_components(
        layout, problem.from_coordinates(jnp.asarray(start.coordinates)), jnp.asarray(start.order)
    )
    latent_params = layout.latent_model.scale_weights(params.latent, jnp.asarray(start.weight_factors))
    return problem.to_coordinates(ByBlock(params.families, latent_params))
