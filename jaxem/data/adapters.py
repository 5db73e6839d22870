"""The containers of pandas, polars, pyarrow and NumPy, reduced to three forms: named columns, a series and an array."""

__lazy_modules__ = ["narwhals"]

import collections
import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jaxem.data.scalars import has_wide_values, is_missing, sort_levels, to_python_scalar
from jaxem.numerics.arrays import AnyArray

type Series = nw.Series[Any]

_UNNAMED_INDEX_PATTERN = re.compile(r"__index_level_\d+__")  # Arrow's name for an unnamed pandas index


class NamedColumns(NamedTuple):
    """The columns of a table.

    Attributes
    ----------
    index_names
        Columns that pandas stored as its index, in an Arrow table that was changed since: they may be data or not.
    """

    columns: dict[Hashable, Any]
    index_names: frozenset[Hashable] = frozenset()


@runtime_checkable
class RowIndex(Protocol):
    """A pandas index."""

    def equals(self, other: object) -> bool: ...

    def __getitem__(self, row: int) -> Hashable: ...


def describe_row(row: int, index: RowIndex | None, offset: int = 0) -> str:
    """Name a row for an error message. `offset` rows precede its table."""
    label = row if index is None else to_python_scalar(index[row])
    return f"row {row + offset}" + ("" if label == row else f" (index {label!r})")


def _is_plain(source: object) -> bool:
    """Return whether reading `source` needs no frame library, and so no import of narwhals."""
    return isinstance(source, np.ndarray | np.generic | jax.Array | list | tuple | range | numbers.Number | Mapping)


