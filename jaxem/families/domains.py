"""The constraints on parameters, each with the coordinates in which the solver moves them.

Probabilities and rates use square roots, not logarithms: 0 is then a finite point that EM approaches at a linear
rate, and equal distances mean roughly equal changes in the distribution.
"""

__lazy_modules__ = ["numpyro"]

import dataclasses
import math
from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem import limits, tuning
from jaxem.families.view import DataScaling
from jaxem.numerics.arrays import AnyArray, HostArray, Shape

type Transform = Callable[[Array], Array]

_SIMPLEX_ATOL = 1e-5  # accepts probabilities that were rounded to float32
_SYMMETRY_ATOL = 1e-5  # likewise, for correlations


def identity(value: Array) -> Array:
    return value


class Chart(Protocol):
    """A pytree that gives unconstrained coordinates, in named groups, to the whole array of a parameter."""

    @property
    def shapes(self) -> dict[str, Shape]: ...

    def to_values(self, coordinates: dict[str, Array]) -> Array: ...

    def to_coordinates(self, values: Array) -> dict[str, Array]: ...

    def build_default_prior(self, name: str) -> "dist.Distribution":
        """Return a weak prior for each element of one group of a global chart."""


@dataclasses.dataclass(frozen=True)
class Constraint:
    """A set of parameter values, and coordinates for it. This base class constrains each element separately.

    Attributes
    ----------
    description
        Completes the message "must be ...".
    contains
        Tests NumPy values for membership.
    to_coordinates, from_coordinates
        The transform from values to coordinates, and its inverse.
    bounds
        The range of one element, which sets the scale of its confidence interval.
    event_ndim
        The number of trailing axes that make up one value.
    is_logarithmic
        Whether the coordinate is log(value), so that rounding the value changes it even at coordinate 0.
    reflects_at_zero
        Whether coordinate 0 is a boundary, about which `from_coordinates` is even.
    upper_reflection_point
        A second such boundary.
    boundary_margins
        The smallest coordinate that a Newton step may reach, in float32 and in float64.
    max_newton_step
        The longest Newton step, in units of the coordinate's scale.
    sums_to_one
        Whether the elements of the last axis sum to 1.
    diagonal_bounds
        For a matrix, the range of its diagonal elements.
    period
        For a circular value, the difference at which two values are the same.
    has_chart
        Whether the components are constrained jointly, so that standard errors and the NumPyro model need a `Chart`.
        The solver's coordinates are then the values themselves.
    """

    description: str
    contains: Callable[[HostArray], HostArray | np.bool_ | bool]
    to_coordinates: Transform = identity
    from_coordinates: Transform = identity
    bounds: tuple[float, float] = (-math.inf, math.inf)
    event_ndim: int = 0
    is_logarithmic: bool = False
    reflects_at_zero: bool = False
    upper_reflection_point: float = math.inf
    boundary_margins: tuple[float, float] = (0.0, 0.0)
    max_newton_step: float = tuning.MAX_NEWTON_STEP
    sums_to_one: bool = False
    diagonal_bounds: tuple[float, float] | None = None
    period: float | None = None
    has_chart: bool = False

    def check_size(self, shape: Shape) -> None:
        """Raise if parameters of this shape exceed a limit."""

    def get_distinct_mask(self, shape: Shape) -> HostArray:
        """Mark the elements that are not constants or copies of other elements. It broadcasts to `shape`."""
        return np.ones((), bool)

    def get_redundant_mask(self, coordinates: Array) -> AnyArray:
        """Mark the coordinates that are determined by the others, and so are held in a Newton step or a Hessian."""
        return ~self.get_distinct_mask(coordinates.shape)

    def count_degrees_of_freedom(self, is_free: HostArray) -> int:
        return int(is_free.sum())

    def propagate_boundary(self, is_on_boundary: Array, is_fixed: HostArray) -> Array:
        """Extend a mask of coordinates on a boundary to the elements that those coordinates determine."""
        return is_on_boundary

    def build_local_chart(self, values: Array) -> Chart:
        """Return a chart whose origin is `values`, and in which one row detects a change of about 1."""
        raise NotImplementedError

    def build_global_chart(self, shape: Shape, scaling: DataScaling) -> Chart:
        """Return a chart of all values, whose origin is typical of the data."""
        raise NotImplementedError


