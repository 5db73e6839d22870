"""The default fit depends on the data and the seed alone.

Each model has one component more than its data, so that it has many optima and any change in the search shows.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import fit_ignoring_warnings, record_fit_warnings, select_rows
from tests.family_cases import FAMILY_CASES, ROW_COUNT

SAMPLE_ROW_COUNT = 100
# The families whose support has no unit of its own.
SCALABLE_NAMES = {"Normal", "LogNormal", "StudentT", "Gamma", "Exponential", "Custom", "MultivariateStudentT"}
SCALABLE_NAMES |= {"full", "tied", "diag", "spherical"}


def replace_fields(data, **fields):
    return Data(**data.get_fields() | fields)


def sample_data(case, rng):
    fields = {name: np.broadcast_to(values, np.shape(values) or ROW_COUNT) for name, values in case.data_fields.items()}
    data = Data(case.sample_values(rng), sample_weight=rng.integers(1, 3, ROW_COUNT) * 1.0, **fields)
    return select_rows(data, np.arange(SAMPLE_ROW_COUNT))


def list_equivalent_datasets(data, rng, is_scalable):
    """Return each dataset with the factor on its weights and the unit of its values."""
    rows = np.arange(SAMPLE_ROW_COUNT)
    weight = data.sample_weight
    padded = select_rows(data, np.r_[rows[:40], rows])
    repeated = select_rows(data, np.repeat(rows, weight.astype(int)))
    datasets = {
        "shuffled": (select_rows(data, rng.permutation(rows)), 1, 1),
        "sorted": (select_rows(data, np.argsort(data.y.reshape(len(rows), -1)[:, 0])), 1, 1),
        "padded": (replace_fields(padded, sample_weight=np.r_[np.zeros(40), weight]), 1, 1),
        "repeated": (replace_fields(repeated, sample_weight=np.ones(len(repeated.y))), 1, 1),
        "small_weights": (replace_fields(data, sample_weight=weight / 7e5), 1 / 7e5, 1),
        "large_weights": (replace_fields(data, sample_weight=weight * 3e4), 3e4, 1),
    }
    return datasets | ({"units": (replace_fields(data, y=data.y * 37.0), 1, 37.0)} if is_scalable else {})


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_equivalent_datasets_reach_the_same_optimum(name):
    case = FAMILY_CASES[name]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        data = sample_data(case, rng)
        variants = list_equivalent_datasets(data, rng, name in SCALABLE_NAMES)
        datasets = [data, *(variant for variant, _, _ in variants.values())]
        # Few starts, since a long search would hide a difference by finding the best optimum anyway.
        fits, _ = record_fit_warnings(jaxem.fit_many, Mixture(case.family, 3), datasets, n_starts=5, seed=seed)
        value_count = data.sample_weight.sum() * data.y[0].size
        for index, (label, (_, factor, unit)) in enumerate(variants.items(), 1):
            actual = fits.log_likelihood[index] / factor + value_count * np.log(unit)
            assert actual == pytest.approx(fits.log_likelihood[0], abs=1e-3), f"{label}, seed {seed}"


@pytest.fixture
def overlapping_data(rng):
    return rng.normal(np.repeat([0, 2.5, 5], [90, 70, 40]))


def test_padding_beyond_the_subsample_size_changes_nothing(overlapping_data):
    model = Mixture(jaxem.Normal(), 4)
    expected = fit(model, overlapping_data)
    padded = Data(np.r_[overlapping_data, np.zeros(19_800)], sample_weight=np.arange(20_000) < 200)
    for actual in (fit(model, padded), fit(model, Data(np.tile(overlapping_data, 100), sample_weight=np.ones(20_000)))):
        assert_allclose(actual.params["loc"], expected.params["loc"], atol=1e-5)
    assert fit(model, padded).n_starts == expected.n_starts


def test_large_neighbor_in_a_batch_changes_nothing(rng, overlapping_data):
    model = Mixture(jaxem.Normal(), 4)
    fits = jaxem.fit_many(model, [overlapping_data, rng.normal(np.repeat([0, 6, 12, 18], 4000))], progress=False)
    assert_allclose(fits.params["loc"][0], fit(model, overlapping_data).params["loc"], atol=1e-5)


def test_subsample_ignores_row_order(rng):
    model = Mixture(jaxem.Normal(), 4)
    y = rng.normal(size=20_000)
    expected, actual = (fit_ignoring_warnings(model, rows, n_starts=3) for rows in (y, np.sort(y)))
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)


def test_order_of_subjects_changes_nothing(rng):
    subject = np.repeat(np.arange(50), 3)
    data = Data(rng.normal(2 * rng.integers(2, size=50)[subject]), subject=subject)
    order = rng.permutation(150)
    shuffled = Data(data.y[order], subject=rng.permutation(50)[subject[order]])
    for seed in range(5):
        expected, actual = (fit(Mixture(jaxem.Normal(), 4), rows, n_starts=4, seed=seed) for rows in (data, shuffled))
        assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)
