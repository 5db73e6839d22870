"""The beta-binomial distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.beta import compute_beta_mean, compute_beta_remainder, get_concentrations, pack_concentrations
from jaxem.families.binomial import Binomial, compute_binomial_deviance, compute_saturated_binomial
from jaxem.families.domains import POSITIVE, PROBABILITY, UNBOUNDED
from jaxem.families.overdispersion import build_default_concentration_prior, compute_min_start_dispersion
from jaxem.families.parameters import Reparameterization
from jaxem.families.settings import SettingLike
from jaxem.families.support import COUNTS, Violations
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.linalg import sum_weighted_features
from jaxem.numerics.special import compute_deviance

_START_PROBABILITY_MARGIN = 1e-6  # keeps both concentrations positive
_MAX_START_CORRELATION = 0.8  # between two trials of a row; at 1, both concentrations are 0


def _convert_to_mean_and_total(params: Params, scaling: DataScaling) -> Params:
    a, b = get_concentrations(params)
    return pack_concentrations(compute_beta_mean(params), a + b)


def _convert_from_mean_and_total(params: Params, scaling: DataScaling) -> Params:
    mean, total = get_concentrations(params)
    return pack_concentrations(mean * total, (1 - mean) * total)


def _compute_mean_and_total_scales(params: Params, scaling: DataScaling) -> Params:
    a, b = get_concentrations(params)
    total = a + b
    inverse_trials = 1 / scaling.mean_exposure
    return pack_concentrations(0.5 * jnp.sqrt(inverse_trials + 1 / (1 + total)), jnp.sqrt(inverse_trials + 1 / total))


class BetaBinomial(ColumnFamily):
    """`y` successes out of `Data(trials=...)`, with a Beta(`concentration1`, `concentration0`) probability per row.

    The probability is ``C(trials, y) B(a + y, b + trials - y) / B(a, b)``, where a is `concentration1` and b is
    `concentration0`. If the data are no more variable than a binomial's, a + b ends at 1e12 (1e8 in float32).

    Parameters
    ----------
    concentration1, concentration0 : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> y = rng.binomial(30, rng.beta(np.repeat([4, 16], 500), np.repeat([16, 4], 500)))
    >>> params = jaxem.fit(jaxem.Mixture(jaxem.BetaBinomial(), 2), jaxem.Data(y, trials=30)).params
    >>> (params["concentration1"] / (params["concentration1"] + params["concentration0"])).round(1).tolist()
    [0.2, 0.8]
    """

    parameters = {"concentration1": Parameter(POSITIVE), "concentration0": Parameter(POSITIVE)}
    support = COUNTS
    required_fields = frozenset({"trials"})
    reparameterization = Reparameterization(
        {"concentration1": PROBABILITY, "concentration0": UNBOUNDED},
        _convert_to_mean_and_total,
        _convert_from_mean_and_total,
        _compute_mean_and_total_scales,
    )

    def __init__(self, concentration1: SettingLike = None, concentration0: SettingLike = None) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.BetaBinomial(*get_concentrations(params), view.fields["trials"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_concentration_prior()

    def mean(self, params: Params, view: BlockData) -> Array:
        return compute_beta_mean(params)[..., None] * view.fields["trials"]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Apply Bayes' rule at the posterior mean p of the probability: binomial times Beta prior over Beta posterior.

        Each factor is a saturated term minus a deviance, so the result stays accurate in the binomial limit.
        """
        a, b = get_concentrations(params)
        y = view.y
        trials = view.fields["trials"]
        total = a + b
        failures = trials - y
        p = (a + y) / (total + trials)
        q = (b + failures) / (total + trials)
        difference = (b / total * y - a / total * failures) / (1 + trials / total)
        deviance = (
            compute_binomial_deviance(view, p, q)
            + compute_deviance(a, total * p, difference)
            + compute_deviance(b, total * q, -difference)
        )
        log_variance_ratio = jnp.log1p(trials / total) - jnp.log1p(y / a) - jnp.log1p(failures / b)
        remainder = compute_beta_remainder(a + y, b + failures) - compute_beta_remainder(a, b)
        return compute_saturated_binomial(view) - deviance + 0.5 * log_variance_ratio + remainder

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Match the mean p and the correlation 1 / (1 + a + b) between two trials of a row."""
        trials = view.fields["trials"]
        p = Binomial().start(view, responsibilities)["probs"]
        p = jnp.clip(p, _START_PROBABILITY_MARGIN, 1 - _START_PROBABILITY_MARGIN)
        success_pairs = sum_weighted_features(responsibilities, view.y * (view.y - 1))
        trial_pairs = sum_weighted_features(responsibilities, view.mask_missing(trials * (trials - 1.0)))
        correlation = (divide_safely(success_pairs, trial_pairs) - p * p) / (p * (1 - p))
        min_correlation = compute_min_start_dispersion(view.scaling.mean_exposure)
        correlation = jnp.clip(correlation, min_correlation, _MAX_START_CORRELATION)
        return _convert_from_mean_and_total(pack_concentrations(p, 1 / correlation - 1), view.scaling)

    def transform_observations(self, view: BlockData) -> Array:
        return Binomial().transform_observations(view)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        return Binomial().faults(view, xp)

    def compute_log_support_size(self, view: BlockData) -> Array:
        return Binomial().compute_log_support_size(view)

    def is_identifiable(self, column_count: int) -> bool:
        return False
