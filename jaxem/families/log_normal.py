"""The log-normal distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import Params
from jaxem.families.normal import Normal
from jaxem.families.support import POSITIVE_REALS
from jaxem.families.view import BlockData


class LogNormal(Normal):
    """Positive values whose logarithm has mean `loc` and standard deviation `scale`.

    The density is ``exp(-(log y - loc)^2 / (2 scale^2)) / (y scale sqrt(2 pi))``.

    Parameters
    ----------
    loc, scale : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).lognormal(np.repeat([1, 4], 500), 0.5)
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.LogNormal(), 2), y)
    >>> result.params["loc"].round().tolist()
    [1.0, 4.0]
    """

    support = POSITIVE_REALS

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.LogNormal(params["loc"], params["scale"], validate_args=False)

    def mean(self, params: Params, view: BlockData) -> Array:
        return jnp.exp(params["loc"] + 0.5 * params["scale"] ** 2)[..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return super().compute_elementwise_log_prob(params, view) - self.transform_observations(view)

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.log(view.y)
