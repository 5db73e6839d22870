import dataclasses

import arviz
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.diagnostics import split_gelman_rubin
from scipy import stats

from jaxem import Data, Independent, Mixture, Poisson, cross_check, fit, fit_many, limits
from jaxem.api.cross_check.arviz_export import escape_site_names
from jaxem.api.cross_check.chains import PosteriorSampler
from jaxem.api.cross_check.verdict import check_posterior_agreement
from tests.common import (
    BINOMIAL_MIXTURE,
    EQUAL_WEIGHT_MIXTURE,
    NORMAL_MIXTURE,
    POISSON_MIXTURE,
    TWO_COIN_DATA,
    TWO_COIN_HEADS,
    UNACCELERATED_OPTIONS,
    convert_reads,
    fit_ignoring_warnings,
    load_london,
    load_saxony,
    sample_grouped_reads,
)

LONDON_DATA = load_london()
POSITIVE_HEADS = np.random.default_rng(0).binomial(20, 0.5, 15)
EQUAL_MEAN_DATA = np.random.default_rng(0).normal(0, np.repeat([1, 5], 200))


@pytest.mark.parametrize(("model", "data"), [(BINOMIAL_MIXTURE, load_saxony()), (POISSON_MIXTURE, LONDON_DATA)])
def test_cross_check_agrees_at_optimum(model, data):
    check = cross_check(fit(model, data), data)
    assert check.verdict == "agree"
    assert len(check.reasons) == 3
    assert check.better_start is None
    assert "Prior: weights ~ Dirichlet" in repr(check)
    assert len(check.to_frame()) == 4


def test_two_coin_posterior_matches_quadrature():
    check = cross_check(fit(EQUAL_WEIGHT_MIXTURE, TWO_COIN_DATA), TWO_COIN_DATA)
    assert check.verdict == "agree"
    assert list(check.samples) == ["probs"]
    grid = (np.arange(400) + 0.5) / 400
    likelihoods = stats.binom.pmf(TWO_COIN_HEADS, 10, grid[:, None])
    density = (likelihoods[:, None] + likelihoods).prod(2)
    expected = [np.average(ufunc.outer(grid, grid), weights=density) for ufunc in (np.minimum, np.maximum)]
    assert_allclose(check.samples["probs"].mean((0, 1)), expected, atol=0.02)


def test_unconverged_fit_disagrees():
    result = fit_ignoring_warnings(POISSON_MIXTURE, LONDON_DATA, init={"rate": [0.1, 9.0]}, max_iter=1)
    check = cross_check(result, LONDON_DATA)
    assert check.verdict == "disagree"
    assert check.reasons[0].startswith("Stationary: no")


def test_different_data_are_reported():
    different_data = Data(np.arange(10), sample_weight=np.roll(LONDON_DATA.sample_weight, 1))
    assert "data used for the fit" in cross_check(fit(POISSON_MIXTURE, LONDON_DATA), different_data).reasons[0]


def test_perturbed_estimate_disagrees():
    result = fit(POISSON_MIXTURE, LONDON_DATA)
    perturbed = dataclasses.replace(result, params={"rate": result.params["rate"] + 0.002})
    assert cross_check(perturbed, LONDON_DATA).verdict == "disagree"


def test_local_optimum_gets_better_start(rng):
    y = rng.poisson(np.repeat([5, 40, 100], 10))
    local_optimum = fit(POISSON_MIXTURE, y, init={"rate": [22, 100]})
    assert local_optimum.converged
    check = cross_check(local_optimum, y)
    assert check.verdict == "disagree"
    assert check.reasons[0].startswith("Stationary: yes")
    assert fit(POISSON_MIXTURE, y, init=check.better_start).log_likelihood > local_optimum.log_likelihood + 1


def test_optimum_on_boundary_is_sampled():
    data = Data(np.r_[np.zeros(15), POSITIVE_HEADS], trials=20)
    result = fit(BINOMIAL_MIXTURE, data)
    assert result.on_boundary
    check = cross_check(result, data)
    assert check.verdict == "agree"
    assert 0 < check.samples["probs"][..., 0].mean() < 0.01


def test_suboptimal_fixed_point_on_boundary_is_not_stationary():
    data = Data(np.r_[np.zeros(12), 1, 1, 1, POSITIVE_HEADS], trials=20)
    init = {"probs": [0.0, 0.5]}
    result = fit_ignoring_warnings(BINOMIAL_MIXTURE, data, init=init, max_iter=200, **UNACCELERATED_OPTIONS)
    assert cross_check(result, data).reasons[0].startswith("Stationary: no")


