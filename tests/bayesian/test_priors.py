"""A prior keeps every argument of its NumPyro distribution, or is refused."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import special, stats

import jaxem
from jaxem import Mixture, fit
from jaxem.families.settings import convert_to_prior

MATRIX = np.array([[2.0, 0.3], [0.3, 0.7]])
MATRIX_FORMS = [MATRIX, np.linalg.inv(MATRIX), np.linalg.cholesky(MATRIX)]
WISHART_ARGUMENTS = dict(zip(["scale_matrix", "rate_matrix", "scale_tril"], MATRIX_FORMS, strict=True))
NORMAL_ARGUMENTS = dict(zip(["covariance_matrix", "precision_matrix", "scale_tril"], MATRIX_FORMS, strict=True))
COVARIANCE = np.array([[1.1, -0.2], [-0.2, 0.9]])
POINTS = np.random.default_rng(0).normal(size=(40, 2))
SCATTER = 39 * np.cov(POINTS.T)


class ShiftedNormal(dist.Distribution):
    support = dist.constraints.real

    def __init__(self, shift=None, is_negated=False):
        self.shift = shift
        self.is_negated = is_negated
        super().__init__()

    def log_prob(self, value):
        return dist.Normal(-self.shift if self.is_negated else self.shift).log_prob(value)


class WideNormal(dist.Normal):
    def __init__(self, width=10.0, validate_args=None):
        super().__init__(0.0, width, validate_args=validate_args)


def compute_converted_log_prob(distribution, value):
    prior = convert_to_prior(distribution, "parameter")
    with jax.enable_x64(True):
        return jax.jit(lambda prior: prior.build_distribution().log_prob(value))(prior)


@pytest.mark.parametrize("argument", WISHART_ARGUMENTS)
@pytest.mark.parametrize(("cls", "reference"), [(dist.Wishart, stats.wishart), (dist.InverseWishart, stats.invwishart)])
def test_wishart_keeps_each_form_of_its_matrix(cls, reference, argument):
    actual = compute_converted_log_prob(cls(4, **{argument: WISHART_ARGUMENTS[argument]}), COVARIANCE)
    assert_allclose(actual, reference(4, MATRIX).logpdf(COVARIANCE), rtol=1e-6)


@pytest.mark.parametrize("argument", NORMAL_ARGUMENTS)
def test_multivariate_normal_keeps_float64_matrix(argument):
    distribution = dist.MultivariateNormal(np.ones(2), **{argument: NORMAL_ARGUMENTS[argument]})
    expected = stats.multivariate_normal(np.ones(2), MATRIX).logpdf(POINTS[0])
    assert_allclose(compute_converted_log_prob(distribution, POINTS[0]), expected, rtol=1e-12)


def test_integer_argument_stays_integer():
    actual = compute_converted_log_prob(dist.GaussianRandomWalk(2, num_steps=3), np.array([1.0, 0.5, 2.0]))
    assert_allclose(actual, stats.norm(0, 2).logpdf([1, -0.5, 1.5]).sum())


def test_integer_parameter_is_not_static():
    first, second = (jax.tree.structure(convert_to_prior(dist.Normal(loc, 1), "loc")) for loc in (0, 1))
    assert first == second


def test_optional_and_boolean_arguments_are_kept():
    assert_allclose(compute_converted_log_prob(ShiftedNormal(2.0, is_negated=True), 0.5), stats.norm(-2).logpdf(0.5))


def test_truncation_is_kept():
    actual = compute_converted_log_prob(dist.TruncatedNormal(1.0, 2.0, low=0, high=2), 0.5)
    assert_allclose(actual, stats.truncnorm(-0.5, 0.5, 1, 2).logpdf(0.5))


def test_nested_event_axes_are_kept():
    distribution = dist.MixtureSameFamily(dist.Categorical(np.array([0.25, 0.75])), dist.Normal(MATRIX).to_event(1))
    expected = special.logsumexp(stats.norm(MATRIX).logpdf(POINTS[0]).sum(1), b=[0.25, 0.75])
    assert_allclose(compute_converted_log_prob(distribution, POINTS[0]), expected)


def test_argument_that_cannot_be_kept_raises():
    with pytest.raises(TypeError, match="WideNormal cannot be the prior of loc: its argument width"):
        jaxem.Normal(loc=WideNormal(3.0))
    with pytest.raises(TypeError, match="TransformedDistribution cannot be the prior of scale"):
        jaxem.Normal(scale=dist.TransformedDistribution(dist.Normal(), dist.transforms.ExpTransform()))


@pytest.mark.parametrize(
    "build_family",
    [
        lambda: jaxem.MultivariateNormal(covariance=dist.WishartCholesky(4.0, MATRIX)),
        lambda: jaxem.MultivariateNormal(covariance=dist.LKJ(2)),
        lambda: jaxem.MultivariateNormal("diag", covariance=dist.Wishart(4.0, MATRIX)),
        lambda: jaxem.Normal(loc=dist.ZeroSumNormal(1.0, (2,))),
        lambda: jaxem.Bernoulli(dist.Dirichlet(np.ones(2))),
        lambda: jaxem.Normal(loc=dist.Delta(0.0)),
    ],
)
def test_prior_on_another_set_raises(build_family):
    with pytest.raises(ValueError, match="cannot be the prior of"):
        build_family()


def test_inverse_wishart_prior_is_conjugate(tmp_path):
    prior = dist.InverseWishart(4.0, rate_matrix=WISHART_ARGUMENTS["rate_matrix"])
    fit(Mixture(jaxem.MultivariateNormal(covariance=prior), 1), POINTS).save(tmp_path / "fit.jaxem")
    result = jaxem.load(tmp_path / "fit.jaxem")
    exponent = len(POINTS) + 4 + 3  # the objective has the term -exponent / 2 * log det(covariance)
    mode = (MATRIX + SCATTER) / exponent
    assert_allclose(result.params["covariance"][0], mode, rtol=1e-6)
    expected_errors = np.sqrt((mode**2 + np.outer(np.diag(mode), np.diag(mode))) / exponent)
    assert_allclose(result.standard_errors(POINTS)["covariance"][0], expected_errors, rtol=1e-5)
    model = handlers.substitute(jaxem.numpyro_model(result.model), result.sites)
    site = handlers.trace(model).get_trace(POINTS)["covariance"]
    assert_allclose(site["fn"].log_prob(site["value"]), stats.invwishart(4, MATRIX).logpdf(mode), rtol=1e-5)


def test_static_arguments_are_saved(tmp_path):
    result = fit(Mixture(jaxem.Normal(loc=ShiftedNormal(2.0, is_negated=True), scale=1.0), 1), POINTS[:, 0])
    assert_allclose(result.params["loc"], (POINTS[:, 0].sum() - 2) / (len(POINTS) + 1))
    result.save(tmp_path / "fit.jaxem")
    assert "ShiftedNormal(shift=2., is_negated=True)" in repr(jaxem.load(tmp_path / "fit.jaxem").model)
