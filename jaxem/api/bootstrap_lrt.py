"""The parametric bootstrap likelihood-ratio test (McLachlan 1987)."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.api.fit import fit
from jaxem.api.options import FitOptions, parse_options
from jaxem.api.refit import validate_likelihood, validate_result
from jaxem.api.replicates import (
    ReplicateArgs,
    prepare_replicates,
    prepare_simulation,
    run_replicates,
    simulate_rows,
    warn_of_failures,
)
from jaxem.data.container import Data, DataLike, convert_to_data
from jaxem.data.encoding import EncodedData
from jaxem.data.fields import COVARIATE_FIELDS
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import solve_rows
from jaxem.execution.progress import track_progress
from jaxem.model.anonymization import anonymize_model
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import HostArray, validate_integer
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import replace
from jaxem.numerics.random import Seed, create_key
from jaxem.results.result import Result
from jaxem.results.table import SummaryMixin, Table
from jaxem.status import Status

_ALTERNATIVE_PREFIX = "alternative."  # of the fields that hold its covariates


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioTest(SummaryMixin):
    """The result of `bootstrap_lrt`.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood of the alternative minus twice that of the null.
    replicates : array of shape (n_replicates,)
        The statistic on data simulated from the null; NaN where a fit failed.
    null, alternative : Result
        The two fits to the data.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
    >>> model = jaxem.Mixture(jaxem.Poisson(), k=2)
    >>> test = jaxem.bootstrap_lrt(model.with_k(1), model, y, n_replicates=19)
    >>> test.replicates.shape
    (19,)
    """

    statistic: float
    replicates: HostArray
    null: Result
    alternative: Result

    @property
    def n_failed(self) -> int:
        """The number of replicates in which a fit failed, which `p_value` omits."""
        return int(np.isnan(self.replicates).sum())

    @property
    def p_value(self) -> float:
        """(1 + the replicates that reach `statistic`) / (1 + the replicates)."""
        # Rounding must not decide between equal statistics, such as those of 0.
        exceedance_count = (self.replicates >= self.statistic - tuning.CRITERION_ATOL).sum()
        return float((1 + exceedance_count) / (1 + len(self.replicates) - self.n_failed))

    def summary(self) -> Table:
        """Return a table of the two fits, with the statistic and the p-value.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> model = jaxem.Mixture(jaxem.Poisson(), k=2)
        >>> test = jaxem.bootstrap_lrt(model.with_k(1), model, y, n_replicates=19)
        >>> "p = 0.05" in test.summary()
        True
        """
        heading = f"Bootstrap likelihood-ratio test: statistic {self.statistic:.4g}, p = {self.p_value:.3g}"
        note = f"{len(self.replicates)} replicates; {self.n_failed} failed and are omitted."
        fits = (self.null, self.alternative)
        models = [repr(result.model) for result in fits]
        log_likelihoods = [result.log_likelihood for result in fits]
        return Table(
            [heading], {"": ["null", "alternative"], "model": models, "log-likelihood": log_likelihoods}, [note]
        )


def _drop_unused_covariates(model: Mixture, data: Data) -> Data:
    return replace(data, **dict.fromkeys(set(COVARIATE_FIELDS) - model.required_fields))


def _fit_if_needed(hypothesis: Result | Mixture, data: Data, seed: Seed, n_starts: int | None) -> Result:
    if isinstance(hypothesis, Mixture):
        return fit(hypothesis, _drop_unused_covariates(hypothesis, data), seed=seed, n_starts=n_starts)
    validate_result(hypothesis, "bootstrap_lrt")
    return hypothesis


def _validate_hypotheses(null: Result, alternative: Result) -> None:
    if null.n_parameters >= alternative.n_parameters:
        raise ValueError(
            f"null.n_parameters ({null.n_parameters}) must be less than "
            f"alternative.n_parameters ({alternative.n_parameters})"
        )
    if null.schema.y != alternative.schema.y:
        raise ValueError("null and alternative must have the same columns and levels")


def _get_alternative_rows(rows: EncodedData) -> EncodedData:
    """Replace the covariates of the null, which may be fewer, by those of the alternative."""
    return rows.replace_fields(**{name: rows.fields.get(_ALTERNATIVE_PREFIX + name) for name in COVARIATE_FIELDS})


def _compute_replicate_statistic(
    configs: tuple[SolverConfig, SolverConfig],
    shared_args: tuple[Mixture, SolverOptions],
    arguments: ReplicateArgs,
    rows: EncodedData,
) -> tuple[Array, None]:
    alternative, options = shared_args
    null, seed = arguments
    simulated = simulate_rows(create_key(seed), configs[0].schema, null, rows)
    records = [
        solve_rows(configs[0], null.model, simulated, options, None),
        solve_rows(configs[1], alternative, _get_alternative_rows(simulated), options, None),
    ]
    statuses = jnp.stack([record.status for record in records])
    # A run that is still moving along a ridge at max_iter has nearly its final likelihood.
    is_usable = ((statuses == Status.CONVERGED) | (statuses == Status.MAX_ITER)).all()
    return jnp.where(
        is_usable, 2 * (records[1].outputs.log_likelihood - records[0].outputs.log_likelihood), jnp.nan
    ), None


def _simulate_statistics(
    null: Result, alternative: Result, data: Data, count: int, options: FitOptions, progress: bool
) -> HostArray:
    inputs, alternative_inputs = (
        prepare_replicates(
            "bootstrap_lrt", name, result, _drop_unused_covariates(result.model, data), deduplicate=False
        )
        for name, result in (("null", null), ("alternative", alternative))
    )
    _validate_hypotheses(null, alternative)
    covariates = {
        _ALTERNATIVE_PREFIX + name: values
        for name, values in alternative_inputs.rows.fields.items()
        if name in COVARIATE_FIELDS
    }
    dtype = np.promote_types(inputs.rows.dtype, alternative_inputs.rows.dtype)
    rows = inputs.rows.replace_fields(**covariates)
    rows = rows.map_fields(lambda values: values.astype(dtype) if values.dtype.kind == "f" else values)
    inputs = prepare_simulation(inputs._replace(rows=rows))
    config, solver_options = parse_options(options, null.model, null.schema, rows.dtype)
    alternative_model, alternative_schema = anonymize_model(alternative.model, alternative.schema)
    configs = (config._replace(schema=inputs.anonymous_schema), config._replace(schema=alternative_schema))
    shared_args = (cast_tree(alternative_model, rows.dtype), solver_options)
    return np.asarray(
        run_replicates(_compute_replicate_statistic, configs, shared_args, inputs, count, options.seed, progress)
    )


def bootstrap_lrt(
    null: Result | Mixture,
    alternative: Result | Mixture,
    data: DataLike,
    *,
    n_replicates: int = 999,
    seed: Seed = 0,
    n_starts: int | None = None,
    progress: bool = True,
) -> LikelihoodRatioTest:
    """Test a smaller model against a larger one, by fitting both to data simulated from the smaller.

    Parameters
    ----------
    null, alternative : Mixture or Result
        The two models, or their fits to `data`. The null has fewer parameters.
    data : Data or array-like of shape (n,) or (n, d)
        The rows, with the covariates of both models.
    n_replicates : int, default 999
        The number of simulated datasets.
    seed : int or JAX key, default 0
        The seed of the simulations and the starts.
    n_starts : int, optional
        As for `fit`.
    progress : bool, default True
        Whether to show a progress bar during long work.

    Returns
    -------
    LikelihoodRatioTest

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
    >>> model = jaxem.Mixture(jaxem.Poisson(), k=2)
    >>> test = jaxem.bootstrap_lrt(model.with_k(1), model, y, n_replicates=19)
    >>> test.p_value
    0.05
    """
    data = convert_to_data(data)
    count = validate_integer(n_replicates, "n_replicates", 1)
    validate_likelihood(data, "bootstrap_lrt")
    with track_progress(progress):
        null = _fit_if_needed(null, data, seed, n_starts)
        alternative = _fit_if_needed(alternative, data, seed, n_starts)
        replicates = _simulate_statistics(null, alternative, data, count, FitOptions(n_starts, seed), progress)
    test = LikelihoodRatioTest(
        2 * float(alternative.log_likelihood - null.log_likelihood), replicates, null, alternative
    )
    warn_of_failures(test.n_failed, count)
    return test
