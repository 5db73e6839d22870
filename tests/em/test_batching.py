import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem import Data, Status, fit
from tests.common import (
    BINOMIAL_MIXTURE,
    EQUAL_WEIGHT_MIXTURE,
    NORMAL_MIXTURE,
    TWO_COIN_DATA,
    assert_same_fit,
    sample_two_normals,
)


@pytest.mark.parametrize("schedule", ["sequential", "tiles"])
def test_nested_vmap_equals_loop(x64, rng, schedule):
    heads = rng.binomial(20, np.where(rng.random((2, 5, 30)) < 0.4, 0.2, rng.uniform(0.45, 0.8, (2, 5, 1))))
    fits = jax.jit(jax.vmap(jax.vmap(lambda y: fit(BINOMIAL_MIXTURE, Data(y, trials=20), schedule=schedule))))(heads)
    assert isinstance(fits.weights, jax.Array)
    assert fits.weights.shape == (2, 5, 2)
    for i, j in np.ndindex(2, 5):
        assert_same_fit(fits[i][j], fit(BINOMIAL_MIXTURE, Data(heads[i, j], trials=20)))
    assert (fits.predict(Data(heads, trials=20))[1, 3] == fits[1][3].predict(Data(heads[1, 3], trials=20))).all()


def test_vmap_over_init_keeps_component_order():
    starts = jnp.array([[0.8, 0.4], [0.4, 0.8]])
    fits = jax.vmap(lambda probs: fit(EQUAL_WEIGHT_MIXTURE, TWO_COIN_DATA, init={"probs": probs}))(starts)
    assert_allclose(fits.params["probs"], [[0.796789, 0.519583], [0.519583, 0.796789]], atol=1e-5)


def test_invalid_dataset_does_not_affect_batch():
    datasets = np.stack([sample_two_normals(80, seed=seed) for seed in range(100)])
    corrupted = datasets.copy()
    corrupted[3] = 2.0
    corrupted[7] = np.nan
    corrupted[9, 5] = np.inf
    corrupted_indices = np.array([3, 7, 9])
    fit_batch = jax.jit(jax.vmap(lambda y: fit(NORMAL_MIXTURE, y)))
    expected = fit_batch(datasets)
    actual = fit_batch(corrupted)
    assert actual.status[corrupted_indices].tolist() == [Status.DEGENERATE, Status.INVALID_DATA, Status.INVALID_DATA]
    assert np.isnan(actual.params["loc"][7]).all()
    other_indices = np.delete(np.arange(100), corrupted_indices)
    assert actual.converged[other_indices].all()
    assert (actual.params["loc"][other_indices] == expected.params["loc"][other_indices]).all()
