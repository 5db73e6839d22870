"""The binomial distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params, sum_columns
from jaxem.families.domains import PROBABILITY
from jaxem.families.exposure import get_trials
from jaxem.families.links import LinkedResponse, LogitLink
from jaxem.families.protocols import RatioUpdate, compute_unconstrained_ratio
from jaxem.families.settings import SettingLike
from jaxem.families.support import COUNTS, Violations
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.linalg import apply_coefficients, sum_weighted_features
from jaxem.numerics.special import compute_deviance, compute_safe_log, compute_saturated_poisson


def compute_saturated_binomial(view: BlockData) -> Array:
    """Compute log Binomial(y | trials, p = y / trials), as a ratio of saturated Poisson terms (Loader 2000)."""
    trials = get_trials(view)
    terms = compute_saturated_poisson(jnp.stack(jnp.broadcast_arrays(view.y, trials - view.y, trials)))
    return terms[0] + terms[1] - terms[2]


def compute_binomial_deviance(view: BlockData, p: Array, q: Array) -> Array:
    """Compute deviance(y, trials p) + deviance(trials - y, trials q). The caller may know q = 1 - p more exactly."""
    trials = get_trials(view)
    return compute_deviance(view.y, trials * p) + compute_deviance(trials - view.y, trials * q)


def _stack_successes_and_failures(view: BlockData) -> Array:
    """Return the (2 d, n) sufficient statistics of the rows."""
    return jnp.concatenate([view.y, view.mask_missing(get_trials(view) - view.y)])


def compute_linear_log_prob(probs: Array, view: BlockData) -> Array:
    """Sum y log(p) + (trials - y) log(1 - p) over the columns, giving (k, n)."""
    natural_params = compute_safe_log(jnp.concatenate([probs, 1 - probs], 1))
    return apply_coefficients(natural_params, _stack_successes_and_failures(view))


class BinomialResponse(LinkedResponse):
    """Logistic regression. Both p and 1 - p come from the predictor, so that neither is rounded to 0."""

    linked_parameter = "probs"
    link = LogitLink()

    def compute_elementwise_log_prob(self, predictor: Array, params: Params, view: BlockData) -> Array:
        return compute_saturated_binomial(view) + self.compute_unnormalized_log_prob(predictor, params, view)

    def compute_unnormalized_log_prob(self, predictor: Array, params: Params, view: BlockData) -> Array:
        return -compute_binomial_deviance(view, self.link.invert(predictor), self.link.invert(-predictor))


class Binomial(ColumnFamily):
    """`y` successes out of `Data(trials=...)`, each with probability `probs`.

    The probability is ``C(trials, y) probs^y (1 - probs)^(trials - y)``.

    Parameters
    ----------
    probs : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).binomial(20, np.repeat([0.2, 0.7], 500))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Binomial(), 2), jaxem.Data(y, trials=20))
    >>> result.params["probs"].round(1).tolist()
    [0.2, 0.7]
    """

    parameters = {"probs": Parameter(PROBABILITY, closed=True)}
    support = COUNTS
    required_fields = frozenset({"trials"})
    linked_response = BinomialResponse

    def __init__(self, probs: SettingLike = None) -> None:
        super().__init__(probs=probs)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.BinomialProbs(params["probs"], get_trials(view), validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return dist.Beta(1.0, 1.0)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["probs"][..., None] * get_trials(view)

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return compute_saturated_binomial(view) - compute_binomial_deviance(view, params["probs"], 1 - params["probs"])

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        probs = params["probs"]
        if probs.dtype == np.float32:  # the linear form cancels at large counts
            return -sum_columns(compute_binomial_deviance(view, probs[..., None], 1 - probs[..., None]), view)
        return compute_linear_log_prob(probs, view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Array:
        return sum_weighted_features(responsibilities, _stack_successes_and_failures(view))

    def update(self, params: Params, statistics: Array, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        successes, failures = jnp.split(statistics, 2, 1)
        return {"probs": update_ratio("probs", successes, successes + failures)}

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        return self.update({}, self.statistics({}, view, responsibilities), compute_unconstrained_ratio, view.scaling)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"probs": 0.5 / jnp.sqrt(scaling.mean_exposure)}

    def transform_observations(self, view: BlockData) -> Array:
        """Return sqrt(f) - sqrt(1 - f) of the fraction f of successes, which nearly stabilizes its variance."""
        fraction = divide_safely(view.y, get_trials(view))
        return jnp.sqrt(fraction) - jnp.sqrt(1 - fraction)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k + 2 * len(view.y)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        yield from super().faults(view, xp)
        yield view.y > view.fields["trials"], "successes cannot exceed trials"

    def compute_log_support_size(self, view: BlockData) -> Array:
        max_trials = view.mask_missing(get_trials(view)).max(1)
        return jnp.log1p(jnp.broadcast_to(max_trials, len(view.y))).sum()

    def is_identifiable(self, column_count: int) -> bool:
        return column_count == 1
