"""Posterior sampling and the bootstrap likelihood-ratio test."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jaxem
from benchmarks.harness import assert_log_likelihood_not_lower, measure_in_processes, measure_time, print_row
from benchmarks.workloads import compute_peer_log_likelihood
from tests.common import load_table


def _compute_min_effective_sample_size(samples):
    from numpyro.diagnostics import effective_sample_size

    order = np.argsort(samples["probs"], -1)
    return min(
        effective_sample_size(np.take_along_axis(np.asarray(samples[site]), order, -1)).min()
        for site in ("weights", "probs")
    )


def benchmark_nuts():
    import numpyro
    import numpyro.distributions as dist

    rng = np.random.default_rng(0)
    heads = rng.binomial(20, rng.choice([0.2, 0.5, 0.8], 2000))
    data = jaxem.Data(heads, trials=20)
    result = jaxem.fit(jaxem.Mixture(jaxem.Binomial(), 3), data)
    timing = measure_time(lambda: jaxem.cross_check(result, data, progress=False))

    values, counts = np.unique(heads, return_counts=True)

    def model():
        weights = numpyro.sample("weights", dist.Dirichlet(np.ones(3)))
        probs = numpyro.sample("probs", dist.Beta(1, 1).expand([3]))
        log_joint = jnp.log(weights) + dist.Binomial(20, probs).log_prob(values[:, None])
        numpyro.factor("y", counts @ jax.nn.logsumexp(log_joint, 1))

    @jax.jit
    def sample_chain(seed):
        mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
        mcmc.run(jax.random.key(seed))
        return mcmc.get_samples()

    def sample_with_numpyro():
        sample_chain.lower(0).compile()  # once, and not in each thread
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            chains = list(pool.map(lambda seed: jax.device_get(sample_chain(seed)), range(4)))
        return {site: np.stack([chain[site] for chain in chains]) for site in chains[0]}

    peer_timing = measure_time(sample_with_numpyro)
    samples = timing.output.samples
    peer_samples = peer_timing.output
    np.testing.assert_allclose(np.sort(peer_samples["probs"]).mean((0, 1)), samples["probs"].mean((0, 1)), atol=1e-3)
    sample_size_ratio = _compute_min_effective_sample_size(samples) / _compute_min_effective_sample_size(peer_samples)
    print_row(
        "`cross_check`, three binomials, 2,000 rows",
        timing,
        "NumPyro's NUTS, rows merged, jitted, every core",
        peer_timing,
        f"same posterior; {sample_size_ratio:.1f} times its effective draws",
    )


def _fit_both_models(rows):
    from sklearn.mixture import GaussianMixture

    GaussianMixture(1).fit(rows)
    return compute_peer_log_likelihood(GaussianMixture(2, random_state=0).fit(rows), rows)


def benchmark_likelihood_ratio(replicate_count=999):
    y = load_table("faithful").to_numpy()
    null, alternative = (jaxem.fit(jaxem.Mixture(jaxem.MultivariateNormal(), k), y) for k in (1, 2))
    timing = measure_time(
        lambda: jaxem.bootstrap_lrt(null, alternative, y, n_replicates=replicate_count, progress=False)
    )
    replicates = np.random.default_rng(0).multivariate_normal(
        null.params["loc"][0], null.params["covariance"][0], (replicate_count, len(y))
    )

    peer_timing = measure_in_processes(_fit_both_models, replicates)
    log_likelihoods = jaxem.fit_many(alternative.model, replicates, progress=False).log_likelihood
    print_row(
        f"`bootstrap_lrt`, Old Faithful, {replicate_count} replicates",
        timing,
        "scikit-learn loop, defaults, every core",
        peer_timing,
        "mean " + assert_log_likelihood_not_lower(log_likelihoods.mean(), np.mean(peer_timing.output)),
    )
