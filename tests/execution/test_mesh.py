"""Each `compare_` function runs in a process with four devices."""

import jax
import numpy as np
import pytest
from jax import P
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, Mixture, fit, fit_many
from jaxem.execution.compilation import run_eagerly
from jaxem.execution.threads import map_in_threads
from tests.common import NORMAL_MIXTURE, assert_same_fit, run_python, run_python_on_four_devices, sample_two_normals

DATASETS = sample_two_normals(320).reshape(8, 40)
INIT = {"loc": [0.0, 4.0], "scale": [1.0, 1.0]}


def create_mesh(axis_type=jax.sharding.AxisType.Explicit):
    return jax.make_mesh((2, 2), ("a", "b"), (axis_type,) * 2)


def shard_array(values, *axes, mesh=None):
    return jax.device_put(values, jax.NamedSharding(mesh or create_mesh(), P(*axes)))


def compare_direct_calls():
    mesh = jax.make_mesh((4,), ("rows",))
    y = sample_two_normals(2000)
    expected = fit(NORMAL_MIXTURE, y)
    with jax.enable_x64(True):
        sharded_y = shard_array(y, "rows", mesh=mesh)
    datasets = y.reshape(-1, 200)
    expected_fits = fit_many(NORMAL_MIXTURE, datasets)
    for context_mesh in (None, mesh):
        with jax.set_mesh(context_mesh):
            assert_same_fit(fit(NORMAL_MIXTURE, y, mesh=mesh), expected, 1e-9)
            assert_same_fit(fit(NORMAL_MIXTURE, sharded_y), expected, 1e-9)
            assert_same_fit(fit_many(NORMAL_MIXTURE, datasets, mesh=mesh), expected_fits, 1e-9)
            assert_allclose(fit(NORMAL_MIXTURE, y).log_prob(y).sum(), expected.log_likelihood)


def compare_devices_of_threads():
    def find_device(_):
        return int(run_eagerly(lambda: jax.numpy.zeros(1).device.id))

    def find_devices():
        return {find_device(None), *map_in_threads(find_device, range(2))}

    with jax.default_device(jax.devices()[3]):
        assert find_devices() == {3}
    with jax.set_mesh(jax.make_mesh((2,), ("a",), devices=jax.devices()[2:])):
        assert find_devices() == {2}


def compute_outputs(y):
    """Return the gradient of the log-likelihood in the row weights, which is the log-density, and that density."""

    def evaluate_fit(weight):
        result = fit(NORMAL_MIXTURE, Data(y, sample_weight=weight), init=INIT)
        return result.log_likelihood + result.weights.sum(), result

    gradient, result = jax.grad(evaluate_fit, has_aux=True)(0 * y + 1)
    return gradient, result.log_prob(y)


def assert_sharded_outputs(outputs, *axes):
    expected = np.array([fit(NORMAL_MIXTURE, y, init=INIT).log_prob(y) for y in DATASETS])
    for values in outputs:
        assert_allclose(values, expected if values.ndim == 2 else expected[0], rtol=1e-6)
        assert values.sharding.is_equivalent_to(jax.NamedSharding(values.sharding.mesh, P(*axes)), values.ndim)


@jax.enable_x64(True)
def compare_explicit_axes():
    assert_sharded_outputs(jax.jit(jax.vmap(compute_outputs))(shard_array(DATASETS, "a")), "a")
    with jax.set_mesh(create_mesh()):
        assert_sharded_outputs(jax.jit(compute_outputs)(shard_array(DATASETS[0], "b")), "b")
    fits = jax.jit(jax.vmap(lambda y: fit(NORMAL_MIXTURE, y, init=INIT)))(shard_array(DATASETS, "a"))
    assert_same_fit(fits[3], fit(NORMAL_MIXTURE, DATASETS[3], init=INIT))


@jax.enable_x64(True)
def compare_explicit_axes_in_large_start():
    """The sample is large enough for k-means on part of it, and for moments in blocks of rows."""
    model = Mixture(jaxem.MultivariateNormal(), 6)
    rng = np.random.default_rng(0)
    y = 9 * np.eye(30)[rng.integers(0, 6, (2, 6000))] + rng.normal(size=(2, 6000, 30))
    fit_one = jax.jit(lambda y: fit(model, y, n_starts=1, max_iter=2).log_likelihood)
    assert_allclose(np.asarray(jax.jit(jax.vmap(fit_one))(shard_array(y, "a")))[1], fit_one(y[1]), rtol=1e-9)


@jax.enable_x64(True)
def compare_automatic_axes():
    datasets = shard_array(DATASETS, ("a", "b"), mesh=create_mesh(jax.sharding.AxisType.Auto))
    fits = jax.jit(jax.vmap(lambda y: fit(NORMAL_MIXTURE, y, init=INIT, schedule="tiles")))(datasets)
    assert len(fits.log_likelihood.addressable_shards[0].data) == 2
    assert_same_fit(fits[3], fit(NORMAL_MIXTURE, DATASETS[3], init=INIT))


@jax.enable_x64(True)
def compare_manual_axes():
    def map_shards(function):
        sharded = jax.shard_map(jax.vmap(function), mesh=create_mesh(), in_specs=P("a"), out_specs=P("a"))
        return jax.jit(sharded)(shard_array(DATASETS, "a"))

    assert_sharded_outputs(map_shards(compute_outputs), "a")
    # A Newton step differentiates, and must not sum its gradient over the devices.
    model = Mixture(jaxem.StudentT(df=5.0, loc=jax.numpy.array([0.0, 4.0])), 2, weights=jaxem.LogisticWeights())
    covariate = np.linspace(-1, 1, DATASETS.shape[1])
    actual = map_shards(lambda y: fit(model, Data(y, membership_x=covariate)).log_likelihood)
    assert_allclose(actual, [fit(model, Data(y, membership_x=covariate)).log_likelihood for y in DATASETS])


@pytest.mark.parametrize("name", [name for name in dir() if name.startswith("compare_")])
def test_four_devices_match_one(name):
    run_python_on_four_devices("-W", "error", "-c", f"import {__name__} as module; module.{name}()")


def test_two_processes_match_one():
    lines = run_python("examples/two_processes.py").splitlines()
    differences = [float(line.split()[-1]) for line in lines if "largest" in line]
    assert len(differences) == 2
    assert max(differences) < 1e-9
