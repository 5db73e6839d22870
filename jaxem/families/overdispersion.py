"""What the negative binomial and the beta-binomial have in common: a concentration whose limit is no overdispersion."""

__lazy_modules__ = ["numpyro"]

from jax import Array
from numpyro import distributions as dist

_MIN_START_VARIANCE_EXCESS = 0.1  # relative to the limit, which is a boundary that a start must avoid
_PRIOR_LOG_MEAN = 2.0  # a median of 7
_PRIOR_LOG_STD = 3.0  # covers the range from 0.02 to 3000


def build_default_concentration_prior() -> "dist.Distribution":
    return dist.LogNormal(_PRIOR_LOG_MEAN, _PRIOR_LOG_STD)


def compute_min_start_dispersion(count: Array) -> Array:
    """Return the smallest start of a dispersion c that multiplies the variance by about 1 + c `count`."""
    return _MIN_START_VARIANCE_EXCESS / (1 + count)
