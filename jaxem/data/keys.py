"""Group and subject keys, as sorted distinct values and each row's index among them."""

__lazy_modules__ = ["narwhals"]

import datetime
import functools
from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from jaxem.data.adapters import Series, convert_to_array, read_columns, wrap_series
from jaxem.data.scalars import build_object_array, factorize_objects, list_scalars, to_python_scalar
from jaxem.numerics.arrays import HostArray

_EPOCH = datetime.datetime(1970, 1, 1)


def _normalize_key(key: Hashable) -> Hashable:
    """Return a form in which equal instants and durations are equal, whatever their type and unit."""
    if isinstance(key, tuple):
        return tuple(map(_normalize_key, key))
    key = to_python_scalar(key)
    if isinstance(key, np.datetime64 | np.timedelta64):
        kind = key.dtype.kind
        return np.dtype(kind), False, int(key.astype(f"{kind}8[ns]").astype(np.int64))
    if isinstance(key, datetime.date) and not isinstance(key, datetime.datetime):
        key = datetime.datetime.combine(key, datetime.time())
    if isinstance(key, datetime.datetime):
        has_time_zone = key.utcoffset() is not None
        epoch = _EPOCH.replace(tzinfo=datetime.UTC) if has_time_zone else _EPOCH
        return np.dtype("M"), has_time_zone, _count_nanoseconds(key - epoch)
    return (np.dtype("m"), False, _count_nanoseconds(key)) if isinstance(key, datetime.timedelta) else key


def _count_nanoseconds(duration: datetime.timedelta) -> int:
    microseconds = (duration.days * 86_400 + duration.seconds) * 10**6 + duration.microseconds
    return 1000 * microseconds + getattr(duration, "nanoseconds", 0)  # pandas adds that attribute


class GroupKeys:
    """The sorted keys of a grouped result. It compares by identity, so it can be part of a pytree's structure.

    Attributes
    ----------
    names
        The names of the key columns, if there are several and so each key is a tuple.
    are_columns
        Whether the groups are the columns of a matrix. The keys are then in its order: names as objects, or indices.
    """

    def __init__(self, values: HostArray, names: tuple[Hashable, ...] | None = None, are_columns: bool = False) -> None:
        self.values = values
        self.names = names
        self.are_columns = are_columns

    @property
    def has_names(self) -> bool:
        """Whether the keys of columns are their names."""
        return self.values.dtype == object

    def select_keys(self, index: Any) -> "GroupKeys":
        return GroupKeys(self.values[index], self.names, self.are_columns)

    @functools.cached_property
    def _index_by_key(self) -> dict[Hashable, int]:
        keys = list_scalars(self.values)
        return {key: index for index, key in enumerate(map(_normalize_key, keys) if self._may_hold_times else keys)}

    @property
    def _may_hold_times(self) -> bool:
        return self.values.dtype.kind in "OMm"

    def get_index(self, key: Hashable) -> int:
        index = self._index_by_key.get(_normalize_key(key))
        if index is None:
            raise KeyError(f"no group has the key {to_python_scalar(key)!r}")
        return index

    def _reorder_columns(self, requested: "GroupKeys") -> HostArray:
        if not self.names or not requested.names or self.names == requested.names:
            return requested.values
        if set(self.names) != set(requested.names):
            raise ValueError(f"the key columns are {list(requested.names)}, but the result's are {list(self.names)}")
        order = [requested.names.index(name) for name in self.names]
        return build_object_array([tuple(key[index] for index in order) for key in requested.values])

    def get_indices(self, requested: "GroupKeys") -> HostArray:
        """Return the index of each requested key. Key columns are matched by name."""
        keys = self._reorder_columns(requested)
        if keys.dtype == self.values.dtype and np.array_equal(keys, self.values):
            return np.arange(len(keys))
        try:
            return np.array([self.get_index(key) for key in keys], int)
        except KeyError as error:
            raise ValueError(f"{error.args[0]} in this result") from None


def _factorize_vector(values: HostArray, field_name: str) -> tuple[HostArray, HostArray]:
    if values.dtype.kind in "OUST":
        try:
            codes, keys = factorize_objects(values.tolist())
        except TypeError as error:
            raise ValueError(f"the keys in {field_name} must be hashable and of comparable types: {error}") from None
        return codes, build_object_array(keys)
    if len(values) and (values[1:] >= values[:-1]).all() and values[0] == values[0]:  # sorted, and without NaN
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        return np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=len(values))), values[starts]
    distinct, codes = np.unique(values, return_inverse=True)
    return np.where(values != values, -1, codes), distinct[distinct == distinct]


def _factorize_series(series: Series, field_name: str) -> tuple[HostArray, HostArray]:
    dtype = series.dtype
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128) and not series.null_count():
        return _factorize_vector(series.to_numpy(), field_name)
    if dtype not in (nw.Datetime, nw.Duration):
        return _factorize_vector(build_object_array(series.to_list()), field_name)
    codes, times = _factorize_vector(series.to_numpy(), field_name)
    present_codes, first_rows = np.unique(codes, return_index=True)
    keys = series[first_rows[present_codes >= 0]].to_list()  # unlike NumPy's, they have their time zone
    if series.implementation.is_polars() and (times != times.astype(f"{times.dtype.kind}8[us]")).any():
        return codes, times  # polars drops the nanoseconds of Python objects
    return codes, build_object_array(keys)


def _factorize_columns(columns: Mapping[Hashable, object], field_name: str) -> tuple[HostArray, GroupKeys]:
    factorized = [factorize(column, field_name) for column in columns.values()]
    if len({codes.shape for codes, _ in factorized}) != 1:
        shapes = [codes.shape for codes, _ in factorized]
        raise ValueError(f"{field_name} needs at least one column, and columns of one length; got the shapes {shapes}")
    if len(factorized) == 1:
        return factorized[0]
    column_codes = np.stack([codes for codes, _ in factorized], 1)
    is_complete = (column_codes >= 0).all(1)
    distinct, inverse = np.unique(column_codes[is_complete], axis=0, return_inverse=True)
    codes = np.full(len(column_codes), -1)
    codes[is_complete] = inverse.ravel()
    key_columns = [list_scalars(keys.values[distinct[:, j]]) for j, (_, keys) in enumerate(factorized)]
    tuples = build_object_array(list(zip(*key_columns, strict=True)))
    return codes, GroupKeys(tuples, tuple(map(to_python_scalar, columns)))


def factorize(source: object, field_name: str) -> tuple[HostArray, GroupKeys]:
    """Return codes shaped like `source`, -1 where a key is missing, and the keys. Several columns give tuples."""
    if (table := read_columns(source, field_name)) is not None:
        return _factorize_columns(table.columns, field_name)
    if (series := wrap_series(source)) is not None:
        codes, keys = _factorize_series(series, field_name)
        return codes, GroupKeys(keys)
    values = np.asarray(convert_to_array(source, field_name))
    codes, keys = _factorize_vector(values.ravel(), field_name)
    return codes.reshape(values.shape), GroupKeys(keys)
