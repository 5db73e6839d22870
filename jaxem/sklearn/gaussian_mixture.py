"""A replacement for scikit-learn's `GaussianMixture`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture as UpstreamGaussianMixture
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxem import tuning
from jaxem.api.fit import fit_without_warning
from jaxem.api.init_parsing import InitLike
from jaxem.data.container import Data
from jaxem.data.frames import TableLike
from jaxem.families.multivariate_normal import MultivariateNormal
from jaxem.model.mixture import Mixture
from jaxem.model.params import NamedParams
from jaxem.model.schema_inference import infer_schema
from jaxem.numerics.arrays import HostArray, validate_integer
from jaxem.results.result import Result
from jaxem.sklearn import upstream
from jaxem.sklearn.base import BaseMixtureEstimator, RandomStateLike
from jaxem.sklearn.precisions import compute_precisions, invert_precision_factors, invert_precisions
from jaxem.sklearn.results import build_unfitted_result
from jaxem.sklearn.warm_start import describe_previous_fit

_INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")
_FLOAT_DTYPES = [np.float64, np.float32]  # any other dtype is converted to the first


def _convert_to_floats(values: ArrayLike) -> HostArray:
    array = np.asarray(values)
    return array if array.dtype in _FLOAT_DTYPES else array.astype(np.float64)


def _validate_shapes(covariance_type: str, weights: HostArray, means: HostArray, values: HostArray, name: str) -> None:
    """Check that assigned attributes agree. `values` is the attribute `name`, in the shape of the covariances."""
    if means.ndim != 2 or weights.shape != means.shape[:1]:
        raise ValueError(f"weights_ and means_ must have shapes (k,) and (k, d); got {weights.shape} and {means.shape}")
    k, d = means.shape
    expected_shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[covariance_type]
    if values.shape != expected_shape:
        raise ValueError(
            f"{name} must have shape {expected_shape} for covariance_type={covariance_type!r} and means_ of shape "
            f"{means.shape}; got {values.shape}"
        )


class GaussianMixture(BaseMixtureEstimator, UpstreamGaussianMixture):  # type: ignore[misc]
    """scikit-learn's `GaussianMixture` on jaxem's solver. It also takes `sample_weight`, and NaN for missing values.

    Values assigned to `weights_`, `means_`, `covariances_` or `precisions_cholesky_` apply to all methods, also without
    a fit. If both of the last two are assigned, `sample` reads `covariances_` and the other methods read the factors.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, k.
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
        The structure of the covariances.
    tol : float, default 1e-8
        The estimated distance to the fixed point at which EM stops, as in `jaxem.fit`. At the same value it is stricter
        than scikit-learn's test. With 0, EM takes `max_iter` plain steps.
    reg_covar : float, optional
        Added to every variance. By default nothing is added, and a collapsed variance stops at a floor that scales with
        the data. With 0, such a variance raises scikit-learn's `ValueError`.
    max_iter : int, default 5000
        The maximum number of iterations of one start. With 0, `fit` returns the start.
    n_init : int, optional
        The number of starts. By default the search decides; above 1, that search runs too, and the better fit is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default "kmeans"
        It has no effect, since the search combines all types of start.
    weights_init : array-like of shape (k,), optional
        The initial weights.
    means_init : array-like of shape (k, d), optional
        The initial means.
    precisions_init : array-like in the shape of `covariances_`, optional
        The initial inverse covariances.
    random_state : int or numpy.random.RandomState, optional
        The source of the seeds of `fit` and `sample`. With None, `fit` uses seed 0 and is reproducible, and `sample`
        uses NumPy's global generator.
    warm_start : bool, default False
        Whether `fit` continues from the attributes of the previous fit. Such a call also counts as converged if it
        changes `lower_bound_` by less than `tol`.
    verbose, verbose_interval : int
        They have no effect.

    Attributes
    ----------
    weights_ : ndarray of shape (k,)
        The mixing weights.
    means_ : ndarray of shape (k, d)
        The means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (k, d, d) for "full", (d, d) for "tied", (k, d) for "diag" and (k,) for "spherical".
    converged_ : bool
        Whether EM converged.
    n_iter_ : int
        The iterations of the best start.
    lower_bound_ : float
        The mean log-density of the training rows; -inf with `max_iter=0`.
    lower_bounds_ : list of float
        Only the final `lower_bound_`. `jaxem.fit(history=True)` keeps every iteration.
    result_ : Result
        The underlying fit.

    Examples
    --------
    >>> from jaxem.sklearn import GaussianMixture
    >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
    >>> GaussianMixture(2).fit(X).means_.round(2).tolist()
    [[1.0], [20.0]]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = tuning.DEFAULT_TOL,
        reg_covar: float | None = None,
        max_iter: int = tuning.DEFAULT_MAX_ITER,
        n_init: int | None = None,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: RandomStateLike = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def _build_data(
        self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None, *, reset: bool = False
    ) -> Data:
        rows = validate_data(
            self,
            X,
            reset=reset,
            dtype=_FLOAT_DTYPES,
            ensure_all_finite="allow-nan",
            ensure_min_samples=upstream.MIN_FIT_ROWS if reset else 1,
        )
        if not reset:  # float32 rows must not round float64 parameters
            rows = rows.astype(np.result_type(rows, _convert_to_floats(self.means_)), copy=False)
        return Data(rows, sample_weight=None if sample_weight is None else np.asarray(sample_weight))

    def _format_warning(self, message: str) -> str:
        return f"{upstream.capture_convergence_warning()} {message}"

    def _accept_collapse(self) -> bool:
        if self.reg_covar == 0:
            upstream.raise_collapse_error()
        return True

    def _is_assigned(self, name: str) -> bool:
        """Return whether the attribute exists with a value other than the one that `fit` gave it."""
        fitted_value = getattr(self, "_fitted_values", {}).get(name)
        return hasattr(self, name) and (fitted_value is None or not np.array_equal(getattr(self, name), fitted_value))

    def _read_parameters(self, *, prefer_factors: bool) -> tuple[HostArray, HostArray, HostArray]:
        """Return the weights, means and covariances. `prefer_factors` applies if both forms are assigned."""
        check_is_fitted(self, ["weights_", "means_"])
        check_is_fitted(self, ["covariances_", "precisions_cholesky_"], all_or_any=any)
        has_full_matrix = MultivariateNormal(self.covariance_type).has_full_matrix
        source_name = "covariances_"
        if self._is_assigned("precisions_cholesky_") and (prefer_factors or not self._is_assigned("covariances_")):
            source_name = "precisions_cholesky_"
        weights, means, values = (
            _convert_to_floats(getattr(self, name)) for name in ("weights_", "means_", source_name)
        )
        _validate_shapes(self.covariance_type, weights, means, values, source_name)
        covariances = values if source_name == "covariances_" else invert_precision_factors(values, has_full_matrix)
        return weights, means, covariances

    def _build_result(self) -> Result:
        weights, means, covariances = self._read_parameters(prefer_factors=True)
        model = Mixture(MultivariateNormal(self.covariance_type), len(means))
        named_params = NamedParams(weights, {"loc": means, "covariance": covariances})
        return build_unfitted_result(model, infer_schema(model, Data(means)), named_params)

    def _build_init(self, model: Mixture, data: Data, has_full_matrix: bool) -> InitLike | None:
        covariance = None if self.precisions_init is None else invert_precisions(self.precisions_init, has_full_matrix)
        values = {"weights": self.weights_init, "loc": self.means_init, "covariance": covariance}
        init = {name: value for name, value in values.items() if value is not None}
        if init and self.means_init is None:
            default_fit = fit_without_warning(model, data, seed=self._draw_fit_seed()).result
            init["loc"] = default_fit.sites["loc"]
        return init or None

    def fit(self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None) -> Self:
        """Fit the mixture. It warns with `ConvergenceWarning` if EM does not converge.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. NaN marks a missing value.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row occurs.

        Returns
        -------
        GaussianMixture
            This estimator.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> GaussianMixture(2).fit(X).weights_.round(2).tolist()
        [0.5, 0.5]
        """
        if self.init_params not in _INIT_PARAMS:
            raise ValueError(f"init_params must be one of {list(_INIT_PARAMS)}, not {self.init_params!r}")
        family = MultivariateNormal(self.covariance_type, reg_covar=self.reg_covar or 0.0)
        model = Mixture(family, validate_integer(self.n_components, "n_components", 1))
        data = self._build_data(X, sample_weight=sample_weight, reset=True)
        upstream.validate_start(self, data.y.shape)
        if self.warm_start and hasattr(self, "converged_"):
            init = self._build_result()
            lower_bound = getattr(self, "lower_bound_", -np.inf)
            covariances = np.asarray(init.sites["covariance"])
            previous_fit = describe_previous_fit(lower_bound, covariances, family.has_full_matrix, data.y.dtype)
            self._fit_model(model, data, init, previous_fit)
        else:
            self._fit_model(model, data, self._build_init(model, data, family.has_full_matrix))
        params = self.result_.params
        assert isinstance(params, dict)
        self.means_ = np.array(params["loc"])
        self.covariances_ = np.array(params["covariance"])
        self.precisions_, self.precisions_cholesky_ = compute_precisions(self.covariances_, family.has_full_matrix)
        self._fitted_values = {name: getattr(self, name).copy() for name in ("covariances_", "precisions_cholesky_")}
        self.lower_bounds_ = [self.lower_bound_] if self.max_iter else []
        return self

    def sample(self, n_samples: int = 1) -> tuple[HostArray, HostArray]:
        """Sample new rows, sorted by component. They are scikit-learn's for the same parameters and `random_state`.

        Parameters
        ----------
        n_samples : int, default 1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            The rows.
        labels : ndarray of shape (n_samples,)
            The component of each row.

        Examples
        --------
        >>> from jaxem.sklearn import GaussianMixture
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> rows, labels = GaussianMixture(2).fit(X).sample(5)
        >>> rows.shape, labels.shape
        ((5, 1), (5,))
        """
        parameters = self._read_parameters(prefer_factors=False)
        return upstream.sample_rows(n_samples, self.covariance_type, *parameters, self.random_state)
