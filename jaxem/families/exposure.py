"""The known amounts that scale a count: its trials or its exposure."""

import jax.numpy as jnp
from jax import Array

from jaxem.families.support import Violations
from jaxem.families.view import BlockData


def get_trials(view: BlockData) -> Array:
    """Return the (1, n) or (d, n) numbers of trials, or a (1, 1) array of 1 for a family that reads none."""
    return jnp.ones((1, 1), view.y.dtype) if view.trials is None else view.trials


def apply_exposure(rate: Array, view: BlockData) -> Array:
    """Multiply a rate that broadcasts to (..., d, n) by the exposure, if there is one."""
    return rate if view.exposure is None else rate * view.exposure


def find_exposure_violations(view: BlockData) -> Violations:
    if view.exposure is not None:
        yield (view.y > 0) & (view.exposure == 0), "a positive value needs a positive exposure"
