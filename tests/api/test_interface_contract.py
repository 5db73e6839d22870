"""`fit`, `jit`, `vmap`, `fit_many`, `Stream`, `mesh` and sharded arrays give the same results and the same errors.

The cases of one model have equal shapes and fields, so that each interface compiles few programs.
"""

import dataclasses
import functools
import pickle
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxem
from jaxem import Data, Mixture, Status, Stream, fit
from tests.common import (
    NORMAL_MIXTURE,
    assert_same_fit,
    record_fit_warnings,
    run_python_on_four_devices,
    select_rows,
)

ROW_COUNT = 400
LATENT_CLASS_MODEL = Mixture(jaxem.Bernoulli(), 3)  # three classes are not identified by four binary items
ITEM_PROBS = np.array([[0.9, 0.85, 0.8, 0.9], [0.2, 0.8, 0.3, 0.7], [0.1, 0.15, 0.2, 0.1]])
EXPERTS_MODEL = Mixture(jaxem.Regression(jaxem.Normal()), 2, weights=jaxem.LogisticWeights())
DEFAULT_MAX_ITER = 5000


@dataclasses.dataclass(frozen=True)
class ContractCase:
    model: Mixture
    data: Data
    status: Status | None = Status.CONVERGED  # None where the data are invalid for every group alike
    identified: bool = True
    error_pattern: str | None = None
    init: dict | None = None
    max_iter: int = DEFAULT_MAX_ITER

    @property
    def options(self):
        return {"init": self.init, "max_iter": self.max_iter}


def replace_fields(data, **fields):
    return Data(**data.get_fields() | fields)


def replace_element(data, field_name, value):
    """Set the second column of row 300, which lies in neither the first batch nor the first shard."""
    values = getattr(data, field_name).copy()
    values[300, 1] = value
    return replace_fields(data, **{field_name: values})


def build_normal_cases(rng):
    """Every case has missing values and survey weights."""
    component = rng.binomial(1, 0.4, (ROW_COUNT, 1))
    missing = np.where(rng.random((ROW_COUNT, 2)) < 0.1, np.nan, 0)  # some rows are entirely missing
    y = rng.normal(3 * component, 1, (ROW_COUNT, 2)) + missing
    data = Data(y, survey_weight=rng.lognormal(3, 0.5, ROW_COUNT))
    tied_data = replace_fields(data, y=3.0 * component + missing)
    return {
        "missing_values_and_survey_weights": ContractCase(NORMAL_MIXTURE, data),
        "max_iter_from_default_starts": ContractCase(NORMAL_MIXTURE, data, Status.MAX_ITER, max_iter=2),
        "degenerate": ContractCase(NORMAL_MIXTURE, tied_data, Status.DEGENERATE),
        "infinite_value": ContractCase(
            NORMAL_MIXTURE,
            replace_element(data, "y", np.inf),
            Status.INVALID_DATA,
            error_pattern="row 300, column 1 is inf",
        ),
    }


def build_latent_class_cases(rng):
    data = Data(1.0 * (rng.random((2000, 4)) < ITEM_PROBS[rng.integers(0, 3, 2000)]))
    init = {"probs": ITEM_PROBS}
    return {
        "unidentified_from_default_starts": ContractCase(LATENT_CLASS_MODEL, data, identified=False),
        "unidentified_from_init": ContractCase(LATENT_CLASS_MODEL, data, identified=False, init=init),
        "max_iter_from_init": ContractCase(LATENT_CLASS_MODEL, data, Status.MAX_ITER, init=init, max_iter=3),
        "value_outside_support": ContractCase(
            LATENT_CLASS_MODEL,
            replace_element(data, "y", 2),
            Status.INVALID_DATA,
            error_pattern="row 300, column 1 is 2",
            init=init,
        ),
    }


