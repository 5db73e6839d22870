"""Linear predictors, for regressions and for logistic mixing weights."""

__lazy_modules__ = ["numpyro"]

import functools

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.domains import REAL
from jaxem.families.parameters import Params, Reparameterization
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.linalg import apply_coefficients


def center_intercept(params: Params, scaling: DataScaling, sign: int = 1) -> Params:
    """Return the predictor at the mean covariates, which their offsets do not affect. `sign=-1` inverts this."""
    return {"intercept": params["intercept"] + sign * (params["coefficients"] * scaling.covariate_mean).sum(-1)}


def compute_linear_predictor(params: Params, view: BlockData) -> Array:
    """Compute intercept + coefficients @ x, shape (..., n), from intercepts (...) and coefficients (..., p)."""
    centered = center_intercept(params, view.scaling)["intercept"]
    effects = apply_coefficients(params["coefficients"].reshape(centered.size, len(view.x)), view.x)
    return centered[..., None] + effects.reshape(*centered.shape, view.x.shape[1])


CENTERED_INTERCEPT = Reparameterization(
    {"intercept": REAL}, center_intercept, functools.partial(center_intercept, sign=-1), lambda params, scaling: {}
)


def build_default_linear_prior(
    name: str, scaling: DataScaling, sampled: Params, mean: Array | float, std: Array | float
) -> "dist.Distribution":
    """Return Normal priors: `std` for the effect of one covariate standard deviation, 2 `std` for the mean level."""
    if name == "coefficients":
        return dist.Normal(0.0, jnp.asarray(std)[..., None] / scaling.covariate_std)
    return dist.Normal(mean - (sampled["coefficients"] * scaling.covariate_mean).sum(-1), 2 * std)
