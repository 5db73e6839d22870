"""The exponential distribution."""

__lazy_modules__ = ["numpyro"]

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.domains import POSITIVE
from jaxem.families.protocols import RatioUpdate
from jaxem.families.settings import SettingLike
from jaxem.families.support import NONNEGATIVE_REALS
from jaxem.families.view import BlockData, DataScaling, sum_observed_responsibilities, weighted_mean
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.linalg import sum_weighted_features

_ROOT_DEGREE = 4  # `transform_observations` takes this root, which is close to a logarithm but finite at 0
_RATE_PRIOR_LOG_STD = 4.0  # covers a factor of 3000 in each direction
_COLLAPSED_FLOOR_FRACTION = 0.1  # a component has collapsed when the floor is this fraction of its mean


class _ExponentialStatistics(NamedTuple):
    weight_sum: Array
    value_sum: Array


def _compute_min_mean(scaling: DataScaling) -> Array:
    """Return the floor of a component's mean: a typical value of `y` times epsilon^2."""
    return (scaling.mean + scaling.std) ** _ROOT_DEGREE * get_epsilon(scaling.mean) ** 2


class Exponential(ColumnFamily):
    """Nonnegative values with mean 1 / `rate`.

    The density is ``rate exp(-rate y)``.

    Parameters
    ----------
    rate : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).exponential(np.repeat([1, 100], 1000))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Exponential(), 2), y)
    >>> np.log10(result.params["rate"]).round().astype(int).tolist()
    [0, -2]
    """

    parameters = {"rate": Parameter(POSITIVE, closed=True, scale=True)}
    support = NONNEGATIVE_REALS

    def __init__(self, rate: SettingLike = None) -> None:
        super().__init__(rate=rate)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.Exponential(params["rate"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return dist.LogNormal(-_ROOT_DEGREE * jnp.log(scaling.mean), _RATE_PRIOR_LOG_STD)

    def mean(self, params: Params, view: BlockData) -> Array:
        return 1 / params["rate"][..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return jnp.log(params["rate"]) - params["rate"] * view.y

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> _ExponentialStatistics:
        weight_sum = sum_observed_responsibilities(view, responsibilities)
        return _ExponentialStatistics(weight_sum, sum_weighted_features(responsibilities, view.y))

    def update(
        self, params: Params, statistics: _ExponentialStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> Params:
        weight_sum, value_sum = statistics
        return {"rate": update_ratio("rate", weight_sum, value_sum + weight_sum * _compute_min_mean(scaling))}

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        mean = weighted_mean(view.y, view, responsibilities)
        return {"rate": 1 / jnp.where(mean > 0, mean, 1)}

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.sqrt(jnp.sqrt(view.y))

    def widths(self, params: Params, statistics: _ExponentialStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        # Only exact zeros make the likelihood unbounded, so a component of small values does not count as narrow.
        return jnp.ones_like(params["rate"]), params["rate"] * _compute_min_mean(scaling) > _COLLAPSED_FLOOR_FRACTION

    def count_exact_fit_rows(self, view: BlockData) -> int:
        return 0
