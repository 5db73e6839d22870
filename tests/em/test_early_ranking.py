import jax
import numpy as np
import pytest

import jaxem
from jaxem import tuning
from jaxem.em import multistart
from jaxem.execution.cache import clear_programs
from tests.common import assert_same_fit

MODEL = jaxem.Mixture(jaxem.MultivariateNormal(), 3)


def sample_wide_clusters(rng):
    return rng.normal(rng.normal(0, 0.7, (3, 32))[rng.integers(0, 3, 240)])


def sample_with_constant_columns(rng):
    """Many of its optima are within a few units of the best."""
    y = rng.normal(rng.normal(0, 0.4, (3, 20))[rng.integers(0, 3, 200)])
    return np.c_[np.ones((200, 2)), y[:, 2:]]


@pytest.mark.filterwarnings("ignore::jaxem.FitWarning")
@pytest.mark.parametrize(
    ("sample_data", "start_count"), [(sample_wide_clusters, 20), (sample_with_constant_columns, 200)]
)
def test_runs_on_wide_data_are_pruned_without_changing_the_fit(rng, monkeypatch, sample_data, start_count):
    y = sample_data(rng)
    iteration_counts = []
    record_start = multistart._record_start

    def count_iterations(state, run, *args):
        jax.debug.callback(iteration_counts.append, run.iteration_count)
        return record_start(state, run, *args)

    def fit_and_count():
        clear_programs()
        iteration_counts.clear()
        return jaxem.fit(MODEL, y, n_starts=start_count, progress=False), sum(iteration_counts)

    monkeypatch.setattr(multistart, "_record_start", count_iterations)
    result, iteration_count = fit_and_count()
    monkeypatch.setattr(tuning, "EARLY_RANKING_PENALTY", np.inf)
    expected, unpruned_count = fit_and_count()
    clear_programs()
    assert_same_fit(result, expected)
    assert iteration_count < 0.7 * unpruned_count


def test_traced_search_pauses_like_a_direct_one(rng, x64):
    y = sample_wide_clusters(rng)
    expected = jaxem.fit(MODEL, y, progress=False)
    result = jax.jit(lambda y: jaxem.fit(MODEL, y))(y)
    assert_same_fit(result, expected)
    assert result.n_starts == expected.n_starts
