import jax
import numpy as np
import pytest

import jaxem
from jaxem import Mixture, fit
from jaxem.execution import speculation


def sample_latent_classes(rng):
    probs = rng.uniform(0.2, 0.8, (5, 30))
    return Mixture(jaxem.Bernoulli(), 5), rng.random((4000, 30)) < probs[rng.integers(0, 5, 4000)]


def sample_wide_clusters(rng):
    centers = rng.normal(0, 0.6, (4, 30))
    return Mixture(jaxem.MultivariateNormal(), 4), rng.normal(centers[rng.integers(0, 4, 300)])


@pytest.mark.parametrize("sample_data", [sample_latent_classes, sample_wide_clusters])
def test_fit_does_not_depend_on_thread_count(rng, monkeypatch, sample_data):
    model, y = sample_data(rng)
    monkeypatch.setattr(speculation, "get_cpu_count", lambda: 1)
    expected = fit(model, y, progress=False)
    offsets = []
    fork_checkpoint = speculation._fork_checkpoint

    def record_offset(checkpoint, offset):
        offsets.append(offset)
        return fork_checkpoint(checkpoint, offset)

    monkeypatch.setattr(speculation, "_fork_checkpoint", record_offset)
    monkeypatch.setattr(speculation, "get_cpu_count", lambda: 3)
    jax.tree.map(np.testing.assert_array_equal, fit(model, y, progress=False), expected)
    assert max(offsets) > 3
    assert offsets.count(0) > 2  # forks were discarded
