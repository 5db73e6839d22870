"""Properties of generated cases. With `--cases` above 1,000, every model is tested in both precisions."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import jaxem
from jaxem import Data, Mixture, Status
from tests.common import (
    UNACCELERATED_OPTIONS,
    fit_ignoring_warnings,
    has_finite_estimates,
    record_fit_warnings,
    select_rows,
)


@dataclasses.dataclass
class PropertyCase:
    model: Mixture
    sample_values: Callable  # from a generator and each row's location, between 0 and 1, to y
    field_names: tuple = ()
    unit_exponents: dict = dataclasses.field(default_factory=dict)  # the power of y's unit in each parameter


def sample_normal(rng, location):
    return rng.normal(8 * location)


def sample_bivariate_normal(rng, location):
    return rng.normal(8 * location[:, None], size=(len(location), 2))


def sample_gamma(rng, location):
    return rng.gamma(3, 0.1 + 5 * location)


def sample_items(rng, location):
    return rng.binomial(2, location, (4, len(location))).T


LOC_SCALE_EXPONENTS = {"loc": 1, "scale": 1}
PROPERTY_CASES = {
    "normal": PropertyCase(Mixture(jaxem.Normal(), 2), sample_normal, unit_exponents=LOC_SCALE_EXPONENTS),
    "binomial": PropertyCase(
        Mixture(jaxem.Binomial(), 3), lambda rng, location: rng.binomial(30, location), ("trials",)
    ),
    "shared_scale": PropertyCase(
        Mixture(jaxem.Normal(scale=jaxem.Shared()), 3), sample_normal, unit_exponents=LOC_SCALE_EXPONENTS
    ),
    "full": PropertyCase(
        Mixture(jaxem.MultivariateNormal(), 2), sample_bivariate_normal, unit_exponents={"loc": 1, "covariance": 2}
    ),
    "student_t": PropertyCase(
        Mixture(jaxem.StudentT(), 2), sample_normal, unit_exponents=LOC_SCALE_EXPONENTS | {"df": 0}
    ),
    "gamma": PropertyCase(Mixture(jaxem.Gamma(), 2), sample_gamma, unit_exponents={"concentration": 0, "rate": -1}),
    "poisson_prior": PropertyCase(
        Mixture(jaxem.Poisson(dist.Gamma(2.0, 0.1)), 2), lambda rng, location: rng.poisson(40 * location)
    ),
    "zero_inflated": PropertyCase(
        Mixture([jaxem.Poisson(0.0), jaxem.NegativeBinomial()]), lambda rng, location: rng.poisson(9 * location)
    ),
    "latent_class": PropertyCase(Mixture(jaxem.Categorical(levels=3), 2), sample_items),
    "regression": PropertyCase(
        Mixture(jaxem.Regression(jaxem.Normal()), 2, weights=[0.5, 0.5]),
        sample_normal,
        ("x",),
        {"intercept": 1, "coefficients": 1, "scale": 1},
    ),
}
DEFAULT_CONFIGURATIONS = [("normal", "f4"), ("binomial", "f8")]


def pytest_generate_tests(metafunc):
    case_count = metafunc.config.getoption("--cases")
    configurations = DEFAULT_CONFIGURATIONS
    if case_count > 1000:
        configurations = list(itertools.product(PROPERTY_CASES, ("f4", "f8")))
    arguments = [(*configuration, case_count // len(configurations)) for configuration in configurations]
    metafunc.parametrize(("name", "dtype", "example_count"), arguments)


@st.composite
def generate_dataset(draw, case, dtype):
    """Generate up to 31 rows with ties, missing values, uneven weights and extreme units, and a row of padding."""
    row_count = draw(st.integers(3, 31))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    locations = draw(st.lists(st.floats(0, 1), min_size=1, max_size=3))
    y = np.array(case.sample_values(rng, rng.choice(locations, row_count + 1)), float)
    if draw(st.booleans()):
        y = np.ceil(y)
    if case.unit_exponents:
        y *= 10.0 ** draw(st.integers(-6, 6))
    y[1:][rng.random(y[1:].shape) < draw(st.sampled_from([0, 0.2]))] = np.nan
    y[-1] = np.nan
    weight = np.r_[rng.choice(draw(st.sampled_from([[1.0], [1.0, 2.0, 7.0], [0.3, 1.5]])), row_count), 0]
    fields = {"trials": np.full(row_count + 1, 30), "x": rng.normal(size=row_count + 1)}
    return Data(y.astype(dtype), sample_weight=weight, **{name: fields[name] for name in case.field_names}), rng


def is_close(actual, expected, data, extra_magnitude=0):
    """Compare two objectives to the precision of `data`."""
    tolerance = 1e-3 if data.y.dtype == np.float32 else 1e-7
    return abs(actual - expected) <= tolerance * (abs(actual) + data.sample_weight.sum() + extra_magnitude)


def check_default_fit(model, data, seed):
    result, warning_message = record_fit_warnings(jaxem.fit, model, data, seed=seed)
    assert has_finite_estimates(result)
    assert bool(warning_message) != result.converged
    assert result.status != Status.NONFINITE
    if result.converged:
        assert np.isfinite(result.log_likelihood)
        is_total_weight_too_small = data.sample_weight.sum() < 1.4  # three or four rows of weight 0.3
        assert np.isnan(result.bic) if is_total_weight_too_small else np.isfinite(result.bic)
    return result


def has_same_outcome(actual, expected, data):
    """The objective of a degenerate fit is that of its floors, so only its status is compared."""
    is_same_status = actual.status == expected.status
    return is_same_status and (not expected.converged or is_close(actual.objective, expected.objective, data))


def iterate_direct_fits(case, result, data, seed):
    """Yield `result`; and in float32, the direct fits of `y` times factors within 20 ulps of 1.

    A few rows can have a plateau on which rounding decides between two optima. A batch rounds differently from a
    direct call, so there it cannot be required to choose the same one.
    """
    yield result
    if data.y.dtype == np.float32 and case.unit_exponents:
        for factor in np.float32(1) + np.finfo(np.float32).eps * np.arange(1, 21, dtype=np.float32):
            yield fit_ignoring_warnings(case.model, Data(**data.get_fields() | {"y": data.y * factor}), seed=seed)


def check_batch_matches_direct_call(case, result, data, shuffled_data, seed):
    batch, _ = record_fit_warnings(jaxem.fit_many, case.model, [shuffled_data, data], progress=False, seed=seed)
    assert has_finite_estimates(batch)
    for index in range(2):
        assert any(has_same_outcome(batch[index], fit, data) for fit in iterate_direct_fits(case, result, data, seed))


def check_optimum_ignores_row_order(result, shuffled_data):
    restarted = fit_ignoring_warnings(result.model, shuffled_data, init=result)
    assert restarted.converged
    assert is_close(restarted.objective, result.objective, shuffled_data)


def check_objective_is_monotone(model, data, seed, accelerate):
    """Return the fit after one iteration."""
    options = {"n_starts": 1, "seed": seed, "tol": 0, "accelerate": accelerate}
    fits = [fit_ignoring_warnings(model, data, max_iter=max_iter, **options) for max_iter in (1, 2, 3, 5, 9)]
    objectives = [fit.objective for fit in fits if fit.status == Status.MAX_ITER]
    for before, after in itertools.pairwise(objectives):
        assert after >= before or is_close(after, before, data)
    return fits[0]


def check_iterations_ignore_row_order_and_unit(case, start, data, shuffled_data):
    def compute_objective(rows, unit):
        params = start.params
        if case.unit_exponents:
            params = {name: values * unit ** case.unit_exponents[name] for name, values in params.items()}
        init = {"weights": start.weights, "params": params}
        scaled_data = Data(**rows.get_fields() | {"y": rows.y * unit})
        return fit_ignoring_warnings(case.model, scaled_data, init=init, max_iter=2, **UNACCELERATED_OPTIONS).objective

    expected = compute_objective(data, 1.0)
    for unit in (1.0, 1024.0) if case.unit_exponents else (1.0,):
        log_jacobian = (np.isfinite(data.y).T * data.sample_weight).sum() * np.log(unit)
        assert is_close(expected, compute_objective(shuffled_data, unit) + log_jacobian, data, log_jacobian)


def check_invalid_row_is_named(model, data, rng):
    row_index = rng.integers(len(data.y) - 1)
    data.y[row_index] = np.inf
    with pytest.raises(ValueError, match=f"row {row_index}"):
        jaxem.fit(model, data)


def test_properties(name, dtype, example_count):
    case = PROPERTY_CASES[name]

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=example_count,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(generate_dataset(case, dtype), st.integers(0, 100), st.booleans())
    def check_properties(dataset, seed, accelerate):
        data, rng = dataset
        shuffled_data = select_rows(data, rng.permutation(len(data.y)))
        result = check_default_fit(case.model, data, seed)
        check_batch_matches_direct_call(case, result, data, shuffled_data, seed)
        if result.converged and result.identified:
            check_optimum_ignores_row_order(result, shuffled_data)
        first_iterate = check_objective_is_monotone(case.model, data, seed, accelerate)
        if first_iterate.status == Status.MAX_ITER:
            check_iterations_ignore_row_order_and_unit(case, first_iterate, data, shuffled_data)
        check_invalid_row_is_named(case.model, data, rng)

    check_properties()
