"""A small component is kept if it gains more than chance would, and ties from rounding or resampling gain nothing."""

import numpy as np
import pytest
from scipy import stats

import jaxem
from jaxem import Data, Mixture, fit, fit_many
from tests.common import NORMAL_MIXTURE, compute_group_log_likelihood, record_fit_warnings


@pytest.mark.parametrize(
    "components",
    [
        pytest.param([(5, 0.5, 7), (3000, 400, 393)], id="narrow_beside_wide"),
        pytest.param([(0, 1, 200), (9, 1, 198), (70, 0.5, 2)], id="pair"),
        pytest.param([(0, 1, 200), (9, 1, 197), (30, 1e-4, 3)], id="narrow_triple"),
    ],
)
def test_small_real_component_is_kept(components):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        groups = [rng.normal(*component) for component in components]
        result = fit(Mixture(jaxem.Normal(), len(groups)), np.concatenate(groups))
        assert result.log_likelihood > compute_group_log_likelihood(groups) - 1e-3


def test_select_finds_small_component(rng):
    y = np.r_[rng.normal(5, 0.5, 6), rng.normal(3000, 400, 24)]
    assert jaxem.select(NORMAL_MIXTURE, y, k=[1, 2]).best_k == 2


def select_component_counts(samples, k):
    by = np.repeat(np.arange(len(samples)), samples.shape[1])
    return record_fit_warnings(jaxem.select, NORMAL_MIXTURE, samples.ravel(), k=k, by=by, progress=False)[0].best_k


def test_chance_clusters_seldom_add_a_component(rng):
    assert np.mean(select_component_counts(rng.normal(size=(300, 60)), [1, 2, 3]) == 1) >= 0.95


def test_rounding_attracts_no_component(rng):
    samples = rng.normal(rng.random((40, 1)) + np.repeat([0, 5], 150)).round()
    assert (select_component_counts(samples, [2, 3]) == 2).all()
    assert fit_many(Mixture(jaxem.Normal(), 3), list(samples), progress=False).params["scale"].min() > 0.1


def test_resampled_rows_attract_no_component(rng):
    y = rng.normal(np.repeat([[0, 0, 0], [2.5, 2.5, 0], [0, 3, 4]], [70, 40, 35], 0))
    resamples = [y[indices] for indices in rng.integers(145, size=(60, 145))]
    fits = fit_many(Mixture(jaxem.MultivariateNormal(), 3), resamples, progress=False)
    distinct_counts = [fits[i].responsibilities(np.unique(rows, axis=0)).sum(0) for i, rows in enumerate(resamples)]
    assert np.min(distinct_counts).round() > 5  # 4 rows in 3 columns are nearly an exact fit


def test_large_counts_of_few_values_are_not_few_rows(rng):
    y = rng.normal(5, np.repeat([2.5, 0.8], 5000)).round().clip(0, 10)
    values, counts = np.unique(y, return_counts=True)
    expected = fit(NORMAL_MIXTURE, y, init={"loc": [5, 5], "scale": [0.8, 2.5]}).params["scale"]
    for data in (y, Data(values, sample_weight=counts), Data(values, sample_weight=counts / counts.sum())):
        assert np.sort(fit(NORMAL_MIXTURE, data).params["scale"]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("zero_count", "other_count"), [(6, 14), (10, 20)])
def test_isolated_point_mass_of_a_small_sample_is_kept(zero_count, other_count):
    y = np.r_[np.zeros(zero_count), stats.norm.ppf((np.arange(other_count) + 0.5) / other_count, 6)]
    with pytest.warns(jaxem.FitWarning, match=f"{zero_count} rows at the value 0"):
        assert fit(NORMAL_MIXTURE, y).params["loc"] == pytest.approx([0, 6])
