"""The parts of `GaussianMixture` that scikit-learn's class performs, since programs depend on their exact output."""

import functools
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from jaxem.numerics.arrays import HostArray, Shape
from jaxem.sklearn.base import RandomStateLike

MIN_FIT_ROWS = 2
_START_PARAMETERS = ("n_components", "covariance_type", "weights_init", "means_init", "precisions_init")


def validate_start(estimator: GaussianMixture, data_shape: Shape) -> None:
    """Raise scikit-learn's error if `n_components`, `covariance_type` or an initial value does not suit the shape."""
    row_count, column_count = data_shape
    arguments = {name: getattr(estimator, name) for name in _START_PARAMETERS}
    validator = GaussianMixture(**arguments, max_iter=0, init_params="random", random_state=0)
    validator.covariances_ = None  # with max_iter=0 and precisions_init, its fit reads this without having set it
    validator.fit(np.zeros((min(row_count, max(estimator.n_components, MIN_FIT_ROWS)), column_count)))


@functools.cache
def capture_convergence_warning() -> str:
    """Return the text of scikit-learn's `ConvergenceWarning`, which the warning filters of programs match."""
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as records:
        GaussianMixture(max_iter=1, tol=0, init_params="random", random_state=0).fit(np.eye(MIN_FIT_ROWS))
    return " ".join(str(record.message) for record in records if record.category is ConvergenceWarning)


def raise_collapse_error() -> None:
    """Raise scikit-learn's `ValueError` for a variance of 0."""
    GaussianMixture(reg_covar=0, init_params="random", random_state=0).fit(np.zeros((MIN_FIT_ROWS, 1)))


def sample_rows(
    row_count: int,
    covariance_type: str,
    weights: HostArray,
    means: HostArray,
    covariances: HostArray,
    random_state: RandomStateLike,
) -> tuple[HostArray, HostArray]:
    """Return the rows and labels that scikit-learn samples for these parameters and `random_state`."""
    sampler = GaussianMixture(len(weights), covariance_type=covariance_type, random_state=random_state)
    sampler.weights_ = weights / weights.sum(dtype=np.float64)  # NumPy rejects the rounding error of a float32 sum
    sampler.means_ = means
    sampler.covariances_ = covariances
    rows, labels = sampler.sample(row_count)
    return rows, labels
