"""The generalized M-step: one Newton step on Q for parameters without a closed form (Lange 1995)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import limits, tuning
from jaxem.families.parameters import Params
from jaxem.families.view import DataScaling
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import LatentBlock
from jaxem.numerics.arrays import AnyArray, DType, HostArray, Namespace
from jaxem.numerics.newton import compute_gradient_and_hessian, compute_newton_direction


class Derivatives(NamedTuple):
    """Derivatives in the p Newton coordinates of each component and column."""

    gradient: Array  # (p, components, columns)
    hessian: Array  # (p, p, components, columns)


class _NewtonCoordinates(NamedTuple):
    """Each has the shape of the gradient."""

    value: Array
    scale: Array
    lower: Array
    upper: Array
    is_free: Array
    max_step: Array
    weight_sum: Array


def _stack_parameters(
    block: ParameterBlock, get_values: Callable[[str], AnyArray | float], xp: Namespace = jnp
) -> Array:
    """Stack a value for each Newton coordinate as (p, components, columns)."""
    leading_shape = (block.batch_shape[0], math.prod(block.batch_shape[1:]))
    parts = [
        xp.broadcast_to(get_values(name), block.shapes[name]).reshape(*leading_shape, -1) for name in block.newton_names
    ]
    stacked: Array = xp.moveaxis(xp.concatenate(parts, 2), 2, 0)
    return stacked


def _unstack_parameters(block: ParameterBlock, stacked: Array) -> Params:
    sizes = [math.prod(block.shapes[name][len(block.batch_shape) :]) for name in block.newton_names]
    parts = jnp.split(jnp.moveaxis(stacked, 0, 2), np.cumsum(sizes)[:-1].tolist(), 2)
    return {name: part.reshape(block.shapes[name]) for name, part in zip(block.newton_names, parts, strict=True)}


def _check_newton_size(block: ParameterBlock, size: int) -> None:
    if isinstance(block, LatentBlock):
        description = f"values of {block.newton_names} in the mixing weights, for all components together,"
        advice = "use fewer covariates in membership_x, or a smaller k"
    else:
        description = f"values of {block.newton_names} that Newton steps estimate for one component"
        advice = "use fewer covariates or columns, or a prior on fewer values"
    limits.check_limit(size, limits.MAX_NEWTON_COORDINATES, description, advice)


def compute_block_derivatives(
    block: ParameterBlock, coordinates: Params, scaling: DataScaling, objective: Callable[[Params], Array | float]
) -> Derivatives:
    """Differentiate a function of the block's parameters that is a sum over its components and columns."""
    point = _stack_parameters(block, coordinates.__getitem__)
    _check_newton_size(block, len(point))

    def evaluate(stacked: Array) -> Array:
        params = block.from_coordinates(coordinates | _unstack_parameters(block, stacked), scaling, tie_shared=False)
        return jnp.asarray(objective(params))

    return Derivatives(*compute_gradient_and_hessian(evaluate, point))


def _stack_coordinates(
    block: ParameterBlock, coordinates: Params, scales: Params, weight_sums: Array
) -> _NewtonCoordinates:
    constraints = block.constraints
    value = _stack_parameters(block, coordinates.__getitem__)
    scale = _stack_parameters(block, scales.__getitem__)
    bounds = {name: block.get_bounds(name, value.dtype) for name in block.newton_names}
    step_limit = _stack_parameters(block, lambda name: constraints[name].max_newton_step, np).astype(value.dtype)
    reflects = _stack_parameters(block, lambda name: constraints[name].reflects_at_zero, np)

    def get_free_mask(name: str) -> Array:
        return block.mask_spare(
            name, block.get_free_mask(name) & ~constraints[name].get_redundant_mask(coordinates[name])
        )

    return _NewtonCoordinates(
        value,
        scale,
        lower=_stack_parameters(block, lambda name: bounds[name][0]),
        upper=_stack_parameters(block, lambda name: bounds[name][1]),
        is_free=_stack_parameters(block, get_free_mask),
        max_step=step_limit * scale + jnp.where(reflects, value, 0),  # a boundary is always within one step
        weight_sum=jnp.broadcast_to(jnp.maximum(weight_sums, tuning.MIN_COMPONENT_WEIGHT)[:, None], value.shape),
    )


