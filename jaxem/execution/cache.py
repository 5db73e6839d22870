"""The bounded cache of compiled programs, and of the plans that call them."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxem import limits
from jaxem.device import get_default_device


class _Cache:
    def __init__(self) -> None:
        self.entries: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()  # the latest used is last
        self.miss_count = 0
        self.lock = threading.Lock()


_CACHE = _Cache()


def describe_leaves(leaves: list[Any]) -> Hashable:
    """Return the part of a key that determines what is compiled for these arrays."""
    return get_default_device(), *[getattr(leaf, name, None) for leaf in leaves for name in ("shape", "dtype")]


def clear_programs() -> None:
    """Free all programs, and the traces that JAX keeps without bound for each shape that its own functions meet."""
    with _CACHE.lock:
        _CACHE.entries.clear()
        _CACHE.miss_count = 0
    jax.clear_caches()


def get_cached[T](key: Hashable, create: Callable[[], T]) -> T:
    """Return the entry of `key`. Of threads that `create` it at the same time, all get that of the first to finish."""
    with _CACHE.lock:
        entry: T | None = _CACHE.entries.get(key)
        if entry is not None:
            _CACHE.entries.move_to_end(key)
            return entry
    if _CACHE.miss_count >= limits.MAX_PROGRAMS_BETWEEN_CLEARS:
        clear_programs()
    created_entry = create()  # outside the lock, since a plan traces its programs
    with _CACHE.lock:
        _CACHE.miss_count += 1
        stored_entry: T = _CACHE.entries.setdefault(key, created_entry)
        if len(_CACHE.entries) > limits.MAX_CACHED_PROGRAMS:
            _CACHE.entries.popitem(last=False)
        return stored_entry
