import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import Custom, Mixture, fit
from tests.common import maximize_objective

PARETO_MIXTURE = Mixture(Custom(dist.Pareto, scale=1.0), 2)


class ShiftedGamma(dist.Distribution):
    """Its support is a plain property, and depends on one of two parameters."""

    arg_constraints = {"shift": dist.constraints.real, "concentration": dist.constraints.positive}

    def __init__(self, shift, concentration):
        self.shift = shift
        self.concentration = concentration
        super().__init__()

    @property
    def support(self):
        return dist.constraints.greater_than(self.shift)


def test_custom_gamma_equals_builtin_gamma():
    y = np.random.default_rng(2).gamma(np.repeat([3, 25], 250), 0.5)
    actual = fit(Mixture(jaxem.Custom(dist.Gamma), 2), y)
    expected = fit(Mixture(jaxem.Gamma(), 2), y)
    for site, values in expected.sites.items():
        assert_allclose(actual.sites[site], values, rtol=1e-5)


def test_von_mises_recovers_component_across_branch_cut():
    angles = np.random.default_rng(3).vonmises(np.repeat([0.5, 3.1], 1000), np.repeat([4.0, 10.0], 1000))
    params = fit(Mixture(jaxem.Custom(dist.VonMises), 2), angles).params
    order = np.argsort(params["concentration"])
    assert_allclose(np.exp(1j * params["loc"][order]), np.exp([0.5j, 3.1j]), atol=0.06)
    assert_allclose(params["concentration"][order], [4, 10], rtol=0.15)
    assert (np.abs(params["loc"]) <= np.pi).all()


def test_pareto_with_fixed_scale_has_closed_form_estimate(rng, tmp_path):
    y = 2 * (1 + rng.pareto(3, 200))
    scale = y.min()  # NumPyro's support excludes this value, and SciPy's includes it
    fit(Mixture(Custom(dist.Pareto, scale=scale), 1), y).save(tmp_path / "fit.jaxem")
    result = jaxem.load(tmp_path / "fit.jaxem")
    alpha = 1 / np.log(y / scale).mean()
    assert result.converged
    assert result.n_parameters == 1
    assert_allclose(result.params["alpha"], alpha, rtol=1e-6)
    assert_allclose(result.log_likelihood, stats.pareto(alpha, scale=scale).logpdf(y).sum())
    assert_allclose(result.standard_errors(y)["alpha"], alpha / np.sqrt(len(y)), rtol=1e-5)
    assert stats.kstest(result.sample(1000, seed=0)[0], stats.pareto(alpha, scale=scale).cdf).pvalue > 0.001


@pytest.mark.parametrize("alphas", [(0.7, 12.0), (0.15, 2.0)])
def test_components_that_differ_only_in_shape_are_separated(rng, alphas):
    y = 1 + rng.pareto(np.repeat(alphas, 300))
    _, maximum = maximize_objective(
        lambda point: np.log(stats.pareto.pdf(y[:, None], point[1:]) @ [point[0], 1 - point[0]]).sum(), [0.5, *alphas]
    )
    result = fit(PARETO_MIXTURE, y)
    assert result.converged
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-6)


def test_rows_outside_support_of_one_component(rng):
    locs = np.array([-5.0, 20.0])
    y = stats.levy.rvs(np.repeat(locs, 200), 0.5, random_state=rng)
    point, maximum = maximize_objective(
        lambda point: np.log(stats.levy.pdf(y[:, None], locs, point[1:]) @ [point[0], 1 - point[0]]).sum(), [0.5] * 3
    )
    result = fit(Mixture(Custom(dist.Levy, loc=locs), 2), y)
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-6)
    assert_allclose(result.params["scale"], point[1:], rtol=1e-5)


def test_heavy_tail_is_not_taken_for_collapse():
    y = stats.levy.rvs(size=3000, random_state=1).astype(np.float32)
    result = fit(Mixture(Custom(dist.Levy, loc=0.0), 1), y)
    assert result.converged
    assert_allclose(result.params["scale"], stats.hmean(y), rtol=1e-3)


def test_hurdle_with_zeros(rng):
    y = rng.lognormal(1, 0.5, 200) * (np.arange(200) % 4 > 0)
    params = fit(Mixture(Custom(dist.HurdleLogNormal), 1), y).params
    logs = np.log(y[y > 0])
    assert_allclose([params[name][0] for name in ("gate", "loc", "scale")], [0.25, logs.mean(), logs.std()], rtol=1e-5)


def test_stall_at_kink_names_its_cause(rng):
    with pytest.warns(jaxem.FitWarning, match="Laplace is not differentiable at loc"):
        fit(Mixture(Custom(dist.Laplace, scale=1.0), 1), rng.laplace(size=51), init={"loc": [3.0]}, max_iter=3)


@pytest.mark.parametrize(
    ("distribution", "bounds"),
    [
        (dist.Pareto, {"scale": 1.0}),
        (dist.Levy, {"loc": 0.0}),
        (dist.DoublyTruncatedPowerLaw, {"low": 0.0, "high": 2.0}),
        (dist.BetaBinomial, {"total_count": 5}),
        (ShiftedGamma, {"shift": -1.0}),
    ],
)
def test_only_bounds_of_support_must_be_fixed(distribution, bounds):
    Custom(distribution, **bounds)
    for name in bounds:
        with pytest.raises(ValueError, match=f"{name} bounds the support of {distribution.__name__}"):
            Custom(distribution, **bounds | {name: None})


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (dist.Delta, "Delta is a point mass"),
        (dist.TruncatedNormal, "TruncatedNormal is a function"),
        (dist.LeftTruncatedDistribution, "takes base_dist"),
        (dist.ZeroInflatedProbs, "takes base_dist"),
        (dist.CategoricalProbs, "vector values or parameters"),
        (dist.Unit, "no density"),
    ],
)
def test_unsupported_distribution_names_cause(distribution, message):
    with pytest.raises(TypeError, match=message):
        Custom(distribution)
