"""The negative binomial distribution, parameterized by its mean."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.domains import RATE, UNBOUNDED
from jaxem.families.exposure import apply_exposure
from jaxem.families.gamma import estimate_concentration
from jaxem.families.linear import center_intercept
from jaxem.families.links import LinkedResponse, LogLink
from jaxem.families.overdispersion import build_default_concentration_prior, compute_min_start_dispersion
from jaxem.families.poisson import Poisson, build_default_rate_prior, compute_sqrt_rate
from jaxem.families.settings import SettingLike
from jaxem.families.support import COUNTS, Violations
from jaxem.families.view import BlockData, DataScaling, weighted_mean
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.special import compute_deviance, compute_saturated_poisson, compute_stirling_remainder

_MIN_MEAN = 1e-30  # NumPyro divides by the mean
_MAX_START_DISPERSION = 20  # 1 / concentration; larger moment estimates come from a few outliers
_MAX_SCALE_LOG_MEAN = 30  # keeps a regression's coordinate scale finite in float32


def _compute_concentration_scale(mean: Array, concentration: Array, scaling: DataScaling) -> Array:
    return jnp.sqrt(1 / (1 + mean * scaling.mean_exposure) + 1 / concentration)


class _NegativeBinomialResponse(LinkedResponse):
    linked_parameter = "mean"
    link = LogLink()

    def start_other_params(self, residual_variance: Array) -> Params:
        return {"concentration": estimate_concentration(residual_variance)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        mean = jnp.exp(jnp.minimum(center_intercept(params, scaling)["intercept"], _MAX_SCALE_LOG_MEAN))
        return {"concentration": _compute_concentration_scale(mean, params["concentration"], scaling)}


class NegativeBinomial(ColumnFamily):
    """Overdispersed counts with mean m and variance m + m^2 / `concentration`.

    The probability is ``Gamma(y + r) / (Gamma(r) y!) (r / (r + m))^r (m / (r + m))^y``, where r is `concentration` and
    m is `mean`, times `Data(exposure=...)` if that is given. If the data are no more variable than a Poisson's,
    `concentration` ends at 1e12 (1e8 in float32).

    Parameters
    ----------
    mean, concentration : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).negative_binomial(10, 10 / (10 + np.repeat([10, 100], 1000)))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.NegativeBinomial(), 2), y)
    >>> result.params["mean"].round(-1).tolist()
    [10.0, 100.0]
    """

    parameters = {"mean": Parameter(RATE), "concentration": Parameter(UNBOUNDED)}
    support = COUNTS
    optional_fields = frozenset({"exposure"})
    linked_response = _NegativeBinomialResponse

    def __init__(self, mean: SettingLike = None, concentration: SettingLike = None) -> None:
        super().__init__(mean=mean, concentration=concentration)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        mean = jnp.maximum(apply_exposure(params["mean"], view), _MIN_MEAN)
        return dist.NegativeBinomial2(mean, params["concentration"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_rate_prior(scaling) if name == "mean" else build_default_concentration_prior()

    def mean(self, params: Params, view: BlockData) -> Array:
        return apply_exposure(params["mean"][..., None], view)

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Apply Bayes' rule at the posterior mean of the latent rate: Poisson times Gamma prior over Gamma posterior.

        Each factor is a saturated term minus a deviance, so the result stays accurate in the Poisson limit.
        """
        y = view.y
        r = params["concentration"]
        mean = apply_exposure(params["mean"], view)
        variance_ratio = 1 + mean / r
        posterior_mean = mean * (1 + y / r) / variance_ratio
        difference = (mean - y) / variance_ratio
        poisson_deviance = compute_deviance(y, posterior_mean, difference)
        gamma_deviance = compute_deviance(r, (r + y) / variance_ratio, -difference)
        saturated = compute_saturated_poisson(y) + compute_stirling_remainder(r + y) - compute_stirling_remainder(r)
        return saturated - 0.5 * jnp.log1p(y / r) - (poisson_deviance + gamma_deviance)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Match the factorial moment E[y (y - 1)] = m^2 (1 + 1 / concentration)."""
        mean = Poisson().start(view, responsibilities)["rate"]
        exposure = apply_exposure(view.get_observed_indicators(), view)
        poisson_moment = mean**2 * weighted_mean(exposure**2, view, responsibilities)
        dispersion = divide_safely(weighted_mean(view.y * (view.y - 1), view, responsibilities), poisson_moment) - 1
        min_dispersion = compute_min_start_dispersion(mean * view.scaling.mean_exposure)
        return {"mean": mean, "concentration": 1 / jnp.clip(dispersion, min_dispersion, _MAX_START_DISPERSION)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {
            "mean": 0.5 * jnp.sqrt(1 / scaling.mean_exposure + params["mean"] / params["concentration"]),
            "concentration": _compute_concentration_scale(params["mean"], params["concentration"], scaling),
        }

    def transform_observations(self, view: BlockData) -> Array:
        return compute_sqrt_rate(view)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        return Poisson().faults(view, xp)
