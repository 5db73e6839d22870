"""A bound on the length of extrapolated steps that adapts to their success (Nocedal and Wright 2006, chapter 4)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.numerics.arrays import DType, create_constant


class TrustRegionState(NamedTuple):
    radius: Array
    proposed_norm: Array  # of the latest step, before it was clipped to the radius


def init_trust_region(dtype: DType) -> TrustRegionState:
    return TrustRegionState(create_constant(tuning.INITIAL_TRUST_RADIUS, dtype), create_constant(0, dtype))


def update_trust_region(
    state: TrustRegionState, was_tried: Array, was_accepted: Array, min_radius: Array
) -> TrustRegionState:
    """Expand the radius r after an accepted, clipped step; after a rejected step s, shrink it from min(r, |s|)."""
    expanded = jnp.where(state.proposed_norm > state.radius, tuning.TRUST_RADIUS_FACTOR * state.radius, state.radius)
    shrunk = jnp.minimum(state.radius, state.proposed_norm) / tuning.TRUST_RADIUS_FACTOR
    radius = jnp.where(was_tried, jnp.where(was_accepted, expanded, shrunk), state.radius)
    return state._replace(radius=jnp.clip(radius, min_radius, tuning.MAX_TRUST_RADIUS))


def clip_step(state: TrustRegionState, step: Array, step_norm: Array) -> tuple[TrustRegionState, Array]:
    """Record the norm of `step`, and return step * min(1, r / |step|)."""
    return state._replace(proposed_norm=step_norm), step * jnp.minimum(1, state.radius / step_norm)
