"""Reading arrays, lists, dicts and data frames as numbers, with their column names and levels."""

__lazy_modules__ = ["narwhals", "narwhals.typing", "scipy"]

import decimal
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame, IntoSeries
from numpy.typing import ArrayLike
from scipy import sparse

from jaxem import limits
from jaxem.data.adapters import (
    NamedColumns,
    Series,
    convert_to_array,
    is_sparse,
    read_categories,
    read_columns,
    wrap_series,
)
from jaxem.data.scalars import (
    MAX_EXACT_INTEGER,
    TEMPORAL_TYPES,
    factorize_objects,
    has_wide_values,
    is_missing,
    to_python_scalar,
)
from jaxem.numerics.arrays import AnyArray, HostArray, Shape, get_namespace

type TableLike = ArrayLike | AnyArray | Sequence[object] | Mapping[Any, TableLike] | IntoDataFrame | IntoSeries
type Levels = tuple[Hashable, ...]

_TEMPORAL_REFUSAL = (
    "holds dates, times or durations; convert them to numbers in a unit of your choice, such as days since the first "
    "date, or, if they are levels, to text"
)
_COMPLEX_REFUSAL = "holds complex numbers; convert them to real numbers"
_NESTED_REFUSAL = "holds lists or records; give each element a column of its own"
_INDEX_REFUSAL = "is a stored pandas index; drop it, or call .replace_schema_metadata() on the table to use it as data"


class ColumnMetadata(NamedTuple):
    levels: Levels | None = None
    is_coded: bool = False  # the numbers are indices into `levels`: text, or integers that floats would merge
    is_categorical: bool = False  # `levels` come from a categorical dtype
    refusal: str = ""  # why no model can read the column; a table may hold such a column if it is not used

    @property
    def has_text(self) -> bool:
        return self.is_coded and any(isinstance(level, str) for level in self.levels or ())


type Column = tuple[AnyArray, ColumnMetadata]


class TableMetadata(NamedTuple):
    names: tuple[Hashable, ...] | None = None
    columns: tuple[ColumnMetadata, ...] | None = None  # None if all columns are plain numbers

    @classmethod
    def from_columns(cls, names: Iterable[Hashable] | None, columns: Sequence[ColumnMetadata]) -> "TableMetadata":
        is_plain = not any(column.levels or column.refusal for column in columns)
        return cls(None if names is None else tuple(map(to_python_scalar, names)), None if is_plain else tuple(columns))

    def get_column(self, index: int) -> ColumnMetadata:
        return self.columns[index] if self.columns else ColumnMetadata()


def _refuse_column(shape: Shape, refusal: str) -> tuple[HostArray, ColumnMetadata]:
    return np.full(shape, np.nan), ColumnMetadata(refusal=refusal)


def _find_refusal(value_type: type) -> str:
    if issubclass(value_type, TEMPORAL_TYPES) or value_type.__name__ == "Period":
        return _TEMPORAL_REFUSAL
    return _COMPLEX_REFUSAL if issubclass(value_type, complex | np.complexfloating) else ""


def _is_wide_integer(level: Hashable) -> bool:
    return isinstance(level, int | decimal.Decimal) and not -MAX_EXACT_INTEGER < level < MAX_EXACT_INTEGER


def _read_objects(values: Sequence[Any], order: Sequence[Hashable] | None = None) -> tuple[HostArray, ColumnMetadata]:
    try:
        value_types = {type(value) for value in set(values) if not is_missing(value)}
    except TypeError:  # unhashable
        return _refuse_column((len(values),), _NESTED_REFUSAL)
    if order is None and (refusal := max(map(_find_refusal, value_types), default="")):
        return _refuse_column((len(values),), refusal)
    codes, levels = factorize_objects(values, order)
    is_categorical = order is not None
    if all(isinstance(level, numbers.Real | decimal.Decimal) for level in levels):
        if len(levels) > limits.MAX_LEVELS or not any(map(_is_wide_integer, levels)):
            metadata = ColumnMetadata(tuple(levels), is_categorical=True) if is_categorical else ColumnMetadata()
            return np.array([*levels, np.nan], float)[codes], metadata
        levels = [int(level) if isinstance(level, decimal.Decimal) and level % 1 == 0 else level for level in levels]
    names = tuple(level if isinstance(level, str | int | float) else str(level) for level in levels)
    return np.where(codes < 0, np.nan, codes), ColumnMetadata(names, is_coded=True, is_categorical=is_categorical)


