"""Any `Mixture` as an estimator."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxem import tuning
from jaxem.data.adapters import NamedColumns, read_columns
from jaxem.data.container import Data
from jaxem.data.frames import TableLike
from jaxem.model.anonymization import validate_named_shapes
from jaxem.model.mixture import Mixture, validate_model
from jaxem.numerics.arrays import HostArray, validate_integer
from jaxem.numerics.pytree import replace
from jaxem.results.result import Result
from jaxem.sklearn.base import BaseMixtureEstimator, RandomStateLike, draw_seed

type ColumnNames = str | Iterable[Hashable]


def _split_fields(
    X: TableLike, names_by_field: Mapping[str, list[Any]], kept_field: str | None
) -> tuple[TableLike, dict[str, TableLike]]:
    """Return `X` without the named columns, and each field's columns. Those of `kept_field` also stay in `X`."""
    table = read_columns(X, "X")
    available = {} if table is None else table.columns
    absent_names = [name for names in names_by_field.values() for name in names if name not in available]
    if table is None or absent_names:
        raise ValueError(f"X must be a data frame with the columns {absent_names}")
    fields: dict[str, TableLike] = {
        field: {name: available[name] for name in names} for field, names in names_by_field.items()
    }
    dropped_names = [name for field, names in names_by_field.items() if field != kept_field for name in names]
    return table._replace(columns={name: available[name] for name in available if name not in dropped_names}), fields


def _convert_params(params: Any) -> Any:
    """Convert the values in nested `params` to arrays. A list of dicts is nesting; any other list is a value."""
    if isinstance(params, Mapping):
        return {name: _convert_params(value) for name, value in params.items()}
    if isinstance(params, list) and any(isinstance(entry, Mapping) for entry in params):
        return [_convert_params(entry) for entry in params]
    return np.asarray(params)


