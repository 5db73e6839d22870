"""The one module that inspects the device, and the execution policy that follows from it."""

import os
from typing import Any, NamedTuple

import jax

from jaxem import tuning


class DevicePolicy(NamedTuple):
    """How work is divided on one type of device.

    Attributes
    ----------
    is_cpu
        If true, datasets run sequentially and host threads provide the parallelism; otherwise they run in tiles.
    block_elements
        The target size of the intermediate arrays of one block of rows.
    batch_elements
        The target size of `y` in one compiled call on several groups.
    """

    is_cpu: bool
    block_elements: int
    batch_elements: int


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_single_thread() -> bool:
    """Return whether XLA computes on one CPU thread. It has one for each core, or as `NPROC` says, or each device."""
    thread_count = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or str(get_cpu_count())
    return thread_count == "1" and get_device_policy().is_cpu and jax.local_device_count("cpu") == 1


def get_default_device() -> Any:
    """Return this thread's `jax.default_device`: a device, the name of a platform, or None."""
    return jax.config.jax_default_device


def find_alternative_cpu() -> Any:
    """Return the CPU, if the default backend is another and the caller's `jax_platforms` allow it; or else None."""
    platforms = jax.config.jax_platforms
    is_allowed = not platforms or "cpu" in platforms.split(",")
    return jax.local_devices(backend="cpu")[0] if is_allowed and jax.default_backend() != "cpu" else None


def get_device_policy() -> DevicePolicy:
    """Return the policy for the caller's default device, or else for JAX's default backend."""
    device = get_default_device() or jax.default_backend()
    if (device if isinstance(device, str) else device.platform) == "cpu":
        return DevicePolicy(True, tuning.CPU_BLOCK_ELEMENTS, tuning.CPU_BATCH_ELEMENTS)
    return DevicePolicy(False, tuning.ACCELERATOR_BLOCK_ELEMENTS, tuning.ACCELERATOR_BATCH_ELEMENTS)
