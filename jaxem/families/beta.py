"""The beta distribution."""

__lazy_modules__ = ["numpyro"]

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.domains import POSITIVE, REAL
from jaxem.families.gamma import CONCENTRATION_PRIOR_LOG_STD, has_collapsed
from jaxem.families.parameters import Reparameterization, Statistics
from jaxem.families.settings import SettingLike
from jaxem.families.support import OPEN_UNIT_INTERVAL
from jaxem.families.view import BlockData, DataScaling, compute_weighted_moments, weighted_mean
from jaxem.numerics.special import LOG_2PI, compute_deviance, compute_stirling_remainder

_MIN_START_MEAN = 1e-12  # keeps the start of an empty component finite


def get_concentrations(params: Params) -> tuple[Array, Array]:
    return params["concentration1"], params["concentration0"]


def pack_concentrations(concentration1: Array, concentration0: Array) -> Params:
    return {"concentration1": concentration1, "concentration0": concentration0}


def compute_beta_mean(params: Params) -> Array:
    a, b = get_concentrations(params)
    return a / (a + b)


def compute_beta_remainder(a: Array, b: Array) -> Array:
    """Compute log B(a, b) minus its approximation by Stirling's formula."""
    terms = compute_stirling_remainder(jnp.stack([a, b, a + b]))
    return terms[0] + terms[1] - terms[2]


def _convert_to_logit_and_total(params: Params, scaling: DataScaling) -> Params:
    a, b = get_concentrations(params)
    return pack_concentrations(jnp.log(a / b), a + b)


def _convert_from_logit_and_total(params: Params, scaling: DataScaling) -> Params:
    logit, total = get_concentrations(params)
    return pack_concentrations(total * jax.nn.sigmoid(logit), total * jax.nn.sigmoid(-logit))


def _compute_logit_std(params: Params) -> Array:
    """Compute sqrt(1 / a + 1 / b), which approximates the standard deviation of logit(y)."""
    a, b = get_concentrations(params)
    return jnp.sqrt(1 / a + 1 / b)


def _compute_logit_scale(params: Params, scaling: DataScaling) -> Params:
    return {"concentration1": jnp.minimum(_compute_logit_std(params), 1)}


class Beta(ColumnFamily):
    """Proportions strictly between 0 and 1, with mean `concentration1 / (concentration1 + concentration0)`.

    The density is ``y^(a - 1) (1 - y)^(b - 1) / B(a, b)``, where a is `concentration1` and b is `concentration0`.

    Parameters
    ----------
    concentration1, concentration0 : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).beta(np.repeat([4, 16], 500), np.repeat([16, 4], 500))
    >>> params = jaxem.fit(jaxem.Mixture(jaxem.Beta(), 2), y).params
    >>> (params["concentration1"] / (params["concentration1"] + params["concentration0"])).round(1).tolist()
    [0.2, 0.8]
    """

    parameters = {"concentration1": Parameter(POSITIVE, scale=True), "concentration0": Parameter(POSITIVE, scale=True)}
    support = OPEN_UNIT_INTERVAL
    reparameterization = Reparameterization(
        {"concentration1": REAL, "concentration0": POSITIVE},
        _convert_to_logit_and_total,
        _convert_from_logit_and_total,
        _compute_logit_scale,
    )

    def __init__(self, concentration1: SettingLike = None, concentration0: SettingLike = None) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.Beta(*get_concentrations(params), validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        """Center the prior near the concentration that matches the mean and the variance of logit(y)."""
        sign = 1 if name == "concentration1" else -1
        log_median = jnp.log(1 + 2 / scaling.std**2) + jax.nn.softplus(sign * scaling.mean)
        return dist.LogNormal(log_median, CONCENTRATION_PRIOR_LOG_STD)

    def mean(self, params: Params, view: BlockData) -> Array:
        return compute_beta_mean(params)[..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Compute constant - deviance(a, (a + b) y) - deviance(b, (a + b) (1 - y)) - log(y (1 - y))."""
        a, b = get_concentrations(params)
        y = view.y
        total = a + b
        constant = 0.5 * (jnp.log(a * (b / total)) - LOG_2PI) - compute_beta_remainder(a, b)
        return constant - compute_deviance(a, total * y) - compute_deviance(b, total * (1 - y)) - jnp.log(y * (1 - y))

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Match the mean p, and var(logit y) = 1 / ((a + b) p (1 - p)) with a correction for small concentrations."""
        _, variance = compute_weighted_moments(self.transform_observations(view), view, responsibilities)
        p = jnp.maximum(weighted_mean(view.y, view, responsibilities), _MIN_START_MEAN)
        q = jnp.maximum(weighted_mean(1 - view.y, view, responsibilities), _MIN_START_MEAN)
        total = 1 / (variance * p * q) + 1 / jnp.sqrt(variance)
        return pack_concentrations(p * total, q * total)

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.log(view.y / (1 - view.y))

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        width = _compute_logit_std(params)
        return width, has_collapsed(width)
