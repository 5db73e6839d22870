import os
import shutil
import tempfile

import numpy as np
import pytest

IS_CONTROLLER = "PYTEST_XDIST_WORKER" not in os.environ

os.environ["MPLBACKEND"] = "Agg"
# Compilation dominates the run time, so workers and subprocesses share a cache. For a faster run on code that users do
# not get, export XLA_FLAGS=--xla_backend_optimization_level=0.
if IS_CONTROLLER:
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxem-tests-")

pytest.register_assert_rewrite("tests.common")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=200, help="total number of cases that the property tests generate")


def pytest_unconfigure():
    if IS_CONTROLLER:
        shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module", autouse=True)
def release_compiled_code():
    """Clear JAX's caches: each compiled kernel holds memory maps, of which a process may have a limited number."""
    from jaxem.execution.cache import clear_programs

    yield
    clear_programs()
