"""R-hat and the effective sample sizes, against ArviZ."""

import arviz
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from jaxem.bayesian.diagnostics import list_diagnostic_failures, summarize_draws


def sample_varied_elements(rng, chain_count, draw_count):
    """Return (chain, draw, element) draws, with a different kind of chain for each element."""
    noise = rng.normal(size=(chain_count, draw_count))
    chain_index = np.arange(chain_count)[:, None]
    elements = [
        *(signal.lfilter([1], [1, -coefficient], noise) for coefficient in (-0.95, -0.4, 0, 0.5, 0.99)),
        rng.standard_cauchy(noise.shape),
        noise + chain_index,
        noise * 4.0**chain_index,
        noise + np.linspace(0, 3, draw_count),
        noise.round(),
        np.repeat(noise, 3, 1)[:, :draw_count],
        np.where(chain_index == 1, 0.3, noise),
    ]
    return np.stack(elements, -1)


@pytest.mark.parametrize(
    ("chain_count", "draw_count"), [(4, 1000), (3, 101), (2, 4), (2, 7), (4, 10), (2, 13), (1, 51)]
)
def test_diagnostics_match_arviz(rng, chain_count, draw_count):
    draws = sample_varied_elements(rng, chain_count, draw_count)
    summary = summarize_draws(draws)
    axes = {"chain_axis": 0, "draw_axis": 1}
    assert_allclose(summary.ess, arviz.ess(draws, method="bulk", **axes), rtol=1e-9)
    assert_allclose(summary.ess_tail, arviz.ess(draws, method="tail", prob=(0.055, 0.945), **axes), rtol=1e-9)
    if chain_count > 1:  # ArviZ does not compare the halves of a single chain
        with np.errstate(divide="ignore", invalid="ignore"):
            assert_allclose(summary.r_hat, arviz.rhat(draws, method="rank", **axes), rtol=1e-9)


@pytest.mark.parametrize("chain_count", [1, 4])
def test_independent_draws_pass(rng, chain_count):
    assert list_diagnostic_failures(summarize_draws(rng.normal(size=(chain_count, 1000, 3))), 0) == []


def test_chains_of_unequal_spread_fail(rng):
    draws = rng.normal(size=(4, 1000, 1)) * np.array([1, 1, 5, 5])[:, None, None]
    assert list_diagnostic_failures(summarize_draws(draws), 0)[0].startswith("R-hat reaches")


@pytest.mark.parametrize("stuck_values", [[0.0], [3.0], [0.0] * 4, [0.0, 1.0, 2.0, 3.0]])
def test_stuck_chains_fail(rng, stuck_values):
    draws = rng.normal(size=(4, 1000, 2))
    draws[: len(stuck_values), :, 1] = np.array(stuck_values)[:, None]
    assert list_diagnostic_failures(summarize_draws(draws), 0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_draw_fails(rng, value):
    draws = rng.normal(size=(4, 1000, 2))
    draws[1, 5, 0] = value
    summary = summarize_draws(draws)
    assert list_diagnostic_failures(summary, 0) == ["some draws are not finite"]
    assert summary.r_hat[1] < 1.01


def test_long_excursions_to_tail_fail_although_bulk_mixes(rng):
    draws = rng.uniform(size=(4, 1000, 1))
    for start in (200, 700):
        draws[:, start : start + 30] -= 1
    summary = summarize_draws(draws)
    expected = arviz.ess(draws[..., 0], method="tail", prob=(0.055, 0.945))
    assert summary.ess[0] > 200 > expected
    assert list_diagnostic_failures(summary, 0) == [f"there are only {expected:.0f} effective draws in a tail"]