def convert_to_float_column(values: HostArray, metadata: ColumnMetadata) -> tuple[HostArray, ColumnMetadata]:
    """Convert to float64. Integers that it would merge become codes, unless they are too many to be levels."""
    if values.dtype.kind in "iu" and has_wide_values(values):
        levels, codes = np.unique(values, return_inverse=True)
        if len(levels) <= limits.MAX_LEVELS:
            return codes.astype(float), ColumnMetadata(tuple(levels.tolist()), is_coded=True)
    return np.asarray(values, float), metadata


def _read_series(series: Series) -> tuple[HostArray, ColumnMetadata]:
    dtype = series.dtype
    if dtype.is_temporal():
        return _refuse_column((len(series),), _TEMPORAL_REFUSAL)
    if dtype.is_float():
        return series.to_numpy(), ColumnMetadata()
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        if not series.null_count():
            return series.to_numpy(), ColumnMetadata()
        is_null = series.is_null().to_numpy()
        observed, metadata = convert_to_float_column(series.drop_nulls().to_numpy(), ColumnMetadata())
        values = np.full(len(series), np.nan)
        values[~is_null] = observed
        return values, metadata
    return _read_objects(series.to_list(), read_categories(series))


def stack_columns(
    columns: Sequence[Column], names: Iterable[Hashable] | None, field_name: str
) -> tuple[AnyArray, TableMetadata]:
    """Stack on a last axis. The table is float32 only if every column is."""
    if not columns:
        raise ValueError(f"{field_name} has no columns")
    arrays = [array for array, _ in columns]
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"the columns of {field_name} differ in length: {[array.shape for array in arrays]}")
    xp = get_namespace(arrays)
    if xp is np and np.result_type(*arrays).kind == "f" and not all(array.dtype == np.float32 for array in arrays):
        columns = [convert_to_float_column(np.asarray(array), metadata) for array, metadata in columns]
    values = xp.stack([array for array, _ in columns], -1)
    return values, TableMetadata.from_columns(names, [metadata for _, metadata in columns])


def _read_column(source: object, field_name: str) -> Column:
    values, metadata = read_table(source, field_name)
    return values, metadata.get_column(0)


def _read_named_columns(table: NamedColumns, field_name: str) -> tuple[AnyArray, TableMetadata]:
    columns = [
        _refuse_column((len(column),), _INDEX_REFUSAL)
        if name in table.index_names
        else _read_column(column, field_name)
        for name, column in table.columns.items()
    ]
    return stack_columns(columns, table.columns, field_name)


def _read_array(array: AnyArray, field_name: str) -> tuple[AnyArray, TableMetadata]:
    if array.dtype.kind not in "OUSTcMm":
        return array, TableMetadata()
    if array.ndim > 1:
        columns = [_read_column(array[..., j].ravel(), field_name) for j in range(array.shape[-1])]
        values, metadata = stack_columns(columns, None, field_name)
        return values.reshape(array.shape), metadata
    refusal = _find_refusal(array.dtype.type)
    column_values, column = _refuse_column(array.shape, refusal) if refusal else _read_objects(array.ravel().tolist())
    return column_values.reshape(array.shape), TableMetadata.from_columns(None, [column])


def _read_sparse(source: Any, field_name: str) -> Any:
    """Return compressed columns with sorted, distinct indices. The source is not changed."""
    if source.ndim != 2 or source.dtype.kind not in "biuf":
        raise ValueError(f"a sparse {field_name} must be a real matrix; got shape {source.shape} of {source.dtype}")
    matrix = sparse.csc_array(source)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def read_table(source: object, field_name: str) -> tuple[AnyArray, TableMetadata]:
    """Return the numbers of `source`, with NaN for missing values and codes for text, and its metadata."""
    if is_sparse(source):
        return _read_sparse(source, field_name), TableMetadata()
    if (table := read_columns(source, field_name)) is not None:
        return _read_named_columns(table, field_name)
    if (series := wrap_series(source)) is not None:
        values, column = _read_series(series)
        return values, TableMetadata.from_columns([series.name] if series.name else None, [column])
    return _read_array(convert_to_array(source, field_name), field_name)


def decode_numbers(values: AnyArray, column: ColumnMetadata) -> AnyArray:
    """Return the values of a column without text, rounded to float64 where they were coded."""
    if not column.is_coded:
        return values
    xp = get_namespace(values)
    numbers = xp.asarray(np.array([*(column.levels or ()), np.nan], float))
    decoded: AnyArray = numbers[xp.nan_to_num(values, nan=-1).astype(np.int32)]
    return decoded
