"""The penalty by which optima are ranked: the log-likelihood that a component can gain by chance or from rounding.

docs/method.md has the formula. No reported value includes it.
"""

import functools
import itertools
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.collapse import (
    ComponentDiagnostics,
    Widths,
    count_location_parameters,
    get_collapsible_mask,
    has_free_location_and_scale,
    measure_widths,
)
from jaxem.em.component_rows import ComponentRows, summarize_components
from jaxem.em.shrinkage import (
    average_components,
    compute_diagonal_share,
    compute_pooled_share,
    has_correlations,
    shrink_widths,
)
from jaxem.em.spacing import LOG_PEAK_WIDTH, Spacing, Spacings
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock
from jaxem.model.padding import mask_spare
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray, divide_safely
from jaxem.numerics.control import compute_if


def _count_small_rows(block: FamilyBlock, view: BlockData) -> int | Array:
    """Return the rows up to which a component has its whole Occam penalty. With twice as many, it has none."""
    return 2 * block.family.count_exact_fit_rows(view) + tuning.SMALL_COMPONENT_EXTRA_ROWS


def _resolve_widths(
    log_widths: Array, is_collapsed: Array, rows: ComponentRows, spacing: Spacing
) -> tuple[Array, Array]:
    """Return the (components, columns) log widths that the data can resolve, and their (columns,) typical value.

    A collapsed component is as wide as the gaps around its rows, or as the typical component if that is narrower.
    """
    log_widths = jnp.maximum(log_widths, jnp.log(spacing.resolution) - LOG_PEAK_WIDTH)
    regular_weights = jnp.where(is_collapsed, 0, rows.weight_sum)
    total = regular_weights.sum(0)
    log_mean = divide_safely((regular_weights * log_widths).sum(0), total)
    log_typical = jnp.where(total > 0, log_mean, jnp.log(spacing.resolution))
    log_floors = jnp.minimum(rows.mean_log_gap, log_typical) - LOG_PEAK_WIDTH
    return jnp.where(is_collapsed, jnp.maximum(log_widths, log_floors), log_widths), log_typical


def _compute_occam_penalty(log_ratios: Array, exact_fit_rows: AnyArray, row_count: Array) -> Array:
    """Return the Occam factor (MacKay 2003, chapter 28) of a column that is `log_ratios` narrower than is typical."""
    row_count = jnp.maximum(row_count, 1)
    narrowness = tuning.NARROWNESS_PENALTY * exact_fit_rows * (log_ratios - tuning.FREE_LOG_WIDTH_RATIO)
    narrowness = jnp.maximum(jnp.minimum(narrowness, row_count * log_ratios), 0)  # at most the gain from it
    return narrowness + tuning.EXACT_FIT_PENALTY * jnp.minimum(exact_fit_rows / row_count, 1) ** 2


def _compute_block_penalty(
    block: FamilyBlock, view: BlockData, spacing: Spacing, widths: Widths, rows: ComponentRows, weight_unit: Array
) -> Array:
    log_widths = scored_widths = jnp.log(widths.values)
    diagonal_share: Array | float = 0.0
    if rows.moments:
        diagonal_share = compute_diagonal_share(block, view, rows.size)
        scored_widths = shrink_widths(block, view, spacing, log_widths, rows.moments, rows.size, rows.unit * rows.size)
    scored_widths, log_typical = _resolve_widths(scored_widths, widths.is_collapsed, rows, spacing)
    exact_fit_rows = (1 - diagonal_share) * count_location_parameters(block, view) + diagonal_share
    occam = _compute_occam_penalty(log_typical - scored_widths, exact_fit_rows, rows.size)
    smallness = jnp.clip(jnp.minimum(2 - rows.size / _count_small_rows(block, view), rows.size), 0, 1)
    # Chance brings rows close together, but does not tie many of them exactly.
    tie_count = rows.size / block.family.count_exact_fit_rows(view)
    smallness *= jnp.where(widths.is_collapsed, jnp.clip(2 - tie_count / tuning.CHANCE_TIE_COUNT, 0, 1), 1)
    # Where every component has collapsed, there are no other rows among which chance could have formed a cluster.
    is_suspect = has_free_location_and_scale(block) & ~mask_spare(widths.is_collapsed, block.active_k, True).all(0)
    penalty = jnp.where(get_collapsible_mask(block), rows.size * (scored_widths - log_widths), 0)
    occam = jnp.where(is_suspect, smallness * occam, 0)
    # A component far beyond chance is in every competing optimum, which its penalty would only reorder.
    gain = rows.size * (rows.mean_margin - 1 - (scored_widths - log_widths).sum(1, keepdims=True))
    doubt = jnp.clip(2 - gain / (tuning.CHANCE_GAIN_MARGIN + 2 * occam.sum(1, keepdims=True)), 0, 1)
    # On no more rows than it fits exactly, a component is only slow to collapse.
    doubt = jnp.where(~widths.is_collapsed & (rows.size < exact_fit_rows + 0.5), 1, doubt)
    doubt *= jnp.clip(rows.mean_margin / tuning.COINCIDENT_MARGIN, 0, 1)  # coinciding components gain nothing
    collapse_penalty = jnp.where(is_suspect & widths.is_collapsed & (diagonal_share == 0), tuning.EXACT_FIT_PENALTY, 0)
    min_penalty = jnp.minimum(rows.unit, weight_unit) * collapse_penalty
    occam = jnp.maximum(rows.unit * doubt * jnp.maximum(occam, collapse_penalty), min_penalty)
    return jnp.where(rows.size > 0, rows.unit * penalty + occam, 0).sum()


