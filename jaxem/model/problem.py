"""`Problem`: a model with its data, ready for computation."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.families.parameters import Params
from jaxem.families.protocols import HasProjection
from jaxem.families.view import BlockData, DataScaling
from jaxem.latent.units import Units, build_units, compute_row_counts
from jaxem.model.block_data import build_family_data, build_latent_data
from jaxem.model.layout import FamilyBlock, ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.params import BlockParams, ByBlock, Coordinates
from jaxem.numerics.arrays import DType, divide_safely
from jaxem.numerics.pytree import pytree, replace, static_field


class ModelData(NamedTuple):
    """Everything that has a row axis."""

    views: ByBlock[BlockData]
    units: Units

    def map_rows(self, function: Callable[[Array], Array]) -> "ModelData":
        return ModelData(ByBlock.collect(view.map_rows(function) for view in self.views), self.units.map_rows(function))

    def replace_row_weight(self, row_weight: Array) -> "ModelData":
        return self._replace(units=replace(self.units, row_weight=row_weight))


class DataTotals(NamedTuple):
    """Totals over all rows of a dataset, including those of a stream that are not in memory."""

    total_weight: Array  # of the units
    row_count: Array  # see `compute_row_counts`


@pytree
class Problem:
    """A model bound to rows.

    Attributes
    ----------
    weight_unit
        The weight of one observation. Tolerances and penalties are multiples of it, so that a constant factor on the
        weights cancels.
    shard_count
        The number of devices over which the rows are sharded.
    """

    model: Mixture
    data: ModelData
    totals: DataTotals
    weight_unit: Array
    schema: Schema = static_field()
    shard_count: int = static_field(default=1)

    @functools.cached_property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(self.model, self.schema)

    @property
    def units(self) -> Units:
        return self.data.units

    @property
    def scalings(self) -> ByBlock[DataScaling]:
        return ByBlock.collect(view.scaling for view in self.data.views)

    @property
    def total_weight(self) -> Array:
        return self.totals.total_weight

    @property
    def rows_per_weight(self) -> Array:
        """Converts a sum of unit weights to a number of rows."""
        return divide_safely(self.totals.row_count, self.totals.total_weight)

    @property
    def dtype(self) -> DType:
        return self.total_weight.dtype

    @property
    def active_k(self) -> Array:
        """That of the layout, as a float."""
        return jnp.asarray(self.layout.active_k, self.dtype)

    @property
    def active_parameter_count(self) -> Array:
        """That of the layout, as a float."""
        return jnp.asarray(self.layout.active_parameter_count, self.dtype)

    @property
    def padded_row_count(self) -> int:
        return len(self.units.row_weight)

    def iterate_family_data(self) -> Iterator[tuple[FamilyBlock, BlockData]]:
        return zip(self.layout.family_blocks, self.data.views.families, strict=True)

    def iterate_families(self, params: BlockParams) -> Iterator[tuple[FamilyBlock, Params, BlockData]]:
        return zip(self.layout.family_blocks, params.families, self.data.views.families, strict=True)

    def to_coordinates(self, params: BlockParams) -> Coordinates:
        blocks = zip(self.layout.blocks, params, self.scalings, strict=True)
        coordinates = (block.to_coordinates(values, scaling) for block, values, scaling in blocks)
        return self.layout.ravel_coordinates(coordinates, self.dtype)

    def from_coordinates(self, coordinates: Coordinates) -> BlockParams:
        blocks = zip(self.layout.blocks, self.layout.unravel_coordinates(coordinates), self.scalings, strict=True)
        return ByBlock.collect(block.from_coordinates(values, scaling) for block, values, scaling in blocks)

    def enforce_structure(
        self, coordinates: Coordinates, component_weight_sums: Array, *, includes_linear: bool = False
    ) -> Coordinates:
        """Project coordinates on the constraints of any family that has them. Extrapolation keeps the linear ones."""
        by_block = list(self.layout.unravel_coordinates(coordinates))
        for block, view in self.iterate_family_data():
            is_constrained = includes_linear and any(each.has_chart for each in block.constraints.values())
            if isinstance(block.family, HasProjection) and (block.family.needs_projection or is_constrained):
                params = block.from_coordinates(by_block[block.index], view.scaling)
                params |= block.family.project_params(params, block.select_components(component_weight_sums))
                by_block[block.index] = block.to_coordinates(params, view.scaling)
                coordinates = self.layout.ravel_coordinates(by_block, self.dtype)
        return coordinates

    def compute_coordinate_scales(self, params: BlockParams) -> Array:
        """Return the change in each coordinate that one row can detect."""
        blocks = zip(self.layout.blocks, params, self.scalings, strict=True)
        scales = (block.compute_coordinate_scales(values, scaling) for block, values, scaling in blocks)
        return self.layout.ravel_coordinates(scales, self.dtype)


def build_problem(
    model: Mixture, schema: Schema, rows: EncodedData, scalings: ByBlock[DataScaling] | None = None
) -> Problem:
    """Bind `model` to `rows`. Passing `scalings` gives the problem the coordinates of another one."""
    layout = ParameterLayout(model, schema)
    units = build_units(rows)
    family_views = tuple(
        build_family_data(
            block, rows, units.row_weight, scalings[block.index] if scalings else None, layout.is_homogeneous
        )
        for block in layout.family_blocks
    )
    latent_view = build_latent_data(model.weights, rows, units.row_weight, scalings.latent if scalings else None)
    data = ModelData(ByBlock(family_views, latent_view), units)
    totals = DataTotals(units.unit_weight.sum(), compute_row_counts(units.row_weight).sum())
    mean_weight = divide_safely(totals.total_weight, (units.unit_weight > 0).sum().astype(rows.dtype))
    return replace(Problem(model, data, totals, mean_weight, schema), layout=layout)
