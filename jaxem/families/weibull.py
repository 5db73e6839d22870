"""The Weibull distribution.

log(y) has a location, log(scale), and a width proportional to 1 / concentration, so the family computes on that scale.
The cumulative hazard is (y / scale)^concentration.
"""

__lazy_modules__ = ["numpyro"]

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params, add_row_axis, sum_columns
from jaxem.families.domains import POSITIVE
from jaxem.families.parameters import Statistics
from jaxem.families.settings import SettingLike
from jaxem.families.support import POSITIVE_REALS
from jaxem.families.view import BlockData, DataScaling, compute_weighted_moments, sum_observed_responsibilities
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.tuning import ByDtype

_GUMBEL_STD = math.pi / math.sqrt(6)  # the standard deviation of log(y) at concentration 1
_MAX_LOG_HAZARD = ByDtype(30.0, 300.0)  # the density underflows long before, and sums of derivatives stay finite
_MAX_QUOTIENT_LOG_RATIO = 10  # within it, y / scale and its derivatives cannot overflow in float32
_MAX_CONCENTRATION = ByDtype(3e4, 1e11)  # above it, the rounding error of scale can stall a collapse
_START_LOG_HAZARD_MARGIN = 1  # keeps the start's concentration positive if one row has nearly all the weight
_SCALE_PRIOR_STD_RATIO = 5  # times the standard deviation of log(y): nearly flat over its range
_CONCENTRATION_PRIOR_LOG_SHIFT = 1  # components are more concentrated than the pooled data
_CONCENTRATION_PRIOR_LOG_STD = 3.0  # covers a factor of 400 in each direction


def _compute_log_ratio(y: Array, scale: Array) -> Array:
    """Compute log(y / scale), with finite derivatives even where the quotient overflows or underflows."""
    constant_scale = lax.stop_gradient(scale)
    log_ratio = jnp.log(y) - jnp.log(constant_scale)
    if y.dtype == np.float32:  # the difference cancels, and the concentration multiplies its rounding error
        is_near = jnp.abs(log_ratio) < _MAX_QUOTIENT_LOG_RATIO
        log_ratio = jnp.where(is_near, jnp.log(jnp.where(is_near, y, constant_scale) / constant_scale), log_ratio)
    # This term is 0 and carries the derivatives in scale. Those of log(scale) would divide by scale^2.
    return log_ratio - jnp.log1p((scale - constant_scale) / constant_scale)


def _compute_cumulative_hazard(log_hazard: Array) -> Array:
    """Compute exp(log_hazard), continued along its tangent above `_MAX_LOG_HAZARD` so that it keeps increasing."""
    max_log_hazard = select_by_dtype(log_hazard, _MAX_LOG_HAZARD)
    clipped = jnp.where(log_hazard < max_log_hazard, log_hazard, max_log_hazard)
    return jnp.exp(clipped) * (1 + (log_hazard - clipped))


def _compute_max_start_concentration(deviations: Array, view: BlockData, responsibilities: Array) -> Array:
    """Return the (k, d) concentrations at which one row's weighted cumulative hazard is about that expected of all.

    `deviations`, of shape (k, d, n), are log(y) minus the component's mean. Moments alone can leave a large outlier at
    a log hazard of several hundred, which a Newton step reduces by only about 1.
    """
    weights = responsibilities[:, None]
    has_weight = weights > 0
    log_weight_sum = jnp.log(sum_observed_responsibilities(view, responsibilities))[..., None]
    log_inverse_fraction = jnp.maximum(log_weight_sum - jnp.log(jnp.where(has_weight, weights, 1)), 0)
    inverse_bounds = view.mask_missing(deviations) / (log_inverse_fraction + _START_LOG_HAZARD_MARGIN)
    return 1 / jnp.where(has_weight & (inverse_bounds > 0), inverse_bounds, 0).max(-1)