def build_regression_cases(rng):
    x, membership_x = rng.normal(size=(2, ROW_COUNT, 2))
    is_second = rng.random(ROW_COUNT) < special.expit(membership_x @ [1.0, -0.5] - 0.5)
    y = rng.normal(np.where(is_second, 4 + x @ [-1, 0.5], x @ [2, 0.5]), 0.7)
    data = Data(y, x=x, membership_x=membership_x)
    collinear = np.c_[x[:, 0], 2 * x[:, 0] + 1]
    return {
        "logistic_weights": ContractCase(EXPERTS_MODEL, data),
        "missing_covariate": ContractCase(
            EXPERTS_MODEL, replace_element(data, "x", np.nan), Status.INVALID_DATA, error_pattern="row 300, column 1"
        ),
        "collinear_x": ContractCase(EXPERTS_MODEL, replace_fields(data, x=collinear), None, error_pattern="collinear"),
        "collinear_membership_x": ContractCase(
            EXPERTS_MODEL, replace_fields(data, membership_x=collinear), None, error_pattern="collinear"
        ),
    }


CASES = {
    name: case
    for build_cases in (build_normal_cases, build_latent_class_cases, build_regression_cases)
    for name, case in build_cases(np.random.default_rng(0)).items()
}


def split_into_stream(data):
    """Split into batches of unequal size."""
    return Stream([select_rows(data, rows) for rows in (slice(7), slice(7, 250), slice(250, None))])


def fit_traced(model, data, options):
    return fit(model, data, **options)


def fit_directly(case):
    return fit(case.model, case.data, **case.options)


def fit_under_jit(case):
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(fit_traced)(case.model, case.data, case.options))


def fit_under_vmap(case):
    batch = case.data.map_fields(lambda values: np.stack([values[::-1], values]))
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(jax.vmap(fit_traced, (None, 0, None)))(case.model, batch, case.options))[1]


def fit_as_group(case):
    return jaxem.fit_many(case.model, [select_rows(case.data, slice(None, None, -1)), case.data], **case.options)[1]


def fit_in_tiles(case):
    """Use the default schedule of a GPU."""
    datasets = [select_rows(case.data, slice(None, None, -1)), case.data, case.data]
    return jaxem.fit_many(case.model, datasets, schedule="tiles", **case.options)[1]


def fit_as_stream(case):
    return fit(case.model, split_into_stream(case.data), **case.options)


def fit_on_mesh(case):
    return fit(case.model, case.data, mesh=jax.make_mesh((4,), ("rows",)), **case.options)


def fit_sharded_arrays(case):
    sharding = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
    with jax.enable_x64(True):
        data = case.data.map_fields(lambda values: jax.device_put(values, sharding))
    return fit(case.model, data, **case.options)


SINGLE_DEVICE_INTERFACES = {
    "jit": fit_under_jit,
    "vmap": fit_under_vmap,
    "fit_many": fit_as_group,
    "tiles": fit_in_tiles,
    "stream": fit_as_stream,
}
MULTI_DEVICE_INTERFACES = {"mesh": fit_on_mesh, "sharded": fit_sharded_arrays}
TRACED_INTERFACES = {"jit", "vmap"}
BATCH_INTERFACES = {*TRACED_INTERFACES, "fit_many", "tiles"}


@dataclasses.dataclass
class Outcome:
    result: jaxem.Result | None = None
    warning_message: str = ""
    error_message: str | None = None


def record_outcome(interface, case):
    try:
        return Outcome(*record_fit_warnings(interface, case))
    except ValueError as error:
        return Outcome(error_message=str(error))


def write_multi_device_outcomes():
    """Run in a process with four devices, with the output path as its argument."""
    outcomes = {
        (interface_name, case_name): record_outcome(interface, case)
        for interface_name, interface in MULTI_DEVICE_INTERFACES.items()
        for case_name, case in CASES.items()
    }
    with open(sys.argv[1], "wb") as file:
        pickle.dump(outcomes, file)


@functools.cache
def compute_multi_device_outcomes(output_directory):
    path = output_directory / "outcomes.pickle"
    run_python_on_four_devices("-c", f"import {__name__} as module; module.write_multi_device_outcomes()", path)
    return pickle.loads(path.read_bytes())


