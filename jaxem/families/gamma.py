"""The gamma distribution."""

__lazy_modules__ = ["numpyro"]

import math

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.domains import POSITIVE
from jaxem.families.exposure import apply_exposure, find_exposure_violations
from jaxem.families.links import LinkedResponse, LogLink
from jaxem.families.parameters import Reparameterization, Statistics
from jaxem.families.settings import SettingLike
from jaxem.families.support import POSITIVE_REALS, Violations
from jaxem.families.view import BlockData, DataScaling, compute_weighted_moments, weighted_mean
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.special import LOG_2PI, compute_deviance, compute_stirling_remainder

CONCENTRATION_PRIOR_LOG_STD = 3.0  # covers a factor of 400 in each direction
_CONCENTRATION_PRIOR_LOG_SHIFT = 1  # components are more concentrated than the pooled data
_MEAN_PRIOR_STD_RATIO = 5  # times the standard deviation of log(y): nearly flat over its range
_COLLAPSED_WIDTH_RATIO = 0.03  # times sqrt(epsilon): the concentration is then above 1000 / epsilon


def estimate_concentration(log_variance: Array) -> Array:
    """Solve 1 / a + 1 / a^2 = var(log y) for the concentration a. The left side approximates trigamma(a)."""
    return (1 + jnp.sqrt(1 + 4 * log_variance)) / (2 * log_variance)


def has_collapsed(width: Array) -> Array:
    """Mark the collapsed ones among widths on a logarithmic scale, which are near concentration^-1/2."""
    return width < _COLLAPSED_WIDTH_RATIO * math.sqrt(get_epsilon(width))


def _compute_widths(params: Params) -> tuple[Array, Array]:
    width = params["concentration"] ** -0.5
    return width, has_collapsed(width)


def _swap_rate_and_mean(params: Params, scaling: DataScaling) -> Params:
    return {"rate": params["concentration"] / params["rate"]}


def _compute_rate_scale(params: Params, scaling: DataScaling) -> Params:
    return {"rate": jnp.minimum(params["concentration"] ** -0.5, 1)}


class _GammaResponse(LinkedResponse):
    linked_parameter = "rate"
    link = LogLink()

    def compute_linked_value(self, predictor: Array, params: Params, view: BlockData) -> Array:
        return params["concentration"] / apply_exposure(self.link.invert(predictor), view)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        yield from super().faults(view, xp)
        yield from find_exposure_violations(view)

    def start_other_params(self, residual_variance: Array) -> Params:
        return {"concentration": estimate_concentration(residual_variance)}

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        return _compute_widths(params)


class Gamma(ColumnFamily):
    """Positive values with mean `concentration / rate`.

    The density is ``rate^a y^(a - 1) exp(-rate y) / Gamma(a)``, where a is `concentration`.

    Parameters
    ----------
    concentration, rate : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).gamma(np.repeat([4, 40], 1000), 0.5)
    >>> params = jaxem.fit(jaxem.Mixture(jaxem.Gamma(), 2), y).params
    >>> (params["concentration"] / params["rate"]).round().tolist()
    [2.0, 20.0]
    """

    parameters = {"concentration": Parameter(POSITIVE, scale=True), "rate": Parameter(POSITIVE, scale=True)}
    support = POSITIVE_REALS
    # The mean is orthogonal to the concentration; the rate is not.
    reparameterization = Reparameterization(
        {"rate": POSITIVE}, _swap_rate_and_mean, _swap_rate_and_mean, _compute_rate_scale
    )
    linked_response = _GammaResponse

    def __init__(self, concentration: SettingLike = None, rate: SettingLike = None) -> None:
        super().__init__(concentration=concentration, rate=rate)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.Gamma(params["concentration"], params["rate"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        if name == "concentration":
            log_median = _CONCENTRATION_PRIOR_LOG_SHIFT + jnp.log(estimate_concentration(scaling.std**2))
            return dist.LogNormal(log_median, CONCENTRATION_PRIOR_LOG_STD)
        return dist.LogNormal(jnp.log(sampled["concentration"]) - scaling.mean, _MEAN_PRIOR_STD_RATIO * scaling.std)

    def mean(self, params: Params, view: BlockData) -> Array:
        return (params["concentration"] / params["rate"])[..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Compute log(a / (2 pi)) / 2 - stirling_remainder(a) - deviance(a, rate y) - log(y)."""
        concentration = params["concentration"]
        constant = 0.5 * (jnp.log(concentration) - LOG_2PI) - compute_stirling_remainder(concentration)
        return constant - compute_deviance(concentration, params["rate"] * view.y) - jnp.log(view.y)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        _, log_variance = compute_weighted_moments(self.transform_observations(view), view, responsibilities)
        concentration = estimate_concentration(log_variance)
        mean = weighted_mean(view.y, view, responsibilities)
        return {"concentration": concentration, "rate": divide_safely(concentration, mean)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return _compute_rate_scale(params, scaling)

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.log(view.y)

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        return _compute_widths(params)
