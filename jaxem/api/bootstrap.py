"""Bootstrap standard errors and intervals."""

import dataclasses
import reprlib
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.api.options import FitOptions, parse_options
from jaxem.api.outcome_table import is_outcome_table
from jaxem.api.refit import validate_likelihood
from jaxem.api.replicates import (
    ReplicateArgs,
    prepare_replicates,
    prepare_simulation,
    resample_rows,
    run_replicates,
    simulate_rows,
    warn_of_failures,
)
from jaxem.data.container import DataLike
from jaxem.data.encoding import EncodedData
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import solve_rows
from jaxem.execution.progress import track_progress
from jaxem.model.alignment import align_labels
from jaxem.model.estimability import mark_inestimable_sites
from jaxem.model.named_params import Sites, from_named_params, nest_params
from jaxem.model.problem import build_problem
from jaxem.model.statistics import compute_sites
from jaxem.numerics.arrays import HostArray, validate_integer
from jaxem.numerics.random import Seed, create_key
from jaxem.results.elements import build_name_columns, get_element, list_elements
from jaxem.results.intervals import validate_level
from jaxem.results.result import Result
from jaxem.results.table import NativeFrame, SummaryMixin, Table, build_frame
from jaxem.status import FitWarning, Status


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(SummaryMixin):
    """The result of `bootstrap`: fits to resampled data, with their components aligned to the original fit.

    Attributes
    ----------
    replicates : dict
        By flat name, with shape (n_replicates, ...). A replicate that did not converge is NaN, and so is a value that
        its rows do not determine. An angle lies within half a turn of its estimate.
    status, identified : array of shape (n_replicates,)
        Of each replicate.
    method, level
        The arguments of `bootstrap`.
    result : Result
        The original fit.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
    >>> replicates = jaxem.bootstrap(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, n_replicates=20)
    >>> replicates.replicates["rate"].shape, replicates.n_failed
    ((20, 2), 0)
    """

    replicates: dict[str, HostArray]
    status: HostArray
    identified: HostArray
    method: str
    level: float
    result: Result

    @property
    def n_failed(self) -> int:
        """The number of replicates that did not converge, which the summaries omit."""
        return int((self.status != Status.CONVERGED).sum())

    def _reduce_converged(self, function: Callable[[HostArray], HostArray]) -> Sites:
        """Apply a reduction that ignores NaN. An element with fewer than 2 values gives NaN."""
        reduced: Sites = {}
        for site, values in self.replicates.items():
            is_defined = (~np.isnan(values)).sum(0) > 1
            scale = np.where(is_defined, 1, np.nan).astype(values.dtype)
            reduced[site] = function(np.where(is_defined, values, 0)) * scale
        return reduced

    def _describe_inestimable(self, min_count: float) -> str:
        """Name the values that more than `min_count` converged replicates lack; or return an empty string."""
        sites = {
            site: np.isnan(values[self.status == Status.CONVERGED]).sum(0) for site, values in self.replicates.items()
        }
        if all(np.all(counts <= min_count) for counts in sites.values()):
            return ""
        counts = {element: get_element(sites, element) for element in list_elements(self.result.layout)}
        names = list(dict.fromkeys(element.name for element, count in counts.items() if count > min_count))
        return (
            f"up to {max(map(int, counts.values()))} of {len(self.status)} replicates have no rows that determine "
            f"{reprlib.repr(names)}, and are omitted from the summaries of those values"
        )

    def _compute_errors(self) -> Sites:
        return self._reduce_converged(lambda values: np.asarray(np.nanstd(values, 0, ddof=1))[()])

    def _compute_interval_bounds(self) -> Sites:
        probabilities = [0.5 - self.level / 2, 0.5 + self.level / 2]
        bounds = self._reduce_converged(lambda values: np.nanquantile(values, probabilities, axis=0))
        return {site: np.moveaxis(np.asarray(values), 0, -1) for site, values in bounds.items()}

    @property
    def standard_errors(self) -> dict[Hashable, Any]:
        """The standard deviations of the replicates, as a dict like `result.params`, with "weights"."""
        return nest_params(self.result.layout, self._compute_errors())

    @property
    def intervals(self) -> dict[Hashable, Any]:
        """Percentile intervals, shaped like `standard_errors` with the two bounds on a last axis."""
        return nest_params(self.result.layout, self._compute_interval_bounds())

    def _build_columns(self) -> dict[str, list[Any]]:
        elements = [element for element in list_elements(self.result.layout) if not element.is_fixed]
        bounds = self._compute_interval_bounds()
        sources = {
            "estimate": (self.result.sites, ()),
            "std_error": (self._compute_errors(), ()),
            "lower": (bounds, (0,)),
            "upper": (bounds, (1,)),
        }
        values = {
            name: [get_element(sites, element, index) for element in elements]
            for name, (sites, index) in sources.items()
        }
        return {**build_name_columns(elements), **values}

    def to_frame(self, *, backend: str = "pandas") -> NativeFrame:
        """Return a row for each free value, with its estimate, standard error and interval.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default "pandas"
            The library of the frame.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> replicates = jaxem.bootstrap(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, n_replicates=20)
        >>> list(replicates.to_frame().columns)
        ['parameter', 'component', 'estimate', 'std_error', 'lower', 'upper']
        """
        return build_frame(self._build_columns(), backend)

    def summary(self) -> Table:
        """Return the table of `to_frame` as text, with notes on failed replicates.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> replicates = jaxem.bootstrap(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, n_replicates=20)
        >>> replicates.summary().splitlines()[0]
        'Bootstrap (rows): 20 replicates, 95% percentile intervals'
        """
        heading = (
            f"Bootstrap ({self.method}): {len(self.status)} replicates, {100 * self.level:g}% percentile intervals"
        )
        is_converged = self.status == Status.CONVERGED
        notes = []
        if self.n_failed:
            statuses, counts = np.unique(self.status[~is_converged], return_counts=True)
            causes = ", ".join(f"{count} {Status(status).name}" for status, count in zip(statuses, counts, strict=True))
            notes.append(f"{self.n_failed} failed and are omitted: {causes}.")
        if unidentified_count := (is_converged & ~self.identified).sum():
            notes.append(f"{unidentified_count} are not identified, and are kept.")
        if inestimable := self._describe_inestimable(0):
            notes.append(f"However, {inestimable}.")
        return Table([heading], self._build_columns(), notes)


