"""Simulating discrete data as a frequency table, at a cost that does not depend on the number of observations.

Rows that agree in all but their values of `y` form a stratum. The table lists the outcomes of every stratum, whose
simulated counts are multinomial.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import limits, tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.padding import get_bucket_size, pad_rows
from jaxem.data.schema import Schema
from jaxem.execution.compilation import compile_program, run_eagerly
from jaxem.families.support import COUNTS
from jaxem.model.layout import ParameterLayout
from jaxem.model.posterior import compute_posterior
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import replace
from jaxem.results.operations import FittedModel

# The fields that a table has besides those of the data, in float64.
_STRATUM_COUNT = "stratum_count"  # at the first outcome of each stratum, and 0 at the others
_CONDITIONAL_PROBABILITY = "conditional_probability"  # of an outcome, given that it is no earlier one of its stratum


class _Strata(NamedTuple):
    rows: EncodedData  # one of each stratum, with the weight of all
    lower: HostArray  # (d, strata): the range of each column
    upper: HostArray


def _compute_row_totals(layout: ParameterLayout, y: HostArray) -> dict[int, HostArray]:
    """Return the totals on which a block of counts over categories conditions, by the block's index."""
    blocks = [block for block in layout.family_blocks if "trials" in block.family.optional_fields]
    return {block.index: np.nansum(y[list(block.columns)], 0) for block in blocks}


def _find_strata(layout: ParameterLayout, rows: EncodedData) -> _Strata:
    fields = {name: np.asarray(values) for name, values in rows.fields.items()}
    y = fields.pop("y")
    weight = fields.pop("sample_weight")
    if "labels" in fields:
        fields["labels"] = fields["labels"] >= 0
    keys = np.vstack([np.isnan(y), *fields.values(), *_compute_row_totals(layout, y).values()]).astype(float)
    keys = np.nan_to_num(keys[np.r_[True, (keys[1:] != keys[1:, :1]).any(1)]])
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.r_[True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(0)])
    strata = rows.select_rows(order[starts]).replace_fields(sample_weight=np.add.reduceat(weight[order], starts))
    totals = _compute_row_totals(layout, np.asarray(strata.y))
    lower = np.full(strata.y.shape, np.inf)
    upper = np.full(strata.y.shape, -np.inf)
    for block in layout.family_blocks:
        support = block.family.support or COUNTS
        columns = list(block.columns)
        bound = np.array(block.level_counts)[:, None] - 1 if block.level_counts else support.upper
        if "trials" in block.family.required_fields:
            bound = np.broadcast_to(strata.fields["trials"], strata.y.shape)[columns]
        lower[columns] = np.minimum(lower[columns], support.lower)
        upper[columns] = np.maximum(upper[columns], totals.get(block.index, bound))
    return _Strata(strata, lower, upper)


def _list_outcomes(layout: ParameterLayout, strata: _Strata, sizes: HostArray) -> tuple[EncodedData, HostArray]:
    """Return a row for each combination of values, and its stratum. `sizes` has a last row for the known labels."""
    counts = sizes.prod(0)
    stratum = np.repeat(np.arange(len(counts)), counts)
    index = np.arange(len(stratum)) - (np.cumsum(counts) - counts)[stratum]
    digits = index // (np.cumprod(sizes, 0) // sizes)[:, stratum] % sizes[:, stratum]
    rows = strata.rows.select_rows(stratum)
    y = np.where(np.isnan(np.asarray(rows.y)), np.nan, strata.lower[:, stratum] + digits[:-1])
    is_possible = np.ones(len(stratum), bool)
    for block_index, totals in _compute_row_totals(layout, y).items():
        is_possible &= totals == _compute_row_totals(layout, np.asarray(rows.y))[block_index]
    if "labels" in rows.fields:
        rows = rows.replace_fields(labels=np.where(rows.fields["labels"] >= 0, digits[-1], rows.fields["labels"]))
    return rows.replace_fields(y=y).select_rows(is_possible), stratum[is_possible]


def _compute_probabilities(schema: Schema, fitted: FittedModel, rows: EncodedData) -> Array:
    problem, params = fitted.bind(schema, rows)
    return jnp.exp(compute_posterior(problem.layout, problem.data, params).log_density)


