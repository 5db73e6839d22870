"""The univariate Student's t distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families import location_scale
from jaxem.families.base import ColumnFamily, Parameter, Params, add_row_axis
from jaxem.families.domains import UNBOUNDED
from jaxem.families.location_scale import LOC, SCALE, LocationScaleResponse, ScatterStatistics
from jaxem.families.normal import Normal
from jaxem.families.protocols import RatioUpdate
from jaxem.families.settings import SettingLike
from jaxem.families.support import REALS
from jaxem.families.view import BlockData, DataScaling, sum_observed_responsibilities
from jaxem.numerics.special import LOG_2PI, compute_scaled_log1p, compute_stirling_remainder

DF = Parameter(UNBOUNDED)
INITIAL_DF = 8.0  # between heavy tails and the Normal limit, so that Newton steps reach either
_NORMAL_LIMIT_DF_SCALE = 0.3  # keeps the scale of the coordinate df^-1/2 positive as df grows
_DF_PRIOR_LOG_MEAN = 2.5  # a median of 12
_DF_PRIOR_LOG_STD = 1.5  # covers the range from 1 to 200


def compute_standard_t_log_prob(squared_distance: Array, df: Array, dimension: Array | int) -> Array:
    """Compute the log-density of a standard t at a squared distance q from its center.

    It is lgamma((df + d) / 2) - lgamma(df / 2) - d log(df pi) / 2 - (df + d) log(1 + q / df) / 2 in d dimensions.
    The lgamma terms are expanded by Stirling's formula, so that they do not cancel as df grows.
    """
    remainder = compute_stirling_remainder((df + dimension) / 2) - compute_stirling_remainder(df / 2)
    log_ratio = (1 + (dimension - 1) / df) * compute_scaled_log1p(dimension + 0 * df, df)
    constant = remainder + 0.5 * (log_ratio - dimension * (1 + LOG_2PI))
    return constant - 0.5 * (1 + dimension / df) * compute_scaled_log1p(squared_distance, df)


def compute_precision_weight(squared_distance: Array, df: Array, dimension: Array | int) -> Array:
    """Compute (df + d) / (df + q), the expected precision of a row at squared distance q (Peel and McLachlan 2000)."""
    return (df + dimension) / (df + squared_distance)


def build_default_df_prior() -> "dist.Distribution":
    return dist.LogNormal(_DF_PRIOR_LOG_MEAN, _DF_PRIOR_LOG_STD)


def compute_df_scale(df: Array) -> Array:
    """Return the scale of the coordinate of `df`."""
    return _NORMAL_LIMIT_DF_SCALE + df**-0.5


class _StudentTResponse(LocationScaleResponse):
    def start_other_params(self, residual_variance: Array) -> Params:
        return super().start_other_params(residual_variance) | {"df": jnp.full_like(residual_variance, INITIAL_DF)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"df": compute_df_scale(params["df"])}

    def apply_precision_weights(self, squared_residuals: Array, params: Params) -> Array:
        squared_distance = squared_residuals / params["scale"][..., None] ** 2
        return squared_residuals * compute_precision_weight(squared_distance, params["df"][..., None], 1)


class StudentT(ColumnFamily):
    """Heavy-tailed real values with center `loc`, width `scale` and `df` degrees of freedom.

    The density is proportional to ``(1 + z^2 / df)^(-(df + 1) / 2) / scale``, where ``z = (y - loc) / scale``. If the
    tails are no heavier than a Normal's, `df` ends at 1e12 (1e8 in float32).

    Parameters
    ----------
    df, loc, scale : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).standard_t(3, 1000) + np.repeat([1, 12], 500)
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.StudentT(df=3), 2), y)
    >>> result.params["loc"].round().tolist()
    [1.0, 12.0]
    """

    parameters = {"df": DF, "loc": LOC, "scale": SCALE}
    support = REALS
    linked_response = _StudentTResponse

    def __init__(self, df: SettingLike = None, loc: SettingLike = None, scale: SettingLike = None) -> None:
        super().__init__(df=df, loc=loc, scale=scale)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.StudentT(params["df"], params["loc"], params["scale"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_df_prior() if name == "df" else Normal().weak_prior(name, scaling, sampled)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["loc"][..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        z = (view.y - params["loc"]) / params["scale"]
        return compute_standard_t_log_prob(z * z, params["df"], 1) - jnp.log(params["scale"])

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        row_params = add_row_axis(params)
        residuals = view.y - row_params["loc"]
        precision = compute_precision_weight((residuals / row_params["scale"]) ** 2, row_params["df"], 1)
        weights = view.mask_missing(responsibilities[:, None] * precision)
        moments = location_scale.sum_residual_moments(residuals, weights)
        return ScatterStatistics(sum_observed_responsibilities(view, responsibilities), weights.sum(-1), *moments)

    def update(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> Params:
        return location_scale.update_location_and_scale(params, statistics, update_ratio, scaling)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        params = Normal().start(view, responsibilities)
        return params | {"df": jnp.full_like(params["loc"], INITIAL_DF)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"loc": params["scale"], "df": compute_df_scale(params["df"])}

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        return location_scale.compute_scale_widths(params, scaling)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return location_scale.apply_scale_floor(params, scaling)
