"""Link functions, and the interface through which a family becomes the response of a `Regression`."""

import abc
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.families.base import ColumnFamily, Params
from jaxem.families.exposure import apply_exposure, get_trials
from jaxem.families.parameters import Statistics
from jaxem.families.protocols import RatioUpdate
from jaxem.families.support import Violations
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import Namespace
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.special import compute_vectorized_log
from jaxem.tuning import ByDtype

CONTINUITY_CORRECTION = 0.5  # keeps the logarithm of a zero count finite
_MAX_LOG_MEAN = ByDtype(40, 300)  # the square of the mean stays finite
_DIMENSIONLESS_PRIOR_STD = 2.5  # an effect of this size on a logit or a logarithm is already large
_PRIOR_STD_RATIO = 5  # times the standard deviation of y: nearly flat over its range


class Link(abc.ABC):
    """The function g in g(mean) = predictor, where the mean is per trial or per unit of exposure.

    Attributes
    ----------
    optional_fields
        The fields of `Data` that a regression with this link also reads.
    is_identifiable
        Whether distinct components are known to identify a mixture of such regressions.
    """

    optional_fields: frozenset[str] = frozenset()
    is_identifiable = True

    @abc.abstractmethod
    def invert(self, predictor: Array) -> Array:
        """Return g^-1(predictor), within a range in which densities are finite."""

    @abc.abstractmethod
    def compute_mean(self, predictor: Array, view: BlockData) -> Array:
        """Return the expected `y`, which includes the trials or the exposure."""

    @abc.abstractmethod
    def transform_observations(self, view: BlockData, is_discrete: bool) -> Array:
        """Return finite (d, n) estimates of the predictor, each from one value of `y`."""

    def compute_finite_mean(self, predictor: Array, view: BlockData) -> Array:
        """Return `compute_mean` within the range of `invert`."""
        return self.compute_mean(predictor, view)

    def compute_sampling_variance(self, view: BlockData) -> Array | float:
        """Return the approximate variance of `transform_observations` for counts."""
        return 0

    def compute_prior_std(self, scaling: DataScaling) -> Array | float:
        """Return the default prior's standard deviation for the effect of one covariate standard deviation."""
        return _DIMENSIONLESS_PRIOR_STD


class IdentityLink(Link):
    """g(mean) = mean."""

    def invert(self, predictor: Array) -> Array:
        return predictor

    def compute_mean(self, predictor: Array, view: BlockData) -> Array:
        return predictor

    def transform_observations(self, view: BlockData, is_discrete: bool) -> Array:
        return view.y

    def compute_prior_std(self, scaling: DataScaling) -> Array:
        return _PRIOR_STD_RATIO * scaling.std


class LogitLink(Link):
    """g(p) = log(p / (1 - p))."""

    is_identifiable = False

    def invert(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor)

    def compute_mean(self, predictor: Array, view: BlockData) -> Array:
        return self.invert(predictor) * get_trials(view)

    def transform_observations(self, view: BlockData, is_discrete: bool) -> Array:
        odds = (view.y + CONTINUITY_CORRECTION) / (get_trials(view) - view.y + CONTINUITY_CORRECTION)
        return compute_vectorized_log(odds)

    def compute_sampling_variance(self, view: BlockData) -> Array:
        return 1 / (view.y + CONTINUITY_CORRECTION) + 1 / (get_trials(view) - view.y + CONTINUITY_CORRECTION)


class LogLink(Link):
    """g(mean) = log(mean)."""

    optional_fields = frozenset({"exposure"})

    def invert(self, predictor: Array) -> Array:
        limit = select_by_dtype(predictor, _MAX_LOG_MEAN)
        return jnp.exp(jnp.clip(predictor, -limit, limit))

    def compute_mean(self, predictor: Array, view: BlockData) -> Array:
        return apply_exposure(jnp.exp(predictor), view)

    def transform_observations(self, view: BlockData, is_discrete: bool) -> Array:
        exposure = apply_exposure(jnp.ones_like(view.y), view)
        rate = (view.y + CONTINUITY_CORRECTION * is_discrete) / jnp.where(exposure > 0, exposure, 1)
        return compute_vectorized_log(rate) if is_discrete else jnp.log(rate)

    def compute_finite_mean(self, predictor: Array, view: BlockData) -> Array:
        return apply_exposure(self.invert(predictor), view)

    def compute_sampling_variance(self, view: BlockData) -> Array:
        return 1 / (view.y + CONTINUITY_CORRECTION)


class LinkedResponse:
    """A family as the response of a `Regression`. The family names its subclass in `linked_response`.

    A subclass sets `linked_parameter` and `link`, and starts the family's other parameters. In the methods, `params`
    holds `intercept`, `coefficients` and those other parameters. Beside a `predictor`, which has shape (k, d, n), they
    have an axis of length 1 for the rows. Methods that `Family` or its protocols also have mean the same here.

    Attributes
    ----------
    linked_parameter
        The name of the family's parameter that the covariates determine.
    link
        The link function.
    family
        The family, with all parameters free.
    """

    linked_parameter: ClassVar[str]
    link: ClassVar[Link]

    def __init__(self, family: ColumnFamily) -> None:
        self.family = family
        self.other_parameters = dict(family.parameters)
        del self.other_parameters[self.linked_parameter]

    # Densities

    def compute_linked_value(self, predictor: Array, params: Params, view: BlockData) -> Array:
        """Return the (k, d, n) values of `linked_parameter`."""
        return self.link.invert(predictor)

    def build_params(self, predictor: Array, params: Params, view: BlockData) -> Params:
        """Return the family's parameters for each row."""
        other_params = {name: params[name] for name in self.other_parameters}
        return other_params | {self.linked_parameter: self.compute_linked_value(predictor, params, view)}

    def compute_elementwise_log_prob(self, predictor: Array, params: Params, view: BlockData) -> Array:
        return self.family.compute_elementwise_log_prob(self.build_params(predictor, params, view), view)

    def compute_unnormalized_log_prob(self, predictor: Array, params: Params, view: BlockData) -> Array:
        """Return `compute_elementwise_log_prob`, (k, d, n), up to terms that contain no parameter."""
        return self.compute_elementwise_log_prob(predictor, params, view)

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        return self.family.faults(view, xp)

    # Initialization, by least squares on the scale of the link

    def start_other_params(self, residual_variance: Array) -> Params:
        """Return rough values of the other parameters from the (k, d) variance of the least-squares residuals."""
        return {}

    # M-step

    def get_predictor_scale(self, params: Params) -> Array:
        """Return the (k, d) change in the predictor that one row can detect."""
        return jnp.ones_like(params["intercept"])

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        """Return the coordinate scales of the other parameters."""
        return {}

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Statistics:
        return ()

    def update(self, params: Params, statistics: Statistics, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        return {}

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        raise NotImplementedError(f"{type(self).__name__} must define widths if a parameter has scale=True")


@functools.cache
def get_linked_response(family_class: type) -> LinkedResponse:
    """Return the `linked_response` that the class itself sets. An inherited one describes a different density."""
    response_class: type[LinkedResponse] | None = vars(family_class).get("linked_response")
    if response_class is None:
        raise TypeError(
            "Regression takes a family that declares a link, such as Normal(), Binomial() or Poisson(); "
            f"got {family_class.__name__}"
        )
    return response_class(family_class())
