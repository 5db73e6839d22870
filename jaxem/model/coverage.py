"""Conditions on a dataset as a whole: every column is observed, and no mass is compared with a density."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.data.encoding import EncodedData
from jaxem.data.padding import get_bucket_size, pad_rows
from jaxem.data.schema import Schema
from jaxem.families.settings import is_fixed
from jaxem.families.view import BlockData
from jaxem.model.assignments import list_family_assignments
from jaxem.model.layout import FamilyBlock, ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.violations import get_out_of_support_mask, select_raw_columns
from jaxem.numerics.arrays import AnyArray, Namespace
from jaxem.numerics.special import restore_infinity


class ColumnCoverage(NamedTuple):
    """Whether some row of positive weight has each property, by column of `y`. Batches combine by `or`.

    Attributes
    ----------
    is_fractional
        A value is not an integer. It is set only where a model has both discrete and continuous components.
    is_overlapping
        A value without a known label has both a mass and a density, under different components.
    """

    is_observed: AnyArray
    is_fractional: AnyArray
    is_overlapping: AnyArray

    @property
    def mixes_measures(self) -> AnyArray:
        """On integers a density approximates a mass. Among fractions, their ratio depends on the units."""
        return self.is_fractional & self.is_overlapping


def has_mixed_measures(model: Mixture) -> bool:
    """Return whether a list of families has both discrete and continuous ones."""
    return model.has_family_list and len({family.discrete for family in model.families}) > 1


def _get_allowed_mask(block: FamilyBlock, raw: BlockData, xp: Namespace) -> AnyArray:
    """Mark the rows that some component of the block can generate. A fixed rate of 0 allows only 0."""
    is_outside = get_out_of_support_mask(block.family, raw, xp)
    is_allowed: AnyArray = xp.ones(raw.y.shape[1], bool) if is_outside is None else ~is_outside
    if block.family.discrete and not block.free_names and "x" not in block.family.required_fields:
        with jax.enable_x64(xp is np or jax.config.jax_enable_x64):
            params = {name: block.get_fixed_values(name, raw.y.dtype) for name in block.parameters}
            log_prob = block.family.compute_log_prob(params, jax.tree.map(jnp.nan_to_num, raw))
            is_allowed &= xp.asarray((restore_infinity(log_prob) > -jnp.inf).any(0))
    return is_allowed


def _find_overlapping_elements(layout: ParameterLayout, rows: EncodedData, xp: Namespace) -> AnyArray:
    is_allowed_by_discreteness = {False: xp.zeros((), bool), True: xp.zeros((), bool)}
    for block in layout.family_blocks:
        is_allowed = _get_allowed_mask(block, select_raw_columns(block.family, block.columns, rows), xp)
        is_covered = np.isin(np.arange(len(rows.y)), block.columns)[:, None]
        discrete = block.family.discrete
        is_allowed_by_discreteness[discrete] = is_allowed_by_discreteness[discrete] | (is_covered & is_allowed)
    is_overlapping: AnyArray = is_allowed_by_discreteness[True] & is_allowed_by_discreteness[False]
    return is_overlapping & ~(rows.fields["labels"] >= 0) if "labels" in rows.fields else is_overlapping


def _mark_coverage(model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace = np) -> ColumnCoverage:
    """Return each property by element, in a shape that broadcasts to that of `y`."""
    is_observed = rows.get_observed_mask(xp)
    if not has_mixed_measures(model):
        return ColumnCoverage(is_observed, xp.zeros((1, 1), bool), xp.zeros((1, 1), bool))
    # On the host, the density's operations compile for each shape.
    padded = pad_rows(rows, get_bucket_size(rows.row_count)) if xp is np else rows
    is_overlapping = _find_overlapping_elements(ParameterLayout(model, schema), padded, xp)[:, : rows.row_count]
    return ColumnCoverage(is_observed, is_observed & (xp.floor(rows.y) != rows.y), is_observed & is_overlapping)


def compute_coverage(model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace = np) -> ColumnCoverage:
    masks = _mark_coverage(model, schema, rows, xp)
    return ColumnCoverage(*(xp.broadcast_to(mask.any(1), len(rows.y)) for mask in masks))


def match_simulated_measures(
    model: Mixture, schema: Schema, rows: EncodedData, simulated: EncodedData, components: AnyArray
) -> EncodedData:
    """Make `simulated` valid in the way that `rows` are: by rounding a column of integers, or else by known labels."""
    blocks = ParameterLayout(model, schema).family_blocks
    discrete_columns = [column for block in blocks if block.family.discrete for column in block.columns]
    is_integer = (
        np.isin(np.arange(len(rows.y)), discrete_columns) & ~compute_coverage(model, schema, rows, jnp).is_fractional
    )
    simulated = simulated.replace_fields(y=jnp.where(is_integer[:, None], jnp.round(simulated.y), simulated.y))
    if "labels" not in rows.fields:
        return simulated
    needs_label = (_mark_coverage(model, schema, simulated, jnp).is_overlapping & ~is_integer[:, None]).any(0)
    return simulated.replace_fields(
        labels=jnp.where(needs_label, components.astype(rows.dtype), simulated.fields["labels"])
    )


def list_estimated_columns(model: Mixture, schema: Schema) -> list[int]:
    """Return the columns of `y` that have a parameter that is not fixed."""
    assignments = list_family_assignments(model, schema.y)
    estimated = [item for item in assignments if not all(map(is_fixed, item.factor.settings.values()))]
    return sorted({column for assignment in estimated for column in assignment.columns})


def describe_mixed_measures(schema: Schema, coverage: ColumnCoverage) -> str | None:
    if not coverage.mixes_measures.any():
        return None
    name = schema.y.names[int(coverage.mixes_measures.argmax())]
    return (
        f"column {name!r} of y has fractions, and also values that both a discrete and a continuous component allow, "
        "so the fit would compare probabilities with densities and depend on the units; fit the untransformed counts, "
        "use only continuous families, or assign those rows with labels=, "
        "such as labels=np.where(y == 0, 0, -1) for a point mass at 0"
    )


def validate_observed_columns(model: Mixture, schema: Schema, coverage: ColumnCoverage) -> None:
    columns = list_estimated_columns(model, schema)
    if names := [schema.y.names[column] for column in columns if not coverage.is_observed[column]]:
        raise ValueError(
            f"the columns {names} of y have no observed value, so their parameters cannot be estimated; drop them"
        )


def validate_coverage(model: Mixture, schema: Schema, coverage: ColumnCoverage) -> None:
    validate_observed_columns(model, schema, coverage)
    if message := describe_mixed_measures(schema, coverage):
        raise ValueError(message)
