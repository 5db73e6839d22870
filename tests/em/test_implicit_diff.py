import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, Mixture, fit, limits
from tests.common import NORMAL_MIXTURE, sample_two_normals

pytestmark = pytest.mark.usefixtures("x64")
Y = sample_two_normals(40)


def test_derivatives_match_finite_differences(rng):
    @jax.jit
    def compute_outputs(inputs):
        model = Mixture(jaxem.Normal(dist.Normal(inputs["prior_mean"], 2.0), inputs["scale"]), 2)
        result = fit(model, Data(inputs["y"], sample_weight=inputs["sample_weight"]), tol=1e-12)
        return jnp.concatenate([result.params["loc"], result.weights[:1], result.log_likelihood[None]])

    inputs = {"y": Y, "sample_weight": np.ones(40), "scale": np.array(1.1), "prior_mean": np.array(2.0)}
    jacobians = jax.jit(jax.jacfwd(compute_outputs))(inputs)
    for name, value in inputs.items():
        direction = rng.normal(size=value.shape)
        upper, lower = (compute_outputs(inputs | {name: value + step * direction}) for step in (1e-4, -1e-4))
        actual = np.tensordot(jacobians[name], direction, value.ndim)
        assert_allclose(actual, (upper - lower) / 2e-4, rtol=1e-5, err_msg=name)


def test_failed_fit_has_nan_derivatives_unless_masked():
    datasets = np.stack([Y, np.ones(40)])

    def sum_locations(shift, masks_failures):
        fits = jax.vmap(lambda y: fit(NORMAL_MIXTURE, y + shift))(datasets)
        return jnp.where(~masks_failures | (fits.converged & fits.identified), fits.params["loc"][:, 0], 0).sum()

    compute_gradient = jax.jit(jax.grad(sum_locations))
    assert compute_gradient(0.0, np.True_) == pytest.approx(1, rel=1e-6)
    assert np.isnan(compute_gradient(0.0, np.False_))


def test_derivatives_beyond_size_of_dense_hessian(rng):
    """With one Normal component, the log-likelihood has the gradient -(y - mean) / variance."""
    y = rng.normal(size=(8, limits.MAX_HESSIAN_SIZE // 2 + 1))

    def compute_outputs(y):
        result = fit(Mixture(jaxem.Normal(), 1), y, init={"loc": np.zeros((1, y.shape[1]))})
        return jnp.stack([result.log_likelihood, result.params["scale"].sum()])

    deviations = y - y.mean(0)
    expected = [-deviations / y.var(0), deviations / (len(y) * y.std(0))]
    assert_allclose(jax.jit(jax.jacrev(compute_outputs))(y), expected, rtol=1e-6)


def test_log_likelihood_gradient_needs_no_hessian():
    def lower_gradient(select_output):
        model = Mixture(jaxem.Normal(), 1)
        return jax.jit(jax.grad(lambda y: select_output(fit(model, y, init={"loc": [0]})))).lower(Y).as_text()

    assert "cholesky" in lower_gradient(lambda result: result.params["loc"][0]).replace("potrf", "cholesky")
    assert "cholesky" not in lower_gradient(lambda result: result.log_likelihood).replace("potrf", "cholesky")


def test_regularized_fit_has_derivatives_only_near_maximum(rng):
    """Where `reg_covar` is negligible, scaling y by s subtracts y.size log(s) from the log-likelihood."""
    y = rng.normal(size=(40, 2))
    model = Mixture(jaxem.MultivariateNormal(reg_covar=0.5), 1)
    differentiate = jax.jit(jax.grad(lambda scale: fit(model, scale * y, init={"loc": y[:1]}).log_likelihood))
    assert np.isnan(differentiate(1.0))
    assert differentiate(1e3) == pytest.approx(-y.size / 1e3, rel=1e-5)
