"""Inferring, from a model and its data, which columns are read and what their levels are."""

from collections.abc import Hashable

import numpy as np

from jaxem import limits
from jaxem.data.container import Data, count_rows, get_metadata
from jaxem.data.encoding import find_table_columns
from jaxem.data.fields import COVARIATE_FIELDS, TABLE_FIELDS, WEIGHT_FIELDS
from jaxem.data.frames import ColumnMetadata, Levels
from jaxem.data.levels import check_ambiguous_levels, check_level_count, check_readable, check_unparsed_numbers
from jaxem.data.scalars import has_wide_values, sort_levels
from jaxem.data.schema import ColumnEncoding, Schema
from jaxem.data.stream import Stream
from jaxem.families.base import Family
from jaxem.families.independent import Independent
from jaxem.families.settings import is_fixed
from jaxem.model.assignments import list_family_assignments
from jaxem.model.mixture import Mixture
from jaxem.model.validation import validate_fields
from jaxem.numerics.arrays import AnyArray, HostArray, is_tracer, move_to_host

_DECLARE_LEVELS = "declare them with Categorical(levels=...)"


def _get_column(data: Data, field_name: str, index: int) -> tuple[AnyArray, ColumnMetadata]:
    values = move_to_host(getattr(data, field_name))
    return values[:, index] if values.ndim == 2 else values, get_metadata(data, field_name).get_column(index)


def _encode_all_columns(data: Data, field_name: str) -> ColumnEncoding:
    values = getattr(data, field_name)
    names = get_metadata(data, field_name).names
    column_count = values.shape[1] if values.ndim == 2 else 1
    return ColumnEncoding(names or tuple(range(column_count)), (None,) * column_count, names is not None)


def select_response_columns(model: Mixture, data: Data) -> ColumnEncoding:
    available = _encode_all_columns(data, "y")
    if not available.names:
        raise ValueError("y has no columns")
    requested = [entry.columns for entry in model.component_families if isinstance(entry, Independent)]
    if not requested:
        return available
    names = requested[0]
    if any(set(columns) != set(names) for columns in requested):
        raise ValueError("every Independent in a list of families must cover the same columns")
    if not available.is_named and set(names) == set(available.names):
        return available
    if not available.is_named and all(isinstance(name, int) for name in names):
        raise ValueError(f"Independent covers the columns {names}, but y has the columns {list(available.names)}")
    return ColumnEncoding(tuple(names), (None,) * len(names), True)


def _select_weighted_rows(data: Data) -> HostArray | slice:
    weights = [getattr(data, name) for name in WEIGHT_FIELDS]
    masks = [np.ravel(weight) != 0 for weight in weights if not is_tracer(weight) and np.ndim(weight)]
    return np.all(masks, axis=0) if masks else slice(None)


def _find_observed_levels(values: AnyArray, column: ColumnMetadata, rows: HostArray | slice) -> Levels:
    if is_tracer(values):
        return column.levels or ()
    distinct = np.unique(np.asarray(values)[rows])
    observed = distinct[np.isfinite(distinct)].tolist()
    if column.is_coded:
        return tuple((column.levels or ())[int(code)] for code in observed)
    if column.levels:
        return tuple(level for level in column.levels if level in observed)
    return tuple(int(value) if isinstance(value, float) and value.is_integer() else value for value in observed)


def _infer_column_levels(
    family: Family, name: Hashable, values: AnyArray, column: ColumnMetadata, rows: HostArray | slice
) -> Levels:
    if is_tracer(values) and not column.levels:
        for parameter_name, setting in family.settings.items():
            if is_fixed(setting) and family.parameters[parameter_name].axes[-1:] == ("level",):
                return tuple(range(setting.shape[-1]))
        raise ValueError("under jit or vmap the levels cannot be read from the data; pass Categorical(levels=...)")
    location = f"column {name!r} of y"
    check_readable(column, location)
    levels = column.levels if column.is_categorical and column.levels else _find_observed_levels(values, column, rows)
    check_level_count(levels, location)
    if not column.levels and values.dtype.kind == "f" and has_wide_values(np.array(levels, float)):
        raise ValueError(
            f"{location} has values beyond 2**53, where floats merge neighboring integers; "
            f"pass at most {limits.MAX_LEVELS:,} levels, as integers or text"
        )
    if column.is_coded:
        check_unparsed_numbers(column._replace(levels=levels), location, is_covariate=False)
        check_ambiguous_levels(levels, location, _DECLARE_LEVELS)
    return levels


