import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxem
from tests.common import BINOMIAL_MIXTURE
from tests.reference import (
    REFERENCE_CASES,
    SKIP_REASON,
    compute_error_discrepancies,
    load_case,
    load_mitochondria,
    pad_mitochondria,
)

pytestmark = pytest.mark.skipif(not REFERENCE_CASES, reason=SKIP_REASON)
COUNT_FAMILIES = ("binomial", "poisson", "multinomial")
# The benchmark `errors` compares the standard errors of all interior cases.
STANDARD_ERROR_CASES = (
    "saxony_binomial_k2",
    "faithful_full_k2",
    "cheating_covariate_k2",
    "betablocker_logistic_grouped_k3",
)


@pytest.mark.parametrize("name", REFERENCE_CASES or ["none"])
def test_defaults_reach_reference(name):
    case = REFERENCE_CASES[name]
    model, data = load_case(name)
    fits = [jaxem.fit(model, data, seed=seed) for seed in range(10)]
    optima = [case["log_likelihood"]]
    if name.startswith("tonedata"):
        optima += [optimum["log_likelihood"] for optimum in case["other_optima"][:2]]
    successful_fits = [fit for fit in fits if np.abs(fit.log_likelihood - np.array(optima)).min() < 1e-3]
    assert len(successful_fits) >= (10 if case["family"] in COUNT_FAMILIES else 9)
    result = successful_fits[0]
    assert result.converged
    assert result.n_parameters == case["n_parameters"]
    if abs(result.log_likelihood - case["log_likelihood"]) < 1e-3:
        assert result.bic == pytest.approx(case["bic"], abs=2e-3)
    if name in STANDARD_ERROR_CASES:
        discrepancies = compute_error_discrepancies(case, result, data)
        assert all(discrepancy <= 0.01 for discrepancy in discrepancies.values()), discrepancies


def test_mitochondrial_variants():
    reads, maxima = load_mitochondria()
    alt, depth = pad_mitochondria(reads)
    is_observed = np.isfinite(alt)

    @jax.jit
    @jax.vmap
    def fit_variants(y, trials, weight):
        return jaxem.fit(BINOMIAL_MIXTURE, jaxem.Data(y, trials=trials, sample_weight=weight))

    def compute_log_likelihoods(fits):
        probs = np.asarray(fits.params["probs"], float)[:, None]
        weights = np.asarray(fits.weights, float)[:, None]
        log_probs = special.logsumexp(stats.binom.logpmf(alt[..., None], depth[..., None], probs), 2, weights)
        return np.where(is_observed, log_probs, 0).sum(1)

    with jax.enable_x64(True):
        float64_fits = jax.device_get(fit_variants(alt, depth, is_observed))
    shortfalls = maxima - compute_log_likelihoods(float64_fits)
    assert (shortfalls < 1e-3).sum() >= 509
    assert shortfalls.max() < 1

    float32_fits = fit_variants(alt, depth, is_observed)
    assert float32_fits.weights.dtype == np.float32
    assert (maxima - compute_log_likelihoods(float32_fits) < 1e-2).sum() >= 500
    np.testing.assert_allclose(float32_fits.log_likelihood, compute_log_likelihoods(float32_fits), rtol=1e-4)

    data = jaxem.Data(reads["alt"], trials=reads["depth"])
    grouped_fits = jaxem.fit_many(BINOMIAL_MIXTURE, data, by=reads["variant"])
    np.testing.assert_allclose(grouped_fits.log_likelihood, float64_fits.log_likelihood, atol=1e-6)
