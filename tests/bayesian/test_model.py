"""`numpyro_model` is an ordinary NumPyro model."""

import arviz
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers, infer, optim
from numpyro.infer.util import log_density
from scipy import stats

import jaxem
from tests.common import NORMAL_MIXTURE, sample_two_normals

Y = sample_two_normals(100, 6)
MODEL = jaxem.numpyro_model(NORMAL_MIXTURE)


@pytest.fixture(scope="module")
def result():
    return jaxem.fit(NORMAL_MIXTURE, Y)


def test_sites_have_parameter_names():
    assert set(handlers.trace(handlers.seed(MODEL, 0)).get_trace(Y)) == {"weights", "loc", "scale", "y"}


@pytest.fixture(scope="module")
def mcmc(result):
    kernel = infer.NUTS(MODEL, init_strategy=infer.init_to_value(values=result.sites))
    mcmc = infer.MCMC(kernel, num_warmup=200, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), Y)
    return mcmc


def compute_log_densities(draw):
    return np.log(stats.norm.pdf(Y[:, None], draw["loc"], draw["scale"]) @ np.asarray(draw["weights"]))


def test_nuts_and_posterior_predictive(result, mcmc):
    key = jax.random.key(0)
    assert_allclose(mcmc.get_samples()["loc"].mean(0), result.params["loc"], atol=0.1)
    predictions = infer.Predictive(MODEL, mcmc.get_samples())(key, Y, observed=False)["y"]
    assert predictions.shape == (200, 100)
    assert abs(predictions.mean() - Y.mean()) < 0.2


def test_arviz_converts_mcmc(mcmc):
    tree = arviz.from_numpyro(mcmc, log_likelihood=True)
    draw = {site: draws[7] for site, draws in mcmc.get_samples().items()}
    assert_allclose(tree["posterior"]["loc"][0, 7], draw["loc"])
    assert_allclose(tree["observed_data"]["y"], Y, rtol=1e-6)
    assert_allclose(tree["log_likelihood"]["y"][0, 7], compute_log_densities(draw), rtol=1e-5)


def test_sample_weight_is_counted_once(result):
    weight = np.resize([0, 0.5, 1, 3], len(Y))
    data = jaxem.Data(Y, sample_weight=weight)
    expected = weight * compute_log_densities(result.sites)
    draws = {site: values[None] for site, values in result.sites.items()}
    assert_allclose(infer.log_likelihood(MODEL, draws, data)["y"][0], expected, rtol=1e-5)
    joint, _ = log_density(MODEL, (data,), {}, result.sites)
    prior, _ = log_density(handlers.block(handlers.substitute(MODEL, result.sites), hide=["y"]), (data,), {}, {})
    assert_allclose(joint - prior, expected.sum(), rtol=1e-5)


def test_invalid_traced_data_have_nan_density(result):
    compute_joint = jax.jit(
        lambda weight: log_density(MODEL, (jaxem.Data(Y, sample_weight=weight),), {}, result.sites)[0]
    )
    assert np.isfinite(compute_joint(np.ones(len(Y))))
    assert np.isnan(compute_joint(np.r_[-1.0, np.ones(len(Y) - 1)]))


def test_variational_inference(result):
    guide = infer.autoguide.AutoDelta(MODEL, init_loc_fn=infer.init_to_value(values=result.sites))
    svi = infer.SVI(MODEL, guide, optim.Adam(0.01), infer.Trace_ELBO())
    solution = svi.run(jax.random.key(0), 300, Y, progress_bar=False)
    assert_allclose(guide.median(solution.params)["scale"], result.params["scale"], atol=0.05)
