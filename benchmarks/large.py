"""One fit to a large table."""

import functools
import subprocess
import tempfile
from typing import NamedTuple

import jax
import numpy as np

import jaxem
from benchmarks.harness import (
    Timing,
    assert_log_likelihood_not_lower,
    format_duration,
    measure_cheapest_setting,
    measure_once,
    measure_time,
    print_note,
    print_row,
)
from benchmarks.workloads import BINOMIAL_MIXTURE, compute_peer_log_likelihood, sample_gaussian_clusters


class GaussianShape(NamedTuple):
    row_count: int
    column_count: int
    k: int
    covariance_type: str

    def __str__(self):
        return f"{self.row_count:,} x {self.column_count}, k={self.k}"

    def sample_rows(self, dtype):
        return sample_gaussian_clusters(self.row_count, self.column_count, self.k, dtype)


GAUSSIAN_SHAPES = [
    GaussianShape(262_144, 2, 3, "full"),
    GaussianShape(262_144, 8, 8, "full"),
    GaussianShape(65_536, 32, 16, "full"),
    GaussianShape(40_000, 64, 12, "full"),
    GaussianShape(200_000, 64, 64, "diag"),
]
FLEXMIX_SCRIPT = """
suppressMessages(library(flexmix)); arguments <- commandArgs(TRUE); d <- read.table(arguments[1]); set.seed(1)
t <- system.time(m <- stepFlexmix(V1 ~ ., data = d, k = 3, nrep = as.integer(arguments[2]), verbose = FALSE,
    model = FLXMRglm(family = "poisson"), control = list(tolerance = as.numeric(arguments[3]), iter.max = 1000)))
cat(t[["elapsed"]], format(logLik(m)[1], digits = 15))
"""


class GaussianSolvers:
    """Each `run_*` method takes unaccelerated EM iterations from the same start, and returns the means."""

    def __init__(self, shape, dtype):
        self.y, centers = shape.sample_rows(dtype)
        self.k = shape.k
        self.covariance_type = shape.covariance_type
        self.means = centers + 0.5
        self.weights = np.full(shape.k, 1 / shape.k, dtype)
        identity = np.eye(shape.column_count) if shape.covariance_type == "full" else np.ones(shape.column_count)
        self.identities = np.stack([identity] * shape.k).astype(dtype)

    def run_jaxem(self, iteration_count):
        model = jaxem.Mixture(jaxem.MultivariateNormal(self.covariance_type), self.k)
        init = {"loc": self.means, "covariance": self.identities}
        result = jaxem.fit(model, self.y, init=init, accelerate=False, tol=0, max_iter=iteration_count, progress=False)
        return result.params["loc"]

    def run_sklearn(self, iteration_count):
        from sklearn.mixture import GaussianMixture

        estimator = GaussianMixture(
            self.k,
            covariance_type=self.covariance_type,
            tol=0,
            max_iter=iteration_count,
            init_params="random_from_data",
            weights_init=self.weights.astype(float) / self.weights.astype(float).sum(),
            means_init=self.means,
            precisions_init=self.identities,
        )
        return estimator.fit(self.y).means_

    def run_pomegranate(self, iteration_count):
        import torch
        from pomegranate.distributions import Normal
        from pomegranate.gmm import GeneralMixtureModel

        y = torch.from_numpy(self.y)
        components = [
            Normal(torch.tensor(mean), torch.tensor(identity), covariance_type=self.covariance_type, check_data=False)
            for mean, identity in zip(self.means, self.identities, strict=True)
        ]
        model = GeneralMixtureModel(components, priors=torch.tensor(self.weights), check_data=False).to(y.dtype)
        for _ in range(iteration_count):
            model.summarize(y)
            model.from_summaries()
        return np.stack([component.means.numpy() for component in model.distributions])

    def run_gmmx(self, iteration_count):
        from gmmx import EMFitter, GaussianMixtureModelJax

        start = GaussianMixtureModelJax.from_squeezed(
            means=self.means, covariances=self.identities, weights=self.weights, covariance_type=self.covariance_type
        )
        return EMFitter(max_iter=iteration_count, tol=0).fit(x=jax.numpy.asarray(self.y), gmm=start).gmm.means_numpy

    def list_peers(self):
        peers = {"scikit-learn": self.run_sklearn, "pomegranate": self.run_pomegranate}
        return peers | {"gmmx": self.run_gmmx} if self.y.dtype == np.float32 else peers


