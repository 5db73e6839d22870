"""The Bernoulli distribution."""

__lazy_modules__ = ["numpyro"]

from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import Params
from jaxem.families.binomial import Binomial, BinomialResponse, compute_linear_log_prob
from jaxem.families.support import Support, Violations
from jaxem.families.view import BlockData
from jaxem.numerics.arrays import Namespace

_MAX_STD = 0.5  # of a Bernoulli variable; an item's own standard deviation would let a rare item dominate distances


class Bernoulli(Binomial):
    """Binary items that are 1 with probability `probs`. On several columns this is latent class analysis.

    The probability is ``probs^y (1 - probs)^(1 - y)``.

    Parameters
    ----------
    probs : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).binomial(1, np.repeat([0.1, 0.8], 1000)[:, None], (2000, 4))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Bernoulli(), 2), y)
    >>> result.params["probs"].round(1).tolist()
    [[0.1, 0.1, 0.1, 0.1], [0.8, 0.8, 0.8, 0.8]]
    """

    support = Support(0, 1, is_discrete=True)
    required_fields = frozenset()
    linked_response = BinomialResponse

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.BernoulliProbs(params["probs"], validate_args=False)

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        return compute_linear_log_prob(params["probs"], view)

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        return self.compute_log_prob(params, view)

    def transform_observations(self, view: BlockData) -> Array:
        return view.y

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        return (1 / _MAX_STD) * view.mask_missing(view.y - view.scaling.mean[:, None])

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        # One reason covers fractions too, and there are no trials to compare with.
        yield (view.y != 0) & (view.y != 1), "Bernoulli values must be 0 or 1; for other codes use Categorical()"
