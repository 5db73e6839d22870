"""Single values that label something: column names, levels and keys."""

import datetime
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from jaxem.numerics.arrays import HostArray

MAX_EXACT_INTEGER = 2**53  # beyond it, float64 merges neighboring integers
TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def is_missing(value: object) -> bool:
    # pandas' NA cannot be converted to bool, even when compared with itself.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def to_python_scalar(value: Hashable) -> Hashable:
    """Convert a NumPy scalar, unless it is a time with nanoseconds, which Python's types cannot hold."""
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        microseconds = value.astype(f"{value.dtype.kind}8[us]")
        return microseconds.item() if microseconds == value else value
    return value.item() if isinstance(value, np.generic) else value


def list_scalars(values: HostArray) -> list[Hashable]:
    """Apply `tolist`, except that it would turn nanosecond times into integers."""
    return list(map(to_python_scalar, values)) if values.dtype.kind in "Mm" else values.tolist()


def build_object_array(values: Sequence[object]) -> HostArray:
    return np.fromiter(values, object, len(values))


def has_wide_values(values: HostArray) -> bool:
    """Return whether some value is so large that float64 does not hold every integer near it."""
    return bool(((values >= MAX_EXACT_INTEGER) | (values <= -MAX_EXACT_INTEGER)).any())


def sort_levels(levels: Iterable[Hashable]) -> list[Hashable]:
    """Sort numbers before text."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def factorize_objects(
    values: Sequence[Hashable], order: Sequence[Hashable] | None = None
) -> tuple[HostArray, list[Hashable]]:
    """Return each value's index among the distinct values (sorted, or in `order`), -1 if missing, and those values."""
    code_by_value = dict.fromkeys(values, -1)
    if order is None:
        order = sort_levels(value for value in code_by_value if not is_missing(value))
    code_by_value.update((value, code) for code, value in enumerate(order))
    codes = np.fromiter(map(code_by_value.__getitem__, values), np.int64, len(values))
    return codes, [to_python_scalar(value) for value in order]