def is_sparse(source: object) -> bool:
    """Return whether `source` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(type(source), "tocsc")


def _is_multi_index(source: object) -> bool:
    return bool(nw.dependencies.is_pandas_index(source)) and getattr(source, "nlevels", 1) > 1


def _check_distinct_names(names: Sequence[Hashable], field_name: str) -> None:
    if duplicates := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{field_name} has several columns named {duplicates[0]!r}; rename or drop them")


def _read_arrow_columns(table: Any, key_name: str | None) -> NamedColumns:
    """Apply what pandas recorded in the schema: which columns are its index, and that categories have an order."""
    metadata = table.schema.pandas_metadata or {}
    stored = {column["field_name"]: column["pandas_type"] for column in metadata.get("columns", ())}
    index_names = frozenset(name for name in metadata.get("index_columns", ()) if isinstance(name, str)) - {key_name}
    columns = dict(zip(table.column_names, table.columns, strict=True))
    pyarrow = nw.dependencies.get_pyarrow()
    for name, column in columns.items():
        if stored.get(name) == "categorical" and pyarrow.types.is_dictionary(column.type):
            columns[name] = column.cast(pyarrow.dictionary(column.type.index_type, column.type.value_type, True))
    if columns.keys() == stored.keys():
        return NamedColumns({name: column for name, column in columns.items() if name not in index_names})
    return NamedColumns(columns, index_names if len(columns) > 1 else frozenset())


def read_columns(source: object, field_name: str, key_name: str | None = None) -> NamedColumns | None:
    """Return the columns of a dict or a frame, or None for any other source. The column `key_name` is always kept."""
    if isinstance(source, NamedColumns):
        return source
    if isinstance(source, Mapping):
        return NamedColumns(dict(source))
    if _is_plain(source):
        names = source.dtype.names if isinstance(source, np.ndarray) else None
        return NamedColumns({name: source[name] for name in names}) if names else None  # type: ignore[index]
    if _is_multi_index(source) and None not in source.names:  # type: ignore[attr-defined]
        source = source.to_frame(index=False, allow_duplicates=True)  # type: ignore[attr-defined]
    if hasattr(source, "column_names") and isinstance(getattr(source, "columns", None), list):
        _check_distinct_names(source.column_names, field_name)
        table = _read_arrow_columns(source, key_name)
    else:
        if nw.dependencies.is_pandas_like_dataframe(source):
            _check_distinct_names(list(source.columns), field_name)  # type: ignore[attr-defined]
        frame = nw.from_native(source, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("a lazy frame has no rows yet; call .collect() on it first")
        if not isinstance(frame, nw.DataFrame):
            return None
        table = NamedColumns({series.name: series.to_native() for series in frame.iter_columns()})
    columns = {
        name: column for name, column in table.columns.items() if not _UNNAMED_INDEX_PATTERN.fullmatch(str(name))
    }
    return table._replace(columns=columns)


def wrap_series(source: object) -> Series | None:
    """Return one column of a frame library as a narwhals series, or None for any other source."""
    if _is_plain(source):
        return None
    pandas = nw.dependencies.get_pandas()
    pyarrow = nw.dependencies.get_pyarrow()
    if pandas and isinstance(source, pandas.Index | pandas.api.extensions.ExtensionArray):
        source = pandas.Series(source.to_flat_index() if isinstance(source, pandas.MultiIndex) else source)
    elif pyarrow and isinstance(source, pyarrow.Array):
        source = pyarrow.chunked_array([source])
    series = nw.from_native(source, pass_through=True, series_only=True)
    return series if isinstance(series, nw.Series) else None


def read_categories(series: Series) -> Sequence[Hashable] | None:
    """Return the levels of a categorical dtype, or None for any other dtype.

    They come from the native column, since narwhals converts numeric categories to text and drops unused ones.
    """
    if series.dtype not in (nw.Categorical, nw.Enum):
        return None
    native = series.to_native()
    if series.implementation.is_pandas_like() and hasattr(native, "cat"):
        return list(native.cat.categories.tolist())
    if series.implementation.is_polars():
        levels = getattr(series.dtype, "categories", None)
    else:
        arrow = native if series.implementation.is_pyarrow() else nw.dependencies.get_pyarrow().chunked_array(native)
        levels = arrow.combine_chunks().dictionary.to_pylist() if arrow.type.ordered else None
    # Other dictionaries are only in order of first appearance.
    present = [level for level in dict.fromkeys(levels or series.to_list()) if not is_missing(level)]
    return present if levels else sort_levels(present)


def _fill_masked(source: np.ma.MaskedArray) -> AnyArray:
    kind = source.dtype.kind
    if kind in "Mm":
        return np.ma.filled(source, source.dtype.type("NaT", "s"))
    is_exact = kind == "b" or (kind in "iu" and not has_wide_values(source.compressed()))
    return np.ma.filled(source.astype(source.dtype if kind in "fc" else float if is_exact else object), np.nan)


def convert_to_array(source: object, field_name: str) -> AnyArray:
    """Convert to a NumPy or JAX array; of objects, for text, nulls, or integers that floats would merge."""
    if isinstance(source, np.ma.MaskedArray):
        return _fill_masked(source)
    if isinstance(source, np.ndarray | jax.Array):
        return np.asarray(source) if isinstance(source, np.matrix) else source
    try:
        array = np.asarray(source)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(source)
    except ValueError as error:
        message = f"{field_name} has rows of different lengths; for datasets of different sizes, use fit_many"
        raise ValueError(message) from error
    if array.dtype.kind in "US" or (array.dtype == float and has_wide_values(array[np.isfinite(array)])):
        return np.asarray(source, object)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(
            f"{field_name} must be an array, a list, a dict of columns or a data frame; got {type(source).__name__}"
        )
    return array


def get_common_index(sources: Mapping[Any, object]) -> RowIndex | None:
    """Return the pandas index of the sources that have one. Rows are paired by position, so those must be equal."""
    common_index, first_name = None, None
    for name, source in sources.items():
        columns = source.columns if isinstance(source, NamedColumns) else source
        index = (
            get_common_index(columns)
            if isinstance(columns, Mapping) and not is_sparse(columns)
            else getattr(source, "index", None)
        )
        if index is None or not isinstance(index, RowIndex):
            continue
        if common_index is None:
            common_index, first_name = index, name
        elif not common_index.equals(index):
            raise ValueError(
                f"{name} and {first_name} have different pandas indexes, so their rows may not match; "
                "take both from one frame, align them, or pass .to_numpy() to pair them by position"
            )
    return common_index
