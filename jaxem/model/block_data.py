"""Building the `BlockData` of each block: its columns, with padding and missing values filled, and their scaling."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.data.encoding import EncodedData
from jaxem.data.fields import COVARIATE_FIELDS, FIELDS
from jaxem.families.parameters import Parameterized
from jaxem.families.protocols import HasClosedFormUpdate
from jaxem.families.view import BlockData, DataScaling
from jaxem.latent.base import LatentModel
from jaxem.model.layout import FamilyBlock
from jaxem.model.violations import get_out_of_support_mask, select_raw_columns
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.pytree import create_without_init, replace


def _accepts_zero(block: FamilyBlock, raw: BlockData) -> Array:
    """Mark the rows in which 0 passes `faults` and has a finite density, for a family that declares no support."""
    zeros = replace(raw, y=jnp.zeros_like(raw.y))
    is_finite = jnp.isfinite(block.family.compute_log_prob(block.build_generic_params(raw.y.dtype), zeros)).all(0)
    is_rejected = get_out_of_support_mask(block.family, zeros, jnp)
    return is_finite if is_rejected is None else is_finite & ~is_rejected


def _compute_fill_value(block: FamilyBlock, raw: BlockData, is_usable: Array, is_active: Array) -> Array | float:
    """Return a value in the family's support, for missing elements and padding rows.

    0 drops out of closed-form statistics, and is a valid count for any number of trials. For other families, only an
    observed value is certain to have a finite density under some component.
    """
    support = block.family.support
    has_closed_form = isinstance(block.family, HasClosedFormUpdate)
    if support is not None and support.contains_zero and (has_closed_form or support.is_discrete):
        return 0.0
    largest = jnp.where(is_usable, raw.y, -jnp.inf).max(1, keepdims=True)
    observed = jnp.where(largest > -jnp.inf, largest, 1.0 if support is None else support.interior_value)
    if support is not None or not has_closed_form:
        return observed
    return jnp.where(is_active & _accepts_zero(block, raw), 0, observed)


def _fill_columns(block: FamilyBlock, rows: EncodedData, is_active: Array, is_only_family: bool) -> BlockData:
    raw = select_raw_columns(block.family, block.columns, rows)
    is_outside = None if is_only_family else get_out_of_support_mask(block.family, raw, jnp)
    is_usable = is_active[None] if rows.is_fully_observed else is_active & ~jnp.isnan(raw.y)
    is_usable = is_usable if is_outside is None else is_usable & ~is_outside
    has_missing = not rows.is_fully_observed or is_outside is not None
    return replace(
        raw,
        y=jnp.where(is_usable, raw.y, _compute_fill_value(block, raw, is_usable, is_active)),
        fields={
            name: jnp.where(is_active & jnp.isfinite(values), values, FIELDS[name].fill_value)
            for name, values in raw.fields.items()
        },
        observed_mask=jnp.broadcast_to(is_usable, raw.y.shape).astype(rows.dtype) if has_missing else None,
        out_of_support_mask=is_outside,
        level_counts=block.level_counts,
    )


def _create_empty_table(rows: EncodedData) -> Array:
    return jnp.zeros((0, rows.row_count), rows.dtype)


def _select_covariates(factor: Parameterized, rows: EncodedData, is_active: Array) -> Array:
    for name in COVARIATE_FIELDS:
        if name in factor.required_fields:
            return jnp.where(is_active, rows.fields[name], FIELDS[name].fill_value)
    return _create_empty_table(rows)


def _compute_mean_and_std(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return the weighted moments of (m, n) values. A constant column gets its magnitude, or 1, as its `std`."""
    if not len(values):
        empty = jnp.asarray(np.zeros(0, values.dtype))
        return empty, empty
    fraction = divide_safely(weight, weight.sum(-1, keepdims=True))
    mean = (fraction * values).sum(1)
    deviations = values - mean[:, None]
    # The second term removes the rounding error of the mean, which would make a constant column vary.
    std = jnp.sqrt(jnp.maximum((fraction * deviations**2).sum(1) - (fraction * deviations).sum(1) ** 2, 0))
    varies = std > get_epsilon(mean) * jnp.abs(mean)
    return mean, jnp.where(varies, std, jnp.where(mean == 0, 1, jnp.abs(mean)))


def _compute_mean_exposure(factor: Parameterized, view: BlockData, weight: Array) -> Array:
    exposure = view.trials_or_exposure
    if exposure is None:
        # Where trials are optional, the row totals take their place.
        exposure = view.y.sum(0, keepdims=True) if "trials" in factor.optional_fields else jnp.ones_like(weight[:1])
    mean = divide_safely((weight * exposure).sum(1), weight.sum(1))
    return jnp.where(mean > 0, mean, 1)


def _compute_scaling(factor: Parameterized, view: BlockData, transformed: Array, row_weight: Array) -> DataScaling:
    weight = row_weight[None] if view.observed_mask is None else row_weight * view.observed_mask
    mean, std = _compute_mean_and_std(transformed, weight)
    mean_exposure = _compute_mean_exposure(factor, view, weight)
    covariate_moments = _compute_mean_and_std(view.x, row_weight)
    return lax.stop_gradient(DataScaling(mean, std, get_epsilon(std) * std, mean_exposure, *covariate_moments))


def _attach_scaling(view: BlockData, scaling: DataScaling, is_active: Array) -> BlockData:
    x = jnp.where(is_active, view.x - scaling.covariate_mean[:, None], 0) if len(view.x) else view.x
    return replace(view, x=x, scaling=scaling)


def build_family_data(
    block: FamilyBlock, rows: EncodedData, row_weight: Array, scaling: DataScaling | None, is_only_family: bool
) -> BlockData:
    """Build a family block's data. `scaling` is computed from `rows` unless it is given."""
    family = block.family
    is_active = row_weight > 0
    view = replace(_fill_columns(block, rows, is_active, is_only_family), x=_select_covariates(family, rows, is_active))
    scaling = scaling or _compute_scaling(family, view, family.transform_observations(view), row_weight)
    return _attach_scaling(view, scaling, is_active)


def build_latent_data(
    latent_model: LatentModel, rows: EncodedData, row_weight: Array, scaling: DataScaling | None
) -> BlockData:
    """Build the latent block's data, which have covariates but no columns of `y`."""
    is_active = row_weight > 0
    attributes = {"y": _create_empty_table(rows), "fields": {}, "x": _select_covariates(latent_model, rows, is_active)}
    view = create_without_init(BlockData, attributes)
    return _attach_scaling(view, scaling or _compute_scaling(latent_model, view, view.y, row_weight), is_active)
