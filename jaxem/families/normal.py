"""The univariate Normal distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.families import location_scale
from jaxem.families.base import ColumnFamily, Params, add_row_axis, sum_columns
from jaxem.families.location_scale import LOC, SCALE, LocationScaleResponse, ScatterStatistics
from jaxem.families.protocols import ExponentialFamilyForm, RatioUpdate
from jaxem.families.settings import SettingLike
from jaxem.families.support import REALS
from jaxem.families.view import BlockData, DataScaling, compute_weighted_moments, sum_observed_responsibilities
from jaxem.numerics.special import LOG_2PI

_MIN_EXPANDED_COLUMNS = 3  # with fewer, fused elementwise code is faster than matrix products


def _compute_normal_log_prob(values: Array, params: Params) -> Array:
    z = (values - params["loc"]) * (1 / params["scale"])
    return -0.5 * z * z - (jnp.log(params["scale"]) + 0.5 * LOG_2PI)


def _convert_feature_sums(sums: Array, loc: Array, scaling: DataScaling) -> ScatterStatistics:
    """Convert sums of standardized z, z^2 and 1 to sums about the standardized `loc`, in the data's units."""
    column_count = loc.shape[1]
    value_sum, square_sum, weight_sum = jnp.split(sums, [column_count, 2 * column_count], 1)
    weight_sum = jnp.broadcast_to(weight_sum, loc.shape)
    first_moment = value_sum - weight_sum * loc
    second_moment = square_sum - loc * (value_sum + first_moment)
    return ScatterStatistics(weight_sum, weight_sum, first_moment * scaling.std, second_moment * scaling.std**2)


class Normal(ColumnFamily):
    """Real values with mean `loc` and standard deviation `scale`.

    The density is ``exp(-(y - loc)^2 / (2 scale^2)) / (scale sqrt(2 pi))``.

    Parameters
    ----------
    loc, scale : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` each has shape (k,), or (k, d) for
        d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).normal(np.repeat([1, 7], 500))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Normal(), 2), y)
    >>> result.params["loc"].round().tolist()
    [1.0, 7.0]
    """

    parameters = {"loc": LOC, "scale": SCALE}
    support = REALS
    linked_response = LocationScaleResponse

    def __init__(self, loc: SettingLike = None, scale: SettingLike = None) -> None:
        super().__init__(loc=loc, scale=scale)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.Normal(params["loc"], params["scale"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        if name == "loc":
            return location_scale.build_default_location_prior(scaling)
        return location_scale.build_default_scale_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["loc"][..., None]

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        return _compute_normal_log_prob(self.transform_observations(view), params)

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        return sum_columns(_compute_normal_log_prob(self.transform_observations(view), add_row_axis(params)), view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        weight_sum = jnp.broadcast_to(sum_observed_responsibilities(view, responsibilities), params["loc"].shape)
        residuals = view.mask_missing(self.transform_observations(view) - params["loc"][..., None])
        moments = location_scale.sum_residual_moments(residuals, responsibilities[:, None])
        return ScatterStatistics(weight_sum, weight_sum, *moments)

    def update(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> Params:
        return location_scale.update_location_and_scale(params, statistics, update_ratio, scaling)

    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        """Expand -p (z - m)^2 / 2 = p m z - p z^2 / 2 - p m^2 / 2, for standardized z, mean m and precision p."""
        if params["loc"].shape[1] < _MIN_EXPANDED_COLUMNS:
            return None
        scaling = view.scaling
        loc = (params["loc"] - scaling.mean) / scaling.std
        precision = (scaling.std / params["scale"]) ** 2
        squared_distance = precision * loc * loc
        constant = -0.5 * (squared_distance + LOG_2PI) - jnp.log(params["scale"])
        if view.observed_mask is None:
            constant = constant.sum(1, keepdims=True)

        def compute_features(block: BlockData) -> Array:
            z = block.mask_missing(scaling.standardize(self.transform_observations(block)))
            indicators = jnp.ones_like(z[:1]) if block.observed_mask is None else block.observed_mask
            return jnp.concatenate([z, z * z, indicators])

        return ExponentialFamilyForm(
            is_accurate=location_scale.is_expansion_accurate(squared_distance.sum(1)),
            natural_params=jnp.concatenate([precision * loc, -0.5 * precision, constant], 1),
            compute_features=compute_features,
            convert_sums=lambda sums: _convert_feature_sums(sums, loc, scaling),
        )

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k + 3 * len(view.y)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        loc, variance = compute_weighted_moments(self.transform_observations(view), view, responsibilities)
        return {"loc": loc, "scale": jnp.sqrt(variance)}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"loc": params["scale"]}

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        return location_scale.compute_scale_widths(params, scaling)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return location_scale.apply_scale_floor(params, scaling)
