import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxem
from jaxem.sklearn import GaussianMixture, MixtureEstimator
from tests.common import BINOMIAL_MIXTURE, FAITHFUL_LOG_LIKELIHOOD, load_table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = load_table("faithful").to_numpy()
PRECISIONS = {"full": np.stack([np.eye(2)] * 2), "tied": np.eye(2), "diag": np.ones((2, 2)), "spherical": np.ones(2)}


def test_estimator_passes_sklearn_checks():
    results = check_estimator(GaussianMixture(), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.parametrize("covariance_type", PRECISIONS)
def test_same_start_gives_sklearn_fit(covariance_type):
    options = {
        "covariance_type": covariance_type,
        "reg_covar": 0,
        "weights_init": [0.5, 0.5],
        "means_init": [[4, 70], [3, 60]],
        "precisions_init": 0.05 * PRECISIONS[covariance_type],
    }
    for termination in ({"tol": 0, "max_iter": 3}, {"tol": 1e-14, "max_iter": 500}):
        actual = GaussianMixture(2, **options, **termination).fit(X)
        reference = mixture.GaussianMixture(2, **options, **termination).fit(X)
        for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
            assert_allclose(getattr(actual, name), getattr(reference, name), rtol=1e-6, err_msg=name)
    for method in ("bic", "aic", "score"):
        assert_allclose(getattr(actual, method)(X), getattr(reference, method)(X), err_msg=method)
    assert actual.get_params().keys() == reference.get_params().keys()


def test_pipeline_grid_search_and_pickle():
    assert GaussianMixture(2).fit(X).score(X) * len(X) == pytest.approx(FAITHFUL_LOG_LIKELIHOOD)
    pipeline = make_pipeline(StandardScaler(), GaussianMixture())
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=3).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


def test_mixture_estimator_reads_fields_from_columns(rng):
    frame = pd.DataFrame({"depth": rng.integers(20, 40, 30)})
    frame["alt"] = rng.binomial(frame["depth"], np.tile([0.1, 0.7], 15))
    search = GridSearchCV(MixtureEstimator(BINOMIAL_MIXTURE, trials="depth"), {"n_components": [1, 2]}, cv=2).fit(frame)
    assert pickle.loads(pickle.dumps(search.best_estimator_)).predict(frame).tolist() == [0, 1] * 15


def test_mixture_estimator_fits_regression():
    estimator = clone(MixtureEstimator(jaxem.Mixture(jaxem.Regression(jaxem.Normal()), 1))).fit(X[:, :1], X[:, 1])
    assert_allclose(estimator.predict(X[:, :1]), np.polyval(np.polyfit(*X.T, 1), X[:, 0]))


def test_collapsed_fit_is_converged():
    X = np.array([[3, 1], [3, 2], [3, 3], [20, 1], [20, 2], [20, 3]])
    with warnings.catch_warnings(action="error"):
        estimator = GaussianMixture(2).fit(X)
    assert estimator.converged_
    assert estimator.result_.status == jaxem.Status.DEGENERATE
    assert_allclose(estimator.means_, [[3, 2], [20, 2]])


@pytest.mark.parametrize(("covariance_type", "reg_covar"), [("full", 1e-2), ("diag", None)])
def test_digits_give_a_density_like_the_peer(rng, covariance_type, reg_covar):
    """Some pixels are constant. Without `reg_covar`, neither density is meant for new rows."""
    X, digit = load_digits(return_X_y=True)
    train, test = np.split(rng.permutation(X[digit < 4, :32]), [500])
    scored = test if reg_covar else train
    peers = [
        mixture.GaussianMixture(4, covariance_type=covariance_type, reg_covar=reg_covar or 1e-6, random_state=seed)
        for seed in range(5)
    ]
    expected = np.median([peer.fit(train).score(scored) for peer in peers])
    estimator = GaussianMixture(4, covariance_type=covariance_type, reg_covar=reg_covar).fit(train)
    assert estimator.converged_
    assert estimator.score(scored) > expected - 0.03 * abs(expected)
