"""The log-density of a NumPyro distribution whose support depends on its parameters, at any real value."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.numerics.dtypes import get_epsilon

_BOUND_OFFSET_ULPS = 4  # survives the rounding in a distribution's own transforms
_LIMIT_ATOL = 0.1  # doubling the offset changes a log-density that behaves as p log(offset) by 0.69 p


def _include_lower_bound(distribution: "dist.Distribution", y: Array) -> Array:
    """Move values on an open lower bound inside, if the density has a positive limit there, as Pareto's does."""
    bound = jnp.asarray(distribution.support.lower_bound, y.dtype)
    offset = _BOUND_OFFSET_ULPS * get_epsilon(y) * jnp.where(bound == 0, 1, jnp.abs(bound))
    has_limit = jnp.abs(distribution.log_prob(bound + offset) - distribution.log_prob(bound + 2 * offset)) < _LIMIT_ATOL
    return jnp.where(has_limit & (y == bound), y + offset, y)


def _compute_interior_value(support: "dist.constraints.Constraint", default: Array) -> Array:
    """Return a value in an interval, or `default` for a support that declares no bounds."""
    lower: Array | None = getattr(support, "lower_bound", None)
    upper: Array | None = getattr(support, "upper_bound", None)
    if lower is None:
        return default if upper is None else upper - jnp.abs(upper) - 1
    if upper is None:
        return lower + jnp.abs(lower) + 1
    return lower if support.is_discrete else lower / 2 + upper / 2


def compute_masked_log_prob(distribution: "dist.Distribution", y: Array) -> Array:
    """Return log-densities that are -inf outside the support, where their derivatives are 0."""
    support = distribution.support
    if type(support) is dist.constraints.greater_than:
        y = _include_lower_bound(distribution, y)
    is_in_support = support(y)
    # A NaN density outside the support would reach the gradient even through a `where`.
    y = jnp.where(is_in_support, y, jnp.asarray(_compute_interior_value(support, y), y.dtype))
    return jnp.where(is_in_support, distribution.log_prob(y), -jnp.inf)
