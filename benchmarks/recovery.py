"""How often default fits miss the optimum near the generating parameters, and how often they add false components."""

import jax
import numpy as np

import jaxem
from benchmarks.harness import print_note
from benchmarks.workloads import NORMAL_MIXTURE
from tests.recovery_scenarios import SCENARIOS, score_case

MISS_SHORTFALL = 0.01
LARGE_MISS_SHORTFALL = 1.0
MAX_TOTAL_MISS_RATE = 0.01
MAX_SCENARIO_MISS_RATE = 0.03
MAX_SPURIOUS_RATE = 0.003
MIN_NULL_SELECTION_RATE = 0.95
SMALL_COMPONENT_ROW_COUNT = 6


def _count_misses(scores, max_shortfall=MISS_SHORTFALL):
    return sum(score.shortfall > max_shortfall for score in scores)


def _count_spurious_fits(scores):
    return sum(score.is_spurious for score in scores)


def _print_scores(title, scores):
    print_note(
        title,
        f"{_count_misses(scores)} of {len(scores):,} miss by over {MISS_SHORTFALL:g}, "
        f"{_count_misses(scores, LARGE_MISS_SHORTFALL)} by over {LARGE_MISS_SHORTFALL:g}; "
        f"{_count_spurious_fits(scores)} spurious; "
        f"median {1e3 * np.median([score.seconds for score in scores]):,.0f} ms "
        f"and {np.median([score.n_starts for score in scores]):g} starts",
    )


def benchmark_recovery(seed=52, count=100):
    """Score `count` datasets of each scenario. Dataset `index` is generated from `default_rng([seed, index])`."""
    all_scores = []
    miss_rates = {}
    for name, generate_case in SCENARIOS.items():
        scores = [score_case(generate_case(np.random.default_rng([seed, index]))) for index in range(count)]
        _print_scores(f"Recovery, `{name}`", scores)
        all_scores += scores
        miss_rates[name] = _count_misses(scores) / count
        jax.clear_caches()
    _print_scores("Recovery, all scenarios", all_scores)
    miss_rate = _count_misses(all_scores) / len(all_scores)
    assert miss_rate <= MAX_TOTAL_MISS_RATE, f"the miss rate {miss_rate:.2%} is above {MAX_TOTAL_MISS_RATE:.0%}"
    excessive_rates = {name: rate for name, rate in miss_rates.items() if rate > MAX_SCENARIO_MISS_RATE}
    assert not excessive_rates, f"miss rates above {MAX_SCENARIO_MISS_RATE:.0%}: {excessive_rates}"
    spurious_rate = _count_spurious_fits(all_scores) / len(all_scores)
    assert spurious_rate <= MAX_SPURIOUS_RATE, f"the spurious rate {spurious_rate:.2%} is above {MAX_SPURIOUS_RATE:.1%}"


def _select_component_counts(samples, max_k):
    """Return the k that `select` takes for each row of `samples`, which is 0 where no fit converged."""
    sample_index = np.repeat(np.arange(len(samples)), samples.shape[1])
    return jaxem.select(NORMAL_MIXTURE, samples.ravel(), k=range(1, max_k + 1), by=sample_index, progress=False).best_k


def benchmark_null_selection(seed=0, count=1000, row_count=60):
    best_k = _select_component_counts(np.random.default_rng(seed).normal(size=(count, row_count)), 3)
    rate = np.mean(best_k == 1)
    print_note(
        "`select` on one Normal, k = 1 to 3", f"takes k = 1 in {rate:.1%} of {count:,} samples of {row_count} rows"
    )
    assert rate >= MIN_NULL_SELECTION_RATE, f"the rate of k = 1 is {rate:.1%}, below {MIN_NULL_SELECTION_RATE:.0%}"


def benchmark_rounding(seed=0, count=200, row_count=300):
    """Each sample has two components of scale 1, 4 to 7 apart, at a random offset from the integers."""
    rng = np.random.default_rng(seed)
    labels = rng.random((count, row_count)) < rng.uniform(0.3, 0.7, (count, 1))
    samples = rng.normal(rng.random((count, 1)) + rng.uniform(4, 7, (count, 1)) * labels)
    exact_k = _select_component_counts(samples, 4)
    rounded_k = _select_component_counts(samples.round(), 4)
    print_note(
        "`select` after rounding to integers, k = 1 to 4",
        f"more components in {np.sum(rounded_k > exact_k)} of {count:,} samples; "
        f"the true k = 2 in {np.sum(exact_k == 2)} before and {np.sum(rounded_k == 2)} after",
    )


def _sample_gaussian_clusters(rng):
    """Return 145 rows in 3 columns: one compact cluster, and two elongated ones that overlap it."""
    return np.concatenate(
        [
            rng.multivariate_normal([0, 0, 0], [[1, 0.3, 0], [0.3, 1, 0.2], [0, 0.2, 1]], 76),
            rng.multivariate_normal([2, 3, 2], [[1.5, 1, 0], [1, 3, 0.5], [0, 0.5, 6]], 36),
            rng.multivariate_normal([9, 8, -1], [[25, 18, -4], [18, 16, -3], [-4, -3, 2]], 33),
        ]
    )


def benchmark_resampling(seed=0, count=500):
    """A component's rows are those for which it is the most probable."""
    rng = np.random.default_rng(seed)
    y = _sample_gaussian_clusters(rng)
    model = jaxem.Mixture(jaxem.MultivariateNormal("full"), 3)
    small_count = unconverged_count = 0
    for row_indices in rng.integers(len(y), size=(count, len(y))):
        result = jaxem.fit(model, y[row_indices], progress=False)
        if not result.converged:
            unconverged_count += 1
            continue
        distinct_row_counts = np.bincount(result.predict(y[np.unique(row_indices)]), minlength=model.k)
        small_count += distinct_row_counts.min() <= SMALL_COMPONENT_ROW_COUNT
    print_note(
        f"Bootstrap resamples of {len(y)} rows, k = {model.k}",
        f"{small_count / count:.1%} of {count:,} fits converge with a component on at most "
        f"{SMALL_COMPONENT_ROW_COUNT} distinct rows; {unconverged_count} do not converge",
    )