class MixtureEstimator(BaseMixtureEstimator):
    """Any `Mixture` as an estimator. `X` holds the observations or, for a `Regression`, the covariates of `y`.

    Parameters
    ----------
    model : Mixture
        The model to fit.
    n_components : int, optional
        Replaces the model's k, for searches over it.
    trials, exposure : number or str, optional
        One value for all rows, or the name of a column of a frame `X`.
    membership_x : list of str, optional
        The names of the columns of `X` that `LogisticWeights` reads.
    n_init : int, optional
        The number of starts. By default the search decides; above 1, that search runs too, and the better fit is kept.
    tol : float, default 1e-8
        The estimated distance to the fixed point at which EM stops, as in `jaxem.fit`.
    max_iter : int, default 5000
        The maximum number of iterations of one start. With 0, `fit` returns the start.
    random_state : int or numpy.random.RandomState, optional
        The source of the seeds of `fit` and `sample`. With None, `fit` uses seed 0 and is reproducible, and `sample`
        uses NumPy's global generator.

    Attributes
    ----------
    weights_ : ndarray of shape (k,)
        The mixing weights.
    params_ : dict or list
        The parameters of the components, as in `Result.params`. Values assigned to it or to `weights_` after `fit`
        apply to all methods.
    converged_ : bool
        Whether EM converged.
    n_iter_ : int
        The iterations of the best start.
    lower_bound_ : float
        The mean log-density of the training rows; -inf with `max_iter=0`.
    result_ : Result
        The underlying fit.

    Examples
    --------
    >>> import jaxem
    >>> from jaxem.sklearn import MixtureEstimator
    >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
    >>> estimator = MixtureEstimator(jaxem.Mixture(jaxem.Poisson(), k=2))
    >>> estimator.fit(X).params_["rate"].round(2).tolist()
    [1.0, 20.0]
    """

    def __init__(
        self,
        model: Mixture,
        *,
        n_components: int | None = None,
        trials: float | ColumnNames | None = None,
        exposure: float | ColumnNames | None = None,
        membership_x: list[Hashable] | None = None,
        n_init: int | None = None,
        tol: float = tuning.DEFAULT_TOL,
        max_iter: int = tuning.DEFAULT_MAX_ITER,
        random_state: RandomStateLike = None,
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.trials = trials
        self.exposure = exposure
        self.membership_x = membership_x
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def _is_regression(self) -> bool:
        return "x" in self.model.required_fields

    def _read_fields(self, X: TableLike) -> tuple[TableLike, dict[str, TableLike]]:
        """Return the rest of `X`, and the fields of `Data` that the constructor's arguments give."""
        arguments = {"trials": self.trials, "exposure": self.exposure, "membership_x": self.membership_x}
        constants: dict[str, TableLike] = {}
        names_by_field: dict[str, list[Hashable]] = {}
        for field, value in arguments.items():
            if isinstance(value, Iterable):
                names_by_field[field] = [value] if isinstance(value, str) else list(value)
            elif value is not None:
                constants[field] = value
        if not names_by_field:
            return X, constants
        # A covariate may determine both a component's mean and its weight.
        X, columns = _split_fields(X, names_by_field, kept_field="membership_x" if self._is_regression else None)
        return X, constants | columns

    def _build_data(
        self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None, *, reset: bool = False
    ) -> Data:
        if reset:  # after the fit, the result matches columns by name
            validate_data(self, X, skip_check_array=True)
        X, fields = self._read_fields(X)
        if self._is_regression:
            return Data(y, x=X, sample_weight=sample_weight, **fields)
        if isinstance(X, NamedColumns):  # a list of `trials` or `exposure` follows the order of X in the fit
            if reset:
                self._column_indices = {name: index for index, name in enumerate(X.columns)}
            names = sorted(X.columns, key=lambda name: self._column_indices.get(name, len(self._column_indices)))
            X = X._replace(columns={name: X.columns[name] for name in names})
        return Data(X, sample_weight=sample_weight, **fields)

    def _build_result(self) -> Result:
        check_is_fitted(self, "result_")  # only a fit determines the columns and levels
        result = replace(self.result_, weights=np.asarray(self.weights_), params=_convert_params(self.params_))
        validate_named_shapes(result.model, result.schema, result.named_params, allows_omissions=False)
        return result

    def fit(self, X: TableLike, y: TableLike | None = None, sample_weight: TableLike | None = None) -> Self:
        """Fit the model. It warns with `ConvergenceWarning` if EM does not converge.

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
        MixtureEstimator
            This estimator.

        Examples
        --------
        >>> import jaxem
        >>> from jaxem.sklearn import MixtureEstimator
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> estimator = MixtureEstimator(jaxem.Mixture(jaxem.Poisson(), k=2))
        >>> estimator.fit(X).weights_.round(2).tolist()
        [0.5, 0.5]
        """
        validate_model(self.model, needs_k=self.n_components is None)
        model = self.model if self.n_components is None else self.model.with_k(self.n_components)
        self._fit_model(model, self._build_data(X, y, sample_weight, reset=True))
        self.params_ = copy.deepcopy(self.result_.params)
        return self

    def predict(self, X: TableLike) -> HostArray:
        """Return the most probable component of each row or, for a `Regression`, the mixture's mean of `y`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows. For a `Regression`, the covariates.

        Returns
        -------
        ndarray of shape (n,)
            Components or means. The means of several responses have a column each.

        Examples
        --------
        >>> import jaxem
        >>> from jaxem.sklearn import MixtureEstimator
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> estimator = MixtureEstimator(jaxem.Mixture(jaxem.Poisson(), k=2))
        >>> estimator.fit(X).predict([[0], [25]]).tolist()
        [0, 1]
        """
        if self._is_regression:
            return np.asarray(self._build_result().predict_mean(self._build_data(X)))
        return super().predict(X)

    def sample(self, n_samples: int = 1, **fields: TableLike) -> tuple[HostArray, HostArray]:
        """Sample new rows.

        Parameters
        ----------
        n_samples : int, default 1
            The number of rows.
        **fields : array-like
            The fields that `Result.sample` needs for the model, such as `trials`, `exposure` or `x`.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, d)
            The rows.
        labels : ndarray of shape (n_samples,)
            The component of each row.

        Examples
        --------
        >>> import jaxem
        >>> from jaxem.sklearn import MixtureEstimator
        >>> X = [[0], [1], [2], [1], [19], [20], [21], [20]]
        >>> estimator = MixtureEstimator(jaxem.Mixture(jaxem.Poisson(), k=2))
        >>> y, labels = estimator.fit(X).sample(5)
        >>> y.shape, labels.shape
        ((5,), (5,))
        """
        result = self._build_result()
        row_count = validate_integer(n_samples, "n_samples", 1)
        y, labels = result.sample(row_count, seed=draw_seed(self.random_state), **fields)
        return np.asarray(y), np.asarray(labels)
