"""Simulated data, and the baseline solvers that a user would write for them.

The parameters of a two-coin fit are one vector: the first coin's weight, then each coin's probability of heads.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special, stats

import jaxem

BINOMIAL_MIXTURE = jaxem.Mixture(jaxem.Binomial(), 2)
POISSON_MIXTURE = jaxem.Mixture(jaxem.Poisson(), 2)
NORMAL_MIXTURE = jaxem.Mixture(jaxem.Normal(), 2)
# Termination of the baseline solvers.
MIN_OBJECTIVE_GAIN = 1e-9
MAX_ITERATIONS = 10_000


def sample_coin_datasets(dataset_count, row_count=200):
    """Return heads, trials and starts. The coins range from identical to far apart, so a few fits converge slowly."""
    rng = np.random.default_rng(0)
    first_probs = rng.uniform(0.1, 0.5, (dataset_count, 1))
    second_probs = first_probs + rng.uniform(0, 0.4, (dataset_count, 1))
    is_first = rng.random((dataset_count, row_count)) < rng.uniform(0.2, 0.8, (dataset_count, 1))
    trials = 1.0 + rng.poisson(30, (dataset_count, row_count))
    heads = 1.0 * rng.binomial(trials.astype(int), np.where(is_first, first_probs, second_probs))
    initial_probs = np.quantile(heads / trials, [0.25, 0.75], 1).T.clip(0.01, 0.99)
    return heads, trials, np.c_[np.full(dataset_count, 0.5), initial_probs]


def compute_coin_log_likelihoods(heads, trials, params):
    params = np.asarray(params, float)[:, None]
    log_probs = stats.binom.logpmf(heads[..., None], trials[..., None], params[..., 1:])
    return special.logsumexp(log_probs, 2, np.stack([params[..., 0], 1 - params[..., 0]], 2)).sum(1)


def fit_coins_with_jaxem(heads, trials, start, schedule="auto"):
    init = {"weights": jnp.stack([start[0], 1 - start[0]]), "probs": start[1:]}
    result = jaxem.fit(BINOMIAL_MIXTURE, jaxem.Data(heads, trials=trials), init=init, schedule=schedule)
    return jnp.append(result.weights[0], result.params["probs"])


def fit_coins_with_textbook_em(heads, trials, start):
    def is_running(state):
        _, _, gain, iteration_count = state
        return (gain > MIN_OBJECTIVE_GAIN) & (iteration_count < MAX_ITERATIONS)

    def run_iteration(state):
        params, previous_objective, _, iteration_count = state
        weights = jnp.array([[params[0]], [1 - params[0]]])
        probs = params[1:, None]
        log_joint = jnp.log(weights) + heads * jnp.log(probs) + (trials - heads) * jnp.log1p(-probs)
        responsibilities = jax.nn.softmax(log_joint, 0)
        objective = jax.nn.logsumexp(log_joint, 0).sum()
        params = jnp.append(responsibilities[0].mean(), responsibilities @ heads / (responsibilities @ trials))
        return params, objective, objective - previous_objective, iteration_count + 1

    return lax.while_loop(is_running, run_iteration, (start, -jnp.inf, jnp.inf, 0))[0]


def fit_variants(reads):
    data = jaxem.Data(reads["alt"], trials=reads["depth"])
    return jaxem.fit_many(BINOMIAL_MIXTURE, data, by=reads["variant"], progress=False)


def sample_two_normals(group_count, row_count=87):
    rng = np.random.default_rng(0)
    y = rng.standard_normal((group_count, row_count))
    y[rng.integers(0, 2, y.shape, np.uint8) == 0] += 3
    return y


def sample_gaussian_clusters(row_count, column_count, k, dtype=float, center_std=3.0):
    """Return the rows and the true centers. Sampling in blocks keeps the peak memory near the size of the rows."""
    rng = np.random.default_rng(1)
    centers = center_std * rng.normal(size=(k, column_count))
    y = np.empty((row_count, column_count), dtype)
    for offset in range(0, row_count, 100_000):
        block = y[offset : offset + 100_000]
        block[:] = centers[rng.integers(0, k, len(block))] + rng.standard_normal(block.shape)
    return y, centers.astype(dtype)


def compute_peer_log_likelihood(estimator, y):
    """Convert the mean log-likelihood of an estimator with scikit-learn's interface to a sum."""
    return estimator.score(y) * len(y)
