"""Mixing weights that depend on covariates."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.domains import REAL
from jaxem.families.linear import (
    CENTERED_INTERCEPT,
    build_default_linear_prior,
    center_intercept,
    compute_linear_predictor,
)
from jaxem.families.parameters import Parameter, Params
from jaxem.families.settings import SettingLike
from jaxem.families.view import BlockData, DataScaling
from jaxem.latent.base import LatentModel, NamedValues
from jaxem.numerics.arrays import AnyArray

_PRIOR_STD = 2.5  # of log odds; weakly informative (Gelman et al. 2008)
_MIN_WEIGHT = 1e-30  # keeps the intercept of an empty class finite


def _prepend_reference_class(values: Array) -> Array:
    return jnp.concatenate([jnp.zeros((1, *values.shape[1:]), values.dtype), values])


def _subtract_reference_class[A: AnyArray](values: A) -> A:
    return values[1:] - values[:1]  # type: ignore[return-value]


class LogisticWeights(LatentModel):
    """Mixing weights that are a multinomial logistic regression on `Data(membership_x=...)`.

    P(component j | z) = softmax(intercept + coefficients @ z)[j], where component 0 is the reference class and has
    zeros. `result.membership` holds both parameters with that class, and `result.weights` is the average over rows.

    Parameters
    ----------
    intercept : array-like of shape (k - 1,) or NumPyro distribution, optional
        Fixed values or a prior for the classes after the first. By default it is free.
    coefficients : array-like of shape (k - 1, q) or NumPyro distribution, optional
        Likewise.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> age = rng.normal(size=500)
    >>> y = rng.poisson(np.where(rng.logistic(2 * age) > 0, 20, 2))
    >>> model = jaxem.Mixture(jaxem.Poisson(), k=2, weights=jaxem.LogisticWeights())
    >>> jaxem.fit(model, jaxem.Data(y, membership_x=age)).membership["coefficients"].round().tolist()
    [[0.0], [2.0]]
    """

    parameters = {
        "coefficients": Parameter(REAL, ("class", "covariate"), role="coefficients"),
        "intercept": Parameter(REAL, ("class",), role="location"),
    }
    reparameterization = CENTERED_INTERCEPT
    required_fields = frozenset({"membership_x"})
    has_membership = True

    def __init__(self, *, intercept: SettingLike = None, coefficients: SettingLike = None) -> None:
        super().__init__(intercept=intercept, coefficients=coefficients)

    @property
    def is_symmetric(self) -> bool:
        # A setting refers to the reference class, and so distinguishes every component.
        return all(setting is None for setting in self.settings.values())

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_linear_prior(name, scaling, sampled, 0.0, _PRIOR_STD)

    def compute_log_odds(self, params: Params, view: BlockData) -> Array:
        predictor = compute_linear_predictor(params, view)[0]
        return jnp.pad(predictor, ((1, 0), (0, 0)))

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        params = {
            "intercept": _subtract_reference_class(jnp.log(responsibilities.sum(1)))[None],
            "coefficients": jnp.zeros((1, len(responsibilities) - 1, len(view.x)), responsibilities.dtype),
        }
        return params | center_intercept(params, view.scaling, -1)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"coefficients": 1 / scaling.covariate_std}

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k * k * (1 + len(view.x))

    def permute_components(self, params: Params, order: Array) -> Params:
        return {
            name: _subtract_reference_class(_prepend_reference_class(values[0])[order])[None]
            for name, values in params.items()
        }

    def scale_weights(self, params: Params, factors: Array) -> Params:
        return params | {"intercept": params["intercept"] + _subtract_reference_class(jnp.log(factors))[None]}

    def to_named_values(self, params: Params) -> NamedValues:
        return {name: _prepend_reference_class(values[0]) for name, values in params.items()}

    def from_named_values(
        self, weights: AnyArray | None, membership: NamedValues | None, term_count: int
    ) -> NamedValues:
        if membership is None and weights is not None:
            coefficients = jnp.zeros((len(weights), term_count), weights.dtype)
            membership = {"intercept": jnp.log(weights + _MIN_WEIGHT), "coefficients": coefficients}
        return {name: _subtract_reference_class(values) for name, values in (membership or {}).items()}
