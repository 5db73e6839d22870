"""Where a fit underpredicts the data: a scan statistic over windows of neighboring rows (Kulldorff 1997)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.collapse import can_collapse
from jaxem.em.embedding import RandomStream
from jaxem.em.spacing import Spacing, Spacings, has_spacing
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.special import compute_vectorized_log


class Window(NamedTuple):
    row: Array  # its center
    size: Array


def _estimate_saturated_log_prob(block: FamilyBlock, view: BlockData, spacing: Spacing | None) -> Array | float:
    """Return the (n,) log-densities that a perfect fit would give the rows, up to a constant."""
    family = block.family
    if spacing and not len(view.x):  # the gaps in a response say nothing about its density given covariates
        return -spacing.log_volume
    if family.is_categorical or not family.discrete or family.support is None:
        return 0
    max_count = family.support.upper if view.trials is None else jnp.maximum(view.trials, 1)
    variance = view.mask_missing(jnp.abs(view.y * (1 - view.y / max_count)))
    return -0.5 * jnp.log1p(2 * np.pi * variance).sum(0)


def estimate_empirical_log_density(problem: Problem, spacings: Spacings) -> Array:
    """Return the (n,) log-density of each unit that the rows of a `Sample` suggest, up to a constant."""
    units = problem.units
    by_columns = {
        block.columns: _estimate_saturated_log_prob(block, view, None if units.has_subjects else spacing)
        for (block, view), spacing in zip(problem.iterate_family_data(), spacings, strict=True)
    }
    log_prob = units.sum_rows(jnp.zeros_like(units.row_weight)[None] + sum(by_columns.values()))[0]
    return log_prob + jnp.log(jnp.where(units.unit_weight > 0, units.unit_weight / problem.weight_unit, 1))


def compute_log_ratios(weight: Array, empirical_log_density: Array, log_density: Array) -> Array:
    """Return log(observed weight / expected weight) around each unit, centered on its mean."""
    log_ratios = jnp.clip(empirical_log_density - log_density, -tuning.MAX_LOG_RATIO, tuning.MAX_LOG_RATIO)
    log_ratios = jnp.where(weight > 0, log_ratios, 0)
    return log_ratios - divide_safely((weight * log_ratios).sum(), weight.sum())


def _list_window_sizes(problem: Problem) -> tuple[int, ...]:
    """Without the gaps between rows, a large log ratio shows an outlier, and not a peak among neighbors."""
    has_gaps = any(has_spacing(block, view) for block, view in problem.iterate_family_data())
    return tuning.SCAN_WINDOW_SIZES if has_gaps else (1,)


def _compute_scan_scores(problem: Problem, log_ratios: Array) -> Array:
    """Return (windows, n) standardized sums of the log ratios, over the rows of a `Sample` around each row."""
    counts = problem.units.unit_weight / problem.weight_unit
    sums = [jnp.stack([counts * log_ratios, counts])]
    for size in _list_window_sizes(problem):  # three adjacent windows make one of the next size
        padded = jnp.pad(sums[-1], ((0, 0), (size, size)))
        sums.append(sums[-1] + padded[:, : len(counts)] + padded[:, -len(counts) :])
    if len(sums) == 2:
        return (jnp.sqrt(counts) * log_ratios)[None]
    excess, count = jnp.stack(sums[:-1], 1)
    outer_excess, outer_count = jnp.stack(sums[1:], 1)
    # A component that spans several peaks fits their mean level, so the surroundings of each are overpredicted.
    surrounding_level = divide_safely(outer_excess - excess, outer_count - count)
    return divide_safely(excess - tuning.SCAN_CONTRAST * count * surrounding_level, jnp.sqrt(count))


def select_window(
    problem: Problem, log_ratios: Array, stream: RandomStream, is_greedy: Array, skips_peak: Array
) -> Window:
    """Return the window with the highest score, or a random one with probability proportional to a power of it.

    With `skips_peak`, it is in the half of the rows that does not hold the highest score.
    """
    sizes = np.array(_list_window_sizes(problem), problem.dtype)[:, None]
    scores = _compute_scan_scores(problem, log_ratios)
    if any(map(can_collapse, problem.layout.family_blocks)):  # the ranking would penalize a small component
        scores -= tuning.SMALL_WINDOW_PENALTY / np.sqrt(sizes)
    is_active = problem.units.unit_weight > 0
    active_count = is_active.sum(dtype=np.int32)
    is_allowed = is_active & (2 * sizes.astype(np.int32) - 1 <= active_count)
    uniforms = stream.draw_vector(len(log_ratios))
    scores = jnp.where(is_allowed, scores + tuning.TIE_BREAKING_NOISE * uniforms, -np.inf)
    is_lower = 2 * np.arange(len(log_ratios), dtype=np.int32) < active_count
    is_peak_lower = jnp.where(is_lower, scores, -np.inf).max() > jnp.where(is_lower, -np.inf, scores).max()
    scores = jnp.where(skips_peak & (is_lower == is_peak_lower), -np.inf, scores)
    power = tuning.MAX_SCAN_POWER * stream.draw_uniform()

    def select_index(scores: Array, uniforms: Array) -> Array:
        """Select by priority sampling, in which a weight is divided by a uniform number."""
        log_weights = power * compute_vectorized_log(jnp.clip(scores, *tuning.SCAN_SCORE_RANGE))
        priority = jnp.where(is_greedy | (scores == -np.inf), scores, log_weights - compute_vectorized_log(uniforms))
        return lax.argmax(priority, 0, np.int32)

    index = select_index(scores.max(1), stream.draw_vector(len(sizes)))
    return Window(select_index(scores[index], uniforms), jnp.asarray(sizes)[index, 0])
