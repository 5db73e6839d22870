"""The Poisson distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params, sum_columns
from jaxem.families.domains import RATE
from jaxem.families.exposure import apply_exposure, find_exposure_violations
from jaxem.families.links import LinkedResponse, LogLink
from jaxem.families.protocols import RatioUpdate, compute_unconstrained_ratio
from jaxem.families.settings import SettingLike
from jaxem.families.support import COUNTS, Violations
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.linalg import apply_coefficients, sum_weighted_features
from jaxem.numerics.special import compute_deviance, compute_safe_log, compute_saturated_poisson

_MIN_MEAN_EXPONENT = 0.4  # of the smallest normal number; NumPyro's second derivative divides by the squared mean
_RATE_PRIOR_DECAY = 0.2  # a prior mean of 5 times the mean rate: nearly flat over the observed rates


def compute_sqrt_rate(view: BlockData) -> Array:
    """Compute sqrt(y / exposure), whose variance is nearly independent of the rate."""
    return jnp.sqrt(view.y if view.exposure is None else divide_safely(view.y, view.exposure))


def build_default_rate_prior(scaling: DataScaling) -> "dist.Distribution":
    """Return the prior of a rate, for a family whose `transform_observations` is `compute_sqrt_rate`."""
    return dist.Exponential(_RATE_PRIOR_DECAY / (scaling.mean**2 + scaling.std**2))


def _stack_events_and_exposures(view: BlockData) -> Array:
    """Return the (2 d, n) sufficient statistics of the rows."""
    return jnp.concatenate([view.y, apply_exposure(view.get_observed_indicators(), view)])


class _PoissonResponse(LinkedResponse):
    linked_parameter = "rate"
    link = LogLink()

    def compute_unnormalized_log_prob(self, predictor: Array, params: Params, view: BlockData) -> Array:
        mean = apply_exposure(self.link.invert(predictor), view)
        if mean.dtype == np.float32:  # the linear form cancels at large counts
            return -compute_deviance(view.y, mean)
        return view.y * predictor - mean


class Poisson(ColumnFamily):
    """Counts with mean `rate`, times `Data(exposure=...)` if that is given.

    The probability is ``m^y exp(-m) / y!``, where ``m = rate * exposure``.

    Parameters
    ----------
    rate : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).poisson(np.repeat([2, 12], 1000))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), y)
    >>> result.params["rate"].round().tolist()
    [2.0, 12.0]
    """

    parameters = {"rate": Parameter(RATE, closed=True)}
    support = COUNTS
    optional_fields = frozenset({"exposure"})
    linked_response = _PoissonResponse

    def __init__(self, rate: SettingLike = None) -> None:
        super().__init__(rate=rate)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        min_mean = np.finfo(view.y.dtype).tiny ** _MIN_MEAN_EXPONENT  # at 0, NumPyro's gradient is NaN
        return dist.Poisson(jnp.maximum(apply_exposure(params["rate"], view), min_mean), validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_rate_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        return apply_exposure(params["rate"][..., None], view)

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return compute_saturated_poisson(view.y) - compute_deviance(view.y, apply_exposure(params["rate"], view))

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        """Compute y log(rate) - rate exposure, or in float32, where that cancels at large counts, the deviance."""
        rate = params["rate"]
        if rate.dtype == np.float32:
            return -sum_columns(compute_deviance(view.y, self.mean(params, view)), view)
        natural_params = jnp.concatenate([compute_safe_log(rate), -rate], 1)
        return apply_coefficients(natural_params, _stack_events_and_exposures(view))

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Array:
        return sum_weighted_features(responsibilities, _stack_events_and_exposures(view))

    def update(self, params: Params, statistics: Array, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        events, exposures = jnp.split(statistics, 2, 1)
        return {"rate": update_ratio("rate", events, exposures)}

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        return self.update({}, self.statistics({}, view, responsibilities), compute_unconstrained_ratio, view.scaling)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"rate": 0.5 / jnp.sqrt(scaling.mean_exposure)}

    def transform_observations(self, view: BlockData) -> Array:
        return compute_sqrt_rate(view)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k + 2 * len(view.y)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        yield from super().faults(view, xp)
        yield from find_exposure_violations(view)
