import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import jaxem
from jaxem import Data, FitWarning, Mixture, Status, fit, fit_columns, limits, select, tuning
from tests.common import BINOMIAL_MIXTURE, POISSON_MIXTURE, assert_same_fit

ROW_COUNT = 150
NAMES = ["c", "a", "d", "b"]


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    return rng.poisson(np.where(rng.random((ROW_COUNT, 4)) < 0.15, [9, 12, 15, 10], 0.2))


@pytest.fixture(scope="module")
def frame(counts):
    return pd.DataFrame(counts, columns=NAMES)


@pytest.fixture(scope="module")
def fits(frame):
    return fit_columns(POISSON_MIXTURE, frame)


def compute_log_joint(fits, counts, exposure=1):
    """Return (n, m, k) values from SciPy."""
    rates = fits.params["rate"] * np.reshape(exposure, (-1, 1, 1))
    return np.log(fits.weights) + stats.poisson.logpmf(counts[..., None], rates)


def test_each_column_has_the_fit_of_a_direct_call(fits, frame):
    assert fits.groups.tolist() == NAMES
    for name in NAMES:
        assert_same_fit(fits.group(name), fit(POISSON_MIXTURE, frame[name]))


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array])
def test_containers_give_the_same_fits(fits, counts, convert):
    actual = fit_columns(POISSON_MIXTURE, convert(counts))
    assert actual.groups.tolist() == [0, 1, 2, 3]
    assert_same_fit(actual, fits)
    assert_allclose(actual.bic, fits.bic)


