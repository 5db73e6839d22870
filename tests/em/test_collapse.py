"""A component on tied or isolated rows stops at a floor, and the others converge."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Data, FitWarning, Mixture, Status, fit
from tests.common import MULTIVARIATE_NORMAL_MIXTURE, NORMAL_MIXTURE, fit_ignoring_warnings, record_fit_warnings

THREE_NORMALS = Mixture(jaxem.Normal(), 3)


def sample_point_mass_groups(rng):
    return [np.zeros(70), rng.normal(40, 4, 150), rng.normal(90, 6, 150)]


def assert_group_moments(result, groups, components):
    assert_allclose(result.params["loc"][components], [groups[i].mean() for i in components], rtol=1e-4)
    assert_allclose(result.params["scale"][components], [groups[i].std() for i in components], rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_point_mass_gets_a_component(rng, dtype):
    groups = sample_point_mass_groups(rng)
    y = np.concatenate(groups).astype(dtype)
    with pytest.warns(FitWarning, match="component 0 collapsed onto 70 rows at the value 0\\."):
        result = fit(THREE_NORMALS, y)
    assert result.status == Status.DEGENERATE
    assert_group_moments(result, groups, [1, 2])
    assert result.predict(np.array([0, 41, 88], dtype)).tolist() == [0, 1, 2]
    assert np.isfinite(result.log_prob(y)).all()


def test_point_mass_inside_a_component_is_found(rng):
    y = rng.normal(size=300)
    with pytest.warns(FitWarning, match="25 rows at the value 0.25"):
        result = fit(NORMAL_MIXTURE, np.r_[y, np.full(25, 0.25)])
    assert result.params["scale"].max() == pytest.approx(y.std(), rel=1e-5)


@pytest.mark.parametrize("outlier", [-999, 9999, 1e12, 9.96921e36])
def test_lone_outlier_leaves_other_components_unchanged(rng, outlier):
    groups = [rng.normal(0, 1, 180), rng.normal(12, 1, 189)]
    result, message = record_fit_warnings(fit, THREE_NORMALS, np.concatenate([*groups, [outlier]]))
    component = 0 if outlier < 0 else 2
    assert f"component {component} collapsed onto 1 row at the value {outlier:g}" in message
    assert_allclose(np.delete(result.params["loc"], component), [group.mean() for group in groups], atol=1e-6)


def test_warning_counts_observed_rows(rng):
    y = np.r_[np.zeros(20), rng.normal(9, 1, 60)]
    with pytest.warns(FitWarning, match="onto 20 rows"):
        fit(NORMAL_MIXTURE, Data(y, subject=np.r_[np.arange(2).repeat(10), np.arange(2, 32).repeat(2)]))
    with pytest.warns(FitWarning, match="onto 20 rows"):
        fit(NORMAL_MIXTURE, np.r_[y, np.full(50, np.nan)])


def test_remedies_of_the_warning_give_regular_fits(rng):
    y = np.concatenate(sample_point_mass_groups(rng))
    assert fit(NORMAL_MIXTURE, np.where(y == 0, np.nan, y)).converged
    assert fit(Mixture(jaxem.Normal(scale=jaxem.Shared()), 3), y).converged
    assert fit(Mixture(jaxem.MultivariateNormal(reg_covar=1e-6), 3), y).converged


@pytest.mark.parametrize(
    ("family", "transform"),
    [
        (jaxem.StudentT(), np.asarray),
        (jaxem.LogNormal(), np.exp),
        (jaxem.Gamma(), np.exp),
        (jaxem.Weibull(), np.exp),
        (jaxem.Beta(), special.expit),
        (jaxem.Custom(dist.Logistic), np.asarray),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_continuous_family_contains_a_collapse(rng, family, transform):
    """The other component is the fit of its own rows. Two tied values get a component each."""
    y = transform(rng.logistic(0, 0.2, 120))
    tied_value = float(transform(-3.0))
    result, message = record_fit_warnings(fit, Mixture(family, 2), np.r_[y, np.full(15, tied_value)])
    assert result.status == Status.DEGENERATE
    assert f"component 0 collapsed onto 15 rows at the value {tied_value:.7g}"[:-3] in message
    expected = fit(Mixture(family, 1), y).log_prob(y) + np.log(120 / 135)
    assert_allclose(result.log_prob(y), expected, atol=1e-3)

    result = fit_ignoring_warnings(Mixture(family, 2), transform(np.repeat([-1.0, 0.5], [90, 45])))
    assert result.status == Status.DEGENERATE
    assert_allclose(result.weights, [2 / 3, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("family", [jaxem.MultivariateNormal(), jaxem.MultivariateNormal("diag")], ids=repr)
def test_column_that_is_constant_in_one_component_is_named(rng, family):
    dose = np.r_[np.full(80, 2.5), rng.normal(20, 2, 80)]
    age = rng.normal(50, 10, 160)
    with pytest.warns(FitWarning, match=r"80 rows with constant values in the column 'dose' \(mean 2.5\)"):
        result = fit(Mixture(family, 2), {"age": age, "dose": dose})
    expected = [[age[:80].mean(), 2.5], [age[80:].mean(), dose[80:].mean()]]
    assert_allclose(result.params["loc"][np.argsort(result.params["loc"][:, 1])], expected, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-3), (np.float32, 5e-2)])
def test_redundant_columns_leave_responsibilities_unchanged(rng, dtype, atol):
    y = rng.normal(size=(300, 2)) * np.repeat([1, 1.5], 150)[:, None] + np.repeat([0, 3], 150)[:, None]
    extended = np.c_[y, y.sum(1), np.full(300, 7)].astype(dtype)
    result = fit_ignoring_warnings(MULTIVARIATE_NORMAL_MIXTURE, extended)
    assert result.status == Status.DEGENERATE
    assert_allclose(
        result.responsibilities(extended), fit(MULTIVARIATE_NORMAL_MIXTURE, y).responsibilities(y), atol=atol
    )


@pytest.mark.parametrize(
    ("family", "n_starts"), [(jaxem.MultivariateNormal(), None), (jaxem.MultivariateStudentT(), 4)]
)
def test_fewer_rows_than_columns_give_a_density(rng, family, n_starts):
    for sizes in ([12, 12], [6, 24], [5, 70]):
        labels = np.repeat([0, 1], sizes)
        y = rng.normal(10 * labels[:, None], size=(len(labels), 20))
        result = fit_ignoring_warnings(Mixture(family, 2), y, n_starts=n_starts)
        assert result.status == Status.DEGENERATE
        assert result.predict(y).tolist() == labels.tolist()
        assert np.isfinite(result.log_prob(rng.normal(size=(5, 20)))).all()


def test_exact_regression_line_gets_a_component(rng):
    x = rng.normal(size=200)
    y = np.r_[2 - x[:60], rng.normal(10 + x[60:], 0.5)]
    with pytest.warns(FitWarning, match="component 0 collapsed onto 60 rows that its regression fits exactly"):
        result = fit(Mixture(jaxem.Regression(jaxem.Normal()), 2), Data(y, x=x))
    assert_allclose(result.params["coefficients"][:, 0], [-1, stats.linregress(x[60:], y[60:]).slope], rtol=1e-6)


def test_precise_regression_on_a_grid_is_regular(rng):
    x = np.arange(12.0)
    y = rng.normal(100 * x, 1e-6)
    result = fit(Mixture(jaxem.Regression(jaxem.Normal()), 1), Data(y, x=x))
    assert result.params["scale"][0] == pytest.approx((y - np.polyval(np.polyfit(x, y, 1), x)).std(), rel=1e-4)