def measure_iteration(run_solver, short_count, long_count):
    """Measure the marginal time of one iteration, from runs of `short_count` and `long_count` iterations."""
    short_timing = measure_time(lambda: run_solver(short_count), 0.4, min_repeats=2)
    long_timing = measure_time(lambda: run_solver(long_count), 0.8)
    seconds = (long_timing.best_seconds - short_timing.best_seconds) / (long_count - short_count)
    return Timing(np.asarray(long_timing.output), short_timing.first_seconds, seconds)


def count_iteration_flops(shape):
    """Count the operations of two products of k rows with the distinct features of each row."""
    d = shape.column_count
    quadratic_feature_count = d * (d + 1) // 2 if shape.covariance_type == "full" else d
    return 4 * shape.row_count * shape.k * (1 + d + quadratic_feature_count)


def _benchmark_gaussian_iteration(shape, dtype, flop_rate):
    solvers = GaussianSolvers(shape, dtype)
    timing = measure_iteration(solvers.run_jaxem, 2, 62)  # long, since the setup of a fit varies by many iterations
    peer_timings = {name: measure_iteration(run_peer, 1, 4) for name, run_peer in solvers.list_peers().items()}
    peer_name = min(peer_timings, key=lambda name: peer_timings[name].best_seconds)
    np.testing.assert_allclose(solvers.run_jaxem(4), peer_timings[peer_name].output, atol=0.02)
    utilization = count_iteration_flops(shape) / timing.best_seconds / flop_rate
    title = f"One {shape.covariance_type} Gaussian iteration, {shape}, {np.dtype(dtype).name}"
    comparison = f"same means; {utilization:.0%} of {flop_rate / 1e9:.0f} GFLOP/s"
    print_row(title, timing, peer_name, peer_timings[peer_name], comparison)


def benchmark_gaussian_pass():
    for dtype in (np.float64, np.float32):
        matrix = np.ones((1536, 1536), dtype)
        flop_rate = 2 * 1536**3 / measure_time(functools.partial(np.matmul, matrix, matrix), 1).best_seconds
        for shape in GAUSSIAN_SHAPES:
            _benchmark_gaussian_iteration(shape, dtype, flop_rate)


def _measure_estimator(y, estimator):
    """Time it with one BLAS thread and with all, and keep the faster. The output is its log-likelihood."""
    from threadpoolctl import threadpool_limits

    timings = []
    for thread_count in (1, None):
        with threadpool_limits(thread_count):
            timings.append(measure_once(lambda: estimator.fit(y)))
    return min(timings, key=lambda timing: timing.best_seconds)._replace(
        output=compute_peer_log_likelihood(estimator, y)
    )


def _compare_with_estimators(title, model, y, estimators):
    timing = measure_time(lambda: jaxem.fit(model, y, progress=False))
    log_likelihood = timing.output.log_likelihood
    name, peer_timing = measure_cheapest_setting(estimators, functools.partial(_measure_estimator, y), log_likelihood)
    print_row(title, timing, name, peer_timing, assert_log_likelihood_not_lower(log_likelihood, peer_timing.output))


def benchmark_gaussian_fit():
    from sklearn.mixture import GaussianMixture

    y, _ = sample_gaussian_clusters(100_000, 8, 8, center_std=1.5)
    estimators = {
        f"scikit-learn, n_init={count}, tol={tol:g}": GaussianMixture(8, n_init=count, tol=tol, random_state=0)
        for count, tol in ((1, 1e-3), (1, 1e-8), (3, 1e-8), (10, 1e-8))
    }
    model = jaxem.Mixture(jaxem.MultivariateNormal(), 8)
    _compare_with_estimators("Whole Gaussian fit, 100,000 x 8, k=8", model, y, estimators)


def benchmark_digits():
    """Some pixels are constant, so the likelihood depends on the floor of a variance. Both sides use the peer's."""
    from sklearn.datasets import load_digits
    from sklearn.mixture import GaussianMixture

    y = load_digits().data
    peer = GaussianMixture(10, n_init=10, random_state=0)
    peer_timing = _measure_estimator(y, peer)
    model = jaxem.Mixture(jaxem.MultivariateNormal(reg_covar=peer.reg_covar), 10)
    timing = measure_time(lambda: jaxem.fit(model, y, progress=False), 0)
    result = timing.output
    comparison = (
        f"likelihood {result.log_likelihood:,.0f} from {result.n_starts} starts; peer {peer_timing.output:,.0f}"
    )
    print_row("Digits, 1,797 x 64, k=10, `reg_covar=1e-6`", timing, "scikit-learn, n_init=10", peer_timing, comparison)


