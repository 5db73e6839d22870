"""What both estimators share."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from jaxem.api.fit import FitOutcome, fit_without_warning
from jaxem.api.init_parsing import InitLike
from jaxem.data.container import Data
from jaxem.data.frames import TableLike
from jaxem.data.weights import are_row_weights_too_small, get_row_weights
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import HostArray, validate_integer
from jaxem.results.result import Result
from jaxem.sklearn.results import extract_start
from jaxem.sklearn.warm_start import PreviousFit
from jaxem.status import Status

type RandomStateLike = int | np.random.RandomState | None

_SEED_LIMIT = 2**31  # the largest bound that `RandomState.randint` takes on every platform
_MIN_ACCELERATED_ITERATIONS = 3  # the first to evaluate an extrapolation; a shorter run would only lose its last step


def draw_seed(random_state: RandomStateLike) -> int:
    """Draw a seed from `random_state`, or from NumPy's global generator if it is None."""
    return int(check_random_state(random_state).randint(_SEED_LIMIT))


class _LogProbSum(NamedTuple):
    log_likelihood: float
    total_weight: float
    has_small_weights: bool
    parameter_count: int


class BaseMixtureEstimator(DensityMixin, BaseEstimator):  # type: ignore[misc]  # scikit-learn has no type information
    """Fitting a model, and the methods that need only a `Result`."""

    result_: Result

    def _build_data(
        self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None, *, reset: bool = False
    ) -> Data:
        """Convert the arguments. With `reset`, record the number and the names of the features."""
        raise NotImplementedError

    def _build_result(self) -> Result:
        """Return a result with the parameters in the public attributes, which the user may have assigned."""
        raise NotImplementedError

    def _format_warning(self, message: str) -> str:
        return message

    def _draw_fit_seed(self) -> int:
        return 0 if self.random_state is None else draw_seed(self.random_state)

    def _accept_collapse(self) -> bool:
        """Return whether a fit with a collapsed component counts as converged."""
        return False

    def _run_starts(self, model: Mixture, data: Data, init: InitLike | None, **options: Any) -> FitOutcome:
        """Run `n_init` starts. Unless that is 1, the fit is also at least as likely as that of the default search."""
        start_count = None if self.n_init is None else validate_integer(self.n_init, "n_init", 1)
        if init is not None or start_count is None:
            return fit_without_warning(model, data, init, **options)
        counted = fit_without_warning(model, data, n_starts=start_count, **options)
        if start_count == 1:
            return counted
        searched = fit_without_warning(model, data, **options)
        is_regular = counted.result.status in (Status.CONVERGED, Status.MAX_ITER)  # a collapse inflates the likelihood
        return counted if is_regular and counted.result.objective >= searched.result.objective else searched

    def _fit_model(
        self, model: Mixture, data: Data, init: InitLike | None = None, previous_fit: PreviousFit | None = None
    ) -> None:
        """Set the attributes that both estimators have. `previous_fit` describes the `init` of a warm start."""
        max_iter = validate_integer(self.max_iter, "max_iter", 0)
        run_solver = functools.partial(self._run_starts, model, data, init)
        seed = self._draw_fit_seed()
        if max_iter == 0:  # the solver takes at least one step, and its history holds the start
            start = extract_start(run_solver(seed=seed, tol=0, max_iter=1, history=True).result)
            self._store_fit(start, lower_bound=-np.inf, is_converged=False)
            return
        # With tol=0, the max_iter iterates are those of scikit-learn.
        accelerate = self.tol != 0 and max_iter >= _MIN_ACCELERATED_ITERATIONS
        result, message, has_collapsed = run_solver(seed=seed, tol=self.tol, max_iter=max_iter, accelerate=accelerate)
        lower_bound = float(result.log_likelihood) / float(get_row_weights(data).sum(dtype=float))
        is_stable = previous_fit is not None and previous_fit.is_change_negligible(lower_bound, self.tol)
        is_converged = bool(result.converged) or (has_collapsed and self._accept_collapse()) or is_stable
        if message and not is_converged:
            if result.status == Status.MAX_ITER:  # the solver's message recommends an argument that estimators lack
                message = f"EM did not converge within max_iter={max_iter} iterations at tol={self.tol:.3g}"
            warnings.warn(self._format_warning(message), ConvergenceWarning, stacklevel=3)
        self._store_fit(result, lower_bound, is_converged)

    def _store_fit(self, result: Result, lower_bound: float, is_converged: bool) -> None:
        self.result_ = result
        self.weights_ = np.array(result.weights)
        self.converged_ = is_converged
        self.n_iter_ = int(result.n_iter)
        self.lower_bound_ = lower_bound

    def _sum_log_prob(self, X: TableLike, y: TableLike | None, sample_weight: TableLike | None) -> _LogProbSum:
        result = self._build_result()
        data = self._build_data(X, y, sample_weight)
        log_prob = np.asarray(result.log_prob(data))
        row_weight = get_row_weights(data)
        log_likelihood = float((np.where(row_weight > 0, log_prob, 0) * row_weight).sum())
        has_small_weights = are_row_weights_too_small(data)
        return _LogProbSum(log_likelihood, float(row_weight.sum()), has_small_weights, int(result.n_parameters))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.array_api_support = False
        return tags

    def fit_predict(
        self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> HostArray:
        """Fit the model, and return `predict(X)`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row occurs.

        Returns
        -------
        ndarray of shape (n,)
            The output of `predict`.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> GaussianMixture(2).fit_predict(X).tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
        """
        self.fit(X, y, sample_weight)
        return self.predict(X)

    def predict(self, X: TableLike) -> HostArray:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,)
            -1 for a row that no component allows.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> GaussianMixture(2).fit(X).predict([[0], [25]]).tolist()
        [0, 1]
        """
        return np.asarray(self._build_result().predict(self._build_data(X)))

    def predict_proba(self, X: TableLike, y: TableLike | None = None) -> HostArray:
        """Return the posterior probability of each component for each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.

        Returns
        -------
        ndarray of shape (n, k)
            The responsibilities.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> GaussianMixture(2).fit(X).predict_proba([[0], [25]]).round(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return np.asarray(self._build_result().responsibilities(self._build_data(X, y)))

    def score_samples(self, X: TableLike, y: TableLike | None = None) -> HostArray:
        """Return the log-density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.

        Returns
        -------
        ndarray of shape (n,)
            The log-densities, with all constants.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> GaussianMixture(2).fit(X).score_samples([[1]]).round(2).tolist()
        [-1.27]
        """
        return np.asarray(self._build_result().log_prob(self._build_data(X, y)))

    def score(self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None) -> float:
        """Return the mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row occurs.

        Returns
        -------
        float
            The log-likelihood divided by the total weight. Higher is better.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> round(GaussianMixture(2).fit(X).score(X), 2)
        -1.77
        """
        if sample_weight is None:  # in float32 too, the same rounding as the caller's own mean
            return float(self.score_samples(X, y).mean())
        log_likelihood, total_weight, _, _ = self._sum_log_prob(X, y, sample_weight)
        return log_likelihood / total_weight

    def aic(self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None) -> float:
        """Return Akaike's information criterion on the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row occurs.

        Returns
        -------
        float
            2 n_parameters - 2 log_likelihood. Lower is better. NaN if the total `sample_weight` is too small to count
            the rows, as when it sums to 1.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> round(GaussianMixture(2).fit(X).aic(X))
        38
        """
        log_likelihood, _, has_small_weights, parameter_count = self._sum_log_prob(X, y, sample_weight)
        return np.nan if has_small_weights else -2 * log_likelihood + 2 * parameter_count

    def bic(self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None) -> float:
        """Return the Bayesian information criterion on the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.
        y : array-like of shape (n,), optional
            The response of a `Regression`; otherwise ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row occurs.

        Returns
        -------
        float
            n_parameters log(total weight) - 2 log_likelihood. Lower is better. NaN where `aic` is NaN.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> round(GaussianMixture(2).fit(X).bic(X))
        39
        """
        log_likelihood, total_weight, has_small_weights, parameter_count = self._sum_log_prob(X, y, sample_weight)
        if has_small_weights:
            return np.nan
        return -2 * log_likelihood + parameter_count * float(np.log(total_weight))
