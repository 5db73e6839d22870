"""Validation on the host: errors that name the row, the column and the value as the user wrote them."""

import numpy as np

from jaxem.data.adapters import describe_row
from jaxem.data.collinearity import ColumnMoments, compute_column_moments, find_collinear_columns
from jaxem.data.columns import ElementIndex
from jaxem.data.container import Data, get_metadata
from jaxem.data.encoding import EncodedData, encode_data, find_element_columns, find_table_columns
from jaxem.data.fields import COVARIATE_FIELDS, FIELDS, MISSING_KEY_CODE, FieldKind
from jaxem.data.frames import ColumnMetadata
from jaxem.data.schema import Schema
from jaxem.families.parameters import Parameterized, Role
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.violations import Violation, find_violations, has_observations, select_raw_columns
from jaxem.numerics.arrays import DType, HostArray, Namespace
from jaxem.numerics.pytree import replace

type CovariateMoments = dict[str, ColumnMoments]  # by field name


def validate_fields(model: Mixture, data: Data) -> None:
    """Raise if `data` lacks a field that the model requires, or has one that it would ignore."""
    factors = model.factors
    for name, field in FIELDS.items():
        if field.consumers is None:
            continue
        if getattr(data, name) is not None:
            if not any(name in factor.used_fields for factor in factors):
                raise ValueError(f"this model would ignore {name}, which is only for {field.consumers}")
        elif consumer := next((factor for factor in factors if name in factor.required_fields), None):
            raise ValueError(f"{type(consumer).__name__} needs {name}: pass Data(y, {name}=...)")


def _locate_column(violation: Violation, row: int, schema: Schema) -> tuple[str, int] | None:
    """Return the table field and the encoded column of a violation, or None for a per-row field."""
    mask_row = int(np.argmax(violation.mask[:, row])) if violation.mask.ndim == 2 else 0
    if violation.columns:
        return "y", violation.columns[mask_row]
    if violation.field_name not in COVARIATE_FIELDS:
        return None
    encoding = schema.get_encoding(violation.field_name)
    term_counts = [1 if levels is None else len(levels) - 1 for levels in encoding.levels]
    return violation.field_name, int(np.searchsorted(np.cumsum(term_counts), mask_row, "right"))


def _format_value(value: float, field_name: str, column: ColumnMetadata) -> str:
    if value != value or (FIELDS[field_name].kind is FieldKind.KEY and value == MISSING_KEY_CODE):
        return "missing (NaN)"
    if column.is_coded and column.levels:
        return repr(column.levels[int(value)])
    return repr(int(value) if value % 1 == 0 else value)


def _describe_element(violation: Violation, row: int, data: Data, schema: Schema) -> tuple[str, str]:
    """Return the text on the column, which may be empty, and that on the value."""
    field_name = violation.field_name
    values = np.asarray(getattr(data, field_name))
    row_values = np.ravel(values[row] if values.ndim else values)
    location = _locate_column(violation, row, schema)
    if location is None:
        return "", _format_value(row_values[0].item(), field_name, ColumnMetadata())
    table, column = location
    encoding = schema.get_encoding(table)
    find_columns = find_table_columns if table == field_name else find_element_columns
    index = find_columns(data, schema, field_name)[column] if len(row_values) > 1 else 0
    metadata = get_metadata(data, table).get_column(index) if table == field_name else ColumnMetadata()
    is_column_named = encoding.is_named or len(row_values) > 1 or field_name == "y"
    column_text = f", column {encoding.names[column]!r}" if is_column_named else ""
    return column_text, _format_value(row_values[index].item(), field_name, metadata)