def _take_projected_step(coordinates: _NewtonCoordinates, derivatives: Derivatives) -> tuple[Array, Array]:
    """Take a Newton step that holds the coordinates on active bounds, and clip it to the box (Bertsekas 1982)."""
    gradient, hessian = derivatives
    is_at_lower = (coordinates.value <= coordinates.lower) & (gradient <= 0)
    is_at_upper = (coordinates.value >= coordinates.upper) & (gradient >= 0)
    scale = coordinates.scale / jnp.sqrt(jnp.maximum(coordinates.weight_sum, tuning.MIN_COMPONENT_WEIGHT))
    # One factor for the whole system turns its scaled gradient into a mean over rows.
    sqrt_weight = jnp.sqrt(coordinates.weight_sum.max(0))
    step, is_singular = compute_newton_direction(
        gradient * scale / sqrt_weight,
        hessian * scale[:, None] * scale[None],
        coordinates.is_free & ~(is_at_lower | is_at_upper),
        coordinates.max_step / (scale * sqrt_weight),
    )
    return jnp.clip(coordinates.value + step * scale * sqrt_weight, coordinates.lower, coordinates.upper), is_singular


def _build_sharing_matrix(block: ParameterBlock, dtype: DType) -> HostArray:
    """Return (p k, p k, columns): 1 where the coordinate on the first axis takes the value of that on the second."""
    source_component = np.asarray(_stack_parameters(block, block.get_source_component, np))
    size, k, column_count = source_component.shape
    limits.check_limit(size * k, limits.MAX_HESSIAN_SIZE, "Newton coordinates tied by sharing", "use a smaller k")
    source = (np.arange(size)[:, None, None] * k + source_component).reshape(size * k, column_count)
    is_copy: HostArray = source[:, None] == np.arange(size * k)[:, None]
    return is_copy.astype(dtype)


def _take_shared_step(
    block: ParameterBlock, coordinates: _NewtonCoordinates, derivatives: Derivatives
) -> tuple[Array, Array]:
    """Solve one system over all components of a column: g <- S' g and H <- S' H S, with S the sharing matrix."""
    size, k, column_count = shape = coordinates.value.shape
    sharing = _build_sharing_matrix(block, coordinates.value.dtype)

    def merge_components(values: Array) -> Array:
        return values.reshape(size * k, column_count)

    def sum_copies(values: Array) -> Array:
        return (merge_components(values)[:, None] * sharing).sum(0)

    block_diagonal = derivatives.hessian[:, None] * np.eye(k, dtype=sharing.dtype)[:, None, :, None]
    hessian = block_diagonal.reshape(size * k, size * k, column_count)
    hessian = jnp.einsum("abc,aic,bjc->ijc", hessian, sharing, sharing, precision="highest")
    merged = jax.tree.map(merge_components, coordinates)._replace(weight_sum=sum_copies(coordinates.weight_sum))
    value, is_singular = _take_projected_step(merged, Derivatives(sum_copies(derivatives.gradient), hessian))
    return (value[None] * sharing).sum(1).reshape(shape), is_singular


def compute_newton_update(
    block: ParameterBlock,
    coordinates: Params,
    derivatives: Derivatives,
    scales: Params,
    weight_sums: Array,
    scaling: DataScaling,
) -> tuple[Params, Array]:
    """Return the new Newton coordinates, and whether the Hessian of Q plus the log-prior is singular."""
    if block.prior_slices:
        prior_derivatives = compute_block_derivatives(block, coordinates, scaling, block.compute_log_prior)
        derivatives = jax.tree.map(jnp.add, derivatives, prior_derivatives)
    stacked = _stack_coordinates(block, coordinates, scales, weight_sums)
    if any(block.shared_masks[name].any() for name in block.newton_names):
        value, is_singular = _take_shared_step(block, stacked, derivatives)
    else:
        value, is_singular = _take_projected_step(stacked, derivatives)
    return _unstack_parameters(block, value), is_singular.any()
