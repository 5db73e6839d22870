"""What the ranking of optima needs to know about the rows of each component, from one pass over a sample."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.collapse import can_collapse
from jaxem.em.shrinkage import has_correlations
from jaxem.em.spacing import Spacings
from jaxem.families.parameters import Params, Statistics
from jaxem.families.view import BlockData, constrain_moments, sum_observed_responsibilities
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import BlockParams
from jaxem.model.permutation import compute_reference_means
from jaxem.model.posterior import Density, compute_posterior
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.linalg import sum_weighted_features


class ComponentRows(NamedTuple):
    """The rows of a block's components. A few copies of a row count as one, since resampling makes them."""

    weight_sum: Array  # (components, 1)
    unit: Array  # (components, columns or 1): the weight that counts as one row
    size: Array  # likewise: the observed rows, in that unit
    mean_margin: Array  # (components, 1): see `_compute_margins`
    mean_log_gap: Array  # (components, columns)
    moments: tuple[Array, Array] | None  # likewise, the means and variances; only if the block `has_correlations`
    statistics: Statistics


class _RowSums(NamedTuple):
    weight: Array
    observed_weight: Array
    observed_count: Array
    margin: Array
    log_gap: Array
    residuals: tuple[Array, Array] | None  # about the means of the model, and their squares
    statistics: Statistics


def _compute_margins(log_joint: Array) -> Array:
    """Return (k, n): by how much each component explains each unit better than any other does, or 0."""
    log_joint = jnp.maximum(log_joint - log_joint.max(0), -tuning.MAX_LOG_RATIO)
    is_best = lax.argmax(log_joint, 0, np.int32) == np.arange(len(log_joint), dtype=np.int32)[:, None]
    return jnp.where(is_best, -jnp.where(is_best, -tuning.MAX_LOG_RATIO, log_joint).max(0), 0)


def _sum_block_rows(
    block: FamilyBlock, params: Params, data: ModelData, gaps: Array, responsibilities: Array, margins: Array
) -> _RowSums:
    view = data.views[block.index]
    units = data.units
    memberships = block.select_components(units.broadcast_to_rows(responsibilities) * (units.row_weight > 0))
    weights = memberships * units.row_weight
    residual_sums = None
    if has_correlations(block, view):
        centers = compute_reference_means(block, params, view)[..., None]
        residuals = view.mask_missing(block.family.transform_observations(view) - centers)
        weighted = weights[:, None] * residuals
        residual_sums = weighted.sum(2), (weighted * residuals).sum(2)
    return _RowSums(
        weight=weights.sum(1, keepdims=True),
        observed_weight=sum_observed_responsibilities(view, weights),
        observed_count=sum_observed_responsibilities(view, memberships),
        margin=(block.select_components(units.broadcast_to_rows(margins)) * weights).sum(1, keepdims=True),
        log_gap=sum_weighted_features(weights, view.mask_missing(jnp.log(gaps))),
        residuals=residual_sums,
        statistics=block.family.statistics(params, view, weights),
    )


def _average_sums(
    block: FamilyBlock, params: Params, view: BlockData, sums: _RowSums, expansion: Array, weight_unit: Array
) -> ComponentRows:
    weight_sum = sums.observed_weight * block.select_components(expansion)
    unit = jnp.minimum(divide_safely(weight_sum, sums.observed_count), tuning.MAX_COPY_COUNT * weight_unit)
    moments = None
    if sums.residuals:
        shift, mean_square = (divide_safely(total, sums.observed_weight) for total in sums.residuals)
        mean = compute_reference_means(block, params, view) + shift
        moments = constrain_moments(mean, mean_square - shift * shift, sums.observed_weight, view.scaling)
    return ComponentRows(
        weight_sum=sums.weight,
        unit=unit,
        size=divide_safely(weight_sum, unit),
        mean_margin=divide_safely(sums.margin, sums.weight),
        mean_log_gap=divide_safely(sums.log_gap, sums.observed_weight),
        moments=moments,
        statistics=sums.statistics,
    )


def summarize_components(
    sample: Problem, spacings: Spacings, params: BlockParams, weight_sums: Array, weight_unit: Array
) -> dict[int, ComponentRows]:
    """Return the rows of each block that can collapse, by its index.

    The (k,) `weight_sums` and `weight_unit` may be those of more rows than `sample` has.
    """
    blocks = sample.layout.family_blocks
    gaps = {index: spacing.gaps for index, spacing in enumerate(spacings) if spacing and can_collapse(blocks[index])}

    def sum_rows(data: ModelData, gaps: dict[int, Array]) -> tuple[Array, dict[int, _RowSums]]:
        posterior = compute_posterior(sample.layout, data, params, Density.UNNORMALIZED)
        responsibilities = posterior.responsibilities
        margins = _compute_margins(posterior.log_joint)
        return (responsibilities * data.units.unit_weight).sum(1), {
            index: _sum_block_rows(blocks[index], params[index], data, values, responsibilities, margins)
            for index, values in gaps.items()
        }

    sample_weight_sums, sums = sum_over_row_blocks(sum_rows, sample, gaps, runs_once=True)
    expansion = divide_safely(weight_sums, sample_weight_sums)[:, None]
    return {
        index: _average_sums(blocks[index], params[index], sample.data.views[index], each, expansion, weight_unit)
        for index, each in sums.items()
    }
