"""`Result`: a fit and its methods."""

import os

from jaxem.data.datasets import DatasetsLike, KeysLike
from jaxem.data.frames import TableLike
from jaxem.data.schema import Schema
from jaxem.em.finalization import DifferentiableOutputs, FitRecord
from jaxem.model.mixture import Mixture
from jaxem.model.named_params import nest_params
from jaxem.numerics.arrays import is_tracer
from jaxem.numerics.pytree import pytree
from jaxem.numerics.random import Seed
from jaxem.results import prediction
from jaxem.results.base import ResultBase, convert_status
from jaxem.results.intervals import compute_intervals
from jaxem.results.operations import RowOutput, run_operation
from jaxem.results.sampling import sample_result
from jaxem.results.saving import save_result
from jaxem.results.standard_errors import StandardErrors, estimate_errors, list_reasons
from jaxem.results.summary import build_frame_columns, summarize_batch, summarize_errors, summarize_fit
from jaxem.results.table import NativeFrame, Table, build_frame


@pytree
class Result(ResultBase):
    """A fitted mixture, or a batch of them with leading axes on every attribute. It holds no rows.

    It is returned by `fit`, `fit_many`, `fit_columns` and `load`, and is a JAX pytree. The methods of a grouped result
    match groups by key, and answer in the row order of their input. After `fit_columns` they take an (n, m) matrix,
    and their outputs have the leading axes (n, m) in place of (n,).

    Attributes
    ----------
    model : Mixture
        The model that was fitted.
    weights : array of shape (k,)
        The mixing weights; with `LogisticWeights`, their average over rows.
    params : dict or list
        The parameters of the components, nested as the model is. The component is the first axis.
    membership : dict or None
        The `intercept` (k,) and `coefficients` (k, q) of `LogisticWeights`.
    log_likelihood, objective : float
        The log-likelihood with all constants, and that plus the user's log-priors.
    status : Status
        Why EM terminated. `converged` is true for `Status.CONVERGED`.
    identified, on_boundary : bool
        Whether the data determine the parameters, and whether one of them lies on the boundary of its range.
    n_iter, n_starts, n_starts_at_best : int
        The iterations of the best start, the number of starts, and the number that reached the best objective.
    n_parameters, n_observations, aic, bic, sabic, caic, icl : number
        For comparing models. `n_observations` is the total weight of the rows, or of the subjects. It and the
        criteria are NaN if that total is too small to count them, as when `sample_weight` sums to 1.
    entropy, log_certainty : float
        The summed entropy of the responsibilities, and the summed logarithm of each row's largest one.
    history : dict or None
        With `history=True`: `weights`, `params`, `log_likelihood` and `objective` at each iteration.

    Examples
    --------
    >>> import jaxem
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), [0, 1, 2, 1, 19, 20, 21, 20])
    >>> result.params["rate"].round(2).tolist(), result.status.name
    ([1.0, 20.0], 'CONVERGED')
    """

    def responsibilities(self, data: DatasetsLike, *, by: KeysLike | None = None) -> RowOutput:
        """Return the posterior probability of each component for each row.

        Parameters
        ----------
        data : Data or array-like
            The n rows. For a batch: stacked datasets, a list of them, one for all, or one table with `by`.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.

        Returns
        -------
        array of shape (n, k)
            All 0 for a row that no component allows.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.responsibilities([0, 25]).round(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return run_operation(prediction.RESPONSIBILITIES, self, None, data, by)[1][0]

    def predict(self, data: DatasetsLike, *, by: KeysLike | None = None) -> RowOutput:
        """Return the most probable component of each row.

        Parameters
        ----------
        data : Data or array-like
            The n rows. For a batch: stacked datasets, a list of them, one for all, or one table with `by`.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.

        Returns
        -------
        array of shape (n,)
            -1 for a row that no component allows. After `fit_columns` it has the shape of the matrix, and is a
            `csc_array` if that is sparse.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.predict([0, 25]).tolist()
        [0, 1]
        """
        return run_operation(prediction.PREDICT, self, None, data, by)[1][0]

    def log_prob(self, data: DatasetsLike, *, by: KeysLike | None = None) -> RowOutput:
        """Return the log-density of each row, without its weight.

        Parameters
        ----------
        data : Data or array-like
            The n rows. For a batch: stacked datasets, a list of them, one for all, or one table with `by`.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.

        Returns
        -------
        array of shape (n,)
            The value of a subject is at its first row, with 0 at its other rows.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.log_prob([0]).round(2).tolist()
        [-1.69]
        """
        return run_operation(prediction.LOG_PROB, self, None, data, by)[1][0]

    def predict_mean(self, data: DatasetsLike, *, by: KeysLike | None = None, by_component: bool = False) -> RowOutput:
        """Return the expected `y`, given covariates, trials, exposure and known labels, but never `y` itself.

        Parameters
        ----------
        data : Data or array-like
            The n rows. For a batch: stacked datasets, a list of them, one for all, or one table with `by`.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.
        by_component : bool, default False
            Whether to return the mean of each component, and not that of the mixture.

        Returns
        -------
        array of shape (n,) or (n, d)
            With `by_component`, (n, k) or (n, k, d). For a `Categorical` it is the mean index of the level.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.predict_mean(jaxem.Data(exposure=[1, 2])).round(2).tolist()
        [10.5, 21.0]
        """
        operation = prediction.COMPONENT_MEANS if by_component else prediction.MIXTURE_MEAN
        return run_operation(operation, self, None, data, by)[1][0]

    def sample(
        self,
        n: int,
        *,
        seed: Seed = 0,
        trials: TableLike | None = None,
        exposure: TableLike | None = None,
        x: TableLike | None = None,
        membership_x: TableLike | None = None,
        subject: TableLike | None = None,
    ) -> tuple[RowOutput, RowOutput]:
        """Sample new rows.

        Parameters
        ----------
        n : int
            The number of rows.
        seed : int or JAX key, default 0
            The seed of the random numbers.
        trials, exposure, x, membership_x, subject : array-like, optional
            The fields of the new rows, as in `Data`.

        Returns
        -------
        y : array of shape (n,) or (n, d)
            Columns follow `columns`. Under a trace, text levels stay codes.
        labels : array of shape (n,)
            The component of each row.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> y, labels = result.sample(5)
        >>> y.shape, labels.shape
        ((5,), (5,))
        """
        return sample_result(
            self, n, seed, trials=trials, exposure=exposure, x=x, membership_x=membership_x, subject=subject
        )

    def standard_errors(self, data: DatasetsLike, *, by: KeysLike | None = None) -> StandardErrors:
        """Return standard errors from the observed information; sandwich errors if the data have `survey_weight`.

        Parameters
        ----------
        data : Data or array-like
            The data that the fit was made on.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.

        Returns
        -------
        dict
            Like `params`, with "weights". A fixed value has error 0, and the attribute `reasons` explains each NaN.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.standard_errors(y)["rate"].round(2).tolist()
        [0.5, 2.24]
        """
        errors, cause_flags = estimate_errors(self, data, by)
        return StandardErrors(nest_params(self.layout, errors), cause_flags)

    def intervals(self, data: DatasetsLike, *, level: float = 0.95, by: KeysLike | None = None) -> StandardErrors:
        """Return Wald intervals, which are symmetric on a log or logit scale and so stay in each parameter's range.

        Parameters
        ----------
        data : Data or array-like
            The data that the fit was made on.
        level : float, default 0.95
            The confidence level.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.

        Returns
        -------
        dict
            Like that of `standard_errors`, with the lower and upper bound on a last axis of length 2.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.intervals(y)["rate"].round(1).tolist()
        [[0.4, 2.7], [16.1, 24.9]]
        """
        errors, cause_flags = estimate_errors(self, data, by)
        intervals = compute_intervals(self.layout, self.sites, errors, level)
        return StandardErrors(nest_params(self.layout, intervals), cause_flags)

    def summary(self, data: DatasetsLike | None = None, *, level: float = 0.95) -> Table:
        """Return a table of the estimates; for a batch, of their quantiles over the fits.

        Parameters
        ----------
        data : Data or array-like, optional
            The data that the fit was made on. With it, a single fit's table has standard errors and intervals.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        str
            Aligned text, which a notebook shows as HTML.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.summary(y).splitlines()[0]
        'Mixture(Poisson(), k=2)'
        """
        if self.batch_shape:
            if data is not None:
                raise ValueError(
                    f"summary(data) requires a single fit; got batch_shape={self.batch_shape}; use to_frame(data)"
                )
            return summarize_batch(self)
        if data is None:
            return summarize_fit(self)
        errors, cause_flags = estimate_errors(self, data, None)
        intervals = compute_intervals(self.layout, self.sites, errors, level)
        return summarize_errors(self, errors, intervals, level, list_reasons(cause_flags))

    def to_frame(
        self, data: DatasetsLike | None = None, *, by: KeysLike | None = None, backend: str = "pandas"
    ) -> NativeFrame:
        """Return the estimates as a data frame.

        Parameters
        ----------
        data : Data or array-like, optional
            The data that the fit was made on. With it, each parameter has a column of standard errors.
        by : array-like of shape (n,) or str, optional
            For a grouped result: each row's key, or the name of the key column.
        backend : {"pandas", "polars", "pyarrow"}, default "pandas"
            The library of the frame.

        Returns
        -------
        data frame
            A row for each component of each fit, and a column for each parameter.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.to_frame()["rate"].round(2).tolist()
        [1.0, 20.0]
        """
        errors = None if data is None else estimate_errors(self, data, by).errors
        return build_frame(build_frame_columns(self, errors), backend)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its model to one file, atomically. `jaxem.load` opens it in every later release.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y)
        >>> result.save("counts.jaxem")
        """
        save_result(self, path)

    def __repr__(self) -> str:
        is_concrete = hasattr(self.log_likelihood, "__array__") and not is_tracer(self.log_likelihood)
        return (
            str(self.summary()) if is_concrete else f"Result(k={self.k}, log_likelihood={self.log_likelihood!r}, ...)"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _convert_history(history: DifferentiableOutputs) -> dict[str, object]:
    named = {name: values for name, values in history.named_params._asdict().items() if values is not None}
    return named | {"log_likelihood": history.log_likelihood, "objective": history.objective}


def build_result(model: Mixture, schema: Schema, record: FitRecord) -> Result:
    outputs = record.outputs
    attributes = record._asdict() | outputs._asdict() | outputs.named_params._asdict()
    del attributes["outputs"], attributes["named_params"], attributes["collapse"]
    attributes["history"] = None if record.history is None else _convert_history(record.history)
    return convert_status(Result(model=model, schema=schema, **attributes))
