"""The recipe of docs/architecture.md, for families whose density is not finite at 0 and that declare no `support`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxem import Mixture, Status, fit
from jaxem.families.base import ColumnFamily, Parameter, count_faults
from jaxem.families.domains import POSITIVE, REAL
from jaxem.families.view import compute_weighted_moments, weighted_mean
from jaxem.testing import check_family
from tests.common import maximize_objective
from tests.family_cases import FamilyCase, split_components

MIN_COUNT = 3  # excludes 1 as well as 0, so that no constant padding value suits every family
CONCENTRATION = 6.0


class ShiftedPoisson(ColumnFamily):
    """MIN_COUNT plus a Poisson count."""

    parameters = {"rate": Parameter(POSITIVE)}

    def distribution(self, params, view):
        shift = dist.transforms.AffineTransform(MIN_COUNT, 1)
        counts = dist.Poisson(params["rate"], validate_args=False)
        return dist.TransformedDistribution(counts, shift, validate_args=False)

    def weak_prior(self, name, scaling, sampled_params):
        return dist.Exponential(0.01)

    def start(self, view, responsibilities):
        return {"rate": weighted_mean(view.y, view, responsibilities) - MIN_COUNT + 0.1}

    def mean(self, params, view):
        return MIN_COUNT + params["rate"][..., None]


class ValidatedShiftedPoisson(ShiftedPoisson):
    def faults(self, view, xp):
        yield from count_faults(view, xp)
        yield view.y < MIN_COUNT, f"a count must be at least {MIN_COUNT}"


class InverseGamma(ColumnFamily):
    """An inverse gamma distribution of known concentration."""

    parameters = {"rate": Parameter(POSITIVE)}
    discrete = False

    def distribution(self, params, view):
        return dist.InverseGamma(CONCENTRATION, params["rate"], validate_args=False)

    def weak_prior(self, name, scaling, sampled_params):
        return dist.Exponential(0.01)

    def start(self, view, responsibilities):
        return {"rate": CONCENTRATION / weighted_mean(1 / view.y, view, responsibilities)}

    def mean(self, params, view):
        return params["rate"][..., None] / (CONCENTRATION - 1)


class ValidatedInverseGamma(InverseGamma):
    def faults(self, view, xp):
        yield view.y <= 0, "values must be positive"


class ClosedFormUpdate:
    """The M-step of `InverseGamma`. Its statistic 1 / y is infinite at 0."""

    parameters = {"rate": Parameter(POSITIVE, closed=True)}

    def statistics(self, params, view, responsibilities):
        return [responsibilities @ view.mask_missing(values).T for values in (jnp.ones_like(view.y), 1 / view.y)]

    def update(self, params, statistics, update_ratio, scaling):
        weight_sums, reciprocal_sums = statistics
        return {"rate": update_ratio("rate", CONCENTRATION * weight_sums, reciprocal_sums)}


class ClosedFormInverseGamma(ClosedFormUpdate, InverseGamma):
    pass


class ValidatedClosedFormInverseGamma(ClosedFormUpdate, ValidatedInverseGamma):
    pass


DISCRETE_CASE = FamilyCase(
    ShiftedPoisson(), split_components(rate=[2.0, 14.0]), lambda rate: stats.poisson(rate, loc=MIN_COUNT)
)
CONTINUOUS_CASE = FamilyCase(
    InverseGamma(), split_components(rate=[4.0, 30.0]), lambda rate: stats.invgamma(CONCENTRATION, scale=rate)
)
RECIPE_CASES = {
    "discrete": DISCRETE_CASE,
    "discrete_with_faults": dataclasses.replace(DISCRETE_CASE, family=ValidatedShiftedPoisson()),
    "continuous": CONTINUOUS_CASE,
    "continuous_with_faults": dataclasses.replace(CONTINUOUS_CASE, family=ValidatedInverseGamma()),
    "closed_form": dataclasses.replace(CONTINUOUS_CASE, family=ClosedFormInverseGamma()),
    "closed_form_with_faults": dataclasses.replace(CONTINUOUS_CASE, family=ValidatedClosedFormInverseGamma()),
}


@pytest.mark.parametrize("has_missing_values", [False, True], ids=["complete", "missing"])
@pytest.mark.parametrize("name", RECIPE_CASES)
def test_padded_rows_reach_direct_maximum(rng, name, has_missing_values):
    case = RECIPE_CASES[name]
    y = case.sample_values(rng)[:101].astype(float)  # a direct call pads this row count
    if has_missing_values:
        y[::7] = np.nan

    def compute_log_prob(point):
        distribution = case.build_distribution(point[1:])
        log_probs = (distribution.logpmf if case.family.discrete else distribution.logpdf)(y[:, None])
        return np.where(np.isnan(y), 0, special.logsumexp(log_probs, 1, [point[0], 1 - point[0]]))

    start = [0.4, *(params["rate"] for params in case.true_params)]
    point, maximum = maximize_objective(lambda point: compute_log_prob(point).sum(), start)
    result = fit(Mixture(case.family, 2), y)
    assert result.converged
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-6)
    assert_allclose(result.params["rate"], point[1:], rtol=1e-5)
    assert_allclose(result.log_prob(y), compute_log_prob(point), atol=1e-4)


@pytest.mark.parametrize("name", RECIPE_CASES)
def test_recipe_satisfies_contract(name):
    case = RECIPE_CASES[name]
    check_family(case.family, case.true_params, case.build_distribution)


@pytest.mark.parametrize("name", [name for name in RECIPE_CASES if name.endswith("with_faults")])
def test_faults_reject_observed_zero(name):
    with pytest.raises(ValueError, match="row 2, column 0 is 0"):
        fit(Mixture(RECIPE_CASES[name].family, 2), [4.0, np.nan, 0.0, 9.0])


class Logistic(ColumnFamily):
    """A family whose parameters declare no `role`."""

    parameters = {"loc": Parameter(REAL), "scale": Parameter(POSITIVE, scale=True)}
    discrete = False

    def distribution(self, params, view):
        return dist.Logistic(params["loc"], params["scale"], validate_args=False)

    def start(self, view, responsibilities):
        mean, variance = compute_weighted_moments(view.y, view, responsibilities)
        return {"loc": mean, "scale": jnp.sqrt(3 * variance) / np.pi}

    def mean(self, params, view):
        return params["loc"][..., None]

    def widths(self, params, statistics, scaling):
        return params["scale"], params["scale"] < 1e-8


def test_parameter_named_loc_is_a_location(rng):
    """A component of two rows cannot collapse if its location is fixed."""
    result = fit(Mixture(Logistic(loc=[0.0, 50.0]), 2), np.r_[rng.logistic(size=60), 49, 51.5])
    assert result.status == Status.CONVERGED
    assert_allclose(result.params["scale"][1], stats.logistic.fit([49, 51.5], floc=50)[1], rtol=1e-4)
