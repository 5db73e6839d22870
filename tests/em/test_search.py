import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import (
    BINOMIAL_MIXTURE,
    NORMAL_MIXTURE,
    compute_group_log_likelihood,
    fit_ignoring_warnings,
    sample_two_normals,
)
from tests.recovery_scenarios import SCENARIOS, score_case


def test_component_of_one_row_is_found(rng):
    heads = np.r_[rng.binomial(1000, 0.01, 30), 60]
    result = fit(BINOMIAL_MIXTURE, Data(heads, trials=1000))
    assert result.converged
    assert_allclose([result.weights[1], result.params["probs"][1]], [1 / 31, 0.06], rtol=1e-4)


def test_spurious_clusters_do_not_displace_components():
    datasets = np.stack([sample_two_normals(80, seed=seed) for seed in range(1000, 1100)])
    fits = jax.jit(jax.vmap(lambda y: fit(NORMAL_MIXTURE, y)))(datasets)
    assert fits.weights.min() > 0.2


def test_rare_distant_component_survives_subsampling(rng):
    y = rng.normal(size=2_200_000).astype("f4")
    y[:20] += 30
    result = fit(NORMAL_MIXTURE, y)
    assert result.converged
    assert result.weights[1] * len(y) == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize(
    "components",
    [
        pytest.param([(0, 1, 150), (7, 1, 150), (1e7, 1, 100)], id="distant"),
        pytest.param([(0, 1, 360), (0.7, 0.005, 40)], id="narrow_peak"),
        pytest.param([(0, 1, 500), *((loc, 0.08, 100) for loc in (-1, -0.5, 0, 0.5, 1))], id="claw"),
        pytest.param([(4 - 4 * 0.5**i, 0.35 * 0.5**i, 512 >> i) for i in range(6)], id="geometric_scales"),
    ],
)
def test_default_fit_reaches_generating_components(components):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        groups = [rng.normal(*component) for component in components]
        result = fit(Mixture(jaxem.Normal(), len(groups)), np.concatenate(groups))
        assert result.log_likelihood > compute_group_log_likelihood(groups) - 1e-3


def test_poisson_regressions_with_large_counts(rng):
    labels = np.arange(700) % 5
    x = rng.normal(size=(700, 6))
    rates = np.exp(1 + x @ rng.normal(0, 0.9, (6, 5)))
    y = rng.poisson(rates[np.arange(700), labels])
    true_log_likelihood = special.logsumexp(stats.poisson.logpmf(y[:, None], rates), 1, 1 / 5).sum()
    assert fit(Mixture(jaxem.Regression(jaxem.Poisson()), 5), Data(y, x=x)).log_likelihood > true_log_likelihood


@pytest.mark.parametrize(
    "name", ["student_t_distant_component", "diagonal_narrow_peak", "independent_log_normal_narrow_peak"]
)
def test_recovery_scenario(name):
    for seed in range(5):
        assert score_case(SCENARIOS[name](np.random.default_rng(seed))).shortfall < 0.01


def test_sorted_large_table_with_distant_component(rng):
    y = np.repeat([0.0, 5, 3000], 100_000)[:, None] + rng.normal(size=(300_000, 8))
    assert_allclose(fit(Mixture(jaxem.Normal(), 3), y).params["loc"][:, 0], [0, 5, 3000], atol=0.02)


@pytest.mark.parametrize("sizes", [[20, 180], [20, 40, 60, 80, 100]])
def test_clusters_with_fewer_rows_than_columns(rng, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    y = rng.normal(rng.normal(0, 2, (len(sizes), 32))[labels])
    predicted = fit_ignoring_warnings(Mixture(jaxem.MultivariateNormal(), len(sizes)), y).predict(y)
    assert ((predicted == predicted[:, None]) == (labels == labels[:, None])).all()


def test_lone_outlier_in_many_columns(rng):
    y = rng.normal(size=(200, 32))
    y[0, 3] = 9999
    result = fit_ignoring_warnings(Mixture(jaxem.MultivariateNormal(), 2), y)
    assert_allclose(result.params["loc"][result.weights.argmax()], y[1:].mean(0), atol=1e-9)


def test_many_components_are_found_from_part_of_the_rows(rng):
    centers = 12.0 * np.array(list(np.ndindex(4, 4, 3)))
    labels = rng.integers(0, len(centers), 6000)
    y = centers[labels] + rng.normal(size=(6000, 3))
    model = Mixture(jaxem.Normal(), len(centers))
    result = fit(model, y, progress=False)
    means = np.array([y[labels == label].mean(0) for label in range(len(centers))])
    assert np.linalg.norm(means[:, None] - result.params["loc"], axis=2).min(1).max() < 0.01
    # Each move would improve a run of one iteration, up to 8 k starts.
    assert fit_ignoring_warnings(model, y, max_iter=1, progress=False).n_starts < len(centers) / 2
