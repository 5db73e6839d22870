"""The boundaries of the coordinates: reflection points of constraints, and the bounds of Newton steps."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import Coordinates
from jaxem.numerics.arrays import AnyArray, DType, HostArray
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype


def get_bounds(layout: ParameterLayout, dtype: DType) -> tuple[AnyArray, AnyArray]:
    """Return the lower and upper bound of each coordinate."""
    bounds = {(block, name): block.get_bounds(name, dtype) for block, name in layout.iterate_free_parameters()}
    lower = layout.build_vector(lambda block, name: bounds[block, name][0], dtype)
    upper = layout.build_vector(lambda block, name: bounds[block, name][1], dtype)
    return lower, upper


def get_reflection_mask(layout: ParameterLayout) -> AnyArray:
    """Mark the unfixed coordinates that have a boundary at 0."""
    reflects = layout.build_vector(lambda block, name: block.constraints[name].reflects_at_zero, bool)
    return reflects & layout.get_unfixed_mask()


def _get_upper_reflection_points(layout: ParameterLayout, dtype: DType) -> HostArray:
    return np.asarray(layout.build_vector(lambda block, name: block.constraints[name].upper_reflection_point, dtype))


def compute_boundary_distance(layout: ParameterLayout, coordinates: Coordinates) -> Array:
    """Return each reflecting coordinate minus its nearer boundary: positive near 0, negative near the upper one."""
    upper = _get_upper_reflection_points(layout, coordinates.dtype)
    return (
        coordinates if np.isinf(upper).all() else jnp.where(2 * coordinates > upper, coordinates - upper, coordinates)
    )


def project_coordinates(layout: ParameterLayout, coordinates: Coordinates) -> Coordinates:
    """Reflect coordinates into their range, which leaves the parameters unchanged, and clip them to the bounds."""
    upper = _get_upper_reflection_points(layout, coordinates.dtype)
    coordinates = jnp.where(get_reflection_mask(layout), jnp.abs(coordinates), coordinates)
    if np.isfinite(upper).any():
        coordinates = jnp.where(coordinates > upper, jnp.abs(2 * upper - coordinates), coordinates)
    return coordinates if layout.has_closed_form else jnp.clip(coordinates, *get_bounds(layout, coordinates.dtype))


def project_to_interior(layout: ParameterLayout, coordinates: Coordinates, margin: Array) -> Coordinates:
    """Move coordinates to at least `margin` from a boundary, which is a fixed point that EM cannot leave."""
    distance = compute_boundary_distance(layout, coordinates)
    inward_step = jnp.where(distance == coordinates, 1, -1) * jnp.maximum(margin - jnp.abs(distance), 0)
    moved = coordinates + layout.mask_spare_coordinates(inward_step)
    return project_coordinates(layout, jnp.where(get_reflection_mask(layout), moved, coordinates))


def compute_bound_margin(lower: AnyArray, upper: AnyArray, scale: Array) -> Array:
    """Return a distance from the bounds at which a prior with that support has a finite gradient."""
    return jnp.minimum(tuning.PRIOR_SUPPORT_MARGIN * scale, tuning.MAX_MARGIN_FRACTION * (upper - lower))


def get_boundary_mask(layout: ParameterLayout, coordinates: Coordinates, coordinate_scale: Array) -> Array:
    """Mark the coordinates that lie on a boundary or a bound."""
    tolerance = select_by_dtype(coordinates, tuning.BOUNDARY_TOLERANCE) * coordinate_scale
    is_on_boundary = (jnp.abs(compute_boundary_distance(layout, coordinates)) < tolerance) & get_reflection_mask(layout)
    if layout.has_closed_form:
        return is_on_boundary
    lower, upper = get_bounds(layout, coordinates.dtype)
    rounding_error = tuning.BOUND_ROUNDING_ULPS * get_epsilon(coordinates) * jnp.abs(coordinates)
    is_on_bound = (coordinates <= lower + rounding_error) | (coordinates >= upper - rounding_error)
    return is_on_boundary | (is_on_bound & layout.get_unfixed_mask())
