"""The matrix-product E-step of large data, against the plain E-step and against EM written in NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import UNACCELERATED_OPTIONS

ROW_COUNT = 5000  # the matrix form is used from 4,096 rows
ITERATION_COUNT = 3
TRUE_LOCS = np.array([[10.0, -2.0, 0.0], [12.0, 1.0, 1.5]])
INITIAL_SPREADS = {
    "normal": {"scale": np.full((2, 3), 2.0)},
    "full": {"covariance": np.tile(3 * np.eye(3) + 1, (2, 1, 1))},
    "tied": {"covariance": 3 * np.eye(3) + 1},
    "diag": {"covariance": np.full((2, 3), 4.0)},
    "spherical": {"covariance": np.full(2, 4.0)},
}
TOLERANCES = {np.float32: 1e-4, np.float64: 1e-10}
MATRIX_FORM_CALLS = []


class RecordedMatrixForm:
    """Appends to MATRIX_FORM_CALLS whenever compiled code executes the matrix form."""

    def build_exponential_family_form(self, params, view):
        form = super().build_exponential_family_form(params, view)

        def convert_sums(sums):
            jax.debug.callback(MATRIX_FORM_CALLS.append, sums)
            return form.convert_sums(sums)

        return form._replace(convert_sums=convert_sums)


class NoMatrixForm:
    def build_exponential_family_form(self, params, view):
        return None


class RecordedNormal(RecordedMatrixForm, jaxem.Normal):
    pass


class RecordedMultivariateNormal(RecordedMatrixForm, jaxem.MultivariateNormal):
    pass


class PlainNormal(NoMatrixForm, jaxem.Normal):
    pass


class PlainMultivariateNormal(NoMatrixForm, jaxem.MultivariateNormal):
    pass


def sample_data(rng, dtype, missing_fraction=0.0, locs=TRUE_LOCS):
    noise = rng.normal(size=(ROW_COUNT, 3)) @ [[1.0, 0.5, 0.0], [0.0, 2.0, -0.3], [0.0, 0.0, 0.7]]
    y = locs[rng.binomial(1, 0.6, ROW_COUNT)] + noise
    y[:, 1:][rng.random((ROW_COUNT, 2)) < missing_fraction] = np.nan
    return Data(y.astype(dtype), sample_weight=rng.choice([0, 0.5, 1, 3], ROW_COUNT))


def build_init(structure, locs=TRUE_LOCS):
    return {"weights": np.array([0.5, 0.5]), "loc": locs + 0.5} | INITIAL_SPREADS[structure]


def compute_log_joint(structure, y, estimates):
    """Return (n, k) log-densities plus log-weights."""
    if structure in ("full", "tied"):
        components = zip(estimates["loc"], np.broadcast_to(estimates["covariance"], (2, 3, 3)), strict=True)
        log_probs = np.stack([stats.multivariate_normal.logpdf(y, *component) for component in components], 1)
    else:
        scale = estimates["scale"] if structure == "normal" else np.sqrt(estimates["covariance"]).reshape(2, -1)
        log_probs = np.nansum(stats.norm.logpdf(y[:, None], estimates["loc"], scale), 2)
    return log_probs + np.log(estimates["weights"])


def run_textbook_m_step(structure, y, responsibilities):
    """`responsibilities`, of shape (n, k), include the row weights."""
    weight_sums = responsibilities.sum(0)
    observed_sums = responsibilities.T @ np.isfinite(y)
    loc = responsibilities.T @ np.nan_to_num(y) / observed_sums
    residuals = np.nan_to_num(y[:, None] - loc)
    scatter = np.einsum("nk,nki,nkj->kij", responsibilities, residuals, residuals)
    squares = np.linalg.diagonal(scatter)
    spreads = {
        "normal": {"scale": np.sqrt(squares / observed_sums)},
        "full": {"covariance": scatter / weight_sums[:, None, None]},
        "tied": {"covariance": scatter.sum(0) / weight_sums.sum()},
        "diag": {"covariance": squares / observed_sums},
        "spherical": {"covariance": squares.sum(1) / observed_sums.sum(1)},
    }
    return {"weights": weight_sums / weight_sums.sum(), "loc": loc} | spreads[structure]


def run_textbook_em(structure, data, estimates):
    y = data.y.astype(float)
    for _ in range(ITERATION_COUNT):
        responsibilities = special.softmax(compute_log_joint(structure, y, estimates), 1)
        estimates = run_textbook_m_step(structure, y, responsibilities * data.sample_weight[:, None])
    log_likelihood = special.logsumexp(compute_log_joint(structure, y, estimates), 1) @ data.sample_weight
    return estimates | {"log_likelihood": log_likelihood}


def run_jaxem_em(family, data, init):
    """Return the estimates, and the number of times that the matrix form was executed."""
    MATRIX_FORM_CALLS.clear()
    result = fit(Mixture(family, 2), data, init=init, max_iter=ITERATION_COUNT, **UNACCELERATED_OPTIONS)
    jax.effects_barrier()
    assert result.weights.dtype == data.y.dtype
    return result.sites | {"log_likelihood": result.log_likelihood}, len(MATRIX_FORM_CALLS)


def assert_estimates_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("structure", "missing_fraction"),
    [*((structure, 0) for structure in INITIAL_SPREADS), ("normal", 0.2), ("diag", 0.2), ("spherical", 0.2)],
)
def test_matrix_form_matches_plain_e_step(rng, structure, missing_fraction, dtype):
    data = sample_data(rng, dtype, missing_fraction)
    init = build_init(structure)
    recorded_family = RecordedNormal() if structure == "normal" else RecordedMultivariateNormal(structure)
    plain_family = PlainNormal() if structure == "normal" else PlainMultivariateNormal(structure)
    actual, call_count = run_jaxem_em(recorded_family, data, init)
    assert call_count >= ITERATION_COUNT
    assert_estimates_close(actual, run_jaxem_em(plain_family, data, init)[0], TOLERANCES[dtype])
    assert_estimates_close(actual, run_textbook_em(structure, data, init), TOLERANCES[dtype])


def test_matrix_form_is_skipped_where_it_would_cancel(rng):
    locs = TRUE_LOCS + np.array([[0], [3000]])
    data = sample_data(rng, np.float32, locs=locs)
    init = build_init("full", locs)
    actual, call_count = run_jaxem_em(RecordedMultivariateNormal("full"), data, init)
    assert call_count == 0
    assert_estimates_close(actual, run_textbook_em("full", data, init), TOLERANCES[np.float32])


def test_memory_does_not_grow_with_rows_times_components():
    row_count = 10_000_000
    component_count = 512
    model = Mixture(jaxem.Normal(), component_count)
    compute_log_likelihood = jax.jit(lambda y, loc: fit(model, y, init={"loc": loc}).log_likelihood)
    shapes = (jax.ShapeDtypeStruct((size,), np.float32) for size in (row_count, component_count))
    memory = compute_log_likelihood.lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * row_count * component_count / 20
