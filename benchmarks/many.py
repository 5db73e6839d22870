"""Many small fits."""

import contextlib
import functools
import io

import jax
import numpy as np
from scipy import sparse

import jaxem
from benchmarks import workloads
from benchmarks.harness import (
    assert_log_likelihood_not_lower,
    format_duration,
    get_peak_gigabytes,
    measure_in_processes,
    measure_once,
    measure_time,
    print_note,
    print_row,
)
from benchmarks.workloads import (
    BINOMIAL_MIXTURE,
    MAX_ITERATIONS,
    MIN_OBJECTIVE_GAIN,
    NORMAL_MIXTURE,
    POISSON_MIXTURE,
    compute_coin_log_likelihoods,
    compute_peer_log_likelihood,
)
from tests.reference import REFERENCE_CASES, SKIP_REASON, load_mitochondria, pad_mitochondria

COIN_SHAPES = [(2048, 200), (12_000, 20), (9000, 37), (2500, 100), (500, 900), (64, 5000)]


def _build_numba_solver():
    import numba

    @numba.njit(fastmath=True, inline="always")
    def run_iteration(heads, trials, head_total, trial_total, params):
        """Update `params` in place, and return the objective before the update."""
        weight, p, q = params
        # The log odds of the first coin are linear in heads and trials.
        intercept = np.log(weight / (1 - weight))
        trial_coefficient = np.log((1 - p) / (1 - q))
        head_coefficient = np.log(p / q) - trial_coefficient
        objective = len(heads) * np.log1p(-weight) + head_total * np.log(q) + (trial_total - head_total) * np.log1p(-q)
        weight_sum = head_sum = trial_sum = 0.0
        for i in range(len(heads)):
            log_odds = intercept + head_coefficient * heads[i] + trial_coefficient * trials[i]
            smaller_odds = np.exp(-abs(log_odds))
            objective += max(log_odds, 0.0) + np.log1p(smaller_odds)
            responsibility = (1.0 if log_odds > 0 else smaller_odds) / (1 + smaller_odds)
            weight_sum += responsibility
            head_sum += responsibility * heads[i]
            trial_sum += responsibility * trials[i]
        params[0] = weight_sum / len(heads)
        params[1] = head_sum / trial_sum
        params[2] = (head_total - head_sum) / (trial_total - trial_sum)
        return objective

    @numba.njit(parallel=True, fastmath=True)
    def fit_datasets(heads, trials, start):
        params = start.copy()
        for index in numba.prange(len(heads)):
            head_total = heads[index].sum()
            trial_total = trials[index].sum()
            previous_objective = -1e300
            for _ in range(MAX_ITERATIONS):
                objective = run_iteration(heads[index], trials[index], head_total, trial_total, params[index])
                if objective - previous_objective <= MIN_OBJECTIVE_GAIN:
                    break
                previous_objective = objective
        return params

    return fit_datasets


def _compare_coin_fits(inputs, timing, peer_name, peer_timing):
    log_likelihoods, peer_log_likelihoods = (
        compute_coin_log_likelihoods(*inputs[:2], each.output) for each in (timing, peer_timing)
    )
    assert np.isfinite(log_likelihoods).all()
    differences = log_likelihoods - peer_log_likelihoods  # NaN where the peer fails
    comparison = (
        f"{assert_log_likelihood_not_lower(np.nansum(differences), 0)} in all; "
        f"{(differences < -1e-3).sum()} lower, {(differences > 1e-3).sum()} higher"
    )
    dataset_count, row_count = inputs[0].shape
    print_row(
        f"{dataset_count:,} two-coin fits of {row_count:,} rows, `vmap`", timing, peer_name, peer_timing, comparison
    )


def benchmark_coins():
    jax.config.update("jax_enable_x64", True)
    for shape in COIN_SHAPES:
        inputs = workloads.sample_coin_datasets(*shape)
        timing = measure_time(functools.partial(jax.jit(jax.vmap(workloads.fit_coins_with_jaxem)), *inputs), 1)
        peer_timing = measure_time(functools.partial(_build_numba_solver(), *inputs), 1)
        _compare_coin_fits(inputs, timing, "plain EM in Numba, every core", peer_timing)
        if shape == COIN_SHAPES[0]:
            peer_timing = measure_once(
                functools.partial(jax.jit(jax.vmap(workloads.fit_coins_with_textbook_em)), *inputs)
            )
            _compare_coin_fits(inputs, timing, "textbook `vmap`, one call", peer_timing)


def _fit_variant_with_bbmix(variant):
    """Return a two-coin parameter vector. The default pseudocount would change the data."""
    from bbmix.models import MixtureBinomial

    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        params = MixtureBinomial(n_components=2).fit(variant, early_stop=True, pseudocount=0)
    return params[2], params[0], params[1]