def test_duplicate_and_explicit_zero_entries_are_summed_in_a_copy(fits, counts):
    halves = np.concatenate([counts // 2, counts - counts // 2]).ravel("F")
    indices = np.tile(np.arange(ROW_COUNT), 8)
    matrix = sparse.csc_array((halves, indices, 2 * ROW_COUNT * np.arange(5)), counts.shape)
    assert_same_fit(fit_columns(POISSON_MIXTURE, matrix), fits)
    assert matrix.nnz == 2 * counts.size


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_outputs_have_the_shape_of_the_matrix(fits, counts, convert):
    log_joint = compute_log_joint(fits, counts)
    labels = fits.predict(convert(counts))
    assert sparse.issparse(labels) == (convert is sparse.csr_array)
    assert_array_equal(sparse.coo_array(labels).toarray(), log_joint.argmax(2))
    assert_allclose(fits.log_prob(convert(counts)), special.logsumexp(log_joint, 2))
    assert_allclose(fits.responsibilities(convert(counts)), special.softmax(log_joint, 2), atol=1e-12)


def test_zeros_may_have_a_label_other_than_0(counts):
    reversed_fits = fit_columns(POISSON_MIXTURE, sparse.csr_array(counts), init={"rate": [10, 0.1]})
    labels = reversed_fits.predict(sparse.csr_array(counts)).toarray()
    assert (labels[counts == 0] == 1).all()
    assert_array_equal(labels, compute_log_joint(reversed_fits, counts).argmax(2))


def test_columns_are_matched_by_name(fits, frame):
    assert_array_equal(fits.predict(frame[["b", "c"]]), fits.predict(frame)[:, [3, 0]])
    errors = fits.standard_errors(frame[sorted(NAMES)])["rate"]
    assert_allclose(errors[1], fits.group("a").standard_errors(frame["a"])["rate"])
    with pytest.raises(ValueError, match="lacks 1 of the result's columns, such as 'd'"):
        fits.standard_errors(frame[["a", "b", "c"]])
    with pytest.raises(ValueError, match="'e'"):
        fits.predict(frame.rename(columns={"a": "e"}))
    with pytest.raises(ValueError, match="y has 3 columns, but the result has the fits of 4"):
        fits.predict(frame.to_numpy()[:, :3])


def test_saved_and_sliced_fits_still_read_columns(fits, frame, tmp_path):
    fits[1:3].save(tmp_path / "fits.jaxem")
    assert_array_equal(
        jaxem.load(tmp_path / "fits.jaxem").predict(frame.to_numpy()[:, 1:3]), fits.predict(frame)[:, 1:3]
    )


def test_samples_and_means_have_a_column_for_each_fit(fits):
    means = (fits.weights * fits.params["rate"]).sum(1)
    assert_allclose(fits.predict_mean(Data(exposure=[1, 2, 3])), np.outer([1, 2, 3], means))
    y, labels = fits.sample(4000)
    assert y.shape == labels.shape == (4000, 4)
    assert (np.abs(y.mean(0) - means) < 4 * y.std(0) / 4000**0.5).all()


def test_named_field_identifies_the_columns(fits, frame):
    exposure = pd.DataFrame({"b": [1.0, 2.0], "c": [10.0, 20.0]})
    means = (fits.weights * fits.params["rate"]).sum(1)
    assert_allclose(fits.predict_mean(Data(exposure=exposure)), exposure * means[[3, 0]])
    with pytest.raises(ValueError, match="exposure at row 1, column 'b'"):
        fits.predict_mean(Data(exposure=exposure.replace(2.0, -1.0)))
    with pytest.raises(ValueError, match="the order of y is ambiguous"):
        fits.predict(Data(frame.to_numpy(), exposure=1 + frame[sorted(NAMES)]))


def test_sparse_column_is_a_field_by_row(fits, counts):
    exposure = 1.0 + counts[:, :1]
    labels = fits.predict(Data(sparse.csr_array(counts), exposure=sparse.csr_array(exposure)))
    assert_array_equal(labels.toarray(), compute_log_joint(fits, counts, exposure).argmax(2))


def test_fields_by_row_apply_to_every_block_of_columns(counts, rng, monkeypatch):
    monkeypatch.setattr(tuning, "COLUMN_BLOCK_ELEMENTS", 3 * ROW_COUNT)
    exposure = rng.uniform(0.5, 2, ROW_COUNT)
    data = Data(sparse.csr_array(counts), exposure=exposure)
    actual = fit_columns(POISSON_MIXTURE, data)
    log_joint = compute_log_joint(actual, counts, exposure)
    assert_allclose(actual.log_likelihood, special.logsumexp(log_joint, 2).sum(0))
    assert_array_equal(actual.predict(data).toarray(), log_joint.argmax(2))
    assert_same_fit(actual[3], fit(POISSON_MIXTURE, Data(counts[:, 3], exposure=exposure)))


def test_covariates_are_shared_by_the_columns(rng):
    x = rng.normal(size=(60, 2))
    y = x @ rng.normal(size=(2, 3)) + rng.normal(size=(60, 3))
    actual = fit_columns(Mixture(jaxem.Regression(jaxem.Normal()), 1), Data(y, x=x))
    expected = np.linalg.lstsq(np.c_[np.ones(60), x], y)[0]
    assert_allclose(actual.params["coefficients"][:, 0], expected[1:].T, rtol=1e-6)


def test_row_weights_of_zeros_are_summed(counts, rng):
    weight = rng.integers(0, 4, ROW_COUNT)
    actual = fit_columns(POISSON_MIXTURE, Data(sparse.csr_array(counts), sample_weight=weight))
    assert_same_fit(actual, fit_columns(POISSON_MIXTURE, np.repeat(counts, weight, 0)))
    assert (actual.n_observations == weight.sum()).all()


def test_sparse_trials_may_store_more_elements_than_y(rng):
    depth = rng.poisson(20, (ROW_COUNT, 3)) * (rng.random((ROW_COUNT, 3)) < 0.4)
    alt = rng.binomial(depth, np.where(rng.random(depth.shape) < 0.3, 0.6, 0.02))
    actual = fit_columns(BINOMIAL_MIXTURE, Data(sparse.csr_array(alt), trials=sparse.coo_array(depth)))
    for column in range(3):
        assert_same_fit(actual[column], fit(BINOMIAL_MIXTURE, Data(alt[:, column], trials=depth[:, column])))


def test_memory_does_not_grow_with_unstored_rows(fits, counts):
    matrix = sparse.csc_array(counts)
    matrix.resize(20_000_000, 4)
    fit_columns(POISSON_MIXTURE, matrix).predict(matrix)
    tracemalloc.start()
    actual = fit_columns(POISSON_MIXTURE, matrix)
    labels = actual.predict(matrix)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20_000_000
    assert labels.shape == matrix.shape
    assert_allclose((actual.weights * actual.params["rate"]).sum(1), counts.sum(0) / 20_000_000)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_invalid_value_is_located_and_affects_one_column(fits, counts, convert):
    corrupted = counts.copy()
    corrupted[17, 2] = -3
    with pytest.warns(FitWarning, match=r"(?s)1 of 4 columns.*y at row 17, column 2 is -3"):
        actual = fit_columns(POISSON_MIXTURE, convert(corrupted))
    assert actual.status[2] == Status.INVALID_DATA
    assert_same_fit(actual[:2], fits[:2])
    with pytest.raises(ValueError, match="y at row 17, column 2 is -3"):
        fits.predict(convert(corrupted))


def test_select_chooses_k_for_each_column(counts, rng):
    matrix = np.c_[counts[:, :2], rng.poisson(0.3, ROW_COUNT), np.zeros(ROW_COUNT, int), counts[:, 2]]
    selection = select(POISSON_MIXTURE, sparse.csr_array(matrix), k=[1, 2])
    assert selection.best_k.tolist() == [2, 2, 1, 1, 2]
    assert "for 5 columns" in selection.summary()
    expected = np.column_stack([selection.group(column).predict(matrix[:, column]) for column in range(5)])
    assert_array_equal(selection.predict(sparse.csr_array(matrix)).toarray(), expected)
    assert_array_equal(select(POISSON_MIXTURE, matrix, k=[1, 2], by_column=True).predict(matrix), expected)


def test_cross_check_reads_columns(fits, frame):
    checks = jaxem.cross_check(fits[:2], sparse.csr_array(frame.to_numpy()[:, :2]), progress=False)
    assert [check.verdict for check in checks] == ["agree", "agree"]


def test_dense_output_of_a_large_sparse_matrix_is_refused(fits):
    with pytest.raises(ValueError, match="elements times k of a dense output exceed the limit"):
        fits.log_prob(sparse.csc_array((limits.MAX_COLUMN_OUTPUTS, 4)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit(POISSON_MIXTURE, sparse.eye_array(3)), TypeError, "only fit_columns"),
        (lambda: jaxem.fit_many(POISSON_MIXTURE, sparse.eye_array(3)), TypeError, "only fit_columns"),
        (lambda: Data([1, 2, 3], x=sparse.eye_array(3)), TypeError, "x cannot be a sparse matrix"),
        (lambda: fit_columns(POISSON_MIXTURE, [1, 2, 3]), ValueError, r"matrix of shape \(n, m\)"),
        (lambda: fit_columns(POISSON_MIXTURE, {"a": [1, 2], "id": ["x", "y"]}), ValueError, "column 'id' of y"),
        (lambda: fit_columns(POISSON_MIXTURE, Data(sparse.eye_array(3), exposure=[1, 2])), ValueError, "exposure has"),
        (lambda: fit_columns(Mixture(jaxem.Categorical(), 2), np.eye(3)), ValueError, "levels="),
        (lambda: select(POISSON_MIXTURE, sparse.eye_array(3), by=[0, 0, 1]), ValueError, "by cannot be combined"),
        (lambda: jax.jit(lambda y: fit_columns(POISSON_MIXTURE, y))(np.eye(3)), ValueError, "under jit or vmap"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
