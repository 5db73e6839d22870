"""Fixed and shared values, priors, lists of families and mixed columns, each against an independent computation."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Mixture, Shared, fit
from tests.common import (
    compute_normal_log_likelihood,
    get_second_component_mask,
    maximize_objective,
    sample_two_normals,
)

Y = sample_two_normals(150)


def compute_log_likelihood(point):
    """`point` holds the first weight, two locations, and one or two scales."""
    return compute_normal_log_likelihood(Y, [point[0], 1 - point[0]], point[1:3], point[3:])


def test_fixed_values_are_kept_and_not_counted(rng):
    y = rng.normal(5, 1, 100)
    result = fit(Mixture(jaxem.Normal(loc=0), 1), y)
    assert result.params["loc"].tolist() == [0]
    assert result.n_parameters == 1
    assert result.params["scale"][0] ** 2 == pytest.approx((y**2).mean())


def test_shared_scale():
    result = fit(Mixture(jaxem.Normal(scale=Shared()), 2), Y)
    point, maximum = maximize_objective(compute_log_likelihood, [0.5, 0, 4, 1])
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-7)
    assert result.n_parameters == 4
    assert_allclose(result.params["scale"], point[3], rtol=1e-5)


def test_priors_give_posterior_mode():
    family = jaxem.Normal(loc=dist.Normal(2.0, 0.5), scale=dist.LogNormal(0.0, 0.25))
    result = fit(Mixture(family, 2, weights=dist.Dirichlet(np.full(2, 30.0))), Y)

    def compute_objective(point):
        log_prior = (
            stats.norm(2, 0.5).logpdf(point[1:3]).sum()
            + stats.lognorm(0.25).logpdf(point[3:]).sum()
            + stats.beta(30, 30).logpdf(point[0])
        )
        return compute_log_likelihood(point) + log_prior

    point, maximum = maximize_objective(compute_objective, [0.5, 0, 4, 1, 1])
    assert result.objective == pytest.approx(maximum, abs=1e-5)
    assert_allclose(result.params["loc"], point[1:3], atol=1e-5)
    assert result.log_likelihood == pytest.approx(compute_normal_log_likelihood(Y, result.weights, **result.params))
    assert jaxem.cross_check(result, Y).verdict == "agree"


def test_zero_inflation(rng):
    y = rng.poisson(2.5, 400) * (np.arange(400) % 10 > 2)
    result = fit(Mixture([jaxem.Poisson(rate=0.0), jaxem.Poisson()]), y)

    def compute_objective(point):
        return np.log(point[0] * (y == 0) + (1 - point[0]) * stats.poisson.pmf(y, point[1])).sum()

    point, maximum = maximize_objective(compute_objective, [0.3, 2])
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-7)
    assert result.n_parameters == 2
    assert result.params[0]["rate"] == 0
    assert result.params[1]["rate"] == pytest.approx(point[1], rel=1e-5)
    errors = result.standard_errors(y)
    assert errors[0]["rate"] == 0
    assert 0.05 < errors[1]["rate"] < 0.2
    check = jaxem.cross_check(result, y)
    assert check.verdict == "agree"
    assert set(check.samples) == {"weights", "1.rate"}


def test_fixed_noise_component(rng):
    y = np.r_[rng.normal(3, 0.5, 120), np.linspace(-9, 9, 30)]
    result = fit(Mixture([jaxem.Normal(), jaxem.Custom(dist.Uniform, low=-10, high=10)]), y)

    def compute_objective(point):
        return np.log(point[0] * stats.norm.pdf(y, *point[1:]) + (1 - point[0]) / 20).sum()

    _, maximum = maximize_objective(compute_objective, [0.8, 3, 1])
    assert result.identified
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-7)


def test_mixed_columns_with_missing_values(rng):
    is_second = get_second_component_mask(150)
    frame = pd.DataFrame(
        {
            "age": np.where(np.arange(150) % 11, Y, np.nan),
            "plan": np.where(rng.random(150) < 0.3 + 0.4 * is_second, "gold", rng.choice(["basic", "free"], 150)),
            "member": np.where(rng.random(150) < 0.2 + 0.6 * is_second, "yes", "no"),
            "unused": "text",
        }
    )
    frame.loc[::13, "plan"] = None
    result = fit(Mixture(jaxem.Independent({"age": jaxem.Normal(), ("plan", "member"): jaxem.Categorical()}), 2), frame)
    assert result.levels == {"plan": ["basic", "free", "gold"], "member": ["no", "yes"]}
    assert result.n_parameters == 11

    log_probs = np.nan_to_num(stats.norm.logpdf(frame[["age"]], **result.params["age"]))
    for j, column in enumerate(("plan", "member")):
        codes = pd.Categorical(frame[column]).codes
        level_probs = result.params["plan,member"]["probs"][:, j, codes].T
        log_probs += np.where(codes[:, None] < 0, 0, np.log(level_probs + 1e-300))
    assert result.log_likelihood == pytest.approx(special.logsumexp(log_probs, 1, result.weights).sum())

    check = jaxem.cross_check(result, frame)
    assert check.verdict == "agree"
    assert check.samples["age.loc"].shape == (4, 1000, 2)
    assert set(result.sample(200)[0][:, 1]) == {"basic", "free", "gold"}
