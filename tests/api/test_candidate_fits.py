"""The candidates of `select` share a padded program, and start from each other's fits."""

import functools
import itertools
import json
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import special, stats

import jaxem
from jaxem import Data, Mixture, MultivariateNormal, Shared, select, tuning
from jaxem.families.eigen_structure import MCLUST_NAMES
from tests.common import assert_same_fit, load_table, record_fit_warnings
from tests.reference import REFERENCE_CASES, REFERENCE_DIRECTORY, SKIP_REASON

GAUSSIAN_MIXTURE = Mixture(MultivariateNormal())
FAITHFUL = load_table("faithful").to_numpy()
_RNG = np.random.default_rng(3)
X = _RNG.normal(size=150)
IS_SECOND = _RNG.logistic(X) > 0
ITEMS = _RNG.random((150, 5)) < np.where(IS_SECOND, 0.85, 0.2)[:, None]
PADDED_CASES = {
    "prior and equal weights": (
        Mixture(jaxem.Poisson(rate=dist.Gamma(2.0, 0.3)), weights=Shared()),
        _RNG.poisson(np.where(IS_SECOND, 12, 2)),
    ),
    "logistic weights": (Mixture(jaxem.Bernoulli(), weights=jaxem.LogisticWeights()), Data(ITEMS, membership_x=X)),
    "shared coefficients": (
        Mixture(jaxem.Regression(jaxem.Normal(scale=Shared()), coefficients=Shared())),
        Data(_RNG.normal(5 * IS_SECOND + 2 * X), x=X),
    ),
}


@functools.cache
def select_structure(file_name):
    table = load_table("faithful") if file_name == "faithful.csv" else pd.read_csv(REFERENCE_DIRECTORY / file_name)
    y = table.select_dtypes("number").to_numpy()
    return record_fit_warnings(select, GAUSSIAN_MIXTURE, y, k=range(1, 10), covariance_type="all")[0]


def compute_log_likelihood(y, weights, locs, covariances):
    log_probs = [stats.multivariate_normal(*params).logpdf(y) for params in zip(locs, covariances, strict=True)]
    return special.logsumexp(log_probs, 0, weights[:, None]).sum()


@pytest.mark.parametrize("name", PADDED_CASES)
def test_spare_components_do_not_change_fit(name):
    model, data = PADDED_CASES[name]
    actual = record_fit_warnings(select, model, data, k=[1, 2, 4])[0].results[2]
    expected = jaxem.fit(model.with_k(2), data)
    assert_same_fit(actual, expected, rtol=1e-5)
    for field in ("objective", "entropy", "bic", "n_parameters", "status", "identified", "on_boundary"):
        assert_allclose(getattr(actual, field), getattr(expected, field), rtol=1e-5, err_msg=field)
    assert repr(actual.model) == repr(expected.model)


def test_starts_pass_between_padded_sizes(monkeypatch):
    y = np.random.default_rng(0).poisson(np.repeat([2, 15, 50], 40))
    expected = select(Mixture(jaxem.Poisson()), y, k=range(1, 5))
    monkeypatch.setattr(tuning, "COMPILATION_WORK", 0)
    actual = select(Mixture(jaxem.Poisson()), y, k=range(1, 5))
    for k in range(1, 4):
        assert_same_fit(actual.results[k], expected.results[k], rtol=1e-5)


def test_reported_parameters_give_reported_likelihood():
    selection = select_structure("faithful.csv")
    assert list(selection.results) == list(itertools.product(MCLUST_NAMES, range(1, 10)))
    for (name, k), result in selection.results.items():
        assert result.params["covariance"].shape == (k, 2, 2)
        assert repr(result.model) == repr(Mixture(MultivariateNormal(name), k))
        if result.converged:
            expected = compute_log_likelihood(
                FAITHFUL, result.weights, result.params["loc"], result.params["covariance"]
            )
            assert result.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_larger_model_is_no_worse_than_nested_one():
    results = {key: result for key, result in select_structure("faithful.csv").results.items() if result.converged}
    assert len(results) > 100
    for (inner_name, inner_k), (outer_name, outer_k) in itertools.product(results, repeat=2):
        is_within = all(
            "IEV".index(inner) <= "IEV".index(outer) for inner, outer in zip(inner_name, outer_name, strict=True)
        )
        if is_within and inner_k <= outer_k:
            assert results[outer_name, outer_k].log_likelihood > results[inner_name, inner_k].log_likelihood - 1e-3


def test_scikit_learn_names_keep_their_shapes():
    shapes = {"full": (2, 2, 2), "tied": (2, 2), "diag": (2, 2), "spherical": (2,)}
    expanders = {"full": np.array, "tied": lambda matrix: [matrix] * 2, "diag": np.array, "spherical": np.array}
    selection = record_fit_warnings(select, GAUSSIAN_MIXTURE, FAITHFUL, k=[2, 9], covariance_type=list(shapes))[0]
    for name, equivalent_name in zip(shapes, ("VVV", "EEE", "VVI", "VII"), strict=True):
        result = selection.results[name, 2]
        covariance = result.params["covariance"]
        assert covariance.shape == shapes[name]
        expected = compute_log_likelihood(FAITHFUL, result.weights, result.params["loc"], expanders[name](covariance))
        assert result.log_likelihood == pytest.approx(expected, abs=1e-6)
        assert result.bic == pytest.approx(select_structure("faithful.csv").results[equivalent_name, 2].bic, abs=1e-3)


