"""Run as a script where jaxem is installed without extras: `fit`, `vmap` and `cross_check` must work."""

import jax
import numpy as np

import jaxem

model = jaxem.Mixture(jaxem.Binomial(), k=2)
heads = np.random.default_rng(0).binomial(20, np.tile([0.2, 0.7], (3, 15)))
data = jaxem.Data(heads[0], trials=20)
result = jaxem.fit(model, data)
fits = jax.vmap(lambda y: jaxem.fit(model, jaxem.Data(y, trials=20)))(heads)
np.testing.assert_allclose(fits.params["probs"][0], result.params["probs"], atol=1e-4)
assert jaxem.cross_check(result, data).verdict == "agree"
print("installed at", jaxem.__file__)
