"""Rank-normalized R-hat and effective sample sizes (Vehtari et al. 2021), of (chain, draw, element) draws.

Each function returns a value for every element, which is NaN if one of its draws is.
"""

__lazy_modules__ = ["scipy"]

import numpy as np
from scipy import fft, special, stats

from jaxem.numerics.arrays import HostArray

_TAIL_PROBABILITIES = (0.055, 0.945)  # those of `arviz.summary`, so that the two tables agree
_RANK_OFFSET = 3 / 8  # makes the normal scores nearly unbiased for the expected order statistics


def _split_chains(draws: HostArray) -> HostArray:
    """Treat each half of a chain as a chain. The middle draw of an odd number is omitted."""
    half_length = draws.shape[1] // 2
    return np.concatenate([draws[:, :half_length], draws[:, -half_length:]])


def _compute_normal_scores(draws: HostArray) -> HostArray:
    """Replace each draw by the normal quantile of its rank among all chains. Ties get their mean rank."""
    ranks = stats.rankdata(draws.reshape(-1, draws.shape[-1]), axis=0)
    scores: HostArray = special.ndtri((ranks - _RANK_OFFSET) / (len(ranks) + 1 - 2 * _RANK_OFFSET))
    return scores.reshape(draws.shape)


def _estimate_variances(chains: HostArray) -> tuple[HostArray, HostArray]:
    """Return W, the mean variance within a chain, and var+, which adds the variance between chains."""
    return chains.var(1, ddof=1).mean(0), chains.var(1).mean(0) + chains.mean(1).var(0, ddof=1)


def _compute_scale_reduction(chains: HostArray) -> HostArray:
    within_variance, total_variance = _estimate_variances(chains)
    with np.errstate(divide="ignore", invalid="ignore"):
        reduction: HostArray = np.sqrt(total_variance / within_variance)
    return reduction


def compute_r_hat(draws: HostArray) -> HostArray:
    """Return the larger R-hat of the draws and of their distances from the median; NaN if all draws are equal."""
    chains = _split_chains(draws)
    folded = np.abs(chains - np.median(chains, (0, 1)))
    location_r_hat = _compute_scale_reduction(_compute_normal_scores(chains))
    spread_r_hat = _compute_scale_reduction(_compute_normal_scores(folded))
    r_hat: HostArray = np.fmax(location_r_hat, spread_r_hat)  # the distances can be constant where the draws vary
    return r_hat


def _estimate_autocorrelations(chains: HostArray) -> HostArray:
    """Return (lag, element) autocorrelations, which disagreement between the chains raises."""
    length = chains.shape[1]
    padded_length = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - chains.mean(1, keepdims=True), padded_length, axis=1)
    autocovariances = fft.irfft((np.abs(spectra) ** 2).mean(0), padded_length, axis=0)[:length] / length
    within_variance, total_variance = _estimate_variances(chains)
    with np.errstate(divide="ignore", invalid="ignore"):
        autocorrelations: HostArray = 1 - (within_variance - autocovariances) / total_variance
    autocorrelations[0] = 1
    return autocorrelations


def _sum_autocorrelations(autocorrelations: HostArray) -> HostArray:
    """Return the integrated autocorrelation time, from the initial monotone sequence of pair sums (Geyer 1992)."""
    pair_count = max((len(autocorrelations) - 1) // 2, 1)
    even_lags = autocorrelations[: 2 * pair_count : 2]
    pair_sums = even_lags + autocorrelations[1 : 2 * pair_count : 2]
    is_included = np.logical_and.accumulate(pair_sums[:-1] > 0)
    included_sum = np.minimum.accumulate(pair_sums[:-1]).sum(0, where=is_included)
    # Half of the next even lag averages two truncation points, which steadies the estimate for antithetic chains.
    next_pair = (is_included.sum(0), np.arange(autocorrelations.shape[1]))
    next_even_lag = np.where(pair_sums[next_pair] < 0, np.maximum(even_lags[next_pair], 0), even_lags[next_pair])
    autocorrelation_time: HostArray = 2 * included_sum + next_even_lag - 1
    return autocorrelation_time


def _compute_ess(chains: HostArray) -> HostArray:
    """Return the effective sample size, capped at S log10(S) for S draws. That of a constant is S."""
    draw_count = chains.shape[0] * chains.shape[1]
    autocorrelation_time = _sum_autocorrelations(_estimate_autocorrelations(chains))
    estimate = draw_count / np.maximum(autocorrelation_time, 1 / np.log10(draw_count))
    spread = np.ptp(chains, (0, 1))
    ess: HostArray = np.select([spread > 0, spread == 0], [estimate, draw_count], np.nan)
    return ess


def compute_bulk_ess(draws: HostArray) -> HostArray:
    """Return the effective sample size of the normal scores, which governs estimates of location."""
    return _compute_ess(_compute_normal_scores(_split_chains(draws)))


def compute_tail_ess(draws: HostArray) -> HostArray:
    """Return the smaller of the effective sample sizes of a lower and an upper quantile."""
    chains = _split_chains(draws)
    quantiles = np.quantile(draws, _TAIL_PROBABILITIES, (0, 1))
    indicators = (np.where(np.isnan(quantile), np.nan, chains <= quantile) for quantile in quantiles)
    ess: HostArray = np.minimum(*map(_compute_ess, indicators))
    return ess
