"""Starting coordinates: from the user's `init`, or from responsibilities."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.embedding import encode_one_hot
from jaxem.em.options import SolverOptions
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.model.block import ParameterBlock
from jaxem.model.boundaries import compute_bound_margin, project_to_interior
from jaxem.model.named_params import from_named_params
from jaxem.model.params import ByBlock, Coordinates, NamedParams
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.pytree import replace


def convert_init(problem: Problem, options: SolverOptions, init: NamedParams) -> Coordinates:
    """Convert `init` to coordinates. A parameter that it omits starts from one component fitted to all rows."""
    layout = problem.layout

    @functools.cache
    def compute_pooled_params(block: ParameterBlock) -> Params:
        pooled = block.compute_start(problem.data.views[block.index], problem.units.row_weight[None])
        return {name: jnp.broadcast_to(values, block.shapes[name]) for name, values in pooled.items()}

    params = ByBlock.collect(
        {name: block.apply_fixed_values(name, values) for name, values in block_params.items()}
        for block, block_params in zip(
            layout.blocks, from_named_params(layout, init, compute_pooled_params), strict=True
        )
    )
    untied = layout.unravel_coordinates(problem.to_coordinates(params))
    tied = layout.build_vector(
        lambda block, name: block.broadcast_shared(name, untied[block.index][name]), problem.dtype
    )
    start = problem.enforce_structure(jnp.asarray(tied), jnp.ones(layout.k, problem.dtype), includes_linear=True)
    # With tol=0 the user asks for the exact path from init.
    margin = jnp.where(options.tol > 0, select_by_dtype(problem, tuning.INIT_BOUNDARY_MARGIN), 0).astype(problem.dtype)
    return project_to_interior(layout, start, margin * problem.compute_coordinate_scales(params))


def _initialize_block(block: ParameterBlock, view: BlockData, weights: Array) -> tuple[Params, Params]:
    """Return the coordinates of the factor's own start, and their scales.

    Shared values are averaged, and every value lies inside any prior's support.
    """
    params = block.compute_start(view, weights)
    scales = block.compute_coordinate_scales(params, view.scaling)
    coordinates = block.to_coordinates(params, view.scaling)
    for name, values in coordinates.items():
        if block.shared_masks[name].any():
            sums, counts = (
                block.sum_shared(name, block.mask_spare(name, each)) for each in (values, jnp.ones_like(values))
            )
            values = jnp.where(block.shared_masks[name], divide_safely(sums, counts), values)
        if block.has_prior(name):
            lower, upper = block.get_bounds(name, values.dtype)
            margin = compute_bound_margin(lower, upper, scales[name])
            values = jnp.where(values <= lower, lower + margin, jnp.where(values >= upper, upper - margin, values))
        coordinates[name] = values
    return coordinates, scales


def initialize_from_responsibilities(problem: Problem, responsibilities: Array) -> Coordinates:
    """Fit each component to its own rows under (k, n) responsibilities, and move it off any boundary."""
    layout = problem.layout
    units = problem.units
    if units.labels is not None:
        known = encode_one_hot(units.labels, layout.k, responsibilities)
        responsibilities = jnp.where(units.labels < 0, responsibilities, known)
    # An empty component would start at a weight near 0, where EM moves too slowly to tell it from converged.
    is_empty = ~(
        (responsibilities * units.unit_weight).sum(1, keepdims=True) > tuning.MIN_COMPONENT_ROWS * problem.weight_unit
    )
    responsibilities += jnp.where(is_empty, 1 / problem.active_k, select_by_dtype(problem, tuning.START_RESPONSIBILITY))
    responsibilities = layout.mask_spare_components(responsibilities, tuning.SPARE_RESPONSIBILITY)
    relative_units = replace(units, row_weight=units.row_weight / problem.weight_unit)
    blocks = [
        _initialize_block(block, view, block.weight_responsibilities(responsibilities, relative_units))
        if block.free_names
        else ({}, {})
        for block, view in zip(layout.blocks, problem.data.views, strict=True)
    ]
    coordinates, scales = (layout.ravel_coordinates(part, problem.dtype) for part in zip(*blocks, strict=True))
    return project_to_interior(layout, coordinates, tuning.START_BOUNDARY_MARGIN * scales)
