"""Components that are generalized linear models."""

__lazy_modules__ = ["numpyro"]

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import ColumnFamily, Parameter, Params, add_row_axis, sum_columns
from jaxem.families.domains import REAL
from jaxem.families.independent import validate_family
from jaxem.families.linear import (
    CENTERED_INTERCEPT,
    build_default_linear_prior,
    center_intercept,
    compute_linear_predictor,
)
from jaxem.families.links import LinkedResponse, get_linked_response
from jaxem.families.parameters import Statistics
from jaxem.families.protocols import RatioUpdate
from jaxem.families.settings import SettingLike
from jaxem.families.support import Support, Violations
from jaxem.families.view import BlockData, DataScaling, compute_min_width
from jaxem.families.working_model import WorkingModel
from jaxem.numerics.arrays import Namespace, divide_safely
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.tuning import ByDtype

_LINEAR_PARAMETERS = {
    "coefficients": Parameter(REAL, ("covariate",), role="coefficients"),
    "intercept": Parameter(REAL, role="location"),
}

_MIN_START_WIDTH_RATIO = ByDtype(1e2, 1e5)  # times the floor: the rounding error of least squares


def _compute_predictor(row_params: Params, view: BlockData) -> Array:
    """Return the (k, d, n) linear predictor from parameters that have an axis for the rows."""
    return compute_linear_predictor({name: row_params[name][:, :, 0] for name in _LINEAR_PARAMETERS}, view)


class Regression(ColumnFamily):
    """A generalized linear model in each component, with covariates `Data(x=...)`.

    The density is that of `family`, with ``link(mean) = intercept + x @ coefficients``. The mean is per trial under
    the logit link, and per unit of `Data(exposure=...)` under the log link.

    Parameters
    ----------
    family : ColumnFamily
        `Normal` or `StudentT` (identity link), `Binomial` or `Bernoulli` (logit link), or `Poisson`,
        `NegativeBinomial` or `Gamma` (log link). The covariates replace its `loc`, `probs`, `rate` or `mean`. Its other
        parameters keep their settings, names and shapes.
    intercept : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k,), or (k, d) for
        d columns.
    coefficients : array_like, Shared or numpyro Distribution, optional
        Likewise, with shape (k, p) or (k, d, p) for p covariates. `Shared(names)` shares only the named ones.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(400, 1))
    >>> y = rng.normal(np.repeat([1, 8], 200) + np.repeat([2, -1], 200) * x[:, 0], 0.5)
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Regression(jaxem.Normal()), 2), jaxem.Data(y, x=x))
    >>> result.params["coefficients"].round().tolist()
    [[2.0], [-1.0]]
    """

    reparameterization = CENTERED_INTERCEPT

    def __init__(
        self, family: ColumnFamily, *, intercept: SettingLike = None, coefficients: SettingLike = None
    ) -> None:
        validate_family(family, "the family of a Regression")
        family_class: type = type(family)
        linked_parameter = get_linked_response(family_class).linked_parameter
        other_settings = dict(family.settings)
        if other_settings.pop(linked_parameter) is not None:
            raise ValueError(
                f"in a Regression the covariates set {linked_parameter}; give intercept or coefficients instead"
            )
        super().__init__({"family": family_class}, intercept=intercept, coefficients=coefficients, **other_settings)

    def __repr__(self) -> str:
        return super().__repr__().replace(f"family={type(self.response)!r}", repr(self.response))

    @property
    def _linked(self) -> LinkedResponse:
        return get_linked_response(self.options["family"])

    @property
    def response(self) -> ColumnFamily:
        """The family of `y` given the covariates, with all parameters free."""
        return self._linked.family

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return _LINEAR_PARAMETERS | self._linked.other_parameters

    @property
    def support(self) -> Support | None:
        return self.response.support

    @property
    def discrete(self) -> bool:
        return self.response.discrete

    @property
    def required_fields(self) -> frozenset[str]:
        return self.response.required_fields | {"x"}

    @property
    def optional_fields(self) -> frozenset[str]:
        return self._linked.link.optional_fields

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        response_params = self._linked.build_params(_compute_predictor(params, view), params, view)
        return self.response.distribution(response_params, view)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        if name in self._linked.other_parameters:
            return self.response.weak_prior(name, scaling, sampled)
        std = self._linked.link.compute_prior_std(scaling)
        return build_default_linear_prior(name, scaling, sampled, scaling.mean, std)

    def mean(self, params: Params, view: BlockData) -> Array:
        return self._linked.link.compute_mean(compute_linear_predictor(params, view), view)

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return self._linked.compute_elementwise_log_prob(_compute_predictor(params, view), params, view)

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        predictor = compute_linear_predictor(params, view)
        return sum_columns(self._linked.compute_unnormalized_log_prob(predictor, add_row_axis(params), view), view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Statistics:
        return self._linked.statistics(params, view, responsibilities)

    def update(self, params: Params, statistics: Statistics, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        return self._linked.update(params, statistics, update_ratio, scaling)

    def transform_observations(self, view: BlockData) -> Array:
        return self._linked.link.transform_observations(view, self.discrete)

    def build_working_model(self, view: BlockData) -> WorkingModel:
        return WorkingModel(self._linked.link, view, self.discrete)

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        """Stack the residuals of one fit to all rows, and their products with the covariates, which separate slopes."""
        model = self.build_working_model(view)
        residuals = model.compute_residuals(model.fit_linear_terms(row_weight[None]))[0]
        std = jnp.sqrt(divide_safely((row_weight * residuals**2).sum(1, keepdims=True), row_weight.sum()))
        standardized = divide_safely(residuals, std)
        products = (standardized[:, None] * model.covariates).reshape(-1, len(row_weight))
        return jnp.concatenate([standardized, products / max(len(view.x), 1) ** 0.5])

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Fit the transformed observations by least squares, which for counts is iterated."""
        scaling = view.scaling
        model = self.build_working_model(view)
        terms = model.fit_terms(responsibilities)
        weights = responsibilities[:, None] * view.get_observed_indicators()
        variance = divide_safely((weights * model.compute_residuals(terms) ** 2).sum(-1), weights.sum(-1))
        min_width = select_by_dtype(variance, _MIN_START_WIDTH_RATIO) * compute_min_width(scaling.mean, scaling)
        other_params = self._linked.start_other_params(variance + min_width**2)
        centered = {"intercept": terms[..., 0], "coefficients": terms[..., 1:] / scaling.covariate_std}
        return centered | center_intercept(centered, scaling, -1) | other_params

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        scale = self._linked.get_predictor_scale(params)
        linear_scales = {"intercept": scale, "coefficients": scale[..., None] / scaling.covariate_std}
        return linear_scales | self._linked.compute_coordinate_scales(params, scaling)

    def widths(self, params: Params, statistics: Statistics, scaling: DataScaling) -> tuple[Array, Array]:
        return self._linked.widths(params, statistics, scaling)

    def count_exact_fit_rows(self, view: BlockData) -> int:
        return 1 + len(view.x)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k * len(view.y) * (1 + len(view.x))

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        return self._linked.faults(view, xp)

    def is_identifiable(self, column_count: int) -> bool:
        return self._linked.link.is_identifiable