def test_unidentified_fit_is_inconclusive_and_survey_weights_raise():
    data = Data(np.arange(30) % 3 == 0, trials=1)
    result = fit(BINOMIAL_MIXTURE, data)
    assert cross_check(result, data).verdict == "inconclusive"
    with pytest.raises(ValueError, match="survey_weight"):
        cross_check(result, Data(data.y, trials=1, survey_weight=2))


@pytest.fixture(scope="module")
def equal_mean_check():
    return cross_check(fit(NORMAL_MIXTURE, EQUAL_MEAN_DATA), EQUAL_MEAN_DATA)


def test_components_with_equal_means_are_aligned(equal_mean_check):
    assert max(split_gelman_rubin(draws).max() for draws in equal_mean_check.samples.values()) < 1.01


def test_arviz_export_has_pointwise_log_likelihood(equal_mean_check):
    tree = equal_mean_check.to_arviz()
    assert len(arviz.summary(tree)) == 6
    draw = {site: draws[2, 7] for site, draws in equal_mean_check.samples.items()}
    expected = np.log(stats.norm.pdf(EQUAL_MEAN_DATA[:, None], draw["loc"], draw["scale"]) @ draw["weights"])
    assert_allclose(tree["log_likelihood"]["y"][2, 7], expected)


def test_diagnostics_equal_arviz_summary(equal_mean_check):
    expected = arviz.summary(equal_mean_check.to_arviz(log_likelihood=False), ci_prob=0.89, round_to="none")
    frame = equal_mean_check.to_frame()
    expected = expected.loc[[f"{row.parameter}[{row.component}]" for row in frame.itertuples()]]
    assert_allclose(frame[["r_hat", "ess", "ess_tail"]], expected[["r_hat", "ess_bulk", "ess_tail"]].astype(float))


def test_slashes_in_column_names_are_escaped_without_collisions():
    sites = ["a/b.loc", "a_b.loc", "a__b.loc", "a/_b.loc", "a_/b.loc", "a//b.loc", "fat %.loc"]
    names = escape_site_names(sites)
    assert len(set(names.values())) == len(sites)
    assert not any("/" in name for name in names.values())
    assert all(names[site] == site for site in sites if "/" not in site)


def test_arviz_export_accepts_slash_in_column_name(rng):
    data = {"km/h": rng.poisson(5, 30), "km_h": rng.poisson(50, 30)}
    model = Mixture(Independent({"km/h": Poisson(), "km_h": Poisson()}), 1)
    check = cross_check(fit(model, data), data, num_samples=10, num_chains=1)
    posterior = check.to_arviz(log_likelihood=False)["posterior"]
    assert_allclose(posterior["km__h.rate"], check.samples["km/h.rate"])
    assert_allclose(posterior["km_h.rate"], check.samples["km_h.rate"])


def test_limits_hold_from_both_sides_and_before_sampling(monkeypatch):
    result = fit(POISSON_MIXTURE, LONDON_DATA)
    monkeypatch.setattr(limits, "MAX_HESSIAN_SIZE", 3)
    check = cross_check(result, LONDON_DATA)
    element_count = check.pointwise_log_likelihood().size
    monkeypatch.setattr(limits, "MAX_POINTWISE_ELEMENTS", element_count)
    check.pointwise_log_likelihood()
    monkeypatch.setattr(limits, "MAX_POINTWISE_ELEMENTS", element_count - 1)
    with pytest.raises(ValueError, match="pointwise log-likelihoods exceed the limit"):
        check.pointwise_log_likelihood()
    monkeypatch.setattr(limits, "MAX_HESSIAN_SIZE", 2)
    monkeypatch.setattr(PosteriorSampler, "sample_fits", lambda *_: pytest.fail("NUTS was started"))
    with pytest.raises(ValueError, match=r"3 parameters .* exceed the limit of 2"):
        cross_check(result, LONDON_DATA)


@pytest.mark.parametrize("field", ["ess", "ess_tail"])
def test_low_effective_sample_size_is_inconclusive(equal_mean_check, field):
    check = equal_mean_check
    posterior = check.posterior._replace(**{field: np.full_like(check.posterior.ess, 50)})
    assert check_posterior_agreement([], check.estimate, check.std_error, posterior, 0).verdict == "inconclusive"


def test_cross_check_of_each_group():
    reads = sample_grouped_reads().query("variant != 'b'")
    data = convert_reads(reads)
    checks = cross_check(fit_many(BINOMIAL_MIXTURE, data, by=reads["variant"]), data, by=reads["variant"])
    assert checks.verdict.tolist() == ["agree", "agree"]
    assert checks.samples["probs"].shape == (2, 4, 1000, 2)
    assert len(checks.to_frame()) == 8
    assert "2 agree" in repr(checks)
