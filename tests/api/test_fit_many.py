import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, Status, fit, fit_many
from tests.common import (
    BINOMIAL_MIXTURE,
    NORMAL_MIXTURE,
    assert_same_fit,
    convert_reads,
    sample_grouped_reads,
    sample_two_normals,
)

READS = sample_grouped_reads()
DATA = convert_reads(READS)


@pytest.fixture(scope="module")
def fits():
    return fit_many(BINOMIAL_MIXTURE, DATA, by=READS["variant"])


def test_groups_equal_separate_fits_in_input_row_order(fits):
    responsibilities = fits.responsibilities(DATA, by=READS["variant"])
    errors = fits.standard_errors(DATA, by=READS["variant"])
    for index, key in ((0, "a"), (2, "c")):
        row_mask = (READS["variant"] == key).to_numpy()
        group_data = convert_reads(READS[row_mask])
        expected = fit(BINOMIAL_MIXTURE, group_data)
        assert_same_fit(fits.group(key), expected)
        assert_allclose(responsibilities[row_mask], expected.responsibilities(group_data), atol=1e-6)
        assert_allclose(errors["probs"][index], expected.standard_errors(group_data)["probs"], rtol=1e-5)


def test_summary_and_frame_list_groups(fits):
    assert fits.groups.tolist() == ["a", "b", "c"]
    assert "3 CONVERGED" in repr(fits)
    frame = fits.to_frame()
    assert frame["group"].tolist() == list("aabbcc")
    assert (frame["probs"] == fits.params["probs"].ravel()).all()
    assert fits.to_frame(backend="polars").shape == frame.shape


def test_prediction_requires_known_keys(fits):
    with pytest.raises(ValueError, match="pass by="):
        fits.predict(DATA)
    with pytest.raises(ValueError, match="'z'"):
        fits.predict(Data([1], trials=3), by=["z"])


def test_list_and_stacked_array_equal_keyed_table():
    stacked = np.stack([sample_two_normals(60, seed=seed) for seed in range(3)])
    expected = fit_many(NORMAL_MIXTURE, pd.DataFrame({"y": stacked.ravel(), "key": np.repeat([5, 6, 7], 60)}), by="key")
    assert_same_fit(fit_many(NORMAL_MIXTURE, stacked), expected)
    assert_same_fit(fit_many(NORMAL_MIXTURE, list(stacked)), expected)
    assert (expected.predict(stacked) == np.stack(expected.predict(list(stacked)))).all()
    assert expected.sample(4)[0].shape == (3, 4)


def test_failed_groups_get_status_and_one_warning():
    valid = sample_two_normals(60)
    with pytest.warns(jaxem.FitWarning, match="3 of 4 groups") as records:
        fits = fit_many(NORMAL_MIXTURE, [valid, np.ones(9), np.r_[valid[:5], np.inf], np.full(4, np.nan)])
    assert len(records) == 1
    assert "is inf" in str(records[0].message)
    assert fits.status.tolist() == [Status.CONVERGED, Status.DEGENERATE, Status.INVALID_DATA, Status.INVALID_DATA]
    assert_same_fit(fits[0], fit(NORMAL_MIXTURE, valid))


def test_level_absent_from_group_keeps_shapes():
    fits = fit_many(jaxem.Mixture(jaxem.Categorical(), 1), [["a", "b", "c", "c"], ["c", "b"]])
    assert_allclose(fits.params["probs"][:, 0], [[0.25, 0.25, 0.5], [0, 0.5, 0.5]])
    assert fits.on_boundary.tolist() == [False, True]
