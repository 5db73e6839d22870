"""`EncodedData`: floating-point arrays with rows on the last axis, encoded by a schema."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxem.data.container import Data, count_rows, get_metadata, match_element_columns, refuse_ambiguous_order
from jaxem.data.fields import FIELDS, TABLE_FIELDS, FieldKind
from jaxem.data.frames import ColumnMetadata, Levels, TableMetadata
from jaxem.data.levels import check_numeric, check_readable
from jaxem.data.schema import Schema
from jaxem.numerics.arrays import AnyArray, DType, HostArray, Namespace
from jaxem.numerics.pytree import pytree, replace, static_field

_UNKNOWN_LEVEL_CODE = -1.0


@pytree
class EncodedData:
    """The fields of one dataset, in the shapes that `FieldKind` gives. By convention it is named `rows`.

    Attributes
    ----------
    fields
        By name. "y" holds NaN where it is missing, and codes in categorical columns. "sample_weight" is always present.
    is_fully_observed
        Whether `y` is known to have no missing value.
    is_validated
        Whether the fields are known to hold no invalid value.
    """

    fields: dict[str, AnyArray]
    is_fully_observed: bool = static_field(default=False)
    is_validated: bool = static_field(default=False)

    @property
    def y(self) -> AnyArray:
        return self.fields["y"]

    @property
    def sample_weight(self) -> AnyArray:
        return self.fields["sample_weight"]

    @property
    def dtype(self) -> DType:
        return self.y.dtype

    @property
    def row_count(self) -> int:
        return self.sample_weight.shape[-1]

    @property
    def has_subjects(self) -> bool:
        return "subject" in self.fields

    def get_active_row_mask(self) -> AnyArray:
        """Mark the rows that are not padding."""
        is_active = self.sample_weight > 0
        return is_active & (self.fields["survey_weight"] > 0) if "survey_weight" in self.fields else is_active

    def get_observed_mask(self, xp: Namespace = np) -> AnyArray:
        """Mark the elements of `y` that are neither missing nor padding: (d, n), or (1, n) if none is missing."""
        is_active = self.get_active_row_mask()[None]
        return is_active if self.is_fully_observed else is_active & ~xp.isnan(self.y)

    def replace_fields(self, **changes: AnyArray | None) -> "EncodedData":
        """Return a copy with some fields replaced. None removes a field."""
        fields = {name: values for name, values in (self.fields | changes).items() if values is not None}
        return replace(self, fields=fields)

    def map_fields(self, function: Callable[[AnyArray], AnyArray]) -> "EncodedData":
        return replace(self, fields={name: function(values) for name, values in self.fields.items()})

    def select_rows(self, rows: HostArray | slice) -> "EncodedData":
        return self.map_fields(lambda values: values[..., rows])


def concatenate_rows(parts: Sequence[EncodedData]) -> EncodedData:
    """Concatenate on the host."""
    if len(parts) == 1:
        return parts[0]
    fields: dict[str, AnyArray] = {
        name: np.concatenate([part.fields[name] for part in parts], -1) for name in parts[0].fields
    }
    return EncodedData(fields, all(part.is_fully_observed for part in parts), all(part.is_validated for part in parts))


def _can_hold(dtype: DType, level: Hashable) -> bool:
    """Return whether a column of `dtype` can equal `level`. A fraction may be rounded, but an integer may not."""
    if not isinstance(level, int | float):
        return False
    if dtype.kind in "iub":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return low <= level <= high and level % 1 == 0
    with np.errstate(over="ignore"):
        return isinstance(level, float) or float(dtype.type(level)) == level


class _Lookup(NamedTuple):
    """A map from the numbers in one column to their encoded values."""

    keys: AnyArray | None  # sorted; None if the column holds indices into `values`
    values: AnyArray

    def apply(self, column: AnyArray, xp: Namespace) -> AnyArray:
        """NaN stays NaN."""
        values = xp.asarray(self.values)
        if self.keys is None:
            encoded = values[xp.nan_to_num(column).astype(np.int32)]
        elif len(self.keys):
            keys = xp.asarray(self.keys)
            nearest = xp.minimum(xp.searchsorted(keys, column), len(keys) - 1)
            encoded = xp.where(keys[nearest] == column, values[nearest], _UNKNOWN_LEVEL_CODE)
        else:
            encoded = xp.full(column.shape, _UNKNOWN_LEVEL_CODE, values.dtype)
        masked: AnyArray = xp.where(column != column, np.nan, encoded)
        return masked


def _build_lookup(column: ColumnMetadata, levels: Levels | None, source_dtype: DType, dtype: DType) -> _Lookup | None:
    """Map each value to its index in `levels`. Without `levels`, map coded numbers to their values."""
    if levels is None:
        return (
            _Lookup(None, np.array([*(column.levels or ()), np.nan], float).astype(dtype)) if column.is_coded else None
        )
    if column.is_coded:
        code_by_level = {level: code for code, level in enumerate(levels)}
        codes = [code_by_level.get(level, _UNKNOWN_LEVEL_CODE) for level in column.levels or ()]
        return _Lookup(None, np.array(codes, dtype))
    pairs = sorted((level, code) for code, level in enumerate(levels) if _can_hold(source_dtype, level))
    return _Lookup(np.array([level for level, _ in pairs], source_dtype), np.array([code for _, code in pairs], dtype))


def find_table_columns(data: Data, schema: Schema, field_name: str) -> list[int]:
    """Return the index in one of `TABLE_FIELDS` of each column that `schema` reads."""
    values = getattr(data, field_name)
    encoding = schema.get_encoding(field_name)
    if values.ndim == 1:  # a single series is matched whatever its name
        return encoding.get_column_indices(TableMetadata(), 1, field_name)
    return encoding.get_column_indices(get_metadata(data, field_name), values.shape[1], field_name)


def find_element_columns(data: Data, schema: Schema, field_name: str) -> list[int]:
    """Return the index in an (n, d) per-element field of each column of `y` that `schema` reads."""
    y_names = schema.y.names if schema.y.is_named else None
    if indices := match_element_columns(get_metadata(data, field_name).names, y_names, field_name):
        if data.y.size:
            refuse_ambiguous_order(indices, field_name)
        return indices
    if data.y.shape[1:] == (0,):
        return schema.y.get_column_indices(TableMetadata(), getattr(data, field_name).shape[1], field_name)
    return find_table_columns(data, schema, "y")


@pytree
class _FieldPlan:
    """One field as it was given, and how to encode it."""

    values: AnyArray
    lookups: tuple[_Lookup | None, ...] = ()  # for each selected column of a table
    column_indices: tuple[int, ...] | None = static_field(default=None)  # None for one value in each row
    level_counts: tuple[int | None, ...] = static_field(default=())

    def encode_table(self, dtype: DType, xp: Namespace) -> AnyArray:
        assert self.column_indices is not None
        table: AnyArray = xp.atleast_2d(xp.asarray(self.values).T)
        if any(self.lookups):
            columns = [
                lookup.apply(table[index], xp) if lookup else table[index].astype(dtype)
                for index, lookup in zip(self.column_indices, self.lookups, strict=True)
            ]
            table = xp.stack(columns)
        elif self.column_indices != tuple(range(len(table))):
            table = table[np.array(self.column_indices)]
        return table.astype(dtype, copy=False)

    def build_design_matrix(self, dtype: DType, xp: Namespace) -> AnyArray:
        """Expand levels to an indicator for each after the first. A missing or unknown level gives NaN."""
        design = self.encode_table(dtype, xp)
        if not any(self.level_counts):
            return design
        blocks = []
        for column, level_count in zip(design, self.level_counts, strict=True):
            if level_count is None:
                blocks.append(column[None])
            else:
                indicators = column[None] == xp.arange(1, level_count, dtype=dtype)[:, None]
                blocks.append(xp.where(column[None] >= 0, indicators.astype(dtype), np.nan))
        expanded: AnyArray = xp.concatenate(blocks)
        return expanded

    def encode(self, kind: FieldKind, row_count: int, dtype: DType, xp: Namespace) -> AnyArray:
        if kind is FieldKind.RESPONSE:
            return self.encode_table(dtype, xp)
        if kind is FieldKind.COVARIATES:
            return self.build_design_matrix(dtype, xp)
        values: AnyArray = xp.asarray(self.values, np.int32 if kind is FieldKind.KEY else dtype)
        if self.column_indices is not None:
            return values.T[np.array(self.column_indices)]
        by_row: AnyArray = xp.broadcast_to(values.reshape(-1), (row_count,))
        return by_row[None] if kind is FieldKind.PER_ELEMENT else by_row


@pytree
class EncodingPlan:
    """Data whose names and labels are resolved to indices and lookup tables, so that a program can encode them."""

    fields: dict[str, _FieldPlan]
    dtype: DType = static_field()

    def encode(self, xp: Namespace, is_fully_observed: bool | None = None) -> EncodedData:
        """Passing `is_fully_observed`, where it is known, saves a scan for missing values."""
        y = self.fields["y"].values
        fields = {
            name: self.fields[name].encode(field.kind, len(y), self.dtype, xp)
            for name, field in FIELDS.items()
            if name in self.fields
        }
        if "sample_weight" not in fields:
            fields["sample_weight"] = xp.broadcast_to(xp.ones(1, self.dtype), (len(y),))
        if is_fully_observed is None:
            is_fully_observed = y.dtype.kind != "f" or (xp is np and not np.isnan(np.asarray(fields["y"])).any())
        return EncodedData(fields, is_fully_observed)


def _plan_table(data: Data, schema: Schema, field_name: str, dtype: DType, is_traced: bool) -> _FieldPlan:
    values = getattr(data, field_name)
    source_dtype = np.dtype(jax.dtypes.canonicalize_dtype(values.dtype)) if is_traced else values.dtype
    encoding = schema.get_encoding(field_name)
    metadata = get_metadata(data, field_name)
    indices = find_table_columns(data, schema, field_name)
    lookups = []
    for name, index, levels in zip(encoding.names, indices, encoding.levels, strict=True):
        column = metadata.get_column(index)
        if metadata.columns:
            check_column = check_numeric if levels is None else check_readable
            check_column(column, f"column {name!r} of {field_name}")
        lookups.append(_build_lookup(column, levels, source_dtype, dtype))
    level_counts = tuple(None if levels is None else len(levels) for levels in encoding.levels)
    return _FieldPlan(values, tuple(lookups), tuple(indices), level_counts)


def plan_encoding(data: Data, schema: Schema, dtype: DType, is_traced: bool = False) -> EncodingPlan:
    """Match the columns and levels of `data` to `schema`, without reading a value.

    Under a trace, the fields are subject to the caller's x64 setting.
    """
    count_rows(data)

    def plan_field(name: str, values: AnyArray) -> _FieldPlan:
        if name in TABLE_FIELDS:
            return _plan_table(data, schema, name, dtype, is_traced)
        if values.ndim == 2 and values.shape[1] != 1:
            return _FieldPlan(values, column_indices=tuple(find_element_columns(data, schema, name)))
        return _FieldPlan(values)

    return EncodingPlan({name: plan_field(name, values) for name, values in data.get_fields().items()}, dtype)


def encode_data(
    data: Data, schema: Schema, dtype: DType, xp: Namespace = np, is_fully_observed: bool | None = None
) -> EncodedData:
    """Encode `data`, with NumPy on the host or `jax.numpy` under a trace. Values are not validated."""
    return plan_encoding(data, schema, dtype, is_traced=xp is not np).encode(xp, is_fully_observed)
