"""The rows on which the starts run: sorted, with duplicates merged, and subsampled if they are many.

They depend on neither the order, the padding nor the units of the data, and so neither does the search.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.embedding import compute_embedding
from jaxem.em.spacing import Spacings
from jaxem.model.problem import ModelData, Problem
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.linalg import matmul
from jaxem.numerics.pytree import replace
from jaxem.numerics.sorting import compute_sort_order, invert_permutation

_GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 have no simple relation that distinct rows could satisfy


class Sample(NamedTuple):
    """The distinct units come first in `problem`, in increasing order of their first column.

    Attributes
    ----------
    is_complete
        Whether it holds every distinct row, so that its likelihood is that of the data.
    has_counts
        Whether the weights were recognized as counts of `data_weight_unit`.
    data_weight_unit
        The `weight_unit` of all rows. That of a subsample is larger.
    """

    problem: Problem
    is_complete: Array
    has_counts: Array
    data_weight_unit: Array

    @property
    def overfit(self) -> Array:
        """Parameters squared, over observations. Above about 1, chance gives the likelihood many optima."""
        return self.problem.active_parameter_count**2 * self.data_weight_unit / self.problem.total_weight


def _compute_sample_size(problem: Problem) -> int:
    layout = problem.layout
    row_count = max(
        tuning.SUBSAMPLE_ROWS_PER_PARAMETER * layout.n_parameters, tuning.SUBSAMPLE_ROWS_PER_COMPONENT * layout.k
    )
    return max(tuning.MIN_SUBSAMPLE_SIZE, 1 << row_count.bit_length())


def may_subsample(problem: Problem) -> bool:
    """Return whether the arrays are long enough to hold more distinct rows than a sample does."""
    return problem.padded_row_count > _compute_sample_size(problem) and not problem.units.has_subjects


def _stack_dimensionless_values(problem: Problem) -> Array:
    """Return (m, n) values that describe each row apart from its weight, and do not change with the units."""
    parts = []
    for block, view in problem.iterate_family_data():
        parts.append(view.mask_missing(view.scaling.standardize(block.family.transform_observations(view))))
        parts += [values / view.scaling.mean_exposure.mean() for values in view.fields.values()]
        parts += [] if view.observed_mask is None else [view.observed_mask]
    parts += [view.x / view.scaling.covariate_std[:, None] for view in problem.data.views]
    parts += [] if problem.units.labels is None else [problem.units.labels[None]]
    return jnp.concatenate(parts)


def _compute_canonical_order(problem: Problem) -> Array:
    """Sort the units by their first column, and break ties by a linear combination of all their values."""
    units = problem.units
    block, view = next(problem.iterate_family_data())
    values = _stack_dimensionless_values(problem)
    # Standardizing can round distinct values together, but a subject's sum needs a common origin.
    keys = values[:1] if units.has_subjects else block.family.transform_observations(view)[:1]
    if len(values) > 1:
        coefficients = (1 + np.sqrt(np.arange(2, len(values) + 2) * _GOLDEN_RATIO) % 1).astype(values.dtype)
        keys = jnp.concatenate([keys, matmul(jnp.asarray(coefficients[None]), values)])
    first_key, *other_keys = units.sum_rows(keys)
    return compute_sort_order([jnp.where(units.unit_weight > 0, first_key, jnp.inf), *other_keys])


def _merge_duplicates(data: ModelData, order: Array) -> Array:
    """Return the weights in `order`, with the sum of each run of equal rows on its first row."""
    weight = data.units.row_weight[order]
    is_new = np.arange(len(order), dtype=np.int32) == 0
    views = [replace(view, scaling=None) for view in data.views]
    for values in jax.tree.leaves((views, data.units.labels)):
        ordered = jnp.atleast_2d(values)[:, order]
        is_new |= (ordered != jnp.roll(ordered, 1, 1)).any(0)
    first_rows = jax.lax.cummax(jnp.where(is_new, np.arange(len(order), dtype=np.int32), 0))
    return jax.ops.segment_sum(weight, first_rows, len(order), indices_are_sorted=True)


def _find_divisor(weight: Array) -> Array:
    """Return the largest unit in which the weights are counts, of which the smallest is small; or 0 if none is."""
    smallest_counts = np.arange(1, tuning.MAX_SMALLEST_COUNT + 1, dtype=weight.dtype)
    divisors = jnp.where(weight > 0, weight, jnp.inf).min() / smallest_counts
    counts = weight / divisors[:, None]
    is_divisor = (jnp.abs(counts - jnp.round(counts)) <= tuning.COUNT_RTOL * counts).all(1)
    return jnp.where(is_divisor, divisors, 0).max()


def _find_weight_unit(problem: Problem, distinct_weight: Array) -> tuple[Array, Array]:
    """Return the weight of one observation, and whether it is a divisor. Otherwise it is the mean before merging."""
    divisor = _find_divisor(distinct_weight)
    return jnp.where(divisor > 0, divisor, problem.weight_unit), divisor > 0


def _compute_label_probability(labels: Array, weight: Array, k: int) -> Array:
    """Return probabilities under which every known label is drawn equally often."""
    indices = jnp.where(labels < 0, k, labels).astype(np.int32)
    label_weights = jnp.bincount(indices, weight, length=k + 1)
    probability = jnp.where(labels < 0, 0, divide_safely(weight, label_weights[indices]))
    return divide_safely(probability, probability.sum())


def _compute_sampling_probability(problem: Problem, order: Array, weight: Array) -> Array:
    """Mix sampling by weight with sampling by weighted squared distance (Bachem, Lucic and Krause 2018).

    Known labels determine which component is which, so each is sampled however rare it is.
    """
    embedding = compute_embedding(problem, problem.units.row_weight)
    distance = (
        weight * divide_safely((embedding.features**2).sum(0) * embedding.unit_weight, problem.units.row_weight)[order]
    )
    fraction = tuning.OUTLIER_SAMPLING_FRACTION
    probability = (1 - fraction) * divide_safely(weight, weight.sum()) + fraction * divide_safely(
        distance, distance.sum()
    )
    if problem.units.labels is not None:
        by_label = _compute_label_probability(problem.units.labels[order], weight, problem.layout.k)
        probability = (1 - tuning.LABEL_SAMPLING_FRACTION) * probability + tuning.LABEL_SAMPLING_FRACTION * by_label
    return divide_safely(probability, probability.sum())


def _thin_weights(weight: Array, probability: Array, size: int) -> Array:
    """Keep at most `size` rows by systematic sampling, with weights inverse to their inclusion probabilities."""
    inclusion = jnp.minimum((size - 1) * probability, 1)
    draw_counts = jnp.floor(jnp.cumsum(inclusion) + 0.5)
    is_drawn = jnp.diff(jax.lax.cummax(draw_counts), prepend=0) > 0
    thinned = jnp.where(is_drawn, divide_safely(weight, inclusion), 0)
    return thinned * divide_safely(weight.sum(), thinned.sum())


def _sort_subjects(problem: Problem, order: Array) -> Sample:
    data = problem.data.map_rows(lambda values: values[..., order])
    units = replace(data.units, subject_first_row=invert_permutation(order)[data.units.subject_first_row])
    weight_unit, has_counts = _find_weight_unit(problem, units.unit_weight)
    ordered = replace(problem, data=data._replace(units=units), weight_unit=weight_unit)
    return Sample(ordered, jnp.asarray(True), has_counts, weight_unit)


def draw_sample(problem: Problem) -> Sample:
    order = _compute_canonical_order(problem)
    if problem.units.has_subjects:
        return _sort_subjects(problem, order)
    weight = _merge_duplicates(problem.data, order)
    data_weight_unit, has_counts = _find_weight_unit(problem, weight)
    weight_unit = data_weight_unit
    size = min(_compute_sample_size(problem), problem.padded_row_count)
    is_complete = jnp.asarray(True)
    if may_subsample(problem):
        is_complete = (weight > 0).sum() <= size
        thinned = _thin_weights(weight, _compute_sampling_probability(problem, order, weight), size)
        weight = jnp.where(is_complete, weight, thinned)
        weight_unit = jnp.where(is_complete, weight_unit, weight.sum() / size)
    is_kept = weight > 0
    indices = np.arange(len(weight), dtype=np.int32)
    targets = jnp.where(is_kept, jnp.cumsum(is_kept, dtype=np.int32) - 1, size)
    kept = jnp.zeros(size, np.int32).at[targets].set(indices, mode="drop")
    data = problem.data.map_rows(lambda values: values[..., order[kept]])
    data = data.replace_row_weight(jnp.where(indices[:size] < is_kept.sum(), weight[kept], 0))
    return Sample(
        replace(problem, data=data, weight_unit=weight_unit, shard_count=1), is_complete, has_counts, data_weight_unit
    )


def recognize_table(sample: Sample, spacings: Spacings) -> Sample:
    """Take the weights of rows that fill a grid as large counts, unless they were recognized as small ones."""
    problem = sample.problem
    by_columns = {block.columns: spacing for block, spacing in zip(problem.layout.family_blocks, spacings, strict=True)}
    if problem.schema.x.names or problem.units.has_subjects or not all(by_columns.values()):
        return sample
    weight = problem.units.row_weight
    log_grid_size = sum(spacing.log_grid_size for spacing in by_columns.values() if spacing)
    occupancy = (weight > 0).sum(dtype=weight.dtype) * jnp.exp(-log_grid_size)
    is_table = sample.is_complete & ~sample.has_counts & (occupancy > tuning.MIN_TABLE_OCCUPANCY)
    table_unit = jnp.minimum(
        jnp.where(weight > 0, weight, jnp.inf).min() / tuning.LARGE_SMALLEST_COUNT, problem.weight_unit
    )
    return sample._replace(
        problem=replace(problem, weight_unit=jnp.where(is_table, table_unit, problem.weight_unit)),
        data_weight_unit=jnp.where(is_table, table_unit, sample.data_weight_unit),
    )
