"""The accuracy of optima and standard errors, and the calibration of intervals, posteriors, verdicts and p-values."""

import dataclasses

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxem
from benchmarks.harness import print_note
from benchmarks.workloads import BINOMIAL_MIXTURE, NORMAL_MIXTURE
from tests.common import POISSON_MIXTURE
from tests.family_cases import FAMILY_CASES
from tests.reference import REFERENCE_CASES, SKIP_REASON, compute_error_discrepancies, load_case

VERDICT_FAMILIES = (
    "Binomial",
    "Poisson",
    "Bernoulli",
    "Normal",
    "Exponential",
    "Gamma",
    "StudentT",
    "NegativeBinomial",
    "full",
    "Regression",
)


def _is_at_reference(result, case):
    return abs(result.log_likelihood - case["log_likelihood"]) <= 1e-3


def benchmark_references():
    if not REFERENCE_CASES:
        return print_note("Reference fits", f"skipped: {SKIP_REASON}")
    miss_counts = {}
    for name, case in REFERENCE_CASES.items():
        model, data = load_case(name)
        if miss_count := sum(not _is_at_reference(jaxem.fit(model, data, seed=seed), case) for seed in range(10)):
            miss_counts[name] = miss_count
        jax.clear_caches()
    fit_count = 10 * len(REFERENCE_CASES)
    print_note(
        "Reference fits, 10 seeds each",
        f"{fit_count - sum(miss_counts.values())} of {fit_count} within 0.001; misses {miss_counts}",
    )


def benchmark_errors():
    if not REFERENCE_CASES:
        return print_note("Standard errors", f"skipped: {SKIP_REASON}")
    discrepancies = []
    for name, case in REFERENCE_CASES.items():
        model, data = load_case(name)
        result = jaxem.fit(model, data)
        if not result.on_boundary and _is_at_reference(result, case):
            discrepancies.append(np.max(list(compute_error_discrepancies(case, result, data).values())))
        jax.clear_caches()
    print_note(
        "Standard errors",
        f"{len(discrepancies)} interior cases, relative difference at most {np.max(discrepancies):.2%}",
    )


def benchmark_coverage(dataset_count=2000, row_count=400):
    rng = np.random.default_rng(0)
    component = (rng.random((dataset_count, row_count)) < 0.6).astype(int)
    probs = np.array([0.2, 0.6])
    rate = np.array([3.0, 14.0])
    loc = np.array([0.0, 5.0])
    scale = np.array([1.0, 1.3])
    for model, data, true_params in (
        (BINOMIAL_MIXTURE, jaxem.Data(rng.binomial(20, probs[component]), trials=20), {"probs": probs}),
        (POISSON_MIXTURE, rng.poisson(rate[component]), {"rate": rate}),
        (NORMAL_MIXTURE, rng.normal(loc[component], scale[component]), {"loc": loc, "scale": scale}),
    ):
        bounds = jaxem.fit_many(model, data, progress=False).intervals(data)
        coverages = [
            ((bounds[name][..., 0] < value) & (value < bounds[name][..., 1])).mean(0)
            for name, value in (true_params | {"weights": [0.4, 0.6]}).items()
        ]
        print_note(
            f"95% intervals, `{model.family!r}`",
            f"cover {np.min(coverages):.1%} to {np.max(coverages):.1%} of {dataset_count:,} datasets",
        )


def _compute_rank_p_values(samples, true_values, rng):
    """Test the uniformity of each true value's rank among thinned draws. The first site orders the components."""
    ordering_site = next(iter(true_values))
    draw_order = samples[ordering_site].argsort(-1)
    true_order = true_values[ordering_site].argsort(-1)
    p_values = []
    for site, values in true_values.items():
        draws = np.take_along_axis(samples[site], draw_order, -1)[:, :, ::10].reshape(len(values), -1, 2)
        ranks = (draws < np.take_along_axis(values, true_order, -1)[:, None]).sum(1)
        p_values += list(stats.kstest((ranks + rng.random(ranks.shape)) / (draws.shape[1] + 1), "uniform").pvalue)
    return p_values


