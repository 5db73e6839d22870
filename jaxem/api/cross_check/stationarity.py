"""The distance of a fit from a maximum of its objective, as NumPyro computes it without default priors."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.information import build_local_coordinates
from jaxem.model.boundaries import (
    compute_boundary_distance,
    get_boundary_mask,
    get_reflection_mask,
    project_coordinates,
    project_to_interior,
)
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams, Coordinates
from jaxem.model.posterior import Density
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_objective
from jaxem.numerics.linalg import compute_hessian, matmul


class Stationarity(NamedTuple):
    newton_distance: Array  # in standard errors
    is_saddle: Array
    log_likelihood: Array
    distance_per_relative_error: Array  # the distance that a relative error of 1 in every coordinate would cause


def _compute_newton_decrement(gradient: Array, hessian: Array, is_free: Array) -> tuple[Array, Array]:
    """Return g' |H|^-1 g in the free coordinates (Boyd and Vandenberghe 2004, 9.5), and whether H is indefinite."""
    eigenvalues, eigenvectors = jnp.linalg.eigh(jnp.where(is_free[:, None] & is_free, -hessian, np.eye(len(is_free))))
    # No standard error counts as wider than one coordinate scale, so a flat direction cannot hide a gradient.
    squared = (matmul(jnp.where(is_free, gradient, 0), eigenvectors) ** 2 / jnp.maximum(jnp.abs(eigenvalues), 1)).sum()
    return squared, eigenvalues.min() < -tuning.SADDLE_ATOL - tuning.SADDLE_RTOL * eigenvalues.max()


def _search_inward(
    layout: ParameterLayout, objective: Callable[[Coordinates], Array], center: Coordinates, ascent: Array, scale: Array
) -> Array:
    """Return the objective at each of `INWARD_STEPS` along those elements of `ascent` that lead off a boundary."""
    distance = compute_boundary_distance(layout, center)
    is_near = jnp.abs(distance) < 2 * tuning.REFERENCE_BOUNDARY_MARGIN * scale
    direction = jnp.where(is_near & (ascent * distance < 0) & get_reflection_mask(layout), 0, ascent)
    values: Array = lax.map(
        lambda step: objective(project_coordinates(layout, center + step * direction)), jnp.asarray(tuning.INWARD_STEPS)
    )
    return values


def measure_stationarity(problem: Problem, params: BlockParams) -> Stationarity:
    """Combine the Newton decrement in the interior coordinates with the gain from leaving any boundary."""
    layout = problem.layout
    local = build_local_coordinates(problem, params)
    scale = problem.compute_coordinate_scales(params)
    is_on_boundary = get_boundary_mask(layout, local.center, scale)
    interior = project_to_interior(layout, local.center, tuning.REFERENCE_BOUNDARY_MARGIN * scale)
    center = jnp.where(is_on_boundary, interior, local.center)

    def objective(coordinates: Coordinates) -> Array:
        return compute_objective(problem, problem.from_coordinates(coordinates), Density.REFERENCE)

    # Held coordinates are included, for their gradients.
    unheld = local._replace(center=center, scale=local.select_free(scale, 1))
    gradient, hessian = compute_hessian(lambda offset: objective(unheld.apply_offset(offset)), local.zero_offset)
    squared_decrement, is_saddle = _compute_newton_decrement(gradient, hessian, local.scale > 0)
    ascent = (jnp.sign(gradient) * unheld.scale)[: len(local.free_indices)]  # a chart has no boundary
    ascent = jnp.zeros_like(center).at[local.free_indices].set(ascent)
    objective_values = _search_inward(layout, objective, center, jnp.where(is_on_boundary, ascent, 0), scale)
    sensitivity = jnp.abs(jnp.diagonal(hessian)) * (1 + jnp.abs(local.select_free(center, 0)) / unheld.scale) ** 2
    return Stationarity(
        newton_distance=jnp.sqrt(squared_decrement + 2 * (jnp.nanmax(objective_values) - objective_values[0])),
        is_saddle=is_saddle,
        log_likelihood=objective_values[0] - layout.compute_log_prior(problem.from_coordinates(center)),
        distance_per_relative_error=jnp.sqrt(jnp.where(local.scale > 0, sensitivity, 0).sum()),
    )
