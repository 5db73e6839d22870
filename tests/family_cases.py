"""True parameters and the SciPy distribution for each family. The tests and the benchmarks share them."""

import dataclasses
from collections.abc import Callable

import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import jaxem

ROW_COUNT = 500
_RNG = np.random.default_rng(1)
TRIALS = _RNG.integers(10, 40, ROW_COUNT)
EXPOSURE = _RNG.lognormal(0, 0.5, ROW_COUNT)
COVARIATES = _RNG.normal(size=(ROW_COUNT, 2))
COVARIANCES = [np.array([[1.0, 0.6], [0.6, 2.0]]), np.array([[2.0, -0.5], [-0.5, 1.0]])]
LOCS = [np.array([0.0, 0.0]), np.array([6.0, 3.0])]
ITEM_PROBS = [np.array([0.85, 0.8, 0.9, 0.75, 0.8, 0.3]), np.array([0.2, 0.15, 0.25, 0.2, 0.1, 0.7])]
LEVEL_PROBS = np.array([[0.7, 0.2, 0.1], [0.6, 0.1, 0.3], [0.1, 0.7, 0.2], [0.75, 0.1, 0.15]])
COEFFICIENTS = [np.array([0.4, -0.3]), np.array([-0.2, 0.3])]


@dataclasses.dataclass(frozen=True)
class FamilyCase:
    family: object
    true_params: list  # a dict for each of two components
    build_distribution: Callable  # from one component's parameters to a frozen SciPy distribution
    data_fields: dict = dataclasses.field(default_factory=dict)
    sample_shape: int | tuple = ROW_COUNT

    def sample_values(self, rng):
        """Sample `y` from the mixture with weights 0.4 and 0.6."""
        is_first = rng.random(ROW_COUNT) < 0.4
        first, second = (
            self.build_distribution(**params).rvs(self.sample_shape, random_state=rng) for params in self.true_params
        )
        return np.where(is_first, first.T, second.T).T


class IndependentCategoricals:
    """Independent categorical columns, each SciPy's multinomial of one trial."""

    def __init__(self, probs):
        self.columns = [stats.multinomial(1, column_probs) for column_probs in probs]

    def rvs(self, size, random_state):
        return np.stack([column.rvs(size, random_state=random_state).argmax(1) for column in self.columns], 1)

    def logpmf(self, y):
        return sum(column.logpmf(np.eye(3)[y[:, j].astype(int)]) for j, column in enumerate(self.columns))


def split_components(**parameters):
    """Convert a pair of values for each parameter to a dict for each component."""
    return [{name: values[i] for name, values in parameters.items()} for i in range(2)]


def build_negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


def _build_gaussian_case(covariance_type, covariances):
    return FamilyCase(
        jaxem.MultivariateNormal(covariance_type),
        split_components(loc=LOCS, covariance=covariances),
        lambda loc, covariance: stats.multivariate_normal(loc, covariance),
    )


FAMILY_CASES = {
    "Binomial": FamilyCase(
        jaxem.Binomial(),
        split_components(probs=[0.2, 0.6]),
        lambda probs: stats.binom(TRIALS, probs),
        {"trials": TRIALS},
    ),
    "Bernoulli": FamilyCase(
        jaxem.Bernoulli(),
        split_components(probs=ITEM_PROBS),
        lambda probs: stats.bernoulli(probs),
        sample_shape=(ROW_COUNT, 6),
    ),
    "Categorical": FamilyCase(
        jaxem.Categorical(levels=3),
        split_components(probs=[LEVEL_PROBS, LEVEL_PROBS[:, [2, 0, 1]]]),
        IndependentCategoricals,
    ),
    "Multinomial": FamilyCase(
        jaxem.Multinomial(),
        split_components(probs=LEVEL_PROBS[[0, 2]]),
        lambda probs: stats.multinomial(9, probs),
        {"trials": 9},
    ),
    "Poisson": FamilyCase(
        jaxem.Poisson(),
        split_components(rate=[2.0, 12.0]),
        lambda rate: stats.poisson(rate * EXPOSURE),
        {"exposure": EXPOSURE},
    ),
    "NegativeBinomial": FamilyCase(
        jaxem.NegativeBinomial(),
        split_components(mean=[6.0, 70.0], concentration=[4.0, 8.0]),
        lambda mean, concentration: build_negative_binomial(mean * EXPOSURE, concentration),
        {"exposure": EXPOSURE},
    ),
    "BetaBinomial": FamilyCase(
        jaxem.BetaBinomial(),
        split_components(concentration1=[3.0, 12.0], concentration0=[15.0, 3.0]),
        lambda concentration1, concentration0: stats.betabinom(TRIALS, concentration1, concentration0),
        {"trials": TRIALS},
    ),
    "Beta": FamilyCase(
        jaxem.Beta(),
        split_components(concentration1=[3.0, 12.0], concentration0=[15.0, 3.0]),
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
    ),
    "Normal": FamilyCase(jaxem.Normal(), split_components(loc=[0.0, 5.0], scale=[1.0, 1.5]), stats.norm),
    "LogNormal": FamilyCase(
        jaxem.LogNormal(),
        split_components(loc=[0.0, 2.5], scale=[0.5, 0.6]),
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    ),
    "StudentT": FamilyCase(
        jaxem.StudentT(), split_components(df=[3.0, 3.0], loc=[0.0, 12.0], scale=[1.0, 1.5]), stats.t
    ),
    "Gamma": FamilyCase(
        jaxem.Gamma(),
        split_components(concentration=[3.0, 25.0], rate=[2.0, 2.5]),
        lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
    ),
    "Exponential": FamilyCase(
        jaxem.Exponential(), split_components(rate=[5.0, 0.1]), lambda rate: stats.expon(scale=1 / rate)
    ),
    "full": _build_gaussian_case("full", COVARIANCES),
    "tied": _build_gaussian_case("tied", [COVARIANCES[0]] * 2),
    "diag": _build_gaussian_case("diag", [np.diag(matrix) for matrix in COVARIANCES]),
    "spherical": _build_gaussian_case("spherical", [1.0, 2.0]),
    "MultivariateStudentT": FamilyCase(
        jaxem.MultivariateStudentT(),
        split_components(df=[3.0, 4.0], loc=[LOCS[0], 2 * LOCS[1]], scale_matrix=COVARIANCES),
        lambda df, loc, scale_matrix: stats.multivariate_t(loc, scale_matrix, df),
    ),
    "Custom": FamilyCase(
        jaxem.Custom(dist.Weibull),
        split_components(scale=[1.0, 8.0], concentration=[2.0, 4.0]),
        lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
    ),
    "Regression": FamilyCase(
        jaxem.Regression(jaxem.Binomial()),
        split_components(intercept=[-1.5, 1.0], coefficients=COEFFICIENTS),
        lambda intercept, coefficients: stats.binom(TRIALS, special.expit(intercept + COVARIATES @ coefficients)),
        {"trials": TRIALS, "x": COVARIATES},
    ),
}
