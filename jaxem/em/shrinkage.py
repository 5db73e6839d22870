"""How the ranking scores full covariances that few rows determine: partly as simpler models would."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.collapse import count_location_parameters, has_free_location_and_scale, may_collapse_on_subspace
from jaxem.em.spacing import LOG_PEAK_WIDTH, Spacing
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock
from jaxem.model.padding import mask_spare
from jaxem.numerics.arrays import divide_safely


def _ramp(values: Array, bounds: tuple[float, float]) -> Array:
    """Rise linearly from 0 at the first bound to 1 at the second."""
    return jnp.clip((values - bounds[0]) / (bounds[1] - bounds[0]), 0, 1)


def has_correlations(block: FamilyBlock, view: BlockData) -> bool:
    return not block.is_columnwise and may_collapse_on_subspace(block, view)


def _mask_share(block: FamilyBlock, view: BlockData, share: Array) -> Array:
    return jnp.where(has_free_location_and_scale(block) & (block.family.count_exact_fit_rows(view) > 1), share, 0)


def compute_diagonal_share(block: FamilyBlock, view: BlockData, row_count: Array) -> Array:
    """Return how far each component is scored without its correlations, which too few rows cannot estimate."""
    share = 1 - _ramp(row_count / (len(block.columns) + 1), tuning.CORRELATION_ROWS_PER_COLUMN)
    return _mask_share(block, view, share)


def average_components(block: FamilyBlock, values: Array) -> Array:
    """Return the mean of (components, columns) values, without those of spare components."""
    if block.active_k is None:
        return values.mean()
    return mask_spare(values, block.active_k).mean(1).sum() / jnp.asarray(block.active_k, values.dtype)


def _estimate_overfit(block: FamilyBlock, row_count: Array) -> Array:
    """Return d^3 / 6m: how much more the correlations of m rows gain by chance than those of many rows."""
    return len(block.columns) ** 3 / (6 * row_count)


def compute_pooled_share(block: FamilyBlock, view: BlockData, mean_row_count: Array) -> Array:
    """Return how far all components are scored with one variance for each column, and no correlations.

    A large overfit hides the difference between a good partition and a poor one, which the simpler model still shows.
    """
    share = tuning.MAX_POOLED_SHARE * jnp.clip(
        _estimate_overfit(block, mean_row_count) / tuning.MAX_CORRELATION_OVERFIT - 1, 0, 1
    )
    return _mask_share(block, view, share)


def _compute_singular_penalty(block: FamilyBlock, mean: Array, variance: Array, row_count: Array) -> Array:
    """Return the penalty of a component that is singular while a typical one is not, unless it is isolated.

    It can gain by taking the rows that the others fit worst, although it fits no new row.
    """

    def compute_singularity(count: Array) -> Array:
        return 1 - _ramp(count / len(block.columns), tuning.SINGULAR_ROWS_PER_COLUMN)

    mean_row_count = average_components(block, row_count)
    singularity = jnp.maximum(compute_singularity(row_count) - compute_singularity(mean_row_count), 0)
    distances = ((mean[:, None] - mean) ** 2 / (variance[:, None] + variance)).mean(2)
    distances = mask_spare(distances, block.active_k, np.inf, axis=1)
    isolation = jnp.where(np.eye(len(mean), dtype=bool), np.inf, distances).min(1, keepdims=True)
    overlap = 1 - _ramp(isolation, tuning.ISOLATED_DISTANCES)
    return tuning.SINGULAR_PENALTY * _estimate_overfit(block, mean_row_count) * singularity * overlap


def shrink_widths(
    block: FamilyBlock,
    view: BlockData,
    spacing: Spacing,
    log_widths: Array,
    moments: tuple[Array, Array],
    row_count: Array,
    weight_sum: Array,
) -> Array:
    """Move the conditional log widths of full covariances toward those of the simpler models.

    `moments` are the means and variances of each component's rows.
    """
    mean, variance = moments
    # Each parameter gains 1/2 by chance in a large component too, so that much is left to a small one.
    correlation_counts = jnp.clip(row_count - 1, 0, count_location_parameters(block, view) - 1)
    log_marginal = 0.5 * (jnp.log(variance) - divide_safely(correlation_counts, row_count))
    log_widths += compute_diagonal_share(block, view, row_count) * jnp.maximum(log_marginal - log_widths, 0)
    log_pooled = 0.5 * jnp.log(divide_safely((weight_sum * variance).sum(0), weight_sum.sum(0)))
    log_resolution = jnp.log(spacing.resolution) - LOG_PEAK_WIDTH
    pooled_share = compute_pooled_share(block, view, average_components(block, row_count))
    excess = jnp.maximum(log_pooled, log_resolution) - jnp.maximum(log_widths, log_resolution)
    penalty = _compute_singular_penalty(block, mean, variance + jnp.exp(2 * log_resolution), row_count)
    excess += divide_safely(penalty / len(block.columns), row_count)
    return jnp.where(pooled_share > 0, jnp.maximum(log_widths, log_resolution) + pooled_share * excess, log_widths)