def benchmark_many_components():
    for shape in (GaussianShape(150_000, 3, 512, "full"), GaussianShape(150_000, 12, 512, "diag")):
        solvers = GaussianSolvers(shape, np.float64)
        model = jaxem.Mixture(jaxem.MultivariateNormal(shape.covariance_type), shape.k)
        iteration_seconds = measure_iteration(solvers.run_jaxem, 1, 5).best_seconds
        timing = measure_time(functools.partial(jaxem.fit, model, solvers.y, max_iter=1, progress=False), 0)
        start_seconds = timing.best_seconds - measure_time(functools.partial(solvers.run_jaxem, 1), 0).best_seconds
        print_note(
            f"{shape}, {shape.covariance_type}, `max_iter=1`",
            f"{format_duration(timing.best_seconds)}, or {timing.best_seconds / iteration_seconds:.1f} EM iterations, "
            f"which is {start_seconds / iteration_seconds:.1f} more than with `init`; "
            f"first call {format_duration(timing.first_seconds)}",
        )


def benchmark_latent_classes():
    from stepmix import StepMix

    rng = np.random.default_rng(0)
    y = (rng.random((100_000, 20)) < rng.uniform(0.1, 0.9, (5, 20))[rng.integers(0, 5, 100_000)]).astype(int)
    build_estimator = functools.partial(StepMix, 5, measurement="binary", random_state=0, verbose=0, progress_bar=0)
    estimators = {
        f"StepMix, n_init={count}, abs_tol={tol:g}": build_estimator(n_init=count, abs_tol=tol)
        for count, tol in ((1, 1e-6), (1, 1e-8), (1, 1e-10), (10, 1e-10))
    }
    _compare_with_estimators("Latent classes, 100,000 x 20, k=5", jaxem.Mixture(jaxem.Bernoulli(), 5), y, estimators)


def _measure_flexmix(path, setting):
    seconds, log_likelihood = map(
        float, subprocess.check_output(["Rscript", "-e", FLEXMIX_SCRIPT, path, *setting]).split()
    )
    return Timing(log_likelihood, seconds, seconds)


def benchmark_poisson_regression(row_count=100_000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 10))
    component = rng.integers(0, 3, row_count)
    intercepts = np.array([0.5, 1.5, 2.5])
    coefficients = rng.normal(0, 0.2, (3, 10))
    y = rng.poisson(np.exp(intercepts[component] + (x * coefficients[component]).sum(1)))
    timing = measure_time(
        lambda: jaxem.fit(jaxem.Mixture(jaxem.Regression(jaxem.Poisson()), 3), jaxem.Data(y, x=x), progress=False)
    )
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, np.c_[y, x])
        settings = {
            f"flexmix, nrep={count}, tolerance={tol}": (count, tol)
            for count, tol in (("1", "1e-6"), ("1", "1e-8"), ("10", "1e-8"))
        }
        log_likelihood = timing.output.log_likelihood
        name, peer_timing = measure_cheapest_setting(
            settings, functools.partial(_measure_flexmix, file.name), log_likelihood
        )
    comparison = assert_log_likelihood_not_lower(log_likelihood, peer_timing.output)
    print_row(f"Poisson regressions, {row_count:,} x 10, k=3", timing, name, peer_timing, comparison)


def benchmark_merged_rows():
    rng = np.random.default_rng(0)
    heads = rng.binomial(20, rng.choice([0.2, 0.6], 10_000_000))
    timing = measure_time(lambda: jaxem.fit(BINOMIAL_MIXTURE, jaxem.Data(heads, trials=20)))
    peer_timing = measure_time(lambda: np.unique(heads))
    np.testing.assert_allclose(timing.output.params["probs"], [0.2, 0.6], atol=1e-3)
    title = "Two binomials, 10 million rows"
    print_row(title, timing, "`np.unique` alone", peer_timing, "true probabilities recovered")
