"""`cross_check`."""

__lazy_modules__ = ["jaxem.api.cross_check.chains", "jaxem.api.cross_check.deterministic"]  # they import NumPyro


import numpy as np

from jaxem import limits, tuning
from jaxem.api.cross_check import verdict
from jaxem.api.cross_check.chains import PosteriorDraws, PosteriorSampler
from jaxem.api.cross_check.deterministic import DeterministicChecks, run_deterministic_checks
from jaxem.api.cross_check.report import CrossCheck, CrossChecks
from jaxem.api.refit import prepare_refit, validate_likelihood, validate_result
from jaxem.bayesian.diagnostics import list_diagnostic_failures
from jaxem.data.container import Data
from jaxem.data.datasets import DatasetsLike, KeysLike
from jaxem.data.keys import GroupKeys
from jaxem.execution.context import select_device_context
from jaxem.execution.progress import track_progress, wait_for_result
from jaxem.execution.threads import start_thread
from jaxem.numerics.arrays import validate_integer
from jaxem.numerics.pytree import index_tree
from jaxem.numerics.random import Seed, convert_seed, split_seed
from jaxem.results.base import convert_status
from jaxem.results.elements import ParameterElement, get_element, list_elements
from jaxem.results.result import Result

_MIN_DRAWS = 4  # split R-hat needs two draws in each half of a chain


def _list_free_elements(result: Result) -> list[ParameterElement]:
    """Omit fixed values, and probabilities that are 1 because they have no alternative."""
    layout = result.layout
    constant_sites = {
        part.site for _, part in layout.list_slices() if part.axes[-1:] == ("level",) and part.shape[-1] == 1
    }
    constant_sites |= {"weights"} if result.k == 1 else set()
    only_levels = tuple(f"{name}={levels[0]}]" for name, levels in result.levels.items() if len(levels) == 1)
    return [
        element
        for element in list_elements(layout)
        if not (element.is_fixed or element.site in constant_sites or element.name.endswith(only_levels))
    ]


def _evaluate_deterministic_checks(result: Result, checks: DeterministicChecks) -> list[verdict.CheckOutcome]:
    stationarity = verdict.check_stationarity(result, checks.stationarity)
    return [stationarity, verdict.check_best_mode(result, checks.restart_results), *verdict.check_fit_status(result)]


def _retry_poor_chains(sampler: PosteriorSampler, draws: list[PosteriorDraws], fit_indices: list[int]) -> None:
    """Replace the draws of those fits whose diagnostics fail, with ever more careful settings."""
    for thinning, target_acceptance in tuning.RETRY_SETTINGS[1:]:
        fit_indices = [
            i for i in fit_indices if list_diagnostic_failures(draws[i].summary, draws[i].divergent_fraction)
        ]
        if not fit_indices:
            return
        for index, redrawn in zip(
            fit_indices, sampler.sample_fits(fit_indices, thinning, target_acceptance), strict=True
        ):
            draws[index] = redrawn


def _build_check(
    result: Result, data: Data, elements: list[ParameterElement], checks: DeterministicChecks, draws: PosteriorDraws
) -> CrossCheck:
    names = [
        element.name + ("" if element.component is None else f" of component {element.component}")
        for element in elements
    ]
    estimate, std_error = (
        np.array([get_element(sites, element) for element in elements]) for sites in (result.sites, checks.errors)
    )
    stationarity, best_mode, *status_outcomes = _evaluate_deterministic_checks(result, checks)
    agreement = verdict.check_posterior_agreement(names, estimate, std_error, draws.summary, draws.divergent_fraction)
    outcomes = [stationarity, agreement, best_mode, *status_outcomes]
    return CrossCheck(
        verdict=verdict.combine_verdicts(outcomes),
        reasons=[outcome.reason for outcome in outcomes],
        samples={element.site: draws.sites[element.site] for element in elements},
        priors=checks.priors,
        newton_distance=float(checks.stationarity.newton_distance),
        better_start=convert_status(checks.restart_results) if best_mode.verdict == verdict.DISAGREE else None,
        divergences=draws.divergence_counts,
        elements=elements,
        estimate=estimate,
        std_error=std_error,
        posterior=draws.summary,
        result=result,
        data=data,
    )


def _check_fits(sampler: PosteriorSampler) -> list[CrossCheck]:
    inputs = sampler.inputs
    indices = list(range(inputs.groups.group_count))
    restart_seed = split_seed(sampler.seed, sampler.chain_count + 1)[-1]
    future = start_thread(run_deterministic_checks, inputs, restart_seed)  # the two compile concurrently
    draws = sampler.sample_fits(indices, *tuning.RETRY_SETTINGS[0])
    checks = [index_tree(wait_for_result(future), index) for index in indices]
    results = [inputs.result[index] for index in indices]
    verdicts = map(verdict.combine_verdicts, map(_evaluate_deterministic_checks, results, checks))
    # Better chains could change the verdict only where everything else agrees.
    _retry_poor_chains(sampler, draws, [index for index, answer in enumerate(verdicts) if answer == verdict.AGREE])
    return [_build_check(results[i], inputs.get_group_data(i), sampler.elements, checks[i], draws[i]) for i in indices]


def cross_check(
    result: Result,
    data: DatasetsLike,
    *,
    by: KeysLike | None = None,
    num_samples: int = 1000,
    num_chains: int = 4,
    seed: Seed = 0,
    progress: bool = True,
) -> CrossCheck | CrossChecks:
    """Check a fit against its NumPyro model: whether it is stationary, inside the posterior, and the best mode.

    Chains that mix poorly are run again with smaller steps and thinning, up to 16 transitions for each draw.

    Parameters
    ----------
    result : Result
        One fit, or a batch.
    data : Data or array-like
        The data that the fit was made on. For a batch: stacked datasets, a list of them, or one table with `by`.
    by : array-like of shape (n,) or str, optional
        For a grouped result: each row's key, or the name of the key column.
    num_samples : int, default 1000
        The number of draws in each chain.
    num_chains : int, default 4
        The number of NUTS chains.
    seed : int or JAX key, default 0
        The seed of the chains and the restarts.
    progress : bool, default True
        Whether to show a progress bar during long work.

    Returns
    -------
    CrossCheck or CrossChecks
        The latter for a batch.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
    >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
    >>> check.verdict
    'agree'
    """
    chain_count = validate_integer(num_chains, "num_chains", 1)
    draw_count = validate_integer(num_samples, "num_samples", _MIN_DRAWS)
    validate_result(result, "cross_check")
    advice = "cross-check a model with fewer components or columns"
    limits.check_limit(result.layout.n_parameters, limits.MAX_HESSIAN_SIZE, "parameters in one cross-check", advice)
    inputs = prepare_refit("cross_check", result, data, by, np.dtype(np.float64))
    validate_likelihood(inputs.data, "cross_check")
    elements = _list_free_elements(result)
    if not elements:
        raise ValueError("every parameter of this model is fixed, so there is nothing to check")
    with select_device_context(inputs.rows.y.size * result.k), track_progress(progress):
        checks = _check_fits(PosteriorSampler(inputs, elements, chain_count, draw_count, convert_seed(seed), progress))
    if not result.batch_shape:
        return checks[0]
    return CrossChecks(checks, result.keys or GroupKeys(np.arange(len(checks))), result.batch_shape)
