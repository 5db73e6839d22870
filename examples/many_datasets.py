"""10,000 datasets under one `jax.vmap`, each with its own search over starts."""

import time

import jax
import numpy as np

import jaxem

rng = np.random.default_rng(0)
true_probs = rng.uniform([0.1, 0.55], [0.4, 0.9], (10_000, 2))
heads = rng.binomial(20, np.take_along_axis(true_probs, rng.integers(0, 2, (10_000, 64)), 1))

model = jaxem.Mixture(jaxem.Binomial(), k=2)
fit_batch = jax.jit(jax.vmap(lambda y: jaxem.fit(model, jaxem.Data(y, trials=20))))

for description in ("first call, with compilation", "second call"):
    start_time = time.perf_counter()
    fits = jax.block_until_ready(fit_batch(heads))
    print(f"{description}: {time.perf_counter() - start_time:.2f} s")
print(fits)
print(f"median absolute error of probs: {np.median(np.abs(fits.params['probs'] - true_probs)):.3f}")