def _fit_replicate(
    static_args: tuple[SolverConfig, bool], options: SolverOptions, arguments: ReplicateArgs, rows: EncodedData
) -> tuple[tuple[Sites, Array, Array], None]:
    config, is_parametric = static_args
    fitted, seed = arguments
    key = create_key(seed)
    new_rows = simulate_rows(key, config.schema, fitted, rows) if is_parametric else resample_rows(key, rows)
    record = solve_rows(config, fitted.model, new_rows, options, None)
    # The rows of a table of outcomes have weights only once they are simulated.
    problem, reference = fitted.bind(config.schema, new_rows if is_outcome_table(rows) else rows)
    params = align_labels(problem, reference, from_named_params(problem.layout, record.outputs.named_params))
    is_inestimable = mark_inestimable_sites(
        build_problem(fitted.model, config.schema, new_rows, problem.scalings), params
    )
    sites: Sites = {
        site: jnp.where(is_inestimable[site] & ~record.identified, jnp.nan, values)
        for site, values in compute_sites(problem, params).items()
    }
    return (sites, record.status, record.identified), None


def _unwrap_angles(result: Result, sites: Sites) -> dict[str, HostArray]:
    """Move each angle by whole turns to within half a turn of its estimate."""
    unwrapped = {site: np.asarray(values) for site, values in sites.items()}
    for _, part in result.layout.list_family_slices():
        if period := part.parameter.domain.period:
            turn_count = np.round((unwrapped[part.site] - np.asarray(result.sites[part.site])) / period)
            unwrapped[part.site] = unwrapped[part.site] - period * turn_count
    return unwrapped


def bootstrap(
    result: Result,
    data: DataLike,
    *,
    n_replicates: int = 999,
    method: str = "rows",
    level: float = 0.95,
    seed: Seed = 0,
    n_starts: int | None = None,
    progress: bool = True,
) -> Bootstrap:
    """Refit the model to resampled data, each time with the full search over starts.

    Parameters
    ----------
    result : Result
        One converged fit.
    data : Data or array-like of shape (n,) or (n, d)
        The data that the fit was made on.
    n_replicates : int, default 999
        The number of resamples.
    method : {"rows", "parametric"}, default "rows"
        "rows" samples rows, or subjects, with replacement. "parametric" simulates from the fit, and keeps covariates,
        trials and the pattern of missing values.
    level : float, default 0.95
        The confidence level of the percentile intervals.
    seed : int or JAX key, default 0
        The seed of the resamples and the starts.
    n_starts : int, optional
        As for `fit`.
    progress : bool, default True
        Whether to show a progress bar during long work.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
    >>> replicates = jaxem.bootstrap(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, n_replicates=20)
    >>> replicates.intervals["rate"].shape
    (2, 2)
    """
    if method not in ("rows", "parametric"):
        raise ValueError(f'method must be "rows" or "parametric"; got {method!r}')
    validate_level(level)
    count = validate_integer(n_replicates, "n_replicates", 2)
    is_parametric = method == "parametric"
    with track_progress(progress):
        inputs = prepare_replicates("bootstrap", "result", result, data)
        if is_parametric:
            validate_likelihood(inputs.data, "bootstrap")
            inputs = prepare_simulation(inputs)
        config, options = parse_options(FitOptions(n_starts, seed), result.model, result.schema, inputs.rows.dtype)
        config = config._replace(schema=inputs.anonymous_schema)
        sites, status, identified = run_replicates(
            _fit_replicate, (config, is_parametric), options, inputs, count, seed, progress
        )
    values_by_site = _unwrap_angles(result, sites)
    for values in values_by_site.values():
        values[status != Status.CONVERGED] = np.nan
    replicates = Bootstrap(values_by_site, np.asarray(status), np.asarray(identified), method, level, result)
    warn_of_failures(replicates.n_failed, count)
    if inestimable := replicates._describe_inestimable(tuning.MAX_FAILED_REPLICATE_FRACTION * count):
        warnings.warn(inestimable, FitWarning, stacklevel=2)
    return replicates