def _infer_response_encoding(model: Mixture, data: Data) -> ColumnEncoding:
    encoding = select_response_columns(model, data)
    if not any(family.is_categorical for family in model.families):
        return encoding
    indices = find_table_columns(data, Schema(encoding), "y")
    rows = _select_weighted_rows(data)
    levels_by_column: dict[int, Levels | None] = {}
    for assignment in list_family_assignments(model, encoding):
        family = assignment.factor
        family.check_columns(encoding.names)
        for column in assignment.columns:
            name = encoding.names[column]
            levels = None
            if family.is_categorical:
                levels = family.get_declared_levels(name) or _infer_column_levels(
                    family, name, *_get_column(data, "y", indices[column]), rows
                )
            if levels_by_column.setdefault(column, levels) != levels:
                raise ValueError(f"the components disagree on the levels of column {name!r}")
    return encoding._replace(levels=tuple(levels_by_column[column] for column in range(len(encoding.names))))


def _infer_covariate_encoding(data: Data, field_name: str) -> ColumnEncoding:
    if getattr(data, field_name) is None:
        return ColumnEncoding()
    encoding = _encode_all_columns(data, field_name)
    levels = list(encoding.levels)
    for index, column in enumerate(get_metadata(data, field_name).columns or ()):
        if column.levels and (column.has_text or column.is_categorical):
            location = f"column {encoding.names[index]!r} of {field_name}"
            observed = _find_observed_levels(*_get_column(data, field_name, index), _select_weighted_rows(data))
            check_unparsed_numbers(column._replace(levels=observed), location, is_covariate=True)
            if not column.is_categorical:
                check_ambiguous_levels(observed, location, "give the column a categorical dtype")
            levels[index] = observed
    return encoding._replace(levels=tuple(levels))


def _infer_batch_schema(model: Mixture, data: Data) -> Schema:
    """Infer a schema in which a column without observed values has no levels."""
    count_rows(data)
    validate_fields(model, data)
    covariates = {name: _infer_covariate_encoding(data, name) for name in COVARIATE_FIELDS}
    return Schema(_infer_response_encoding(model, data), **covariates)


def _complete_schema(schema: Schema) -> Schema:
    """Give each categorical column at least one level, and check the size of the design matrices."""
    for name in COVARIATE_FIELDS:
        advice = "check that no text column is an identifier"
        limits.check_limit(len(schema.get_encoding(name).terms), limits.MAX_COVARIATES, f"terms in {name}", advice)
    completed = (
        encoding._replace(levels=tuple((0,) if levels == () else levels for levels in encoding.levels))
        if () in encoding.levels
        else encoding
        for encoding in schema
    )
    return Schema(*completed)


def infer_schema(model: Mixture, data: Data) -> Schema:
    return _complete_schema(_infer_batch_schema(model, data))


def _merge_levels(known: Levels | None, new: Levels | None, name: Hashable, column: ColumnMetadata) -> Levels | None:
    if known is None or new is None or set(new) <= set(known):
        return known
    union = {*known, *new}
    if column.is_categorical and union <= set(column.levels or ()):
        return tuple(level for level in column.levels or () if level in union)
    levels = tuple(sort_levels(union))
    check_level_count(levels, f"column {name!r}")
    check_ambiguous_levels(levels, f"column {name!r}", _DECLARE_LEVELS)
    return levels


def _merge_encoding(schema: Schema, batch_schema: Schema, batch: Data, field_name: str) -> ColumnEncoding:
    known = schema.get_encoding(field_name)
    new = batch_schema.get_encoding(field_name)
    if set(known.names) != set(new.names):
        raise ValueError(f"the batches have different columns: {list(known.names)} and {list(new.names)}")
    if not known.has_levels:
        return known
    columns = map(get_metadata(batch, field_name).get_column, find_table_columns(batch, schema, field_name))
    merged = (
        _merge_levels(levels, new.levels[new.names.index(name)], name, column)
        for name, levels, column in zip(known.names, known.levels, columns, strict=True)
    )
    return known._replace(levels=tuple(merged))


def infer_stream_schema(model: Mixture, stream: Stream) -> tuple[Schema, Data]:
    """Return the schema of all batches together, and the first batch. Later batches are read only for levels."""
    batches = iter(stream)
    first_batch = next(batches, None)
    if first_batch is None:
        raise ValueError("the stream has no rows")
    if first_batch.subject is not None:
        raise ValueError("a stream cannot have subject, since a subject's rows may lie in different batches")
    schema = _infer_batch_schema(model, first_batch)
    for batch in batches if any(encoding.has_levels for encoding in schema) else ():
        batch_schema = _infer_batch_schema(model, batch)
        schema = Schema(*(_merge_encoding(schema, batch_schema, batch, name) for name in TABLE_FIELDS))
    return _complete_schema(schema), first_batch
