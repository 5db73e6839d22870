"""Labels as JSON: column names, levels, group keys and the options of families.

A tuple is saved as a list, and a value of a type that JSON lacks as `{tag: content}`.
"""

import datetime
import decimal
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxem.data.scalars import to_python_scalar
from jaxem.families.base import Family
from jaxem.results.file_format import SavedLabel, find_distribution_class, find_saved_class, get_saved_name


class _Codec(NamedTuple):
    cls: type
    encode: Callable[[Any], SavedLabel]
    decode: Callable[[Any], Hashable]


# A datetime is also a date, so it comes first.
_CODEC_BY_TAG = {
    "datetime": _Codec(datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "date": _Codec(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": _Codec(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": _Codec(
        datetime.timedelta,
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "datetime64": _Codec(np.datetime64, str, np.datetime64),
    "timedelta64": _Codec(
        np.timedelta64,
        lambda value: int(value.astype("m8[ns]").astype(np.int64)),
        lambda count: np.timedelta64(count, "ns"),
    ),
    "decimal": _Codec(decimal.Decimal, str, decimal.Decimal),
    "uuid": _Codec(uuid.UUID, str, uuid.UUID),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
}


def encode_label(value: Hashable) -> SavedLabel:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # of pandas; Python's types would drop them
        if getattr(value, "tzinfo", None):
            raise TypeError(f"{value!r} cannot be saved with both nanoseconds and a time zone; remove one of them")
        value = value.to_numpy()  # type: ignore[attr-defined]
    value = to_python_scalar(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return encode_labels(value)
    if isinstance(value, type):
        return {"family" if issubclass(value, Family) else "distribution": get_saved_name(value)}
    for tag, codec in _CODEC_BY_TAG.items():
        if isinstance(value, codec.cls):
            return {tag: codec.encode(value)}
    raise TypeError(f"{value!r} cannot be saved as a name or key; use text, numbers, dates or tuples of them")


def encode_labels(values: Iterable[Hashable]) -> list[SavedLabel]:
    return [encode_label(value) for value in values]


def decode_label(saved: SavedLabel) -> Hashable:
    if saved is None or isinstance(saved, str | int | float):
        return saved
    if not isinstance(saved, Mapping):
        return decode_labels(saved)
    ((tag, content),) = saved.items()
    if tag == "family":
        family_class: type = find_saved_class(str(content), Family)
        return family_class
    if tag == "distribution":
        return find_distribution_class(str(content))
    return _CODEC_BY_TAG[tag].decode(content)


def decode_labels(saved: Iterable[SavedLabel]) -> tuple[Hashable, ...]:
    return tuple(map(decode_label, saved))


def encode_optional_labels(values: Iterable[Hashable] | None) -> list[SavedLabel] | None:
    return None if values is None else encode_labels(values)


def decode_optional_labels(saved: Iterable[SavedLabel] | None) -> tuple[Hashable, ...] | None:
    return None if saved is None else decode_labels(saved)
