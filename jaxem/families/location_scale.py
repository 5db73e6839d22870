"""Arithmetic for a location and a scale in each column, shared by the Normal and t families."""

__lazy_modules__ = ["numpyro"]

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import Parameter, Params
from jaxem.families.domains import POSITIVE, REAL
from jaxem.families.linear import compute_linear_predictor
from jaxem.families.links import IdentityLink, LinkedResponse
from jaxem.families.parameters import Statistics
from jaxem.families.protocols import RatioUpdate
from jaxem.families.view import BlockData, DataScaling, compute_min_width, sum_observed_responsibilities
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.tuning import ByDtype

LOC = Parameter(REAL, closed=True, role="location")
SCALE = Parameter(POSITIVE, closed=True, scale=True, role="dispersion")

_SCATTER_ROUNDING_ULPS = 4  # the error of moving a sum of squares to a new center
_PREDICTOR_ROUNDING_ULPS = ByDtype(4, 64)  # a linear predictor is rounded once for each term
_MAX_EXPANDED_TERM = ByDtype(3e3, 1e6)  # terms of this size cancel to within 4e-4 and 2e-10 in the log-density
_LOCATION_PRIOR_STD_RATIO = 5  # times the data's standard deviation: nearly flat over their range
_SCALE_PRIOR_LOG_SHIFT = 0.5  # components are narrower than the pooled data
_SCALE_PRIOR_LOG_STD = 2.0  # covers a factor of 50 in each direction


class ScatterStatistics(NamedTuple):
    """Sums over rows of responsibilities r, precision weights u (1 for a Normal) and residuals e from `loc`."""

    weight_sum: Array  # r
    precision_sum: Array  # r u
    first_moment: Array  # r u e
    second_moment: Array  # r u e^2, or r u e e' for a matrix


def compute_scale_widths(params: Params, scaling: DataScaling) -> tuple[Array, Array]:
    return params["scale"], params["scale"] <= compute_min_width(params["loc"], scaling)


def apply_scale_floor(params: Params, scaling: DataScaling) -> Params:
    return {"scale": jnp.maximum(params["scale"], compute_min_width(params["loc"], scaling))}


def is_expansion_accurate(largest_term: Array) -> Array:
    """Return whether a quadratic form may be expanded into monomials, given the size of the terms that cancel."""
    return jnp.all(largest_term < select_by_dtype(largest_term, _MAX_EXPANDED_TERM))


def build_default_location_prior(scaling: DataScaling) -> "dist.Distribution":
    return dist.Normal(scaling.mean, _LOCATION_PRIOR_STD_RATIO * scaling.std)


def build_default_scale_prior(scaling: DataScaling) -> "dist.Distribution":
    return dist.LogNormal(jnp.log(scaling.std) - _SCALE_PRIOR_LOG_SHIFT, _SCALE_PRIOR_LOG_STD)


def sum_residual_moments(residuals: Array, weights: Array) -> tuple[Array, Array]:
    """Sum w e and w e^2 over the last axis."""
    weighted = weights * residuals
    return weighted.sum(-1), (weighted * residuals).sum(-1)


def update_mean_and_scatter(
    params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
) -> tuple[Array, Array]:
    """Return the new `loc`, and the sum of squares about it.

    With sums S0, S1, S2 about the previous `loc`, it moves by s = S1 / S0, and the sum of squares is
    S2 - s (2 S1 - S0 s). A shared `loc` weights its components by their precisions.
    """
    _, precision_sum, first_moment, second_moment = statistics
    precision = (scaling.std / params["scale"]) ** 2
    loc = update_ratio("loc", precision * first_moment, precision * precision_sum, params["loc"])
    shift = loc - params["loc"]
    scatter = second_moment - shift * (2 * first_moment - precision_sum * shift)
    # After a large shift the difference is rounding error, which must not be reported as a collapse.
    return loc, jnp.maximum(scatter, _SCATTER_ROUNDING_ULPS * get_epsilon(loc) * second_moment)


def update_location_and_scale(
    params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
) -> Params:
    loc, scatter = update_mean_and_scatter(params, statistics, update_ratio, scaling)
    return {"loc": loc, "scale": update_ratio("scale", scatter, statistics.weight_sum, transform=jnp.sqrt)}


def _compute_min_residual_scale(params: Params, scaling: DataScaling) -> Array:
    """Return the rounding error of residuals from a linear predictor, whose terms may cancel."""
    terms = jnp.abs(params["coefficients"]) * (jnp.abs(scaling.covariate_mean) + scaling.covariate_std)
    magnitude = jnp.abs(params["intercept"]) + terms.sum(-1)
    return select_by_dtype(magnitude, _PREDICTOR_ROUNDING_ULPS) * compute_min_width(magnitude, scaling)


class LocationScaleResponse(LinkedResponse):
    """A linear model for `loc`. The M-step sets `scale` to the root of the weighted mean of squared residuals."""

    linked_parameter = "loc"
    link = IdentityLink()

    def start_other_params(self, residual_variance: Array) -> Params:
        return {"scale": jnp.sqrt(residual_variance)}

    def get_predictor_scale(self, params: Params) -> Array:
        return params["scale"]

    def apply_precision_weights(self, squared_residuals: Array, params: Params) -> Array:
        """Multiply (k, d, n) squared residuals by the expected precision of their rows."""
        return squared_residuals

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Statistics:
        residuals = view.mask_missing(view.y - compute_linear_predictor(params, view))
        squares = self.apply_precision_weights(residuals**2, params)
        return sum_observed_responsibilities(view, responsibilities), (responsibilities[:, None] * squares).sum(-1)

    def update(self, params: Params, statistics: Statistics, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        weight_sum, scatter = statistics
        return {"scale": update_ratio("scale", scatter, weight_sum, transform=jnp.sqrt)}

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        return params["scale"], params["scale"] < _compute_min_residual_scale(params, scaling)
