"""The placement of work, on a machine whose default backend poses as a GPU."""

import jax
import numpy as np
import pytest

from jaxem import fit, fit_many, tuning
from jaxem.device import get_default_device
from jaxem.execution.compilation import Executable
from jaxem.execution.context import select_device_context
from tests.common import POISSON_MIXTURE, sample_two_poissons


@pytest.fixture
def cpu(monkeypatch):
    if jax.config.jax_platforms and "cpu" not in jax.config.jax_platforms:
        pytest.skip("JAX_PLATFORMS excludes the CPU")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    return jax.devices("cpu")[0]


def test_small_direct_calls_run_on_the_cpu(cpu, monkeypatch):
    devices = set()
    run = Executable.run
    monkeypatch.setattr(Executable, "run", lambda *args: devices.add(get_default_device()) or run(*args))
    y = sample_two_poissons()
    fit(POISSON_MIXTURE, y).predict(y)
    fit_many(POISSON_MIXTURE, np.stack([y, y]))
    assert devices == {cpu}
    assert get_default_device() is None


def test_large_work_stays_on_the_default_backend(cpu):
    with select_device_context(tuning.MAX_HOST_ELEMENTS + 1):
        assert get_default_device() is None


def test_device_of_the_caller_is_kept(cpu):
    with jax.default_device("gpu"), select_device_context(1):
        assert get_default_device() == "gpu"