@pytest.mark.skipif(not REFERENCE_CASES, reason=SKIP_REASON)
def test_structures_reach_references():
    references = json.loads((REFERENCE_DIRECTORY / "extended.json").read_text())
    cases = references["covariance_structures"]
    results = [select_structure(case["file"]).results[case["model"], case["k"]] for case in cases]
    assert [result.n_parameters for result in results] == [case["n_parameters"] for case in cases]
    gaps = np.array([case["polished_log_likelihood"] for case in cases]) - [fit.log_likelihood for fit in results]
    assert np.mean((gaps < 0.01) & [result.converged for result in results]) >= 0.95
    for case in references["mclust_selection"]:
        best = select_structure(case["file"]).best
        assert best.bic <= case["bic"] + 1e-3
        assert best.weights.min() * best.n_observations > 30  # mclust's smallest components have 45 and 50 rows


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Mixture(jaxem.Normal()), {"covariance_type": "all"}, "needs a MultivariateNormal"),
        ([GAUSSIAN_MIXTURE], {"covariance_type": "all"}, "needs one model"),
        (GAUSSIAN_MIXTURE, {"covariance_type": ["VVV", "XYZ"]}, "must be one of.*'XYZ'"),
        (GAUSSIAN_MIXTURE, {"covariance_type": []}, "covariance_type is empty"),
        (Mixture(MultivariateNormal(loc=np.zeros((3, 2)))), {"k": [2, 3]}, r"loc has shape \(3, 2\)"),
        (
            Mixture(jaxem.Normal(loc=dist.Normal(np.zeros((3, 2)), 1))),
            {"k": [2, 3]},
            r"prior of loc has shape \(3, 2\)",
        ),
    ],
)
def test_invalid_candidates_raise(model, options, message):
    with pytest.raises(ValueError, match=message):
        select(model, FAITHFUL, **options)


def test_label_beyond_smallest_k_raises():
    with pytest.raises(ValueError, match="a label must be a component index, 0 to 1"):
        select(Mixture(jaxem.Poisson()), Data([1, 2, 9, 20], labels=[0, -1, 1, 2]), k=[2, 3])


def test_sabic_without_penalty_raises():
    with pytest.raises(ValueError, match=r"does not penalize.*n_observations=15"):
        select(Mixture(jaxem.Poisson()), np.arange(15), k=[1, 2], criterion="sabic")


def test_structures_vary_beside_another_family():
    y = np.c_[FAITHFUL[:80], np.random.default_rng(0).normal(size=80)]
    model = Mixture(jaxem.Independent({(0, 1): MultivariateNormal(), 2: jaxem.Normal()}))
    selection = select(model, y, k=[1, 2], covariance_type=["full", "diag"])
    last_column = stats.norm(*stats.norm.fit(y[:, 2])).logpdf(y[:, 2]).sum()
    for name, covariance in {"full": np.cov(y[:, :2].T, bias=True), "diag": y[:, :2].var(0)}.items():
        expected = stats.multivariate_normal(y[:, :2].mean(0), covariance).logpdf(y[:, :2]).sum() + last_column
        assert selection.results[name, 1].log_likelihood == pytest.approx(expected)
    assert selection.best_k == 2
    assert list(selection.best.params) == ["0,1", "2"]
    assert selection.best.log_prob(y).sum() == pytest.approx(selection.best.log_likelihood)


def test_larger_k_is_no_worse_in_any_group():
    y = np.random.default_rng(0).normal(size=(200, 60))
    selection = record_fit_warnings(
        select, Mixture(jaxem.Normal()), y.ravel(), k=range(1, 5), by=np.arange(y.size) // 60
    )[0]
    for inner, outer in itertools.combinations(selection.results.values(), 2):
        assert (outer.log_likelihood > inner.log_likelihood - 1e-3)[inner.converged].all()
    for result in selection.results.values():
        log_probs = stats.norm.logpdf(y[..., None], result.params["loc"][:, None], result.params["scale"][:, None])
        assert_allclose(result.log_likelihood, special.logsumexp(log_probs, 2, result.weights[:, None]).sum(1))


def test_stream_is_read_in_callers_thread():
    y = np.random.default_rng(0).poisson(np.repeat([2, 10], 75))
    threads = set()

    def read_batches():
        threads.add(threading.current_thread())
        yield from (y[:70], y[70:])

    assert select(Mixture(jaxem.Poisson()), jaxem.Stream(read_batches), k=[1, 2]).best_k == 2
    assert threads == {threading.current_thread()}


def test_start_from_richer_structure_is_projected_under_newton_steps():
    model = Mixture(MultivariateNormal(), weights=jaxem.LogisticWeights())
    data = Data(FAITHFUL[:150], membership_x=X)
    covariance = select(model, data, k=2, covariance_type=["EII", "VVV"]).results["EII", 2].params["covariance"]
    assert_allclose(covariance, covariance[0, 0, 0] * np.array([np.eye(2)] * 2), atol=1e-9)
