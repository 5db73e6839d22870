"""The rules for invalid values. The same rules raise an error on the host and set a status under a trace."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxem.data.encoding import EncodedData
from jaxem.data.fields import FIELDS, PER_ELEMENT_FIELDS, WEIGHT_FIELDS
from jaxem.data.schema import Schema
from jaxem.families.base import Family
from jaxem.families.view import BlockData
from jaxem.latent.units import find_subject_first_rows
from jaxem.model.assignments import FamilyAssignment, list_assignments_by_entry
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import AnyArray, Namespace
from jaxem.numerics.pytree import create_without_init


class Violation(NamedTuple):
    mask: AnyArray  # (columns, n) or (n,)
    field_name: str
    reason: str
    columns: tuple[int, ...] = ()  # of y, to which the first axis of `mask` refers

    @property
    def row_mask(self) -> AnyArray:
        return self.mask.any(0) if self.mask.ndim == 2 else self.mask

    def restrict(self, mask: AnyArray) -> "Violation":
        return self._replace(mask=self.mask & mask)


def _combine_masks(masks: Iterable[AnyArray]) -> AnyArray:
    return functools.reduce(operator.or_, masks)


def select_raw_columns(family: Family, columns: tuple[int, ...], rows: EncodedData) -> BlockData:
    """Return the columns of `y` and of the per-element fields that `family` reads, with NaN, and without scaling."""

    def select_columns(table: AnyArray) -> AnyArray:
        return table if len(table) == 1 or columns == tuple(range(len(table))) else table[np.array(columns)]

    names = [name for name in PER_ELEMENT_FIELDS if name in rows.fields and name in family.used_fields]
    fields = {name: select_columns(rows.fields[name]) for name in names}
    return create_without_init(BlockData, {"y": select_columns(rows.y), "fields": fields, "x": None, "scaling": None})


def get_out_of_support_mask(family: Family, raw: BlockData, xp: Namespace) -> AnyArray | None:
    """Mark the rows that `family` does not allow, or return None if it has no rules."""
    masks = [mask for mask, _ in family.faults(raw, xp)]
    if not masks:
        return None
    is_outside: AnyArray = (_combine_masks(masks) & xp.isfinite(raw.y)).any(0)
    return is_outside


def _find_field_violations(rows: EncodedData, names: Iterable[str], xp: Namespace) -> Iterator[Violation]:
    for name in names:
        columns = tuple(range(len(rows.y))) if name == "y" else ()
        for mask, reason in FIELDS[name].find_violations(rows.fields[name], xp):
            yield Violation(mask, name, reason, columns)


def _find_assignment_violations(
    assignment: FamilyAssignment, rows: EncodedData, xp: Namespace
) -> tuple[list[Violation], list[Violation]]:
    """Return the violations in per-element fields, and those of the family's support, where `y` is observed."""
    raw = select_raw_columns(assignment.factor, assignment.columns, rows)
    is_observed = xp.isfinite(raw.y)
    in_fields = [
        Violation(mask & is_observed, name, reason, assignment.columns)
        for name, values in raw.fields.items()
        for mask, reason in FIELDS[name].find_violations(values, xp)
    ]
    faults = assignment.factor.faults(raw, xp)
    return in_fields, [Violation(mask & is_observed, "y", reason, assignment.columns) for mask, reason in faults]


def _find_family_violations(model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace) -> Iterator[Violation]:
    by_entry: list[list[Violation]] = []
    for entry in list_assignments_by_entry(model, schema.y):
        by_entry.append([])
        for assignment in entry:
            in_fields, in_support = _find_assignment_violations(assignment, rows, xp)
            yield from in_fields
            by_entry[-1] += in_support
    if len(by_entry) == 1:
        yield from by_entry[0]
    elif all(by_entry):  # a row is invalid only if no component allows it
        rejected = (_combine_masks(violation.row_mask for violation in violations) for violations in by_entry)
        is_rejected_by_all = functools.reduce(operator.and_, rejected)
        yield from (violation.restrict(is_rejected_by_all) for violation in by_entry[0])


def _find_subject_violations(rows: EncodedData, xp: Namespace) -> Iterator[Violation]:
    first_rows = find_subject_first_rows(rows, xp)
    for name, field in FIELDS.items():
        if field.is_constant_within_subject and name in rows.fields:
            values = xp.nan_to_num(rows.fields[name], nan=field.fill_value)
            yield Violation(values != values[..., first_rows], name, "it must be the same for all rows of a subject")


def find_violations(
    model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace, is_one_dataset: bool = True
) -> Iterator[Violation]:
    """Yield a mask for each rule. Only the row weights are checked in padding rows."""
    yield from _find_field_violations(rows, [name for name in WEIGHT_FIELDS if name in rows.fields], xp)
    names = [name for name in FIELDS if name in rows.fields and name not in WEIGHT_FIELDS + PER_ELEMENT_FIELDS]
    violations = [*_find_field_violations(rows, names, xp), *_find_family_violations(model, schema, rows, xp)]
    if "labels" in rows.fields:
        reason = f"a label must be a component index, 0 to {model.k - 1}, or -1 for unknown"
        violations.append(Violation(rows.fields["labels"] >= model.k, "labels", reason))
    if rows.has_subjects and is_one_dataset:
        violations += _find_subject_violations(rows, xp)
    is_active = rows.get_active_row_mask()
    yield from (violation.restrict(is_active) for violation in violations)


def get_invalid_row_mask(model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace) -> AnyArray:
    return _combine_masks(violation.row_mask for violation in find_violations(model, schema, rows, xp))


def has_observations(rows: EncodedData, xp: Namespace) -> AnyArray:
    result: AnyArray = xp.any(rows.get_observed_mask(xp))
    return result


def is_valid_dataset(model: Mixture, schema: Schema, rows: EncodedData, xp: Namespace) -> AnyArray:
    result: AnyArray = ~xp.any(get_invalid_row_mask(model, schema, rows, xp)) & has_observations(rows, xp)
    return result
