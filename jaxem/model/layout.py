"""`ParameterLayout`: a model as parameter blocks, and their coordinates as one vector."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from jaxem import limits
from jaxem.data.schema import Schema
from jaxem.families.base import ColumnFamily
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.latent.base import LatentModel
from jaxem.latent.units import Units
from jaxem.model.assignments import Assignment, FamilyAssignment, list_assignments_by_entry
from jaxem.model.block import ParameterBlock
from jaxem.model.mixture import Mixture
from jaxem.model.padding import PaddedMixture, mask_spare
from jaxem.model.params import BlockParams, ByBlock, Coordinates
from jaxem.model.slices import ParameterSlice
from jaxem.numerics.arrays import AnyArray, DType, HostArray
from jaxem.numerics.special import get_log_zero_sentinel


class FamilyBlock(ParameterBlock):
    """The families of one class on one set of columns. `batch_shape` is (components,) or (components, columns)."""

    def __init__(self, index: int, grid: Sequence[Sequence[FamilyAssignment]], schema: Schema) -> None:
        self.family = grid[0][0].factor
        self.components = tuple(component for row in grid for component in row[0].components)
        self.columns = tuple(column for assignment in grid[0] for column in assignment.columns)
        self.is_columnwise = isinstance(self.family, ColumnFamily)
        self.level_counts = _count_levels(self.columns, schema) if self.family.is_categorical else ()
        batch_shape = (len(self.components), len(self.columns))[: 1 + self.is_columnwise]
        axis_lengths = {"column": len(self.columns), "level": max(self.level_counts, default=0)}
        super().__init__(index, grid, batch_shape, axis_lengths, schema.x.terms)
        if self.prior_slices and len(set(self.level_counts)) > 1:
            raise ValueError("columns with different numbers of levels need a prior each; use Independent")

    def select_components(self, values: Array) -> Array:
        """Select the block's components from an array whose first axis has all k."""
        return values if len(self.components) == len(values) else values[np.array(self.components)]

    def weight_responsibilities(self, responsibilities: Array, units: Units) -> Array:
        return self.select_components(units.broadcast_to_rows(responsibilities) * units.row_weight)

    def select_weight_sums(self, component_weight_sums: Array, total_weight: Array) -> Array:
        return self.select_components(component_weight_sums)

    def mask_spare(self, name: str, values: AnyArray, fill: ArrayLike = 0) -> Array:
        return mask_spare(values, self.active_k, fill)

    def get_padding_mask(self, name: str) -> HostArray:
        if "level" not in self.parameters[name].axes:
            return super().get_padding_mask(name)
        return np.arange(max(self.level_counts)) >= np.array(self.level_counts)[:, None]


class LatentBlock(ParameterBlock):
    """The parameters of the latent model. `batch_shape` is (1,)."""

    def __init__(self, index: int, latent_model: LatentModel, k: int, schema: Schema) -> None:
        path = ("membership",) if latent_model.has_membership else ()
        assignment = Assignment(path, latent_model, components=(0,), columns=(), has_component_axis=False)
        super().__init__(index, [[assignment]], (1,), {"component": k, "class": k - 1}, schema.membership_x.terms)

    def weight_responsibilities(self, responsibilities: Array, units: Units) -> Array:
        return responsibilities * units.unit_weight

    def select_weight_sums(self, component_weight_sums: Array, total_weight: Array) -> Array:
        return total_weight[None]

    def mask_spare(self, name: str, values: AnyArray, fill: ArrayLike = 0) -> Array:
        has_reference_class = self.parameters[name].axes[0] == "class"
        return mask_spare(values, None if self.active_k is None else self.active_k - has_reference_class, fill, 1)


def _count_levels(columns: tuple[int, ...], schema: Schema) -> tuple[int, ...]:
    return tuple(len(schema.y.levels[column] or ()) for column in columns)


def _get_merge_key(assignment: FamilyAssignment, schema: Schema) -> tuple[object, ...]:
    """Assignments with equal keys can be computed as one array."""
    family = assignment.factor
    structure = (
        max(_count_levels(assignment.columns, schema)) if family.is_categorical else tuple(family.options.items())
    )
    return type(family), structure, None if isinstance(family, ColumnFamily) else assignment.columns


def _group_assignments(model: Mixture, schema: Schema) -> list[list[list[FamilyAssignment]]]:
    """Return the grid of each family block."""
    grids: dict[tuple[object, ...], list[list[FamilyAssignment]]] = {}
    for entry in list_assignments_by_entry(model, schema.y):
        rows: dict[tuple[object, ...], list[FamilyAssignment]] = {}
        for assignment in sorted(entry, key=lambda assignment: assignment.columns):
            rows.setdefault(_get_merge_key(assignment, schema), []).append(assignment)
        for key, row in rows.items():
            grids.setdefault((key, tuple(assignment.columns for assignment in row)), []).append(row)
    return list(grids.values())