class Weibull(ColumnFamily):
    """Positive values, such as lifetimes, whose hazard is proportional to ``y^(concentration - 1)``.

    The density is ``(c / scale) (y / scale)^(c - 1) exp(-(y / scale)^c)``, where c is `concentration`. It equals that
    of ``scipy.stats.weibull_min(c, scale=scale)``.

    Parameters
    ----------
    scale, concentration : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Notes
    -----
    A log-density below -1e130 (-1e13 in float32) is replaced by an upper bound that decreases more slowly with `y`, so
    a row far above every component still has responsibilities. A free `concentration` above 1e11 (3e4 in float32)
    counts as a collapse onto tied values.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.repeat([2, 10], 1000) * np.random.default_rng(0).weibull(np.repeat([3, 8], 1000))
    >>> params = jaxem.fit(jaxem.Mixture(jaxem.Weibull(), 2), y).params
    >>> params["scale"].round().tolist(), params["concentration"].round().tolist()
    ([2.0, 10.0], [3.0, 8.0])
    """

    # On the logarithmic scale, `scale` moves a component and `concentration` narrows it.
    parameters = {
        "scale": Parameter(POSITIVE, role="location"),
        "concentration": Parameter(POSITIVE, scale=True, role="dispersion"),
    }
    support = POSITIVE_REALS

    def __init__(self, scale: SettingLike = None, concentration: SettingLike = None) -> None:
        super().__init__(scale=scale, concentration=concentration)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.Weibull(params["scale"], params["concentration"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        if name == "scale":
            return dist.LogNormal(scaling.mean, _SCALE_PRIOR_STD_RATIO * scaling.std)
        log_median = _CONCENTRATION_PRIOR_LOG_SHIFT + jnp.log(_GUMBEL_STD / scaling.std)
        return dist.LogNormal(log_median, _CONCENTRATION_PRIOR_LOG_STD)

    def mean(self, params: Params, view: BlockData) -> Array:
        return (params["scale"] * jnp.exp(lax.lgamma(1 + 1 / params["concentration"])))[..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Compute log(concentration) - log(y) + z - exp(z), where z = concentration log(y / scale)."""
        concentration = params["concentration"]
        log_hazard = concentration * _compute_log_ratio(view.y, params["scale"])
        return jnp.log(concentration) - jnp.log(view.y) + log_hazard - _compute_cumulative_hazard(log_hazard)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return NumPyro's density with `y` clipped at `_MAX_LOG_HAZARD`, since an overflow makes its gradient NaN."""
        params = add_row_axis(params)
        max_y = params["scale"] * jnp.exp(select_by_dtype(view.y, _MAX_LOG_HAZARD) / params["concentration"])
        clipped_y = jnp.minimum(view.y, lax.stop_gradient(max_y))
        return sum_columns(self.distribution(params, view).log_prob(clipped_y), view)

    def sample_rows(self, key: Array, params: Params, view: BlockData) -> Array:
        """Sample values within the support: NumPyro's sampler returns 0 for a uniform draw of 0, or on underflow."""
        limits = np.finfo(view.y.dtype)
        return jnp.clip(super().sample_rows(key, params, view), limits.tiny, limits.max)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Return the geometric mean, and the concentration that matches the variance of log(y) if outliers allow it.

        The mean of log(y) is log(scale) - euler_gamma / concentration. The second term is omitted, because the solver
        may replace this concentration by a much larger fixed one, and the component would then miss its rows.
        """
        log_y = self.transform_observations(view)
        log_mean, log_variance = compute_weighted_moments(log_y, view, responsibilities)
        max_concentration = _compute_max_start_concentration(log_y - log_mean[..., None], view, responsibilities)
        concentration = jnp.minimum(_GUMBEL_STD * lax.rsqrt(log_variance), max_concentration)
        return {"scale": jnp.exp(log_mean), "concentration": concentration}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"scale": jnp.minimum(1 / params["concentration"], 1)}  # one row's information is concentration^2

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.log(view.y)

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        """Return the standard deviation of log(y), and whether `concentration` exceeds `_MAX_CONCENTRATION`."""
        concentration = params["concentration"]
        return _GUMBEL_STD / concentration, concentration > select_by_dtype(concentration, _MAX_CONCENTRATION)
