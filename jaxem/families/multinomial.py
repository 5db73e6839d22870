"""The multinomial distribution."""

__lazy_modules__ = ["numpyro"]

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import Family, Parameter, Params
from jaxem.families.categorical import build_default_simplex_prior, update_probs
from jaxem.families.domains import SIMPLEX
from jaxem.families.protocols import RatioUpdate, compute_unconstrained_ratio
from jaxem.families.settings import SettingLike
from jaxem.families.support import COUNTS, Violations
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.linalg import apply_coefficients, sum_weighted_features
from jaxem.numerics.special import compute_deviance, compute_safe_log, compute_saturated_poisson

_MIN_EMBEDDING_VARIANCE = 1e-12  # keeps the embedding of identical rows finite


def _get_totals(view: BlockData) -> Array:
    return view.y.sum(0) if view.trials is None else view.trials[0]


def _compute_multinomial_deviance(params: Params, view: BlockData) -> Array:
    """Sum deviance(y, total probs) over the columns, giving (k, n)."""
    return compute_deviance(view.y, params["probs"][..., None] * view.y.sum(0)).sum(1)


class Multinomial(Family):
    """Rows of counts over the columns, with probabilities `probs`. The totals may differ between rows.

    The probability of a row is ``total! prod(probs^y / y!)``, where ``total = sum(y)``. Sampling takes the totals from
    `trials`.

    Parameters
    ----------
    probs : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k, d).

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).multinomial(10, np.repeat([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1]], 500, axis=0))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Multinomial(), 2), y)
    >>> result.params["probs"].round(1).tolist()
    [[0.1, 0.2, 0.7], [0.6, 0.3, 0.1]]
    """

    parameters = {"probs": Parameter(SIMPLEX, ("column",), closed=True)}
    support = COUNTS
    optional_fields = frozenset({"trials"})

    def __init__(self, probs: SettingLike = None) -> None:
        super().__init__(probs=probs)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.MultinomialProbs(params["probs"], _get_totals(view), validate_args=False)

    def sample_rows(self, key: Array, params: Params, view: BlockData) -> Array:
        # NumPyro's sampler needs the largest total as a Python number.
        probs = jnp.broadcast_to(params["probs"], view.y.shape[::-1])
        counts: Array = jax.random.multinomial(key, _get_totals(view), probs)
        return counts.T

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_simplex_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["probs"][..., None] * _get_totals(view)

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        """Divide the Poisson probabilities of the counts, at means total * probs, by that of the total."""
        saturated = compute_saturated_poisson(jnp.concatenate([view.y, view.y.sum(0, keepdims=True)]))
        return saturated[:-1].sum(0) - saturated[-1] - _compute_multinomial_deviance(params, view)

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        if view.y.dtype == np.float32:  # the linear form cancels at large counts
            return -_compute_multinomial_deviance(params, view)
        return apply_coefficients(compute_safe_log(params["probs"]), view.y)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Array:
        return sum_weighted_features(responsibilities, view.y)

    def update(self, params: Params, statistics: Array, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        return update_probs(statistics, update_ratio)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        counts = self.statistics({}, view, responsibilities)
        return self.update({}, jnp.where(counts.any(), counts, 1), compute_unconstrained_ratio, view.scaling)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"probs": 0.5 / jnp.sqrt(scaling.mean_exposure)}

    def transform_observations(self, view: BlockData) -> Array:
        return jnp.sqrt(divide_safely(view.y, view.y.sum(0)))

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        # Square roots of proportions have equal noise, so the columns share one scale.
        centered = view.mask_missing(self.transform_observations(view) - view.scaling.mean[:, None])
        variance = divide_safely((row_weight * centered**2).mean(0).sum(), row_weight.sum())
        return centered / jnp.sqrt(variance + _MIN_EMBEDDING_VARIANCE)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k + len(view.y)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        yield from super().faults(view, xp)
        is_missing = xp.isnan(view.y)
        yield is_missing.any(0) & ~is_missing, "a row of counts must be complete or wholly missing"
        if view.trials is not None:
            yield (view.y.sum(0) != view.trials) & ~is_missing, "the counts of this row do not add up to its trials"

    def compute_log_support_size(self, view: BlockData) -> Array:
        """Compute log C(total + d - 1, d - 1) for the largest total."""
        return jnp.log1p(view.y.sum(0).max() / np.arange(1, len(view.y), dtype=view.y.dtype)).sum()

    def is_identifiable(self, column_count: int) -> bool:
        return column_count == 2
