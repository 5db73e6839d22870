"""Safeguarded Newton steps for many small, independent problems at once."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.linalg import apply_hessian, factorize_ldl


def _build_identity(like: Array) -> HostArray:
    """Return an identity matrix that broadcasts against (p, p, ...), for `like` of shape (p, ...)."""
    size = len(like)
    return np.eye(size, dtype=like.dtype).reshape((size, size) + (1,) * (like.ndim - 1))


def compute_gradient_and_hessian(objective: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """Return the gradient (p, ...) and Hessian (p, p, ...) of a sum of independent problems on the trailing axes.

    No problem depends on another's coordinates, so one tangent differentiates a coordinate of all of them.
    """
    return apply_hessian(objective, point, jnp.asarray(_build_identity(point)))


def compute_newton_direction(gradient: Array, hessian: Array, is_free: Array, max_step: Array) -> tuple[Array, Array]:
    """Compute the modified Newton ascent step (L |D| L')^-1 g, where -H = L D L'.

    Taking |D| makes the step an ascent direction at any curvature (Nocedal and Wright 2006, section 3.4). A direction
    with neither gradient nor curvature, such as that of perfect separation, gets no step.

    Parameters
    ----------
    gradient, hessian
        Shapes (p, ...) and (p, p, ...), scaled so that a well-determined coordinate has curvature near 1.
    is_free
        Shape (p, ...). Other coordinates do not move.
    max_step
        Broadcasts to (p, ...). The whole step is shortened until each coordinate is within its bound.

    Returns
    -------
    step
        Shape (p, ...).
    is_singular
        Shape (...): whether the Hessian has a flat direction.
    """
    identity = _build_identity(gradient)
    min_curvature = select_by_dtype(gradient, tuning.MIN_CURVATURE)
    min_pivot = tuning.MIN_PIVOT_RATIO * min_curvature
    matrix = jnp.where(is_free[:, None] & is_free[None], -hessian, identity)
    equilibration = jnp.maximum(jnp.abs(matrix * identity).sum(1), 1) ** -0.5
    inverse_lower, pivots = factorize_ldl(matrix * equilibration[:, None] * equilibration[None], min_pivot)
    inverse_lower = inverse_lower * equilibration[None]
    rhs = (inverse_lower * jnp.where(is_free, gradient, 0)[None]).sum(1)
    curvature = jnp.abs(pivots)
    is_flat = (curvature < min_curvature) & (jnp.abs(rhs) < min_curvature)
    solution = jnp.where(is_flat, 0, rhs / jnp.maximum(curvature, min_pivot))
    step = (inverse_lower * solution[:, None]).sum(0)
    is_singular = (curvature < tuning.SINGULAR_CURVATURE_RATIO * min_curvature).any(0)
    return step / jnp.maximum(1, (jnp.abs(step) / max_step).max(0)), is_singular
