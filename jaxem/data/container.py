"""`Data`: the user's arguments as arrays with rows on the first axis."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.data.adapters import get_common_index, is_sparse
from jaxem.data.fields import (
    COVARIATE_FIELDS,
    FIELDS,
    MISSING_KEY_CODE,
    NAMED_FIELDS,
    PER_ELEMENT_FIELDS,
    TABLE_FIELDS,
    FieldKind,
)
from jaxem.data.frames import TableLike, TableMetadata, decode_numbers, read_table
from jaxem.data.keys import factorize
from jaxem.data.levels import check_numeric
from jaxem.numerics.arrays import AnyArray, DType, HostArray, Shape, get_namespace
from jaxem.numerics.pytree import pytree, replace, static_field
from jaxem.numerics.sharding import call_under_mesh


@pytree
class Data:
    """Rows to fit or to score.

    Each argument is an array, a list, a dict of columns, or a pandas, polars or pyarrow frame or column. A scalar
    applies to every row. For `fit_columns`, `y`, `trials` and `exposure` may also be SciPy sparse matrices.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, d)
        The observations. NaN, null or a mask marks a missing value. It may be omitted for `predict_mean`.
    trials : array-like of shape (), (n,) or (n, d), optional
        The number of trials of `Binomial` and `BetaBinomial`, or the row totals of `Multinomial`.
    exposure : array-like of shape (), (n,) or (n, d), optional
        Multiplies the mean of `Poisson`, `NegativeBinomial`, or a `Regression` with a log link.
    sample_weight : array-like of shape () or (n,), optional
        How often each row occurs. A row of weight 0 is padding and may hold anything.
    survey_weight : array-like of shape () or (n,), optional
        Sampling weights. They are rescaled to sum to n, and give sandwich standard errors.
    labels : array-like of shape () or (n,), optional
        Each row's known component, or -1.
    x : array-like of shape (n,) or (n, p), optional
        The covariates of a `Regression`, without an intercept column.
    membership_x : array-like of shape (n,) or (n, q), optional
        The covariates of `LogisticWeights`, without an intercept column.
    subject : array-like of shape (n,), optional
        Rows with the same key belong to the same component.

    Examples
    --------
    >>> import jaxem
    >>> jaxem.Data([9, 8, 5, 4, 7], trials=10)
    Data(y: (5,), trials: (5,))
    """

    y: AnyArray
    trials: AnyArray | None
    exposure: AnyArray | None
    sample_weight: AnyArray | None
    survey_weight: AnyArray | None
    labels: AnyArray | None
    x: AnyArray | None
    membership_x: AnyArray | None
    subject: AnyArray | None
    metadata: tuple[TableMetadata, ...] = static_field()  # for each of NAMED_FIELDS
    scalar_fields: frozenset[str] = static_field()  # those that were given as one number
    index: ClassVar[Any] = None  # a `RowIndex` or an `ElementIndex` for error messages; not part of the pytree

    def __init__(
        self,
        y: TableLike | None = None,
        *,
        trials: TableLike | None = None,
        exposure: TableLike | None = None,
        sample_weight: TableLike | None = None,
        survey_weight: TableLike | None = None,
        labels: TableLike | None = None,
        x: TableLike | None = None,
        membership_x: TableLike | None = None,
        subject: TableLike | None = None,
    ) -> None:
        arguments = (y, trials, exposure, sample_weight, survey_weight, labels, x, membership_x, subject)
        sources = {name: source for name, source in zip(FIELDS, arguments, strict=True) if source is not None}
        vars(self).update(_read_attributes(sources))

    def __repr__(self) -> str:
        return f"Data({', '.join(f'{name}: {np.shape(values)}' for name, values in self.get_fields().items())})"

    def get_fields(self) -> dict[str, AnyArray]:
        """Return the fields that were given, by name.

        Examples
        --------
        >>> import jaxem
        >>> list(jaxem.Data([9, 8], trials=10).get_fields())
        ['y', 'trials']
        """
        return {name: values for name in FIELDS if (values := getattr(self, name)) is not None}

    def map_fields(self, function: Callable[[AnyArray], AnyArray]) -> "Data":
        """Return the data with `function` applied to every field. Column names and levels are kept.

        Parameters
        ----------
        function : callable
            Maps one field's array to another.

        Examples
        --------
        >>> import jaxem
        >>> jaxem.Data([9, 8, 5], trials=10).map_fields(lambda values: values[:2])
        Data(y: (2,), trials: (2,))
        """
        return replace(self, index=None, **{name: function(values) for name, values in self.get_fields().items()})


type DataLike = Data | TableLike


def _factorize_traced_keys(keys: jax.Array) -> jax.Array:
    codes = jnp.unique(keys, size=keys.size, return_inverse=True)[1].reshape(keys.shape)
    return jnp.where(keys != keys, MISSING_KEY_CODE, codes).astype(np.int32)


def _read_key_codes(source: object, field_name: str) -> AnyArray:
    if isinstance(source, jax.core.Tracer):
        return call_under_mesh(_factorize_traced_keys, source)
    codes, _ = factorize(source, field_name)
    return np.where(codes < 0, MISSING_KEY_CODE, codes).astype(np.int32)


def decode_table(values: AnyArray, metadata: TableMetadata, field_name: str) -> AnyArray:
    """Return the values of a field that holds only numbers."""
    if not metadata.columns:
        return values
    for index, column in enumerate(metadata.columns):
        check_numeric(column, f"column {metadata.names[index]!r} of {field_name}" if metadata.names else field_name)
    if len(metadata.columns) == 1:
        return decode_numbers(values, metadata.columns[0])
    columns = [decode_numbers(values[..., index], column) for index, column in enumerate(metadata.columns)]
    stacked: AnyArray = get_namespace(values).stack(columns, -1)
    return stacked


def match_element_columns(
    names: tuple[Hashable, ...] | None, y_names: tuple[Hashable, ...] | None, field_name: str
) -> list[int] | None:
    """Return the column of a per-element field for each column of `y`, or None if they are paired by position."""
    if not names or not y_names or len(names) == 1:
        return None
    index_by_name = {name: index for index, name in enumerate(names)}
    if index_by_name.keys() >= set(y_names):
        return [index_by_name[name] for name in y_names]
    if any(index_by_name.get(name, index) != index for index, name in enumerate(y_names)):
        raise ValueError(
            f"{field_name} has the columns {list(names)} and y has {list(y_names)}, which match neither by name nor "
            f"by position; give {field_name} the column names of y"
        )
    return None


def refuse_ambiguous_order(indices: list[int] | None, field_name: str) -> None:
    """Raise if `match_element_columns` reordered a field for a `y` that has no column names."""
    if indices and indices != sorted(indices):
        raise ValueError(
            f"{field_name} has the fit's columns in another order, and y has no column names, so the order of y is "
            "ambiguous; pass y with column names"
        )


def _align_columns(
    values: AnyArray, metadata: TableMetadata, y_metadata: TableMetadata, field_name: str
) -> tuple[AnyArray, TableMetadata]:
    """Reorder the columns of a per-element field that has the column names of `y`."""
    if FIELDS[field_name].kind is not FieldKind.PER_ELEMENT or len(metadata.names or ()) < 2:
        return values, TableMetadata()
    if (indices := match_element_columns(metadata.names, y_metadata.names, field_name)) is not None:
        values = values[..., np.array(indices)]
    # The names are needed later only if y has none.
    return values, TableMetadata(None if y_metadata.names else metadata.names)


def _create_empty_response(tables: Mapping[str, tuple[AnyArray, TableMetadata]]) -> HostArray:
    row_counts = [values.shape[0] for values, _ in tables.values() if values.ndim]
    if not row_counts:
        raise TypeError("y is None; pass the observations")
    return np.empty((row_counts[0], 0))


def _read_attributes(sources: Mapping[str, object]) -> dict[str, object]:
    for name, source in sources.items():
        if is_sparse(source) and name not in ("y", *PER_ELEMENT_FIELDS):
            raise TypeError(f"{name} cannot be a sparse matrix; pass {name}.toarray()")
    tables: dict[str, tuple[AnyArray, TableMetadata]] = {
        name: (_read_key_codes(source, name), TableMetadata())
        if FIELDS[name].kind is FieldKind.KEY
        else read_table(source, name)
        for name, source in sources.items()
    }
    y, y_metadata = tables.get("y") or (_create_empty_response(tables), TableMetadata())
    arrays: dict[str, AnyArray | None] = dict.fromkeys(FIELDS)
    scalar_fields = set()
    for name, (values, metadata) in tables.items():
        if name not in TABLE_FIELDS and FIELDS[name].kind is not FieldKind.KEY:
            values, metadata = _align_columns(decode_table(values, metadata, name), metadata, y_metadata, name)
            tables[name] = values, metadata
            if values.ndim == 0:
                # With the leading axis of y, a Data of stacked datasets can be passed to vmap.
                values = get_namespace(values).broadcast_to(values, y.shape[:1])
                scalar_fields.add(name)
        arrays[name] = values
    return {
        **arrays,
        "y": y,
        "metadata": tuple(tables[name][1] if name in tables else TableMetadata() for name in NAMED_FIELDS),
        "scalar_fields": frozenset(scalar_fields),
        "index": get_common_index(sources),
    }


def convert_to_data(data: DataLike) -> Data:
    """Read one table of rows, or stacked ones."""
    converted = data if isinstance(data, Data) else Data(data)
    for name in ("y", *PER_ELEMENT_FIELDS):
        if is_sparse(getattr(converted, name)):
            raise TypeError(
                f"{name} is a sparse matrix, which only fit_columns, select(by_column=True) and their batched results "
                f"read; for other calls, pass {name}.toarray()"
            )
    return converted


def get_metadata(data: Data, field_name: str) -> TableMetadata:
    return data.metadata[NAMED_FIELDS.index(field_name)]


def replace_metadata(data: Data, field_name: str, metadata: TableMetadata) -> Data:
    tables = zip(NAMED_FIELDS, data.metadata, strict=True)
    return replace(data, metadata=tuple(metadata if name == field_name else old for name, old in tables))


def get_working_dtype(data: Data, is_traced: bool = False) -> DType:
    """Return float32 if `y` is float32 and it holds the covariates exactly, and otherwise float64.

    A rounded covariate with an offset, such as a timestamp, loses its variation, and so would the intercept. Under a
    trace the result is subject to the caller's x64 setting.
    """
    covariates = [values for name, values in data.get_fields().items() if name in COVARIATE_FIELDS]
    is_float32 = data.y.dtype == np.float32 and all(np.can_cast(values.dtype, np.float32) for values in covariates)
    dtype = np.dtype(np.float32 if is_float32 else np.float64)
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if is_traced else dtype


def select_rows(data: Data, rows: HostArray | slice) -> Data:
    """Index the rows on the host. A slice of a memory-mapped array is not read."""
    return data.map_fields(lambda values: np.asarray(values)[rows] if values.ndim else values)


def count_rows(data: Data) -> int:
    """Return the number of rows of one dataset, after checking that every field has that many."""
    if data.y.ndim not in (1, 2):
        raise ValueError(
            f"y must have shape (n,) or (n, d); got {data.y.shape}; for stacked datasets, use fit_many or jax.vmap"
        )
    row_count: int = data.y.shape[0]  # a sparse matrix has no len
    column_count = math.prod(data.y.shape[1:])
    for name, values in data.get_fields().items():
        shape = np.shape(values)
        if name in TABLE_FIELDS:
            is_valid = len(shape) in (1, 2) and shape[0] == row_count
        else:
            expected_shape = (row_count, column_count or math.prod(shape[1:]))  # y may be omitted
            is_per_element = FIELDS[name].kind is FieldKind.PER_ELEMENT and shape == expected_shape
            is_valid = shape in ((), (row_count,), (row_count, 1)) or is_per_element
        if not is_valid:
            raise ValueError(
                f"{name} has shape {shape}, but y has shape {data.y.shape}; it needs one entry for each row"
            )
    return row_count


def flatten_batch_axes(data: Data, batch_shape: Shape, is_shared: bool = False) -> Data:
    """Concatenate stacked datasets of equal length into one table. With `is_shared`, repeat one dataset instead."""
    xp = get_namespace(data)
    leading_shape = () if is_shared else batch_shape
    row_count = data.y.shape[len(leading_shape)]
    dataset_shape = (*leading_shape, row_count)

    def flatten_field(name: str, values: AnyArray) -> AnyArray:
        if name in data.scalar_fields and not is_shared:
            values = values.reshape(values.shape + (1,) * (len(batch_shape) + 1 - values.ndim))
        elif is_shared or values.shape[: len(dataset_shape)] != dataset_shape:  # one field for all datasets
            if values.shape[:1] not in ((row_count,), ()):
                raise ValueError(f"{name} has shape {values.shape}, but the datasets in y are {dataset_shape}")
            values = values.reshape((1,) * len(batch_shape) + (values.shape or (1,)))
        row_shape = values.shape[len(batch_shape) + 1 :]
        stacked: AnyArray = xp.broadcast_to(values, (*batch_shape, row_count, *row_shape))
        return stacked.reshape((math.prod(batch_shape) * row_count, *row_shape))

    return replace(
        data, index=None, **{name: flatten_field(name, values) for name, values in data.get_fields().items()}
    )