def benchmark_mitochondria():
    if not REFERENCE_CASES:
        return print_note("mitochondrial variants", f"skipped: {SKIP_REASON}")
    reads, maxima = load_mitochondria()
    alt, depth = pad_mitochondria(reads)
    inputs = (np.nan_to_num(alt), np.nan_to_num(depth), np.isfinite(alt).astype(float))

    @jax.jit
    @jax.vmap
    def fit_batch(y, trials, weight):
        return jaxem.fit(BINOMIAL_MIXTURE, jaxem.Data(y, trials=trials, sample_weight=weight))

    def count_optimal_fits(params):
        return (maxima - compute_coin_log_likelihoods(*inputs[:2], params) < 1e-3).sum()

    timings = {"fit_many": measure_time(lambda: workloads.fit_variants(reads))}
    jax.config.update("jax_enable_x64", True)
    timings["vmap"] = measure_time(lambda: fit_batch(*inputs))
    variants = [(group["alt"].to_numpy(), group["depth"].to_numpy()) for _, group in reads.groupby("variant")]
    peer_timing = measure_in_processes(_fit_variant_with_bbmix, variants)
    peer_optimal_count = count_optimal_fits(peer_timing.output)
    for interface, timing in timings.items():
        optimal_count = count_optimal_fits(np.c_[timing.output.weights[:, 0], timing.output.params["probs"]])
        assert optimal_count >= peer_optimal_count
        comparison = f"{optimal_count} at the best known optimum; peer {peer_optimal_count}"
        peer_name = "bbmix, no pseudocount, every core"
        print_row(f"510 mitochondrial variants, `{interface}`", timing, peer_name, peer_timing, comparison)


def _fit_group_with_sklearn(y):
    from sklearn.mixture import GaussianMixture  # imported only now, so that it does not add to jaxem's peak

    return compute_peer_log_likelihood(GaussianMixture(2, random_state=0).fit(y[:, None]), y[:, None])


def benchmark_groups(group_count=100_000, peer_group_count=2000):
    y = workloads.sample_two_normals(group_count)
    keys = np.repeat(np.arange(group_count), y.shape[1])
    timing = measure_time(lambda: jaxem.fit_many(NORMAL_MIXTURE, y.ravel(), by=keys, progress=False), 0)
    peak_gigabytes = get_peak_gigabytes()
    peer_timing = measure_in_processes(_fit_group_with_sklearn, y[:peer_group_count])
    mean_log_likelihood = timing.output.log_likelihood[:peer_group_count].mean()
    print_row(
        f"{group_count:,} groups of 87, `fit_many`",
        timing,
        f"scikit-learn loop, defaults, every core, extrapolated from {peer_group_count:,}",
        peer_timing.extrapolate(group_count / peer_group_count),
        f"mean {assert_log_likelihood_not_lower(mean_log_likelihood, np.mean(peer_timing.output))}; "
        f"peak {peak_gigabytes:.2f} GB",
    )


def benchmark_repeated_counts():
    rng = np.random.default_rng(0)
    for shape in ((300, 20_000), (12, 1_000_000)):
        datasets = list(rng.poisson(rng.choice([2, 9], shape)))
        timing = measure_time(functools.partial(jaxem.fit_many, POISSON_MIXTURE, datasets, progress=False), 1)
        loop_timing = measure_time(lambda datasets=datasets: [jaxem.fit(POISSON_MIXTURE, y) for y in datasets], 1)
        loop_total = sum(result.log_likelihood for result in loop_timing.output)
        comparison = assert_log_likelihood_not_lower(timing.output.log_likelihood.sum(), loop_total)
        title = f"{shape[0]} datasets of {shape[1]:,} counts, `fit_many`"
        print_row(title, timing, "a loop of `jaxem.fit`", loop_timing, comparison)


def _sample_sparse_counts(row_count, column_count=2000, stored_count=400):
    """Each column stores ambient counts of 1, and large counts, in random rows."""
    rng = np.random.default_rng(0)
    shape = (column_count, stored_count)
    values = np.where(rng.random(shape) < 0.3, 1 + rng.poisson(25, shape), 1)
    rows = np.concatenate([rng.choice(row_count, stored_count, replace=False) for _ in range(column_count)])
    columns = np.repeat(np.arange(column_count), stored_count)
    return sparse.csr_array((values.ravel(), (rows, columns)), (row_count, column_count))


def benchmark_sparse_columns():
    timings = [
        measure_time(functools.partial(jaxem.fit_columns, POISSON_MIXTURE, _sample_sparse_counts(rows), progress=False))
        for rows in (20_000, 2_000_000)
    ]
    assert all(timing.output.converged.all() for timing in timings)
    short_seconds, tall_seconds = (timing.best_seconds for timing in timings)
    print_note(
        "`fit_columns`, 2,000 sparse columns, 800,000 nonzeros",
        f"{format_duration(short_seconds)} with 20,000 rows (first call {format_duration(timings[0].first_seconds)}), "
        f"{format_duration(tall_seconds)} with 2,000,000; peak {get_peak_gigabytes():.2f} GB",
    )
