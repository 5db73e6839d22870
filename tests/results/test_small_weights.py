"""Fits whose total weight is too small to count their rows."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import Data, fit, fit_many
from jaxem.data.weights import is_total_weight_too_small
from jaxem.sklearn import MixtureEstimator

MODEL = jaxem.Mixture(jaxem.Poisson(), 1)
ROW_COUNT = 200
Y = np.arange(ROW_COUNT) % 5  # few distinct values, so that a direct call deduplicates the rows
LOG_LIKELIHOOD = stats.poisson.logpmf(Y, 2).sum()
NORMALIZED_DATA = Data(Y, sample_weight=1 / ROW_COUNT)
KEYS = np.repeat(["counts", "normalized"], ROW_COUNT)
GROUPED_DATA = Data(np.tile(Y, 2), sample_weight=np.repeat([1, 1 / ROW_COUNT], ROW_COUNT))
MESSAGE = "too small to count the rows.*survey_weight"


@pytest.mark.parametrize(
    ("total_weight", "unit_count", "expected"),
    [(1, 1, False), (0.5, 1, True), (1, 2, True), (2, 2, False), (1, 10, True), (99, 1000, True), (100, 1000, False)],
)
def test_minimum_total_weight(total_weight, unit_count, expected):
    assert is_total_weight_too_small(total_weight, unit_count) == expected


FIT_FUNCTIONS = {
    "deduplicated": lambda y, weight: fit(MODEL, Data(y, sample_weight=weight)),
    "jit": jax.jit(lambda y, weight: fit(MODEL, Data(y, sample_weight=weight))),
    "vmap": lambda y, weight: jax.vmap(lambda weight: fit(MODEL, Data(y, sample_weight=weight)))(weight[None])[0],
    "fit_many": lambda y, weight: fit_many(MODEL, [Data(y, sample_weight=weight)])[0],
    "stream": lambda y, weight: fit(MODEL, [Data(y[i::2], sample_weight=weight[i::2]) for i in range(2)]),
}


@pytest.mark.parametrize("method", FIT_FUNCTIONS)
@pytest.mark.parametrize(("weight", "is_too_small"), [(1 / ROW_COUNT, True), (0.09, True), (0.1, False)])
def test_criteria_are_nan_for_small_weights(method, weight, is_too_small):
    padding = np.zeros(ROW_COUNT)
    result = FIT_FUNCTIONS[method](np.r_[Y, padding], np.r_[np.full(ROW_COUNT, weight), padding])
    assert result.converged
    assert_allclose(result.params["rate"], [2], rtol=1e-5)
    deviance = -2 * weight * LOG_LIKELIHOOD
    bic = deviance + np.log(weight * ROW_COUNT)
    expected = np.where(is_too_small, np.nan, [weight * ROW_COUNT, deviance + 2, bic, bic])
    assert_allclose([result.n_observations, result.aic, result.bic, result.icl], expected, rtol=1e-5)
    expected = np.where(is_too_small, np.nan, [deviance + np.log((weight * ROW_COUNT + 2) / 24), bic + 1])
    assert_allclose([result.sabic, result.caic], expected, rtol=1e-5)
    assert ("AIC, BIC and ICL are NaN" in result.summary()) == is_too_small


def test_subjects_are_counted_in_place_of_rows():
    subject = np.arange(ROW_COUNT) // 20
    assert fit(MODEL, Data(Y, subject=subject, sample_weight=0.5)).n_observations == pytest.approx(5)
    assert np.isnan(fit(MODEL, Data(Y, subject=subject, sample_weight=0.1)).bic)


def test_normalized_survey_weights_are_accepted():
    data = Data(Y, survey_weight=np.full(ROW_COUNT, 1 / ROW_COUNT))
    result = fit(MODEL, data)
    assert result.bic == pytest.approx(np.log(ROW_COUNT) - 2 * LOG_LIKELIHOOD)
    assert_allclose(result.standard_errors(data)["rate"], [Y.std() / np.sqrt(ROW_COUNT)], rtol=1e-6)


INFERENCE_FUNCTIONS = {
    "standard_errors": jaxem.Result.standard_errors,
    "intervals": jaxem.Result.intervals,
    "summary": jaxem.Result.summary,
    "to_frame": jaxem.Result.to_frame,
    "select": lambda result, data: jaxem.select(MODEL, data, k=1),
    "bootstrap": jaxem.bootstrap,
    "parametric_bootstrap": lambda result, data: jaxem.bootstrap(result, data, method="parametric"),
    "bootstrap_lrt": lambda result, data: jaxem.bootstrap_lrt(result, result, data),
    "cross_check": jaxem.cross_check,
}


@pytest.mark.parametrize("name", INFERENCE_FUNCTIONS)
def test_inference_raises_after_loading(name, tmp_path):
    fit(MODEL, NORMALIZED_DATA).save(tmp_path / "fit.jaxem")
    with pytest.raises(ValueError, match=MESSAGE):
        INFERENCE_FUNCTIONS[name](jaxem.load(tmp_path / "fit.jaxem"), NORMALIZED_DATA)


def test_errors_are_nan_in_a_batch():
    fits = fit_many(MODEL, GROUPED_DATA, by=KEYS)
    errors = fits.standard_errors(GROUPED_DATA, by=KEYS)
    assert_allclose(errors["rate"], [[np.sqrt(2 / ROW_COUNT)], [np.nan]], rtol=1e-6)
    assert ["survey_weight" in reason for reason in errors.reasons] == [True]
    assert "in 1 of 2 groups ('normalized')" in fits.summary()


def test_errors_are_nan_under_jit():
    errors = jax.jit(fit(MODEL, NORMALIZED_DATA).standard_errors)(NORMALIZED_DATA)
    assert np.isnan(errors["rate"]).all()
    assert "survey_weight" in errors.reasons[0]


def test_grouped_calls_name_the_groups():
    message = rf"1 of 2 groups \('normalized'\).*{MESSAGE}"
    with pytest.raises(ValueError, match=message):
        jaxem.select(MODEL, GROUPED_DATA, k=1, by=KEYS)
    with pytest.raises(ValueError, match=message):
        jaxem.cross_check(fit_many(MODEL, GROUPED_DATA, by=KEYS), GROUPED_DATA, by=KEYS)


def test_invalid_group_is_not_reported_as_small_weights():
    data = Data(np.r_[Y, -Y], sample_weight=np.ones(2 * ROW_COUNT))
    with pytest.warns(jaxem.FitWarning, match="best_k of 0"):
        selection = jaxem.select(MODEL, data, k=1, by=KEYS)
    assert selection.best_k.tolist() == [1, 0]
    assert "survey_weight" not in selection.results[1].summary()


def test_estimator_criteria_depend_on_the_weights_passed():
    X = Y[:, None]
    weight = np.full(ROW_COUNT, 1 / ROW_COUNT)
    estimator = MixtureEstimator(MODEL).fit(X, sample_weight=weight)
    assert_allclose([estimator.lower_bound_, estimator.score(X, sample_weight=weight)], LOG_LIKELIHOOD / ROW_COUNT)
    assert np.isnan([estimator.aic(X, sample_weight=weight), estimator.bic(X, sample_weight=weight)]).all()
    assert estimator.bic(X) == pytest.approx(np.log(ROW_COUNT) - 2 * LOG_LIKELIHOOD)
