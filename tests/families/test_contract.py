import numpy as np
import pytest
from scipy import stats

import jaxem
from jaxem.testing import check_family
from tests.family_cases import FAMILY_CASES, ROW_COUNT, split_components


class BiasedPoisson(jaxem.Poisson):
    """A family whose M-step adds one event to each component."""

    def update(self, params, statistics, update_ratio, scaling):
        return {"rate": update_ratio("rate", statistics[:, :1] + 1, statistics[:, 1:])}


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_family_satisfies_contract(name):
    case = FAMILY_CASES[name]
    check_family(case.family, case.true_params, case.build_distribution, n=ROW_COUNT, **case.data_fields)


def test_biased_m_step_fails_contract():
    with pytest.raises(AssertionError, match=r"decreased|gradient"):
        check_family(BiasedPoisson(), split_components(rate=[2.0, 12.0]), lambda rate: stats.poisson(rate))


def test_biased_m_step_fails_cross_check(rng):
    y = rng.poisson(np.repeat([2, 12], 250))
    check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(BiasedPoisson(), 2), y), y, num_samples=100)
    assert check.verdict == "disagree"
    assert check.reasons[0].startswith("Stationary: no")


@pytest.mark.parametrize(
    ("family", "data_distribution", "parameter", "compute_limit_log_prob"),
    [
        (jaxem.NegativeBinomial(), stats.binom(20, 0.4), "concentration", lambda y: stats.poisson(y.mean()).logpmf(y)),
        (jaxem.StudentT(), stats.uniform(), "df", lambda y: stats.norm(y.mean(), y.std()).logpdf(y)),
    ],
)
def test_limit_at_infinity_is_reached_quickly(rng, family, data_distribution, parameter, compute_limit_log_prob):
    y = data_distribution.rvs(ROW_COUNT, random_state=rng)
    result = jaxem.fit(jaxem.Mixture(family, 1), y)
    assert result.converged
    assert result.n_iter < 60
    assert 1e8 < result.params[parameter][0] < np.inf
    assert result.log_likelihood == pytest.approx(compute_limit_log_prob(y).sum(), abs=1e-6)