class _SimplexConstraint(Constraint):
    def get_redundant_mask(self, coordinates: Array) -> AnyArray:
        return coordinates.argmax(-1, keepdims=True) == np.arange(coordinates.shape[-1], dtype=np.int32)

    def count_degrees_of_freedom(self, is_free: HostArray) -> int:
        return int(is_free.sum() - is_free.any(-1).sum())

    def propagate_boundary(self, is_on_boundary: Array, is_fixed: HostArray) -> Array:
        is_vertex = (~is_on_boundary & ~is_fixed).sum(-1, keepdims=True) == 1
        return is_on_boundary | (is_vertex & is_on_boundary.any(-1, keepdims=True) & ~is_fixed)


class CovarianceConstraint(Constraint):
    def check_size(self, shape: Shape) -> None:
        advice = 'use covariance_type="diag" or fewer columns, and check that y is not transposed'
        limits.check_limit(shape[-1], limits.MAX_COVARIANCE_COLUMNS, "columns of a full covariance", advice)

    def get_distinct_mask(self, shape: Shape) -> HostArray:
        return np.tri(shape[-1], dtype=bool)


def _compute_safe_sqrt(value: Array) -> Array:
    # The guard keeps derivatives finite at 0, where they are held fixed anyway.
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value)))


def _normalize_squares(coordinates: Array) -> Array:
    squares = coordinates * coordinates
    return squares / squares.sum(-1, keepdims=True)


def _mirror_lower_triangle(matrix: Array) -> Array:
    return jnp.where(np.tri(matrix.shape[-1], dtype=bool), matrix, jnp.swapaxes(matrix, -1, -2))


def _wrap_angle(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


def _is_simplex(probs: HostArray) -> bool:
    return probs.ndim > 0 and bool((probs >= 0).all() and (np.abs(probs.sum(-1) - 1) < _SIMPLEX_ATOL).all())


def _is_covariance(matrix: HostArray) -> bool:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not np.isfinite(matrix).all():
        return False
    variances = np.diagonal(matrix, axis1=-2, axis2=-1)
    if (variances <= 0).any():
        return False
    correlation = matrix / np.sqrt(variances[..., None] * variances[..., None, :])
    is_symmetric = np.allclose(correlation, correlation.mT, atol=_SYMMETRY_ATOL)
    return is_symmetric and bool((np.linalg.eigvalsh(correlation) > 0).all())


REAL = Constraint("finite", np.isfinite)
ANGLE = Constraint("finite", np.isfinite, from_coordinates=_wrap_angle, period=math.tau)
POSITIVE = Constraint(
    "positive and finite",
    lambda value: np.isfinite(value) & (value > 0),
    jnp.log,
    jnp.exp,
    bounds=(0, math.inf),
    is_logarithmic=True,
)
RATE = Constraint(
    "finite and at least 0",
    lambda value: np.isfinite(value) & (value >= 0),
    _compute_safe_sqrt,
    jnp.square,
    bounds=(0, math.inf),
    reflects_at_zero=True,
    boundary_margins=(1e-8, 1e-20),
)
PROBABILITY = Constraint(
    "between 0 and 1",
    lambda p: (p >= 0) & (p <= 1),
    lambda p: jnp.arctan2(_compute_safe_sqrt(p), _compute_safe_sqrt(1 - p)),
    lambda angle: jnp.sin(angle) ** 2,
    bounds=(0, 1),
    reflects_at_zero=True,
    upper_reflection_point=math.pi / 2,
    boundary_margins=(1e-6, 1e-10),
)
SIMPLEX = _SimplexConstraint(
    "at least 0 and sum to 1",
    _is_simplex,
    _compute_safe_sqrt,
    _normalize_squares,
    bounds=(0, 1),
    event_ndim=1,
    reflects_at_zero=True,
    boundary_margins=(1e-6, 1e-10),
    sums_to_one=True,
)
# For a positive parameter whose optimum may be infinite: that limit is coordinate 0, and the margin keeps it finite.
UNBOUNDED = dataclasses.replace(
    POSITIVE,
    to_coordinates=lambda value: value**-0.5,
    from_coordinates=lambda coordinate: 1 / (coordinate * coordinate),
    is_logarithmic=False,
    reflects_at_zero=True,
    boundary_margins=(1e-4, 1e-6),
)
COVARIANCE = CovarianceConstraint(
    "symmetric and positive definite",
    _is_covariance,
    from_coordinates=_mirror_lower_triangle,
    event_ndim=2,
    max_newton_step=tuning.MAX_COVARIANCE_NEWTON_STEP,
    diagonal_bounds=(0, math.inf),
)
