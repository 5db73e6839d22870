"""The units that are independently assigned to components: rows, or subjects with several rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.data.encoding import EncodedData
from jaxem.data.fields import MISSING_KEY_CODE, UNKNOWN_LABEL
from jaxem.numerics.arrays import AnyArray, Namespace, divide_safely
from jaxem.numerics.pytree import pytree, replace
from jaxem.numerics.special import get_log_zero_sentinel


@pytree
class Units:
    """The weights, subjects and known labels of n rows. Values of a subject are stored at its first row.

    Attributes
    ----------
    row_weight
        Shape (n,); 0 for padding.
    subject_first_row
        Shape (n,): the index of the first row of each row's subject. None if every row is a unit.
    labels
        Shape (n,): the known component, or -1. None if none is known.
    """

    row_weight: Array
    subject_first_row: Array | None = None
    labels: Array | None = None

    @property
    def has_subjects(self) -> bool:
        return self.subject_first_row is not None

    @property
    def unit_weight(self) -> Array:
        """The weight of each unit, and 0 at a subject's other rows."""
        return self.mask_to_units(self.row_weight)

    def mask_to_units(self, values: Array) -> Array:
        """Set (..., n) values to 0 at the rows that do not represent a unit."""
        if self.subject_first_row is None:
            return values
        return jnp.where(self.subject_first_row == np.arange(len(self.row_weight), dtype=np.int32), values, 0)

    def sum_rows(self, values: Array) -> Array:
        """Sum (m, n) values over the active rows of each unit."""
        if self.subject_first_row is None:
            return values
        active_values = jnp.where(self.row_weight > 0, values, 0)
        return jax.ops.segment_sum(active_values.T, self.subject_first_row, len(self.row_weight)).T

    def broadcast_to_rows(self, values: Array) -> Array:
        """Give every row the (..., n) values of its unit."""
        return values if self.subject_first_row is None else values[..., self.subject_first_row]

    def apply_known_labels(self, log_prob: Array) -> Array:
        """Set (k, n) log-probabilities to log 0 for the components that a known label excludes."""
        if self.labels is None:
            return log_prob
        is_allowed = (self.labels < 0) | (self.labels == np.arange(len(log_prob), dtype=log_prob.dtype)[:, None])
        return jnp.where(is_allowed, log_prob, get_log_zero_sentinel(log_prob))

    def map_rows(self, function: Callable[[Array], Array]) -> "Units":
        mapped: Units = jax.tree.map(function, self)
        return mapped


def find_subject_first_rows(rows: EncodedData, xp: Namespace) -> AnyArray:
    """Return the index of the first row of each row's subject. A padding row is its own subject."""
    is_active = rows.get_active_row_mask()
    keys = xp.where(is_active, rows.fields["subject"], MISSING_KEY_CODE)
    order = xp.argsort(keys, stable=True)
    first_rows: AnyArray = xp.where(is_active, order[xp.searchsorted(keys[order], keys)], xp.arange(len(keys)))
    return first_rows


def build_frequency_units(rows: EncodedData) -> Units:
    """Return the units weighted by `sample_weight` alone."""
    is_active = rows.get_active_row_mask()
    first_rows = jnp.asarray(find_subject_first_rows(rows, jnp), np.int32) if rows.has_subjects else None
    labels = None
    if "labels" in rows.fields:
        labels = jnp.where(is_active, jnp.nan_to_num(rows.fields["labels"], nan=UNKNOWN_LABEL), UNKNOWN_LABEL)
    return Units(jnp.where(is_active, rows.sample_weight, 0), first_rows, labels)


def normalize_survey_weights(rows: EncodedData, frequency_units: Units) -> Array | None:
    """Rescale any survey weights, so that they leave the total weight of the units unchanged."""
    if "survey_weight" not in rows.fields:
        return None
    survey_weight = jnp.where(rows.get_active_row_mask(), rows.fields["survey_weight"], 0)
    unit_weight = frequency_units.unit_weight
    return survey_weight * divide_safely(unit_weight.sum(), (unit_weight * survey_weight).sum())


def build_units(rows: EncodedData) -> Units:
    """Return the units weighted by `sample_weight` times the normalized `survey_weight`."""
    units = build_frequency_units(rows)
    survey_weight = normalize_survey_weights(rows, units)
    return units if survey_weight is None else replace(units, row_weight=units.row_weight * survey_weight)


def compute_row_counts[A: AnyArray](weight: A, xp: Namespace = jnp) -> A:
    """Return the number of rows that each weighted row represents. One of fractional weight is still one row."""
    counts: A = xp.where(weight > 0, xp.maximum(weight, 1), 0)
    return counts