def describe_first_violation(
    model: Mixture, schema: Schema, rows: EncodedData, data: Data, *, row_mask: HostArray | None = None, offset: int = 0
) -> str | None:
    """Return a message on the first invalid row, if there is one.

    Parameters
    ----------
    row_mask
        Given for a table of several datasets: the rows to check.
    offset
        The number of rows before `data`, in a stream.
    """
    with np.errstate(invalid="ignore"):
        violations = find_violations(model, schema, rows, np, is_one_dataset=row_mask is None)
        restricted = (violation if row_mask is None else violation.restrict(row_mask) for violation in violations)
        firsts = [(int(np.argmax(violation.row_mask)), violation) for violation in restricted if violation.mask.any()]
    if not firsts:
        return None
    row, violation = min(firsts, key=lambda first: first[0])
    column_text, value_text = _describe_element(violation, row, data, schema)
    if isinstance(data.index, ElementIndex):
        is_covariate = violation.field_name in COVARIATE_FIELDS
        location = data.index.describe_row(row) + column_text if is_covariate else data.index.describe_element(row)
    else:
        location = describe_row(row, data.index, offset) + column_text
    return f"{violation.field_name} at {location} is {value_text}: {violation.reason}"


def validate_values(
    model: Mixture, schema: Schema, rows: EncodedData, data: Data, *, row_mask: HostArray | None = None, offset: int = 0
) -> None:
    """Raise the message of `describe_first_violation`."""
    if message := describe_first_violation(model, schema, rows, data, row_mask=row_mask, offset=offset):
        raise ValueError(message)


def validate_nonempty(rows: EncodedData) -> None:
    if not rows.get_active_row_mask().any():
        raise ValueError("no row has a positive weight: the row weights are all zero, or y has no rows")
    if not has_observations(rows, np):
        raise ValueError("every value of y is missing, so there is nothing to fit")


def encode_and_validate(model: Mixture, schema: Schema, data: Data, dtype: DType, distinct: Data) -> EncodedData:
    """Encode `distinct`, which is `data` or its deduplicated form, and raise on an invalid value."""
    rows = encode_data(distinct, schema, dtype)
    if message := describe_first_violation(model, schema, rows, distinct):
        if distinct is not data:  # name the row as the user numbers it
            validate_values(model, schema, encode_data(data, schema, dtype), data)
        raise ValueError(message)
    return replace(rows, is_validated=True)


def _is_free(factor: Parameterized, role: Role) -> bool:
    return all(factor.settings[name] is None for name in factor.find_parameters(role))


def _list_unregularized_consumers(model: Mixture, field_name: str) -> list[Parameterized]:
    return [
        factor for factor in model.factors if field_name in factor.required_fields and _is_free(factor, "coefficients")
    ]


def compute_covariate_moments(model: Mixture, rows: EncodedData, xp: Namespace = np) -> CovariateMoments:
    """Summarize the covariates that have free coefficients without a prior."""
    return {
        name: compute_column_moments(rows.fields[name], rows.get_active_row_mask(), xp)
        for name in COVARIATE_FIELDS
        if name in rows.fields and len(rows.fields[name]) and _list_unregularized_consumers(model, name)
    }


def validate_covariates(model: Mixture, schema: Schema, moments: CovariateMoments) -> None:
    """Raise if covariates are collinear, so that their coefficients are not identified."""
    for name, field_moments in moments.items():
        has_intercept = all(_is_free(factor, "location") for factor in _list_unregularized_consumers(model, name))
        if columns := find_collinear_columns(field_moments, has_intercept):
            terms = [schema.get_encoding(name).terms[column] for column in columns]
            raise ValueError(
                f"the covariates {terms} in {name} are collinear, with each other or with the implied intercept; "
                "drop one, or give the coefficients a prior"
            )


def find_degenerate_columns(layout: ParameterLayout, rows: EncodedData) -> list[int]:
    """Return the continuous columns of `y` that are constant, or collinear within a full covariance."""
    columns: set[int] = set()
    for block in layout.family_blocks:
        raw = select_raw_columns(block.family, block.columns, rows)
        y = np.asarray(raw.y)
        table = y[:, np.asarray(rows.get_active_row_mask()) & np.isfinite(y).all(0)]
        if block.family.discrete or not table.size:
            continue
        if not block.is_columnwise and block.family.count_exact_fit_rows(raw) > 1:
            indices = find_collinear_columns(compute_column_moments(table, np.ones((), bool)))
        else:
            indices = np.flatnonzero(np.ptp(table, axis=1) == 0).tolist()
        columns.update(block.columns[index] for index in indices)
    return sorted(columns)