def assert_same_result(actual, expected):
    assert actual.status == expected.status
    assert actual.identified == expected.identified
    assert actual.n_parameters == expected.n_parameters
    assert_allclose(actual.n_observations, expected.n_observations, rtol=1e-12)
    if expected.converged and not expected.identified:  # any point of the ridge is a maximum
        assert_allclose(actual.log_likelihood, expected.log_likelihood, rtol=1e-9)
    else:
        assert_same_fit(actual, expected)
        assert actual.on_boundary == expected.on_boundary


def assert_invalid_data_is_reported(actual, expected, case, interface_name):
    if case.status == Status.INVALID_DATA and interface_name in BATCH_INTERFACES:
        assert actual.error_message is None
        assert actual.result.status == Status.INVALID_DATA
        assert np.isnan(actual.result.weights).all()
    elif interface_name in TRACED_INTERFACES:  # traced code cannot raise an error that depends on values
        assert actual.error_message is None
        assert not (actual.result.converged and actual.result.identified)
    else:
        assert actual.error_message == expected.error_message


@pytest.mark.parametrize("case_name", CASES)
def test_direct_call_has_expected_outcome(case_name):
    case = CASES[case_name]
    if case.error_pattern:
        with pytest.raises(ValueError, match=case.error_pattern):
            fit_directly(case)
        return
    result, warning_message = record_fit_warnings(fit_directly, case)
    assert result.status == case.status
    assert bool(warning_message) != result.converged
    if result.converged:
        assert result.identified == case.identified


@pytest.mark.parametrize("case_name", CASES)
@pytest.mark.parametrize("interface_name", SINGLE_DEVICE_INTERFACES | MULTI_DEVICE_INTERFACES)
def test_interface_matches_direct_call(interface_name, case_name, tmp_path_factory):
    case = CASES[case_name]
    expected = record_outcome(fit_directly, case)
    if interface_name in MULTI_DEVICE_INTERFACES:
        actual = compute_multi_device_outcomes(tmp_path_factory.getbasetemp())[interface_name, case_name]
    else:
        actual = record_outcome(SINGLE_DEVICE_INTERFACES[interface_name], case)
    if case.error_pattern:
        assert_invalid_data_is_reported(actual, expected, case, interface_name)
        return
    assert actual.error_message is None
    assert_same_result(actual.result, expected.result)
    assert bool(actual.warning_message) == (bool(expected.warning_message) and interface_name not in TRACED_INTERFACES)


LARGE_MODEL = Mixture(jaxem.Normal(), 3)
LARGE_MODEL_LOCS = np.linspace(1, 2, 8) * np.array([[0], [1], [2]])


def sample_large_table(rng):
    """Return sorted components, and 1.6 million values: three times what the in-memory sample of a stream holds."""
    component = np.sort(rng.choice(3, 200_000, p=[0.5, 0.3, 0.2]))
    return component, rng.normal(LARGE_MODEL_LOCS[component])


def test_stream_larger_than_its_sample_matches_direct_call(rng):
    data = Data(sample_large_table(rng)[1])
    expected = fit(LARGE_MODEL, data)
    assert_allclose(expected.params["loc"], LARGE_MODEL_LOCS, atol=0.03)
    assert expected.identified
    assert_same_result(fit(LARGE_MODEL, split_into_stream(data)), expected)


@pytest.mark.parametrize("order", [[2, 0, 1], [1, 2, 0], [2, 1, 0]], ids=str)
def test_stream_larger_than_its_sample_keeps_sparse_labels(rng, order):
    component, y = sample_large_table(rng)
    labeled_rows = np.searchsorted(component, order) + 1000
    y[labeled_rows] = LARGE_MODEL_LOCS[order]
    labels = np.full(len(y), -1)
    labels[labeled_rows] = range(3)
    data = Data(y, labels=labels)
    actual = fit(LARGE_MODEL, split_into_stream(data))
    assert_allclose(actual.params["loc"], LARGE_MODEL_LOCS[order], atol=0.03)
    assert_same_result(actual, fit(LARGE_MODEL, data))
