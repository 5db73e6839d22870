import jax
import numpy as np
import pytest

import jaxem
from jaxem import Data, Mixture, Status, fit
from jaxem.api.replicates import prepare_replicates, prepare_simulation, simulate_rows
from jaxem.model.coverage import compute_coverage
from jaxem.numerics.pytree import index_tree

NORMAL_MODEL = Mixture(jaxem.Normal(), 1)
COUNT_AND_NORMAL = Mixture([jaxem.Poisson(), jaxem.Normal()])
COUNTS = np.random.default_rng(0).poisson(np.repeat([0.5, 60], 30))
LOG_COUNTS = np.log2(1 + COUNTS)
SIZES = np.r_[np.zeros(20), 1, 2, np.random.default_rng(0).gamma(3, size=38)]


@pytest.mark.parametrize("call", [fit, lambda model, y: fit(model, jaxem.Stream([y])), jaxem.select])
def test_column_without_observed_value_is_refused(call):
    with pytest.raises(ValueError, match=r"columns \['b'\] of y have no observed value"):
        call(NORMAL_MODEL, {"a": [1.0, 2.0, 4.0], "b": [None] * 3})


def test_column_observed_only_in_padding_is_refused():
    with pytest.raises(ValueError, match=r"columns \[1\] of y have no observed value"):
        fit(NORMAL_MODEL, Data([[1, np.nan], [2, np.nan], [3, 4]], sample_weight=[1, 1, 0]))


def test_group_without_observed_column_is_named():
    table = {"a": [1.0, 2.0, 4.0, 7.0], "b": [None, 3.0, None, 5.0], "key": ["x", "y", "x", "y"]}
    with pytest.warns(jaxem.FitWarning, match=r"\('x'\) have no observed value in one of the columns \['b'\]"):
        assert jaxem.fit_many(NORMAL_MODEL, table, by="key").identified.tolist() == [False, True]
    with pytest.raises(ValueError, match="no observed value"):
        jaxem.fit_many(NORMAL_MODEL, table | {"b": [None] * 4}, by="key")


def test_masses_and_densities_are_not_compared_on_fractions():
    is_integer = LOG_COUNTS % 1 == 0
    for source in (LOG_COUNTS, jaxem.Stream([LOG_COUNTS[is_integer], LOG_COUNTS[~is_integer]])):
        with pytest.raises(ValueError, match="compare probabilities with densities"):
            fit(COUNT_AND_NORMAL, source)
    with pytest.warns(jaxem.FitWarning, match="compare probabilities with densities"):
        fits = jaxem.fit_many(COUNT_AND_NORMAL, [COUNTS, LOG_COUNTS], init=[{"rate": 1}, {"loc": 50, "scale": 9}])
    assert fits.status.tolist() == [Status.CONVERGED, Status.INVALID_DATA]


def test_point_mass_beside_positive_values_is_valid():
    model = Mixture([jaxem.Poisson(rate=0.0), jaxem.LogNormal()])
    init = [{}, {"loc": 0, "scale": 1}]
    assert fit(model, SIZES, init=init).weights[0] == pytest.approx(1 / 3)
    assert jax.jit(lambda y: fit(model, y, init=init).weights[0])(SIZES) == pytest.approx(1 / 3)


def test_labels_assign_point_mass():
    model = Mixture([jaxem.Poisson(rate=0.0), jaxem.Normal()])
    with pytest.raises(ValueError, match=r"labels=np.where\(y == 0, 0, -1\)"):
        fit(model, SIZES)
    result = fit(model, Data(SIZES, labels=np.where(SIZES == 0, 0, -1)), init=[{}, {"loc": 0, "scale": 1}])
    assert result.weights[0] == pytest.approx(1 / 3)
    assert result.params[1]["loc"] == pytest.approx(SIZES[20:].mean())


@pytest.mark.parametrize("has_point_mass", [False, True])
def test_simulated_rows_are_valid(has_point_mass):
    model = Mixture([jaxem.Poisson(rate=0.0 if has_point_mass else None), jaxem.Normal()])
    data = Data(SIZES, labels=np.where(SIZES == 0, 0, -1)) if has_point_mass else Data(COUNTS)
    result = fit(model, data, init=[{} if has_point_mass else {"rate": 1}, {"loc": 50, "scale": 9}])
    inputs = prepare_simulation(prepare_replicates("test", "result", result, data))
    with jax.enable_x64(True):
        rows = simulate_rows(jax.random.key(0), result.schema, index_tree(inputs.fitted, 0), inputs.rows)
        coverage = compute_coverage(model, result.schema, rows.map_fields(np.asarray))
    assert coverage.is_fractional == has_point_mass
    assert not coverage.mixes_measures
