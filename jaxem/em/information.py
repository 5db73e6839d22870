"""The observed information at a fit, on which standard errors and derivatives rest."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxem import limits, tuning
from jaxem.families.domains import Chart
from jaxem.model.boundaries import get_boundary_mask
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams, Coordinates
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_objective
from jaxem.numerics.arrays import compute_norm
from jaxem.numerics.control import mark_varying
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.linalg import compute_hessian, invert_lower_triangular, matmul
from jaxem.numerics.pytree import pytree, static_field


@pytree
class _ChartSpan:
    """The chart of a parameter whose components are constrained jointly, and where its coordinates start."""

    chart: Chart
    start: int = static_field()

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.chart.shapes.values()))

    def apply_offset(self, coordinates: Coordinates, offset: Array) -> Coordinates:
        shapes = self.chart.shapes
        parts = jnp.split(offset, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
        values = self.chart.to_values(
            {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        )
        return coordinates.at[self.start : self.start + values.size].set(values.ravel())


class LocalCoordinates(NamedTuple):
    """Scaled offsets of the m free coordinates from a fit. Redundant ones and those on a boundary are held.

    The first are the solver's own coordinates at `free_indices`, and the rest are those of the charts.
    """

    center: Coordinates
    free_indices: Array  # into `center`
    scale: Array  # (m,); 0 for held coordinates
    chart_spans: tuple[_ChartSpan, ...]

    @property
    def zero_offset(self) -> Array:
        return mark_varying(jnp.zeros_like(self.scale))

    def apply_offset(self, offset: Array) -> Coordinates:
        step = self.scale * offset
        start = len(self.free_indices)
        coordinates = self.center.at[self.free_indices].add(step[:start])
        for span in self.chart_spans:
            coordinates = span.apply_offset(coordinates, step[start : start + span.size])
            start += span.size
        return coordinates

    def select_free(self, values: Array, chart_value: float) -> Array:
        """Convert a value for each of the solver's coordinates to (m,) values, with `chart_value` in the charts."""
        chart_size = sum(span.size for span in self.chart_spans)
        return jnp.pad(values[self.free_indices], (0, chart_size), constant_values=chart_value)


def _build_chart_spans(layout: ParameterLayout, params: BlockParams) -> tuple[_ChartSpan, ...]:
    spans = []
    start = 0
    for block, name in layout.iterate_free_parameters():
        if block.constraints[name].has_chart:
            spans.append(_ChartSpan(block.constraints[name].build_local_chart(params[block.index][name]), start))
        start += math.prod(block.shapes[name])
    return tuple(spans)


def build_local_coordinates(problem: Problem, params: BlockParams) -> LocalCoordinates:
    layout = problem.layout
    center = problem.to_coordinates(params)
    scale = lax.stop_gradient(problem.compute_coordinate_scales(params))
    by_block = layout.unravel_coordinates(center)
    is_redundant = layout.build_vector(
        lambda block, name: block.constraints[name].get_redundant_mask(by_block[block.index][name]), bool
    )
    is_held = get_boundary_mask(layout, center, scale) | is_redundant
    is_free = layout.build_vector(
        lambda block, name: block.get_free_mask(name) & (not block.constraints[name].has_chart), bool
    )
    free_indices = jnp.asarray(np.flatnonzero(is_free), np.int32)
    local = LocalCoordinates(center, free_indices, scale, _build_chart_spans(layout, params))
    return local._replace(scale=local.select_free(jnp.where(is_held, 0, scale), 1))


def build_local_objective(problem: Problem, local: LocalCoordinates) -> Callable[[Array], Array]:
    return lambda offset: compute_objective(problem, problem.from_coordinates(local.apply_offset(offset)))


def invert_observed_information(problem: Problem, local: LocalCoordinates) -> Array:
    """Return (-H)^-1 for the Hessian H of the objective: 0 for held coordinates, and NaN unless H is definite."""
    advice = "use bootstrap instead"
    limits.check_limit(problem.layout.n_parameters, limits.MAX_HESSIAN_SIZE, "parameters in one Hessian", advice)
    is_free = local.scale > 0
    is_free_pair = is_free[:, None] & is_free
    _, hessian = compute_hessian(build_local_objective(problem, local), local.zero_offset)
    information = jnp.where(is_free_pair, -hessian, jnp.eye(len(is_free), dtype=problem.dtype))
    equilibration = lax.rsqrt(jnp.diagonal(information))
    lower = jnp.linalg.cholesky(information * equilibration[:, None] * equilibration)
    inverse_root = invert_lower_triangular(lower) * equilibration
    is_definite = (jnp.diagonal(lower) ** 2 > select_by_dtype(lower, tuning.MIN_INFORMATION_PIVOT)).all()
    return jnp.where(is_definite, jnp.where(is_free_pair, matmul(inverse_root.T, inverse_root), 0), jnp.nan)


def _solve_by_conjugate_gradients(problem: Problem, local: LocalCoordinates, vector: Array) -> Array:
    """Use only products with the Hessian. The solution is NaN if they do not converge."""
    gradient = jax.grad(build_local_objective(problem, local))
    tol = select_by_dtype(vector, tuning.CONJUGATE_GRADIENT_TOL)

    def multiply(offset: Array) -> Array:
        product: Array = jax.jvp(gradient, (local.zero_offset,), (offset,))[1]
        return jnp.where(local.scale > 0, -product, offset)

    def solve(multiply: Callable[[Array], Array], target: Array) -> Array:
        solution: Array = cg(multiply, target, tol=tol, maxiter=tuning.MAX_CONJUGATE_GRADIENT_STEPS)[0]
        max_residual = tuning.CONJUGATE_GRADIENT_DRIFT * tol * compute_norm(target)
        return jnp.where(compute_norm(multiply(solution) - target) <= max_residual, solution, jnp.nan)

    solution: Array = lax.custom_linear_solve(multiply, jnp.where(local.scale > 0, vector, 0), solve, symmetric=True)
    return solution


@jax.checkpoint
def solve_observed_information(problem: Problem, local: LocalCoordinates, vector: Array) -> Array:
    """Return (-H)^-1 `vector`. The checkpoint defers it to the backward pass, which omits it if it is unused."""
    if problem.layout.n_parameters > limits.MAX_HESSIAN_SIZE:
        return _solve_by_conjugate_gradients(problem, local, vector)
    return matmul(invert_observed_information(problem, local), vector)
