"""The three questions of a cross-check, each answered with a verdict and a reason."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxem import tuning
from jaxem.api.cross_check.stationarity import Stationarity
from jaxem.bayesian.diagnostics import PosteriorSummary, list_diagnostic_failures
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.results.base import ResultBase, get_status
from jaxem.status import Status

AGREE = "agree"
INCONCLUSIVE = "inconclusive"
DISAGREE = "disagree"
VERDICTS = (AGREE, INCONCLUSIVE, DISAGREE)  # in increasing precedence


class CheckOutcome(NamedTuple):
    verdict: str
    reason: str


def combine_verdicts(outcomes: Iterable[CheckOutcome]) -> str:
    return max((outcome.verdict for outcome in outcomes), key=VERDICTS.index)


def _compute_tolerance(result: ResultBase, atol: float, rtol: tuning.ByDtype) -> float:
    magnitude = abs(float(result.log_likelihood)) + float(result.n_observations)
    return atol + select_by_dtype(result.log_likelihood, rtol) * magnitude


def check_fit_status(result: ResultBase) -> list[CheckOutcome]:
    """Return an inconclusive outcome if the fit is not a converged, identified one."""
    status = get_status(result)
    if status != Status.CONVERGED:
        return [CheckOutcome(INCONCLUSIVE, f"The fit's status is {status.name}: {status.advice}.")]
    if not result.identified:
        return [
            CheckOutcome(INCONCLUSIVE, "The data do not identify the parameters, so the posterior has no single mode.")
        ]
    return []


def check_stationarity(result: ResultBase, stationarity: Stationarity) -> CheckOutcome:
    log_likelihood = result.log_likelihood
    if not np.isfinite(float(log_likelihood)) or result.status == Status.DEGENERATE:
        return CheckOutcome(
            INCONCLUSIVE, "Stationary: not tested, because status is DEGENERATE or log_likelihood is not finite."
        )
    tolerance = _compute_tolerance(result, tuning.LOG_LIKELIHOOD_ATOL, tuning.LOG_LIKELIHOOD_RTOL)
    if not abs(stationarity.log_likelihood - log_likelihood) <= tolerance:
        return CheckOutcome(
            DISAGREE,
            f"Stationary: no. NumPyro log-likelihood {stationarity.log_likelihood:.4f} differs from "
            f"result.log_likelihood {log_likelihood:.4f}; pass the data used for the fit.",
        )
    distance = stationarity.newton_distance
    rounding_error = (
        tuning.STATIONARY_ROUNDING_ULPS * get_epsilon(log_likelihood) * stationarity.distance_per_relative_error
    )
    description = f"A Newton step on the NumPyro objective moves the fit by {distance:.2g} standard errors"
    if distance > select_by_dtype(log_likelihood, tuning.MIN_NONSTATIONARY_DISTANCE) + rounding_error:
        return CheckOutcome(DISAGREE, f"Stationary: no. {description}.")
    if stationarity.is_saddle and result.identified:
        return CheckOutcome(DISAGREE, "Stationary: yes, but at a saddle point: the Hessian has a positive eigenvalue.")
    if distance <= select_by_dtype(log_likelihood, tuning.MAX_STATIONARY_DISTANCE) + rounding_error:
        return CheckOutcome(AGREE, f"Stationary: yes. {description}.")
    return CheckOutcome(INCONCLUSIVE, f"Stationary: undecided. {description}; refit with a smaller tol.")


def check_best_mode(result: ResultBase, restart: ResultBase) -> CheckOutcome:
    gain = float(restart.objective - result.objective)
    min_gain = _compute_tolerance(result, tuning.MIN_OBJECTIVE_GAIN, tuning.OBJECTIVE_GAIN_RTOL)
    remedy = "refit with init=check.better_start"
    if restart.converged and (result.status == Status.DEGENERATE or not np.isfinite(gain)):
        return CheckOutcome(DISAGREE, f"Best mode: no. A restart reached a nondegenerate optimum; {remedy}.")
    if restart.converged and gain > min_gain:
        return CheckOutcome(DISAGREE, f"Best mode: no. A restart reached an objective {gain:.3g} higher; {remedy}.")
    return CheckOutcome(
        AGREE, f"Best mode: none of {restart.n_starts} restarts reached a higher, nondegenerate optimum."
    )


def check_posterior_agreement(
    names: list[str], estimate: HostArray, std_error: HostArray, summary: PosteriorSummary, divergent_fraction: float
) -> CheckOutcome:
    if failures := list_diagnostic_failures(summary, divergent_fraction):
        return CheckOutcome(INCONCLUSIVE, f"Inside the posterior: unknown, since {' and '.join(failures)}.")
    # An estimate on a boundary, which has no standard error, lies at the edge of any posterior.
    is_compared = np.isfinite(std_error) | np.isnan(std_error).all()
    z_scores = np.where(is_compared, np.abs(estimate - summary.mean) / np.fmax(summary.sd, std_error), 0)
    description = (
        f"{names[z_scores.argmax()]} is farthest from its posterior mean, by {z_scores.max():.2f} standard deviations "
        f"(R-hat {summary.r_hat.max():.3f}, {summary.min_ess:.0f} effective draws)"
    )
    if z_scores.max() <= tuning.MAX_Z_SCORE:
        return CheckOutcome(AGREE, f"Inside the posterior: yes. {description}.")
    return CheckOutcome(
        DISAGREE if np.isfinite(std_error).any() else INCONCLUSIVE, f"Inside the posterior: no. {description}."
    )