class ParameterLayout:
    """The blocks of a model.

    Attributes
    ----------
    is_homogeneous
        Whether all components have the same families.
    has_closed_form
        Whether the whole M-step is in closed form.
    n_parameters
        The number of degrees of freedom.
    active_k, active_parameter_count
        `k` and `n_parameters` without the spare components of a `PaddedMixture`, for which they are traced.
    size
        The length of the vector of coordinates, which includes copies of shared values.
    """

    def __init__(self, model: Mixture, schema: Schema) -> None:
        self.model = model
        self.schema = schema
        self.k = model.k
        self.latent_model = model.weights
        grids = _group_assignments(model, schema)
        self.family_blocks = tuple(FamilyBlock(index, grid, schema) for index, grid in enumerate(grids))
        self.latent_block = LatentBlock(len(grids), model.weights, model.k, schema)
        self.blocks: ByBlock[ParameterBlock] = ByBlock(self.family_blocks, self.latent_block)
        self.is_homogeneous = all(len(block.components) == model.k for block in self.family_blocks)
        self.has_closed_form = not any(block.newton_names for block in self.blocks)
        self.has_priors = any(block.prior_slices for block in self.blocks)
        self.n_parameters = sum(block.count_parameters() for block in self.blocks)
        self.size = sum(math.prod(block.shapes[name]) for block, name in self.iterate_free_parameters())
        self.is_padded = isinstance(model, PaddedMixture)
        self.active_k: Any = self.k
        self.active_parameter_count: Any = self.n_parameters
        if isinstance(model, PaddedMixture):
            self.active_k = model.active_k.astype(np.int32)
            self.active_parameter_count = model.active_parameter_count
            for block in self.blocks:
                block.active_k = self.active_k

    def iterate_free_parameters(self) -> Iterator[tuple[ParameterBlock, str]]:
        return ((block, name) for block in self.blocks for name in block.free_names)

    def list_family_slices(self) -> list[tuple[ParameterBlock, ParameterSlice]]:
        """Return the families' parameters in the order of their components and columns."""
        pairs = [(block, part) for block in self.blocks.families for part in block.list_slices()]
        return sorted(pairs, key=lambda pair: (pair[1].assignment.components, pair[1].assignment.columns))

    def list_slices(self) -> list[tuple[ParameterBlock, ParameterSlice]]:
        """Return every parameter that users see, those of the latent model first."""
        return [*((self.latent_block, part) for part in self.latent_block.list_slices()), *self.list_family_slices()]

    def build_vector(self, get_values: Callable[[ParameterBlock, str], AnyArray | float], dtype: DTypeLike) -> AnyArray:
        """Return a value for each coordinate. It is a NumPy constant if all the values are."""
        parts = [(get_values(block, name), block.shapes[name]) for block, name in self.iterate_free_parameters()]
        xp = jnp if any(isinstance(values, Array) for values, _ in parts) else np
        vectors = [xp.broadcast_to(xp.asarray(values, dtype), shape).ravel() for values, shape in parts]
        vector: AnyArray = xp.concatenate(vectors or [np.zeros(0, dtype)])
        return vector

    def ravel_coordinates(self, coordinates: Iterable[Params], dtype: DType) -> Coordinates:
        """Concatenate the coordinates of every block."""
        by_block = tuple(coordinates)
        return jnp.asarray(self.build_vector(lambda block, name: by_block[block.index][name], dtype))

    def unravel_coordinates(self, vector: Coordinates) -> ByBlock[Params]:
        coordinates: ByBlock[Params] = ByBlock.collect({} for _ in self.blocks)
        start = 0
        for block, name in self.iterate_free_parameters():
            stop = start + math.prod(block.shapes[name])
            coordinates[block.index][name] = vector[start:stop].reshape(block.shapes[name])
            start = stop
        return coordinates

    def get_unfixed_mask(self) -> AnyArray:
        return self.build_vector(lambda block, name: ~block.fixed_masks[name], bool)

    def mask_spare_components(self, values: AnyArray, fill: ArrayLike = 0) -> Array:
        """Replace the values of spare components, on the first axis."""
        return mask_spare(values, self.active_k, fill)

    def mask_spare_coordinates(self, values: Array) -> Array:
        """Set the coordinates of spare components to 0."""
        if not self.is_padded:
            return values
        is_active = self.build_vector(
            lambda block, name: block.mask_spare(name, np.ones(block.shapes[name], bool)), bool
        )
        return jnp.where(is_active, values, jnp.zeros_like(values))

    def compute_log_weights(self, params: Params, view: BlockData) -> Array:
        """Return log P(component | covariates), which is log 0 for a spare component."""
        log_odds = self.latent_model.compute_log_odds(params, view)
        if not (self.is_padded or self.latent_model.has_membership):
            return log_odds
        # Each column can add the sentinel to the log-density of a component, which must still exceed this.
        log_zero = limits.MAX_PARAMETER_ELEMENTS * get_log_zero_sentinel(log_odds)
        return jax.nn.log_softmax(self.mask_spare_components(log_odds, log_zero), 0)

    def compute_log_prior(self, params: BlockParams) -> Array | float:
        return sum(block.compute_log_prior(values) for block, values in zip(self.blocks, params, strict=True))
