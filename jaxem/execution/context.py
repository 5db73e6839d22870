"""The settings of JAX under which direct calls run. Each is per thread."""

import contextlib
from collections.abc import Iterator

import jax

from jaxem import tuning
from jaxem.device import find_alternative_cpu, get_default_device


def select_direct_device() -> object:
    """Return the caller's `jax.default_device`, or else a device of the caller's `jax.set_mesh`, or else None."""
    mesh = jax.sharding.get_mesh()
    return get_default_device() or (None if mesh.empty else mesh.local_devices[0])


def select_device_context(element_count: int) -> contextlib.AbstractContextManager[object]:
    """Compute on the CPU if rows times columns times components are few, and the caller has not chosen a device."""
    is_movable = element_count <= tuning.MAX_HOST_ELEMENTS and select_direct_device() is None
    device = find_alternative_cpu() if is_movable else None
    return contextlib.nullcontext() if device is None else jax.default_device(device)


@contextlib.contextmanager
def enter_direct_context() -> Iterator[None]:
    """Enable float64, and leave any `jax.set_mesh`, since a direct call places its own arrays."""
    with jax.default_device(select_direct_device()), jax.set_mesh(None), jax.enable_x64(True):
        yield
