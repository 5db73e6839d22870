"""Moves of the best fit. Most remove one component and give it other rows (Ueda et al. 2000; Verbeek et al. 2003)."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.collapse import can_collapse
from jaxem.em.embedding import RandomStream, compute_centroids, compute_embedding, compute_squared_distance
from jaxem.em.misfit import Window, compute_log_ratios, select_window
from jaxem.em.schedule import Move, MoveKind
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams
from jaxem.model.posterior import Posterior, compute_posterior
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.sorting import mark_smallest
from jaxem.numerics.special import compute_vectorized_log, get_log_zero_sentinel


class MoveSite(NamedTuple):
    responsibilities: Array  # (k, n), before the move
    is_removed: Array  # (k, 1)
    remaining_log_joint: Array  # (k, n), without the removed component
    log_ratios: Array  # (n,); see `compute_log_ratios`
    window: Window


class Proposal(NamedTuple):
    responsibilities: Array  # (k, n)
    is_kept: Array  # (k,): the components whose rows have hardly changed


class _Parent(NamedTuple):
    """The component that a move splits, or whose regression defines the distances between rows."""

    component: Array
    member_weight: Array  # (n,); 0 for the units of other components
    log_joint: Array  # (n,)


def _interpolate(bounds: tuple[float, float], quantile: Array) -> Array:
    return bounds[0] + (bounds[1] - bounds[0]) * quantile


def _select_removed(
    layout: ParameterLayout, responsibilities: Array, counts: Array, rank: Array, stream: RandomStream
) -> Array:
    """Return the (k, 1) mask of the component of a given rank by the loss from its removal; random if `rank` < 0."""
    k = len(responsibilities)
    fraction = (counts * responsibilities).sum(1) / counts.sum()
    # Capped, since the other components would move to cover its rows.
    row_loss = jnp.log1p(tuning.MIN_REMAINING_DENSITY - fraction)[:, None]
    row_loss -= compute_vectorized_log(1 + tuning.MIN_REMAINING_DENSITY - responsibilities)
    temperature = jnp.where(rank < 0, tuning.REMOVAL_TEMPERATURE, tuning.TIE_BREAKING_NOISE)
    cost = jnp.log1p(jnp.maximum((counts * row_loss).sum(1), 0)) - temperature * stream.draw_gumbel(k)
    cost = layout.mask_spare_components(cost, np.inf)
    return (cost < cost[:, None]).sum(1, keepdims=True, dtype=np.int32) == jnp.maximum(rank, 0)


def _get_min_component_size(problem: Problem, mean_size: Array) -> Array:
    """Return the fewest rows from which to start a component: a few more than it fits exactly, if there are enough."""
    blocks = list(problem.iterate_family_data())
    exact_fit_rows = functools.reduce(jnp.maximum, (block.family.count_exact_fit_rows(view) for block, view in blocks))
    extra_rows = tuning.START_EXTRA_ROWS * any(can_collapse(block) for block, _ in blocks)
    return jnp.clip(jnp.floor(mean_size / 2), exact_fit_rows, exact_fit_rows + extra_rows)


def _project_on_principal_axis(features: Array, weight: Array, stream: RandomStream) -> Array:
    """Project on a rough principal axis: few power iterations, so that other long axes are also tried."""
    residuals = features - compute_centroids(features, weight[None]).T
    axis = stream.draw_vector(len(features)) - 0.5
    for _ in range(tuning.POWER_ITERATIONS if len(features) > 1 else 0):
        axis = (residuals * (weight * (residuals * axis[:, None]).sum(0))).sum(1)
        axis = divide_safely(axis, jnp.abs(axis).max())
    return (residuals * axis[:, None]).sum(0)


def _select_parent(
    layout: ParameterLayout, remaining: Posterior, is_removed: Array, counts: Array, row: Array, offset: Array
) -> _Parent:
    """Return the component of `row` at `offset` 0, and then the others by decreasing weight, cyclically."""
    k = len(is_removed)
    components = np.arange(k, dtype=np.int32)
    labels = lax.argmax(remaining.log_joint, 0, np.int32)
    sizes = jnp.where(labels == components[:, None], counts, 0).sum(1) * (
        1 - tuning.TIE_BREAKING_NOISE * components.astype(counts.dtype)
    )
    priority = jnp.where(is_removed, -1, jnp.where(components == labels[row], np.inf, sizes))
    priority = layout.mask_spare_components(priority, -2)
    ranks = (priority > priority[:, None]).sum(1, dtype=np.int32)
    parent = lax.argmax(ranks == offset % (layout.active_k - 1), 0, np.int32)
    return _Parent(parent, jnp.where(labels == parent, counts, 0), remaining.log_joint[parent])


def _draw_size(problem: Problem, move: Move, window_size: Array | None, parent: _Parent, stream: RandomStream) -> Array:
    """Return the number of distinct rows to move. `window_size` is None unless windows are balls, in one column."""
    quantile = jnp.where(move.is_systematic, 0.5, stream.draw_uniform())
    member_count = (parent.member_weight > 0).sum(dtype=problem.dtype)
    mean_size = (problem.units.unit_weight > 0).sum(dtype=problem.dtype) / problem.active_k
    min_size = _get_min_component_size(problem, mean_size)
    size_ratio = jnp.maximum(mean_size / min_size, 1)
    sizes = {
        MoveKind.SPLIT: member_count * _interpolate(tuning.SPLIT_FRACTIONS, quantile),
        MoveKind.CORE: member_count * _interpolate(tuning.CORE_FRACTIONS, quantile),
        MoveKind.WORST: min_size * size_ratio ** (0.5 + 0.5 * quantile),
    }
    ball_size = min_size * size_ratio**quantile if window_size is None else window_size * 3 ** (quantile - 0.5)
    size = jnp.select([move.kind == kind for kind in sizes], list(sizes.values()), ball_size)
    return jnp.round(jnp.maximum(size, min_size) + tuning.TIE_BREAKING_NOISE).astype(np.int32)


def _select_moved_rows(
    problem: Problem, move: Move, window: Window, parent: _Parent, log_ratios: Array, stream: RandomStream
) -> Array:
    units = problem.units
    is_member = parent.member_weight > 0
    features = compute_embedding(problem, units.broadcast_to_rows(parent.member_weight)).features
    projection = _project_on_principal_axis(features, parent.member_weight, stream)
    distances = {
        MoveKind.SPLIT: jnp.where(is_member, projection, np.inf),
        MoveKind.CORE: jnp.where(is_member, -parent.log_joint, np.inf),
        MoveKind.WORST: -log_ratios,
    }
    is_outlier = move.kind == MoveKind.OUTLIER
    is_active = units.unit_weight > 0
    outermost = lax.argmax(jnp.where(is_active, (features * features).sum(0), -1), 0, np.int32)
    ball_distance = compute_squared_distance(features, features[:, jnp.where(is_outlier, outermost, window.row)])
    distance = jnp.select([move.kind == kind for kind in distances], list(distances.values()), ball_distance)
    distance = jnp.where(is_active, distance, np.inf)
    size = _draw_size(problem, move, window.size if len(features) == 1 else None, parent, stream)
    mean_distance = (units.unit_weight * ball_distance).sum() / problem.total_weight
    return jnp.where(is_outlier, distance < tuning.OUTLIER_RADIUS * mean_distance, mark_smallest(distance, size))


def _resample_responsibilities(responsibilities: Array, k: Array, stream: RandomStream) -> Array:
    """Omit random rows. With few rows for each parameter, a component holds on to any row that it was fitted to."""
    row_count = responsibilities.shape[1]
    is_drawn = stream.draw_vector(row_count) < _interpolate(tuning.RESAMPLED_FRACTIONS, stream.draw_uniform())
    return responsibilities * is_drawn + draw_smoothing(stream) / k


def draw_smoothing(stream: RandomStream) -> Array:
    """Return the fraction of each row to spread over all components. It is 0 in half of the draws."""
    return tuning.MAX_SMOOTHING * jnp.maximum(2 * stream.draw_uniform() - 1, 0) ** 2


def locate_move(
    problem: Problem, empirical_log_density: Array, base: BlockParams, move: Move, stream: RandomStream
) -> MoveSite:
    """Choose the component to remove from the fit `base`, and where it goes."""
    counts = problem.units.unit_weight / problem.weight_unit
    log_zero = get_log_zero_sentinel(counts)
    posterior = Posterior(jnp.fmax(compute_posterior(problem.layout, problem.data, base).log_joint, log_zero))
    is_removed = _select_removed(problem.layout, posterior.responsibilities, counts, move.removal_rank, stream)
    log_ratios = compute_log_ratios(counts, empirical_log_density, posterior.fast_log_density)
    window = select_window(problem, log_ratios, stream, move.is_systematic, move.skips_peak)
    remaining_log_joint = problem.layout.mask_spare_components(
        jnp.where(is_removed, 2 * log_zero, posterior.log_joint), 2 * log_zero
    )
    return MoveSite(posterior.responsibilities, is_removed, remaining_log_joint, log_ratios, window)


def propose_move(problem: Problem, site: MoveSite, move: Move, stream: RandomStream) -> Proposal:
    counts = problem.units.unit_weight / problem.weight_unit
    before, is_removed = site.responsibilities, site.is_removed
    remaining = Posterior(site.remaining_log_joint)
    parent = _select_parent(problem.layout, remaining, is_removed[:, 0], counts, site.window.row, move.parent_offset)
    is_moved = _select_moved_rows(problem, move, site.window, parent, site.log_ratios, stream)
    is_halved = is_removed | (parent.component == np.arange(len(before), dtype=np.int32))[:, None]
    duplicated = jnp.where(is_halved, remaining.responsibilities[parent.component] / 2, remaining.responsibilities)
    after = jnp.select(
        [move.kind == MoveKind.DUPLICATE, move.kind == MoveKind.RESAMPLE],
        [duplicated, _resample_responsibilities(before, problem.active_k, stream)],
        jnp.where(is_moved | is_removed, is_moved & is_removed, remaining.responsibilities),
    )
    is_kept = (counts * jnp.abs(after - before)).sum(1) < tuning.MAX_KEPT_CHANGE * (counts * before).sum(1)
    return Proposal(after, is_kept & ~is_removed[:, 0] & (move.kind != MoveKind.DUPLICATE))