def _attach_probabilities(rows: EncodedData, stratum: HostArray, probability: HostArray) -> EncodedData:
    """Order each stratum by decreasing probability, so that the remainders are sums of smaller terms."""
    order = np.lexsort((-probability, stratum))
    order = order[probability[order] > 0]
    starts = np.flatnonzero(np.diff(stratum[order], prepend=-1))
    parts = np.split(probability[order], starts[1:])
    remainders = np.concatenate([np.cumsum(part[::-1])[::-1] for part in parts])
    stratum_count = np.zeros(len(order))
    stratum_count[starts] = np.asarray(rows.sample_weight)[order[starts]]
    fields = {_STRATUM_COUNT: stratum_count, _CONDITIONAL_PROBABILITY: probability[order] / remainders}
    return rows.select_rows(order).replace_fields(**fields)


def build_outcome_table(schema: Schema, fitted: FittedModel, rows: EncodedData) -> EncodedData | None:
    """Return the outcomes of the active `rows`, or None unless they are far fewer than the observations."""
    if not fitted.model.discrete or rows.has_subjects:
        return None
    dtype = rows.dtype
    fitted = jax.tree.map(lambda leaf: np.asarray(leaf, float), fitted)
    layout = ParameterLayout(fitted.model, schema)
    strata = _find_strata(layout, rows.map_fields(lambda values: np.asarray(values, float)))
    counts = np.asarray(strata.rows.sample_weight)
    max_size = min(counts.sum() / tuning.MIN_OBSERVATIONS_PER_OUTCOME, limits.MAX_SIMULATED_ELEMENTS / len(rows.y))
    label_counts = np.where(strata.rows.fields.get("labels", -np.ones_like(counts)) >= 0, layout.k, 1)
    cutoff = 2 * np.nan_to_num(rows.y).max(1, keepdims=True) + tuning.MIN_OUTCOME_CUTOFF
    while True:  # until the unbounded columns reach so far that no simulated value would lie beyond them
        lengths = np.minimum(strata.upper, cutoff) - strata.lower + 1
        sizes = np.vstack([np.where(np.isnan(np.asarray(strata.rows.y)), 1, lengths), label_counts])
        if not np.logaddexp.reduce(np.log(sizes).sum(0)) <= np.log(max_size):
            return None
        outcomes, stratum = _list_outcomes(layout, strata, sizes.astype(int))
        padded = pad_rows(outcomes, get_bucket_size(outcomes.row_count))
        probability = np.asarray(run_eagerly(compile_program(_compute_probabilities, 1), schema, fitted, padded))
        probability = probability[: outcomes.row_count]
        tails = np.abs(1 - np.bincount(stratum, probability, len(counts)))
        if (cutoff >= strata.upper).all() or (tails < tuning.MAX_OUTCOME_TAIL).all():
            return _attach_probabilities(outcomes.map_fields(lambda values: values.astype(dtype)), stratum, probability)
        cutoff = 2 * cutoff


def is_outcome_table(rows: EncodedData) -> bool:
    return _STRATUM_COUNT in rows.fields


def sample_outcome_counts(key: Array, table: EncodedData) -> EncodedData:
    """Sample the multinomial counts of each stratum, as conditional binomials (Davis 1993)."""

    def sample_count(remaining: Array, outcome: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        key, stratum_count, probability = outcome
        count = jax.random.binomial(key, remaining + stratum_count, probability, dtype=remaining.dtype)
        return remaining + stratum_count - count, count

    stratum_count = jnp.where(table.sample_weight > 0, table.fields[_STRATUM_COUNT], 0)
    outcomes = (
        jax.random.split(key, table.row_count),
        stratum_count,
        jnp.asarray(table.fields[_CONDITIONAL_PROBABILITY]),
    )
    _, counts = lax.scan(sample_count, jnp.zeros_like(stratum_count[0]), outcomes)
    removed = dict.fromkeys((_STRATUM_COUNT, _CONDITIONAL_PROBABILITY))
    return replace(table.replace_fields(sample_weight=counts.astype(table.dtype), **removed), is_validated=False)