def _iterate_collapsible_blocks(
    sample: Problem, spacings: Spacings, diagnostics: ComponentDiagnostics
) -> Iterator[tuple[FamilyBlock, BlockData, Spacing, Widths]]:
    for (block, view), spacing, widths in zip(sample.iterate_family_data(), spacings, diagnostics.widths, strict=True):
        if spacing and widths:
            yield block, view, spacing, widths


def _evaluate_penalty(
    sample: Problem, spacings: Spacings, coordinates: Coordinates, diagnostics: ComponentDiagnostics, weight_unit: Array
) -> Array:
    params = sample.from_coordinates(coordinates)
    summaries = summarize_components(sample, spacings, params, diagnostics.weight_sums, weight_unit)

    def compute_block(block: FamilyBlock, view: BlockData, spacing: Spacing, last: Widths) -> Array:
        rows = summaries[block.index]
        widths = measure_widths(block, params[block.index], rows.statistics, view.scaling)
        return _compute_block_penalty(block, view, spacing, last._replace(values=widths.values), rows, weight_unit)

    blocks = _iterate_collapsible_blocks(sample, spacings, diagnostics)
    return jnp.asarray(sum(itertools.starmap(compute_block, blocks)))


def compute_penalty(
    sample: Problem,
    spacings: Spacings,
    coordinates: Coordinates,
    diagnostics: ComponentDiagnostics,
    weight_unit: Array,
    is_needed: Array,
) -> Array:
    """Return the penalty of an optimum, or 0 unless it `is_needed`.

    `diagnostics` and `weight_unit` may be those of more rows than `sample` has.
    """
    row_weight = sample.units.row_weight
    max_row_weight = jnp.minimum(row_weight.max(), tuning.MAX_COPY_COUNT * weight_unit)

    def may_be_penalized(block: FamilyBlock, view: BlockData, spacing: Spacing, last: Widths) -> Array:
        """Most optima have no penalty, which this shows without a pass over the rows and components."""
        missing_weight = (row_weight * (1 - view.get_observed_indicators())).sum(1)
        min_weight = block.select_components(diagnostics.weight_sums)[:, None] - missing_weight
        is_small = min_weight < 2 * _count_small_rows(block, view) * max_row_weight
        if has_correlations(block, view):
            is_small |= (
                compute_pooled_share(
                    block, view, jnp.maximum(average_components(block, min_weight) / max_row_weight, 1)
                )
                > 0
            )
        return mask_spare(is_small | last.is_collapsed | (last.values < spacing.resolution), block.active_k).any()

    zero = jnp.zeros((), sample.dtype)
    conditions = list(itertools.starmap(may_be_penalized, _iterate_collapsible_blocks(sample, spacings, diagnostics)))
    if not conditions:
        return zero
    evaluate = functools.partial(_evaluate_penalty, sample, spacings, coordinates, diagnostics, weight_unit)
    return compute_if(is_needed & jnp.stack(conditions).any(), evaluate, zero)
