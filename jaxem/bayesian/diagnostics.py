"""Summaries of posterior draws, and whether their chains can be trusted."""

from typing import NamedTuple

import numpy as np

from jaxem import tuning
from jaxem.bayesian.convergence import compute_bulk_ess, compute_r_hat, compute_tail_ess
from jaxem.numerics.arrays import HostArray


class PosteriorSummary(NamedTuple):
    """Each has a value for every parameter element. `lower` and `upper` bound the central 95% interval."""

    mean: HostArray
    sd: HostArray
    lower: HostArray
    upper: HostArray
    r_hat: HostArray
    ess: HostArray  # in the bulk
    ess_tail: HostArray

    @property
    def min_ess(self) -> float:
        """The smallest effective sample size of any element, in the bulk or in a tail."""
        return float(np.min([self.ess, self.ess_tail]))


def summarize_draws(draws: HostArray) -> PosteriorSummary:
    """Summarize (chain, draw, element) draws."""
    pooled = draws.reshape(-1, draws.shape[-1])
    with np.errstate(invalid="ignore", over="ignore"):  # `list_diagnostic_failures` reports nonfinite draws
        lower, upper = np.quantile(pooled, [0.025, 0.975], axis=0)
        diagnostics = (compute_r_hat(draws), compute_bulk_ess(draws), compute_tail_ess(draws))
        return PosteriorSummary(pooled.mean(0), pooled.std(0), lower, upper, *diagnostics)


def list_diagnostic_failures(summary: PosteriorSummary, divergent_fraction: float) -> list[str]:
    failures = []
    if not np.isfinite(summary.mean).all():
        failures.append("some draws are not finite")
    elif np.isnan(summary.r_hat).any():
        failures.append("all draws of some parameter are equal")
    elif summary.r_hat.max() > tuning.MAX_R_HAT:
        failures.append(f"R-hat reaches {summary.r_hat.max():.3f}")
    if summary.min_ess < tuning.MIN_EFFECTIVE_DRAWS:
        region = "" if summary.min_ess == summary.ess.min() else " in a tail"
        failures.append(f"there are only {summary.min_ess:.0f} effective draws{region}")
    if divergent_fraction > tuning.MAX_DIVERGENT_FRACTION:
        failures.append(f"{divergent_fraction:.1%} of transitions diverged")
    return failures
