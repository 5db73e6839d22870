"""Single calls on small data, for each interface and each family."""

import functools

import jax
import numpy as np
from scipy import optimize, special
from sklearn.mixture import GaussianMixture

import jaxem
from benchmarks.harness import assert_log_likelihood_not_lower, measure_time, print_row
from benchmarks.workloads import compute_peer_log_likelihood, sample_gaussian_clusters
from tests.common import MULTIVARIATE_NORMAL_MIXTURE, load_table

# For the bounds of a parameter, the map to the real line and its inverse.
LINK_FUNCTIONS = {(0, 1): (special.logit, special.expit), (0, np.inf): (np.log, np.exp)}
IDENTITY_LINK = (np.array, np.array)
TIMED_FAMILIES = (
    "Poisson",
    "Bernoulli",
    "Exponential",
    "LogNormal",
    "Gamma",
    "Beta",
    "StudentT",
    "NegativeBinomial",
    "BetaBinomial",
    "Custom",
    "Regression",
)


def _benchmark_single_fits(y):
    peer_timing = measure_time(lambda: GaussianMixture(2, random_state=0).fit(y))
    peer_log_likelihood = compute_peer_log_likelihood(peer_timing.output, y)
    fit_compiled = jax.jit(lambda y: jaxem.fit(MULTIVARIATE_NORMAL_MIXTURE, y))
    for interface, compute_log_likelihood in {
        "`fit`": lambda: jaxem.fit(MULTIVARIATE_NORMAL_MIXTURE, y).log_likelihood,
        "`jit`, float32": lambda: fit_compiled(y).log_likelihood,
        "estimator": lambda: jaxem.sklearn.GaussianMixture(2).fit(y).lower_bound_ * len(y),
    }.items():
        timing = measure_time(compute_log_likelihood)
        comparison = assert_log_likelihood_not_lower(float(timing.output), peer_log_likelihood)
        print_row(f"Old Faithful, {interface}", timing, "scikit-learn, defaults", peer_timing, comparison)


def _benchmark_selection(y):
    timing = measure_time(
        lambda: jaxem.select(MULTIVARIATE_NORMAL_MIXTURE, y, k=range(1, 5), progress=False).results[4].log_likelihood
    )
    peer_timing = measure_time(lambda: [GaussianMixture(k, random_state=0).fit(y) for k in range(1, 5)])
    comparison = assert_log_likelihood_not_lower(timing.output, compute_peer_log_likelihood(peer_timing.output[3], y))
    peer_name = "scikit-learn, defaults"
    print_row("Old Faithful, `select` k=1 to 4", timing, peer_name, peer_timing, f"k=4: {comparison}")


def benchmark_faithful():
    y = load_table("faithful").to_numpy()
    _benchmark_single_fits(y)
    _benchmark_selection(y)


def benchmark_prediction():
    for row_count, column_count, k in ((300, 3, 3), (700_000, 5, 6)):
        y, _ = sample_gaussian_clusters(row_count, column_count, k)
        result = jaxem.fit(MULTIVARIATE_NORMAL_MIXTURE.with_k(k), y[:5000])
        peer = GaussianMixture(
            k,
            reg_covar=0,
            weights_init=result.weights,
            means_init=result.params["loc"],
            precisions_init=np.linalg.inv(result.params["covariance"]),
        ).fit(y[:5000])
        for name, peer_method in (("predict", peer.predict), ("responsibilities", peer.predict_proba)):
            timing = measure_time(functools.partial(getattr(result, name), y), 1)
            peer_timing = measure_time(functools.partial(peer_method, y), 1)
            assert np.abs(timing.output - peer_timing.output).mean() < 1e-4
            title = f"`{name}`, {row_count:,} x {column_count}, k={k}"
            print_row(title, timing, "scikit-learn", peer_timing, "same")


def _maximize_with_scipy(case, y):
    """Maximize the mixture's log-likelihood by L-BFGS, with the true parameters as the only start."""
    shapes = {name: np.shape(value) for name, value in case.true_params[0].items()}
    offsets = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]
    links = {name: LINK_FUNCTIONS.get(case.family.parameters[name].domain.bounds, IDENTITY_LINK) for name in shapes}

    def compute_log_prob(coordinates):
        pieces = zip(shapes, np.split(coordinates, offsets), strict=True)
        params = {name: links[name][1](piece.reshape(shapes[name])) for name, piece in pieces}
        distribution = case.build_distribution(**params)
        return (distribution.logpmf if case.family.discrete else distribution.logpdf)(y).reshape(len(y), -1).sum(1)

    def compute_loss(point):
        components = zip(special.log_expit([point[0], -point[0]]), point[1:].reshape(2, -1), strict=True)
        return -np.logaddexp(*(log_weight + compute_log_prob(values) for log_weight, values in components)).sum()

    true_coordinates = [np.ravel(links[name][0](params[name])) for params in case.true_params for name in shapes]
    return -optimize.minimize(compute_loss, np.concatenate([[0], *true_coordinates]), method="L-BFGS-B").fun


def _benchmark_family(case, y):
    timing = measure_time(lambda: jaxem.fit(jaxem.Mixture(case.family, 2), jaxem.Data(y, **case.data_fields)), 0.5)
    peer_timing = measure_time(lambda: _maximize_with_scipy(case, y), 0.5)
    comparison = assert_log_likelihood_not_lower(timing.output.log_likelihood, peer_timing.output)
    title = f"`{case.family!r}`, {len(y)} rows"
    print_row(title, timing, "SciPy L-BFGS from the truth", peer_timing, comparison)


def benchmark_families():
    """No Python package fits mixtures of these families, so the baseline is what a user would write."""
    from tests.family_cases import FAMILY_CASES  # the other jobs run without NumPyro imported

    rng = np.random.default_rng(7)
    for name in TIMED_FAMILIES:
        _benchmark_family(FAMILY_CASES[name], FAMILY_CASES[name].sample_values(rng))
