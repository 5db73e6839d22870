"""Behavior that programs written for scikit-learn rely on. `benchmarks.sklearn_conformance` runs its own tests."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import jaxem
from jaxem.sklearn import GaussianMixture, MixtureEstimator
from tests.common import FAITHFUL_LOG_LIKELIHOOD, load_table

X = load_table("faithful").to_numpy()
COUNTS = np.array([[0], [1], [2], [1], [19], [20], [21], [20]])
POISSON_MIXTURE = jaxem.Mixture(jaxem.Poisson(), 2)
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_cholesky_"]
START = {"weights_init": [0.3, 0.7], "means_init": [[4, 70], [3, 60]], "precisions_init": [0.05 * np.eye(2)] * 2}
RTOL = {np.float64: 1e-9, np.float32: 1e-4}

ignore_convergence_warning = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_reference(covariance_type="full", dtype=np.float64, n_components=2):
    estimator = mixture.GaussianMixture(n_components, covariance_type=covariance_type, random_state=0)
    return estimator.fit(X.astype(dtype))


def assign_attributes(estimator, reference, names=ATTRIBUTES):
    for name in names:
        setattr(estimator, name, getattr(reference, name))
    return estimator


def assert_same_predictions(estimator, reference, dtype=np.float64):
    rows = X.astype(dtype)
    assert_array_equal(estimator.predict(rows), reference.predict(rows))
    assert_allclose(estimator.predict_proba(rows), reference.predict_proba(rows), atol=RTOL[dtype], strict=True)
    for method in ("score_samples", "score", "aic", "bic"):
        actual, expected = getattr(estimator, method)(rows), getattr(reference, method)(rows)
        assert_allclose(actual, expected, rtol=RTOL[dtype], err_msg=method, strict=True)


def assert_same_sample(estimator, reference, dtype=np.float64):
    (rows, labels), (expected_rows, expected_labels) = estimator.sample(50), reference.sample(50)
    assert_allclose(rows, expected_rows, rtol=RTOL[dtype], strict=True)
    assert_array_equal(labels, expected_labels, strict=True)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_assigned_attributes_need_no_fit(covariance_type, dtype):
    reference = fit_reference(covariance_type, dtype)
    for names in (ATTRIBUTES, ATTRIBUTES[:3], [*ATTRIBUTES[:2], "precisions_cholesky_"]):
        estimator = GaussianMixture(2, covariance_type=covariance_type, random_state=0)
        assign_attributes(estimator, reference, names)
        assert_same_predictions(estimator, reference, dtype)
        assert_same_sample(estimator, reference, dtype)


@pytest.mark.parametrize("name", ["covariances_", "precisions_cholesky_"])
def test_one_modified_form_of_covariances_applies_to_all_methods(name):
    reference = fit_reference()
    reference.covariances_ *= 4
    reference.precisions_cholesky_ /= 2
    estimator = assign_attributes(GaussianMixture(2, random_state=0, **START).fit(X), reference, ATTRIBUTES[:2])
    fitted_covariances = estimator.result_.params["covariance"].copy()
    getattr(estimator, name)[:] = getattr(reference, name)
    assert_same_predictions(estimator, reference)
    assert_same_sample(estimator, reference)
    assert_array_equal(estimator.result_.params["covariance"], fitted_covariances)


def test_inconsistent_attributes_are_read_as_in_sklearn():
    reference = fit_reference(n_components=3)
    reference.precisions_cholesky_ = np.linalg.cholesky(reference.precisions_ / 3)  # lower triangular
    estimator = assign_attributes(GaussianMixture(2, random_state=0, **START).fit(X), reference)
    assert_same_predictions(estimator, reference)
    assert_same_sample(estimator, reference)


def test_float32_rows_do_not_round_float64_attributes():
    reference = fit_reference()
    rows = X.astype(np.float32)
    actual = assign_attributes(GaussianMixture(2), reference).score_samples(rows)
    assert_allclose(actual, reference.score_samples(rows.astype(np.float64)), rtol=1e-9, strict=True)


def test_incomplete_or_misshapen_attributes_raise():
    estimator = assign_attributes(GaussianMixture(2), fit_reference(), ATTRIBUTES[:2])
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    estimator.covariances_ = np.ones((2, 2))
    with pytest.raises(ValueError, match=r"covariances_ must have shape \(2, 2, 2\)"):
        estimator.predict(X)
    estimator.weights_ = [1]
    with pytest.raises(ValueError, match="weights_ and means_"):
        estimator.sample()


def test_mixture_estimator_reads_assigned_attributes():
    estimator = MixtureEstimator(POISSON_MIXTURE, random_state=0)
    estimator.weights_ = [0.25, 0.75]
    with pytest.raises(NotFittedError):
        estimator.predict(COUNTS)
    estimator.fit(COUNTS)
    estimator.weights_ = [0.25, 0.75]
    estimator.params_["rate"] = [300, 5]
    expected = np.log(stats.poisson.pmf(COUNTS, [300, 5]) @ [0.25, 0.75])
    assert_allclose(estimator.score_samples(COUNTS), expected)
    counts, labels = estimator.sample(50)
    assert_array_equal(counts < 100, labels)


@pytest.mark.parametrize(
    ("estimator", "rows"), [(GaussianMixture(2, **START), X), (MixtureEstimator(POISSON_MIXTURE), COUNTS)]
)
def test_sample_repeats_only_with_integer_random_state(estimator, rows):
    estimator = copy.deepcopy(estimator).fit(rows)
    for random_state, is_repeated in [(None, False), (np.random.RandomState(0), False), (0, True)]:
        estimator.set_params(random_state=random_state)
        assert np.array_equal(estimator.sample(50)[0], estimator.sample(50)[0]) == is_repeated


@ignore_convergence_warning
@pytest.mark.parametrize("dtype", RTOL)
def test_warm_start_loop_follows_sklearn_and_converges(dtype):
    rows = X.astype(dtype)
    estimator = GaussianMixture(2, max_iter=1, warm_start=True, **START)
    reference = mixture.GaussianMixture(2, max_iter=1, warm_start=True, reg_covar=0, **START)
    for _ in range(100):
        assert_allclose(estimator.fit(rows).means_, reference.fit(X).means_, rtol=RTOL[dtype])
        if estimator.converged_:
            break
    assert estimator.converged_
    assert estimator.lower_bound_ * len(X) == pytest.approx(FAITHFUL_LOG_LIKELIHOOD, abs=1e-3)
    with warnings.catch_warnings(action="error"):
        estimator.fit(rows)
    assert not estimator.fit(rows + 1).converged_
    assert not estimator.set_params(tol=0, max_iter=100).fit(rows).fit(rows).converged_


@ignore_convergence_warning
def test_warm_start_loop_converges_on_collinear_columns():
    """The rounding error of the log-likelihood exceeds the default tol."""
    rows = np.column_stack([X[:, 1], 3 * X[:, 1] + 1]) / 7
    start = {"means_init": rows[:2], "precisions_init": [np.eye(2)] * 2}
    estimator = GaussianMixture(2, max_iter=1, warm_start=True, **start)
    assert any(estimator.fit(rows).converged_ for _ in range(100))
    assert_allclose(estimator.means_, GaussianMixture(2, **start).fit(rows).means_, rtol=1e-2)


@ignore_convergence_warning
def test_warm_start_after_max_iter_zero_is_not_converged():
    estimator = GaussianMixture(2, max_iter=0, warm_start=True, **START).fit(X)
    assert not estimator.set_params(max_iter=1).fit(X).converged_


def test_iteration_limit_gives_sklearn_steps_and_warning():
    with pytest.warns(ConvergenceWarning) as expected_records:
        reference = mixture.GaussianMixture(2, max_iter=2, reg_covar=0, **START).fit(X)
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as records:
        estimator = GaussianMixture(2, max_iter=2, **START).fit(X)
    assert [record.filename for record in records] == [__file__]
    assert str(records[0].message).startswith(str(expected_records[0].message))
    assert_allclose(estimator.means_, reference.means_)


def test_max_iter_zero_returns_start():
    estimator = GaussianMixture(2, max_iter=0, **START).fit(X)
    reference = mixture.GaussianMixture(2, max_iter=0, **START)
    reference.covariances_ = None  # its fit reads this attribute, but does not set it from precisions_init
    reference.fit(X)
    for name in ("weights_", "means_", "precisions_", "n_iter_", "converged_", "lower_bound_", "lower_bounds_"):
        assert_allclose(getattr(estimator, name), getattr(reference, name), err_msg=name)
    assert_same_predictions(estimator, reference)
    assert_allclose(estimator.result_.log_likelihood, reference.score(X) * len(X))


@ignore_convergence_warning
def test_mixture_estimator_with_max_iter_zero_returns_start():
    counts = np.array([[0], [1], [2], [3], [5], [6], [7], [8]])
    estimator = MixtureEstimator(POISSON_MIXTURE, max_iter=0, n_init=1).fit(counts)
    assert (estimator.n_iter_, estimator.converged_) == (0, False)
    joint = estimator.weights_ * stats.poisson.pmf(counts, estimator.params_["rate"])
    responsibilities = joint / joint.sum(1, keepdims=True)
    expected_rates = counts[:, 0] @ responsibilities / responsibilities.sum(0)
    assert_allclose(estimator.set_params(max_iter=1).fit(counts).params_["rate"], expected_rates)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_components": len(X) + 1},
        {"weights_init": [0.5, 0.6]},
        {"weights_init": [1.5, -0.5]},
        {"means_init": [[0, 0]]},
        {"precisions_init": np.eye(2)},
        {"precisions_init": np.zeros((2, 2, 2))},
        {"covariance_type": "diag", "precisions_init": -np.ones((2, 2))},
    ],
)
def test_invalid_start_raises_sklearn_error(arguments):
    arguments = {"n_components": 2} | arguments
    with pytest.raises(ValueError) as expected_error:
        mixture.GaussianMixture(**arguments).fit(X)
    with pytest.raises(ValueError) as error:
        GaussianMixture(**arguments).fit(X)
    assert str(error.value) == str(expected_error.value)


def test_estimator_is_sklearn_instance():
    assert isinstance(GaussianMixture(), mixture.GaussianMixture)


@ignore_convergence_warning
@pytest.mark.parametrize("seed", range(5))
def test_n_init_above_one_is_no_worse_than_one_start_or_default(seed):
    rows = np.random.default_rng(seed).normal(size=X.shape)
    one, two, default = (GaussianMixture(2, n_init=count, max_iter=1).fit(rows) for count in (1, 2, None))
    assert one.result_.n_starts == 1
    assert two.lower_bound_ >= max(one.lower_bound_, default.lower_bound_)


def test_invalid_n_init_is_named():
    with pytest.raises(ValueError, match="n_init must be at least 1"):
        GaussianMixture(2, n_init=0).fit(X)


def test_collapse_raises_only_with_reg_covar_of_zero():
    tied = np.repeat(X[:2], len(X) // 2, 0)
    assert GaussianMixture(2).fit(tied).converged_
    with pytest.raises(ValueError, match="increase reg_covar"):
        GaussianMixture(2, reg_covar=0).fit(tied)


def test_exposures_follow_columns_of_fit():
    frame = pd.DataFrame({"a": [1, 3], "b": [30, 50], "a_time": 1.0, "b_time": 10.0})
    estimator = MixtureEstimator(POISSON_MIXTURE.with_k(1), exposure=["a_time", "b_time"]).fit(frame)
    expected = stats.poisson.logpmf(frame[["a", "b"]], [2, 40]).sum(1)
    assert_allclose(estimator.score_samples(frame[["b_time", "b", "a", "a_time"]]), expected)
