"""Fits with mclust's structures. Most use the family whose structure is traced, which compiles once for all 14."""

import functools

import jax
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro import handlers
from scipy import special, stats

import jaxem
from jaxem.families.multivariate_normal import MCLUST_NAMES
from jaxem.families.view import DataScaling
from tests.common import fit_ignoring_warnings
from tests.covariance_structures import assert_has_structure, build_covariances, count_coordinates

K = 2
COLUMN_COUNT = 3
# The covariance parameters of 4 components in 3 columns, from table 1 of Celeux and Govaert (1995).
PARAMETER_COUNTS = dict(zip(MCLUST_NAMES, (1, 4, 3, 6, 9, 12, 6, 9, 12, 15, 15, 18, 21, 24), strict=True))


def sample_rows():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(size=(size, 3)) @ rng.normal(size=(3, 3)) for size in (60, 40)])
    y[60:] += 4
    y[np.arange(0, 60, 4), np.arange(15) % 3] = np.nan
    return y


Y = sample_rows()


def fit_traced(name, y):
    return fit_ignoring_warnings(jaxem.Mixture(jaxem.MultivariateNormal(name).generalize_structure(), K), y)


@functools.cache
def fit_named(name):
    """Fit from an `init` that has no structure, and whose likelihood is higher than any that the structure allows."""
    return jaxem.fit(jaxem.Mixture(jaxem.MultivariateNormal(name), K), Y, init=fit_traced("VVV", Y))


def move_params(name, result, offset):
    """Return the weights, locations and covariances at an offset from those of `result`."""
    weight, loc, coordinates = np.split(offset, [1, 1 + K * COLUMN_COUNT])
    covariance = build_covariances(name, coordinates, K, COLUMN_COUNT, result.params["covariance"])
    return result.weights + weight * [1, -1], result.params["loc"] + loc.reshape(K, -1), covariance


def compute_log_likelihood(weights, loc, covariance):
    total = 0
    for mask in np.unique(np.isfinite(Y), axis=0):
        rows = Y[(np.isfinite(Y) == mask).all(1)][:, mask]
        log_probs = [stats.multivariate_normal.logpdf(rows, loc[i, mask], covariance[i][mask][:, mask]) for i in (0, 1)]
        total += special.logsumexp(np.transpose(log_probs), 1, weights).sum()
    return total


def count_parameters(name):
    return 1 + K * COLUMN_COUNT + count_coordinates(name, K, COLUMN_COUNT)


def differentiate(function, point, step=1e-4):
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))])


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_fit_with_missing_values_is_stationary(name):
    result = fit_traced(name, Y)
    assert result.converged
    assert_has_structure(name, result.params["covariance"])
    origin = np.zeros(count_parameters(name))
    assert result.log_likelihood == pytest.approx(compute_log_likelihood(*move_params(name, result, origin)))
    gradient = differentiate(lambda offset: compute_log_likelihood(*move_params(name, result, offset)), origin, 1e-6)
    np.testing.assert_allclose(gradient, 0, atol=1e-3)


@pytest.mark.parametrize(
    ("columns", "collapsing"),
    [([0, 1, 2], "VII VEI EVI VVI VEE EVE VVE VEV EVV VVV"), ([1], "EVI VVI EVV VVV")],
    ids=["point", "plane"],
)
def test_only_structures_that_need_a_singular_matrix_are_degenerate(columns, collapsing):
    y = Y.copy()
    y[60:] += 1000
    y[60:, columns] = 1000
    # A common orientation has regular optima at which no axis is normal to the plane.
    for name in (name for name in MCLUST_NAMES if len(columns) == COLUMN_COUNT or not name.endswith("VE")):
        result = fit_traced(name, y)
        assert result.status == (jaxem.Status.DEGENERATE if name in collapsing else jaxem.Status.CONVERGED), name
        assert result.n_iter < 200, name


@pytest.mark.parametrize("name", ["EVI", "VVE"])
def test_named_structure_matches_traced_one_from_init_that_violates_it(name):
    result = fit_named(name)
    assert result.n_parameters == count_parameters(name)
    np.testing.assert_allclose(result.params["covariance"], fit_traced(name, Y).params["covariance"], atol=1e-5)