def benchmark_ranks(dataset_count=300, row_count=32):
    """Simulation-based calibration (Talts et al. 2018), of quantities that do not depend on the labels."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet([4, 4], dataset_count)
    component = (rng.random((dataset_count, row_count)) > weights[:, :1]).astype(int)
    probs = rng.beta(2, 2, (dataset_count, 2))
    loc = rng.normal(0, 3, (dataset_count, 2))
    scale = rng.lognormal(0, 0.3, (dataset_count, 2))

    def broadcast_to_rows(values):
        return np.take_along_axis(values, component, 1)

    for family, data, true_params in (
        (
            jaxem.Binomial(dist.Beta(2.0, 2.0)),
            jaxem.Data(rng.binomial(20, broadcast_to_rows(probs)), trials=20),
            {"probs": probs},
        ),
        (
            jaxem.Normal(dist.Normal(0.0, 3.0), dist.LogNormal(0.0, 0.3)),
            rng.normal(broadcast_to_rows(loc), broadcast_to_rows(scale)),
            {"loc": loc, "scale": scale},
        ),
    ):
        fits = jaxem.fit_many(jaxem.Mixture(family, 2, weights=dist.Dirichlet(np.full(2, 4.0))), data, progress=False)
        samples = jaxem.cross_check(fits, data, num_chains=2, progress=False).samples
        p_values = _compute_rank_p_values(samples, true_params | {"weights": weights}, rng)
        assert min(p_values) > 0.01 / len(p_values)
        print_note(
            f"Posterior ranks, {type(family).__name__}",
            f"uniform over {dataset_count} datasets: the minimum of {len(p_values)} p-values is {min(p_values):.2f}",
        )


def _list_verdicts(fits, datasets):
    return list(jaxem.cross_check(fits, datasets, progress=False).verdict)


def benchmark_verdicts():
    rng = np.random.default_rng(3)
    verdicts = {"correct": [], "incorrect": []}
    for name in VERDICT_FAMILIES:
        case = FAMILY_CASES[name]
        model = jaxem.Mixture(case.family, 2)
        datasets = [jaxem.Data(case.sample_values(rng), **case.data_fields) for _ in range(10)]
        fits = jaxem.fit_many(model, datasets, progress=False)
        verdicts["correct"] += _list_verdicts(fits, datasets)
        # The incorrect fits stop after one iteration but report convergence, or were made on different data.
        unconverged_fits = jaxem.fit_many(model, datasets, max_iter=1, n_starts=1, progress=False)
        unconverged_fits = dataclasses.replace(unconverged_fits, status=fits.status)
        verdicts["incorrect"] += _list_verdicts(unconverged_fits[:2], datasets[:2])
        verdicts["incorrect"] += _list_verdicts(fits[:2], datasets[2:4])
        jax.clear_caches()
    for category, values in verdicts.items():
        print_note(
            f"Verdicts on {len(values)} {category} fits of {len(VERDICT_FAMILIES)} families",
            ", ".join(f"{values.count(verdict)} {verdict}" for verdict in ("agree", "inconclusive", "disagree")),
        )


def _randomize_p_value(test, rng):
    """Break ties at random, so that a valid p-value is uniform. Fits with coinciding components tie at 0."""
    differences = test.replicates[np.isfinite(test.replicates)] - test.statistic
    is_tied = np.abs(differences) <= 1e-6
    return ((differences[~is_tied] > 0).sum() + (1 + is_tied.sum()) * rng.random()) / (1 + len(differences))


def benchmark_null_p_values(test_count=1000):
    rng = np.random.default_rng(0)
    null_model = NORMAL_MIXTURE.with_k(1)
    tests = [
        jaxem.bootstrap_lrt(null_model, NORMAL_MIXTURE, rng.normal(size=80), n_replicates=99, seed=seed, progress=False)
        for seed in range(test_count)
    ]
    p_values = np.array([test.p_value for test in tests])
    uniformity = stats.kstest([_randomize_p_value(test, rng) for test in tests], "uniform").pvalue
    print_note(
        "`bootstrap_lrt` under the null",
        f"{(p_values <= 0.05).mean():.1%} of {test_count:,} p-values are at most 0.05, and "
        f"{(p_values == 1).mean():.1%} are 1; uniformity p = {uniformity:.2f}",
    )
    assert uniformity > 0.001, f"the p-values are not uniform: Kolmogorov-Smirnov p = {uniformity:.2g}"
