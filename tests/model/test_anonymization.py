"""Column names, covariate names and level labels compile nothing, and appear in results and errors."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import stats

import jaxem
from jaxem import Categorical, Data, Independent, Mixture, Normal, Poisson, Regression, Shared, fit, fit_many
from jaxem.model.anonymization import anonymize_model
from jaxem.model.schema_inference import infer_schema
from jaxem.sklearn import MixtureEstimator
from tests.common import record_compilations

COUNTS = np.arange(40) % 7
CODES = (np.arange(40) % 4 == 0).astype(int)
PROBS = [0.75, 0.25]


def build_case(count_name, item_name, levels):
    model = Mixture(Independent({count_name: Poisson(), item_name: Categorical(levels=levels)}), 1)
    return model, pd.DataFrame({count_name: COUNTS, item_name: np.array(levels)[CODES]})


def check_estimates(params, count_name, item_name):
    assert_allclose(params[count_name]["rate"], COUNTS.mean(), rtol=1e-5)
    assert_allclose(np.ravel(params[item_name]["probs"]), PROBS, rtol=1e-5)


def check_fit(model, frame):
    result = fit(model, frame)
    check_estimates(result.params, *frame)
    check_estimates(jaxem.select(model, frame, k=1).best.params, *frame)
    check_estimates(MixtureEstimator(model).fit(frame).params_, *frame)


def check_methods(model, frame):
    count_name, item_name = frame
    result = fit(model, frame)
    expected = stats.poisson.logpmf(COUNTS, COUNTS.mean()) + np.log(PROBS)[CODES]
    assert_allclose(result.log_prob(frame[[item_name, count_name]]), expected)
    assert set(result.sample(50)[0][:, 1]) == set(frame[item_name])
    assert_allclose(result.standard_errors(frame)[count_name]["rate"], np.sqrt(COUNTS.mean() / 40))


def check_stream(model, frame):
    check_estimates(fit(model, jaxem.Stream(lambda: [frame[:25], frame[25:]])).params, *frame)


def check_groups(model, frame):
    init = {name: {} for name in frame} | {frame.columns[0]: {"rate": 2.0}}
    result = fit_many(model, [Data(frame)], init=init, history=True, max_iter=20)
    check_estimates(result.params, *frame)
    assert_allclose(result.history["params"][frame.columns[0]]["rate"][0, 0], 2)
    assert_array_equal(result.predict([Data(frame)]), [np.zeros(40)])


def check_bootstrap(model, frame):
    replicates = jaxem.bootstrap(fit(model, frame), frame, n_replicates=200)
    assert_allclose(replicates.standard_errors[frame.columns[0]]["rate"], COUNTS.std() / np.sqrt(40), rtol=0.2)


@pytest.mark.parametrize("check", [check_fit, check_methods, check_stream, check_groups, check_bootstrap])
def test_new_names_compile_nothing(check):
    check(*build_case("a", "b", ["no", "yes"]))
    with record_compilations() as function_names:
        check(*build_case("visits", "smoker", ["never", "daily"]))  # both pairs sort in the opposite order
    assert function_names == []


def test_frame_shares_program_of_array():
    model = Mixture(Independent({0: Poisson(), 1: Categorical()}), 1)
    check_estimates(fit(model, np.c_[COUNTS, CODES]).params, 0, 1)
    with record_compilations() as function_names:
        fit(*build_case("first", "second", [20, 10]))
    assert function_names == []


def test_new_names_compile_nothing_under_vmap():
    def fit_batch(name, levels):
        model = Mixture(Independent({name: Categorical(levels=levels)}), 1)
        result = jax.vmap(lambda y: fit(model, {name: y}))(np.array(levels)[CODES][None])
        assert_allclose(result.params[name]["probs"], [[PROBS]], rtol=1e-5)

    fit_batch("a", [1, 2])
    with record_compilations() as function_names:
        fit_batch("b", [30, 20])
    assert function_names == []


def test_shared_covariates_become_indices_of_terms():
    data = Data(COUNTS, x={"dose": COUNTS, "arm": np.array(["a", "b", "c"])[COUNTS % 3], "age": CODES})
    model = Mixture(Regression(Normal(), coefficients=Shared(["age", "arm"])), 2)
    anonymous_model, anonymous_schema = anonymize_model(model, infer_schema(model, data))
    assert anonymous_model.family.settings["coefficients"] == Shared([1, 2, 3])
    assert anonymous_schema == infer_schema(model, Data(COUNTS, x=np.zeros((40, 4))))


@pytest.mark.parametrize("function", [fit, lambda model, data, init: fit_many(model, [data], init=init)])
@pytest.mark.parametrize(
    ("family", "init", "message"),
    [
        (Poisson(rate=[1, 2, 3]), None, r"^visits\.rate has shape \(3,\)"),
        (Poisson(rate=dist.Gamma(np.ones(3), 1.0)), None, r"^the prior of visits\.rate has shape \(3,\)"),
        (Poisson(), {"visits": {"rate": [1, 2, 3]}}, r"^visits\.rate has shape \(3,\)"),
        (Poisson(rate=Shared("dose")), None, r"shared by name, not visits\.rate"),
        (Regression(Poisson(), coefficients=Shared("age")), None, r"'age', but the covariates are \['dose'\]"),
    ],
)
def test_errors_show_names(function, family, init, message):
    data = Data({"visits": COUNTS}, x={"dose": CODES} if isinstance(family, Regression) else None)
    with pytest.raises(ValueError, match=message):
        function(Mixture(Independent({"visits": family}), 2), data, init=init)


@pytest.mark.parametrize(
    ("values", "message"), [({}, r"lack 'visits\.rate'"), ({"rate": [1, 2]}, r"visits\.rate has shape")]
)
def test_errors_of_assigned_attributes_show_names(values, message):
    model, frame = build_case("visits", "smoker", ["never", "daily"])
    estimator = MixtureEstimator(model).fit(frame)
    estimator.params_["visits"] = values
    with pytest.raises(ValueError, match=message):
        estimator.predict(frame)