@pytest.mark.parametrize("name", ["EVI", "VVE"])
def test_standard_errors_match_finite_differences(name):
    result = fit_named(name)
    origin = np.zeros(count_parameters(name))

    def compute_gradient(point):
        return differentiate(lambda offset: compute_log_likelihood(*move_params(name, result, offset)), point)

    jacobian = differentiate(lambda offset: np.concatenate(move_params(name, result, offset), None), origin)
    expected = np.sqrt(np.diag(jacobian.T @ np.linalg.solve(-differentiate(compute_gradient, origin), jacobian)))
    errors = result.standard_errors(Y)
    actual = np.concatenate([errors["weights"], errors["loc"], errors["covariance"]], None)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_saved_result_keeps_structure(tmp_path):
    result = fit_named("VVE")
    result.save(tmp_path / "fit.jaxem")
    loaded = jaxem.load(tmp_path / "fit.jaxem")
    assert repr(loaded.model) == repr(result.model)
    np.testing.assert_array_equal(loaded.params["covariance"], result.params["covariance"])


@pytest.mark.usefixtures("x64")
def test_numpyro_model_reports_covariances_that_have_the_structure():
    function = jaxem.numpyro_model(jaxem.Mixture(jaxem.MultivariateNormal("VEV"), K))

    @jax.jit
    def trace_model():
        trace = handlers.trace(handlers.seed(function, 0)).get_trace(Y)
        return {name: site["value"] for name, site in trace.items()}, trace["y"]["fn"].log_prob(trace["y"]["value"])

    values, log_prob = jax.device_get(trace_model())
    shapes = {name: value.shape for name, value in values.items() if name.startswith("covariance.")}
    assert shapes == {"covariance.log_volume": (2, 1), "covariance.log_shape": (1, 2), "covariance.orientation": (2, 3)}
    assert_has_structure("VEV", values["covariance"])
    expected = compute_log_likelihood(values["weights"], values["loc"], values["covariance"])
    assert log_prob.sum() == pytest.approx(expected)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["EII", "VEE", "EVE", "EEV"])
def test_charts_reach_any_matrices_that_have_the_structure(name):
    constraint = jaxem.MultivariateNormal(name).parameters["covariance"].domain
    matrices = build_covariances(name, np.random.default_rng(0).normal(size=count_coordinates(name, 5, 3)), 5, 3)

    @jax.jit
    def reconstruct(values, std):
        chart = constraint.build_global_chart(values.shape, DataScaling(*[std] * 6))
        local = constraint.build_local_chart(values)
        origin = {group: np.zeros(shape) for group, shape in local.shapes.items()}
        return chart.to_values(chart.to_coordinates(values)), local.to_values(origin)

    for reconstructed in reconstruct(matrices, np.array([2, 0.5, 30])):
        np.testing.assert_allclose(reconstructed, matrices, atol=1e-10)


def test_parameter_counts():
    for name, expected in PARAMETER_COUNTS.items():
        constraint = jaxem.MultivariateNormal(name).parameters["covariance"].domain
        assert constraint.count_degrees_of_freedom(np.ones((4, 3, 3), bool)) == expected, name


@pytest.mark.parametrize("setting", [jaxem.Shared(), np.eye(2), dist.Wishart(3.0, np.eye(2))])
def test_setting_of_covariance_is_refused(setting):
    with pytest.raises(ValueError, match="covariance cannot be fixed, Shared or given a prior"):
        jaxem.MultivariateNormal("VVE", covariance=setting)


def test_all_structures_generalize_to_one_pytree_structure():
    family = jaxem.MultivariateNormal(reg_covar=0.1)
    names = (*MCLUST_NAMES, "full", "tied", "diag", "spherical")
    assert len({jax.tree.structure(family.with_covariance_type(name).generalize_structure()) for name in names}) == 1
    shared = jaxem.MultivariateNormal("diag", covariance=jaxem.Shared())
    assert shared.generalize_structure() is shared


@pytest.mark.parametrize(
    ("name", "expected"), [("tied", [[2, 0], [0, 2]]), ("diag", [[2, 2]] * 3), ("spherical", [2] * 3)]
)
def test_specialized_values_have_scikit_learn_shapes(name, expected):
    values = jaxem.MultivariateNormal(name).specialize_values({"covariance": np.tile(2 * np.eye(2), (3, 1, 1))})
    assert values["covariance"].tolist() == expected


def test_nesting_follows_each_letter():
    family = jaxem.MultivariateNormal("VEE")
    nested = [name for name in MCLUST_NAMES if jaxem.MultivariateNormal(name).is_nested_in(family)]
    assert nested == ["EII", "VII", "EEI", "VEI", "EEE", "VEE"]
