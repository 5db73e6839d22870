import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import fit
from tests.common import MULTIVARIATE_NORMAL_MIXTURE, NORMAL_MIXTURE, POISSON_MIXTURE
from tests.saved_models import MODEL_CASES


@pytest.mark.parametrize("name", MODEL_CASES)
@pytest.mark.parametrize("repeat_count", [1, 1000], ids=["small", "large"])
def test_float32_is_not_promoted(name, repeat_count, x64):
    """Every direct call enables float64, so any promotion would take effect. Tracing suffices to detect it."""
    case = MODEL_CASES[name]

    def compute_outputs(data):
        result = fit(case.model, data)
        return result, result.log_prob(data), result.predict_mean(data), result.standard_errors(data)

    data = case.data.map_fields(lambda values: np.repeat(values, repeat_count, 0).astype(np.float32))
    assert np.float64 not in [leaf.dtype for leaf in jax.tree.leaves(jax.eval_shape(compute_outputs, data))]


def test_matrix_products_request_full_precision():
    model = jaxem.Mixture(jaxem.MultivariateNormal(), 3)
    program = jax.jit(lambda y: fit(model, y)).lower(jnp.zeros((50, 6))).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line or "lhs_precision_type = f32, rhs_precision_type = f32" in line for line in products)


def test_large_offset_does_not_cancel_in_float32(rng):
    result = fit(NORMAL_MIXTURE, (2e4 + np.r_[rng.normal(0, 1, 100), rng.normal(6, 1, 100)]).astype("f4"))
    assert result.converged
    assert result.weights.dtype == np.float32
    assert_allclose(result.params["scale"], 1, atol=0.1)


def test_large_counts_do_not_cancel_in_float32(rng):
    y = rng.poisson(np.repeat([1e5, 1.02e5], 5000))
    result = jax.device_get(jax.jit(lambda y: fit(POISSON_MIXTURE, y))(y))
    log_probs = stats.poisson.logpmf(y[:, None], result.params["rate"].astype(float))
    assert result.log_likelihood == pytest.approx(special.logsumexp(log_probs, 1, result.weights).sum(), abs=0.1)


def test_narrow_distant_components_do_not_cancel_on_large_float32_data(rng):
    y = (rng.normal(size=(6000, 3)) + 3000 * (np.arange(6000) % 2)[:, None]).astype("f4")
    result = fit(MULTIVARIATE_NORMAL_MIXTURE, y)
    expected = [np.cov(y[i::2].T.astype(float), bias=True) for i in (0, 1)]
    assert_allclose(result.params["covariance"], expected, atol=1e-3)
