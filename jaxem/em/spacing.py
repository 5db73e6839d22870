"""The gaps between the distinct values of each column: the data's resolution, and their local density."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.collapse import can_collapse
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import ByBlock
from jaxem.model.problem import ModelData, Problem
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.numerics.pytree import replace
from jaxem.numerics.sorting import compute_sort_order

LOG_PEAK_WIDTH = 0.5 * math.log(2 * math.pi)  # a Normal has the density 1 / gap at a width of gap / sqrt(2 pi)


class Spacing(NamedTuple):
    """The gaps in one family block. The gap of a value is the mean distance to the nearest distinct value on each side.

    Attributes
    ----------
    resolution
        Shape (d,): the smallest gap of `transform_observations`, but at most half of their range.
        For a constant column it is `scaling.std`.
    gaps
        Shape (d, n): the gaps of `transform_observations`.
    log_volume
        Shape (n,): the summed logarithms of the gaps of `y`, over the observed columns.
    log_grid_size
        The logarithm of the points of an even grid through the values, on whichever scale needs fewer.
    """

    resolution: Array
    gaps: Array
    log_volume: Array
    log_grid_size: Array


type Spacings = tuple[Spacing | None, ...]  # one for each family block


def _measure_column_gaps(values: Array, is_usable: Array) -> Array:
    """Return the gaps of (2, n) values, which are one column on two scales. They are 0 if the column is constant."""
    row_count = len(is_usable)
    order = compute_sort_order([jnp.where(is_usable, values[0], jnp.inf)])
    ordered = values[0, order]
    tolerance = select_by_dtype(values, tuning.TIE_ULPS) * get_epsilon(values) * jnp.abs(ordered)
    is_new = (jnp.diff(ordered, prepend=-jnp.inf) > tolerance) & is_usable[order]
    ranks = jnp.cumsum(is_new, dtype=np.int32) - 1
    row_by_rank = jnp.zeros_like(order).at[jnp.where(is_new, ranks, row_count)].set(order, mode="drop")
    row_ranks = jnp.zeros_like(order).at[order].set(ranks, unique_indices=True)
    lower = jnp.maximum(row_ranks - 1, 0)
    upper = jnp.minimum(row_ranks + 1, ranks[-1])
    span = jnp.abs(values[:, row_by_rank[upper]] - values[:, row_by_rank[lower]])
    return span / jnp.maximum(upper - lower, 1).astype(values.dtype)


def _measure_block(block: FamilyBlock, view: BlockData, is_active: Array) -> Spacing:
    is_usable = is_active & (view.get_observed_indicators() > 0)
    values = jnp.stack([view.y, block.family.transform_observations(view)], 1)
    both_gaps = jax.vmap(_measure_column_gaps)(values, is_usable)
    raw_gaps, gaps = jnp.moveaxis(both_gaps, 1, 0)
    has_gap = is_usable[:, None] & (both_gaps > 0)
    min_gaps = jnp.where(has_gap, both_gaps, jnp.inf).min(2)
    ranges = jnp.where(has_gap, values, -jnp.inf).max(2) - jnp.where(has_gap, values, jnp.inf).min(2)
    log_grid_size = jnp.log1p(jnp.maximum(ranges, 0) / min_gaps).min(1).sum()
    # Two values show no grid, so a component on one of them gains, as on any point mass.
    resolution = jnp.minimum(min_gaps[:, 1], ranges[:, 1] / 2)
    resolution = jnp.where(resolution > 0, resolution, view.scaling.std)
    log_volume = jnp.log(jnp.where(is_usable & (raw_gaps > 0), raw_gaps, 1)).sum(0)
    return Spacing(resolution, jnp.maximum(gaps, resolution[:, None]), log_volume, log_grid_size)


def has_spacing(block: FamilyBlock, view: BlockData) -> bool:
    """Return whether the block is continuous, or holds one column of counts that depend on nothing else."""
    is_count_column = len(block.columns) == 1 and not (view.fields or len(view.x) or block.family.is_categorical)
    return can_collapse(block) or not block.family.discrete or is_count_column


def measure_spacings(problem: Problem) -> Spacings:
    is_active = problem.units.row_weight > 0
    return tuple(
        lax.stop_gradient(_measure_block(block, view, is_active)) if has_spacing(block, view) else None
        for block, view in problem.iterate_family_data()
    )


def set_width_floors(problem: Problem, spacings: Spacings) -> Problem:
    """Put `min_width` far below the resolution. The residuals of a regression can be smaller than any gap in `y`."""
    views = tuple(
        replace(view, scaling=replace(view.scaling, min_width=tuning.WIDTH_FLOOR_RATIO * spacing.resolution))
        if spacing and not len(view.x)
        else view
        for view, spacing in zip(problem.data.views.families, spacings, strict=True)
    )
    return replace(problem, data=ModelData(ByBlock(views, problem.data.views.latent), problem.units))
