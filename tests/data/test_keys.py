import datetime
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem.data.keys import factorize

MODEL = jaxem.Mixture(jaxem.Poisson(), 1)
Y = np.array([1, 3, 38, 42])
EXPECTED_LOG_PROB = stats.poisson.logpmf(Y, [2, 2, 40, 40])


def list_containers(values):
    arrow = pa.array(values)
    return [values, list(values), pd.Series(values), pd.Index(values), pl.Series(values), arrow, pa.table({"a": arrow})]


def test_key_columns_are_matched_by_name(tmp_path):
    keys = pd.DataFrame({"plate": [1, 1, 2, 2], "well": [2, 2, 1, 1]})
    fits = jaxem.fit_many(MODEL, Y, by=keys)
    fits.save(tmp_path / "fits")
    swapped = keys[["well", "plate"]]
    for result, by in itertools.product(
        [fits, fits[::-1], jaxem.load(tmp_path / "fits")], [swapped, pa.table(swapped)]
    ):
        assert_allclose(result.log_prob(Y, by=by), EXPECTED_LOG_PROB)
    with pytest.raises(ValueError, match=r"key columns are \['plate', 'row'\]"):
        fits.predict(Y, by=keys.rename(columns={"well": "row"}))


@pytest.mark.parametrize("low", [7, -7, None])
def test_wide_integer_keys_stay_distinct(low):
    offset = 2**63 if low == 7 else 2**60
    values = [offset + 2, offset + 1, low]
    dtype = "uint64" if low == 7 else "int64"
    arrow = pa.array(values, dtype)
    for source in (values, arrow, pl.Series(arrow), pd.Series(arrow, dtype=f"{dtype}[pyarrow]"), {"a": values}):
        codes, keys = factorize(source, "by")
        assert [None if code < 0 else keys.values.tolist()[code] for code in codes] == values


def test_rounded_key_matches_no_wide_key():
    with pytest.raises(ValueError, match="no group has the key"):
        factorize([2**60 + 1], "by")[1].get_indices(factorize(np.array([2.0**60]), "by")[1])


@pytest.mark.parametrize(
    "values",
    [
        np.array(["2024-01-01", "2024-01-02"], "M8[ns]"),
        np.array(["2024-01-01T00:00:00.000000001", "2024-01-01T00:00:00.000000002"], "M8[ns]"),
        np.array([1, 2], "m8[ns]"),
        np.array([1, 2], "m8[ms]"),
    ],
)
def test_time_keys_match_across_containers(values, tmp_path):
    for fitted, requested in itertools.product(list_containers(values), list_containers(values[::-1].copy())):
        assert factorize(fitted, "by")[1].get_indices(factorize(requested, "by")[1]).tolist() == [0, 1]
    times = np.repeat(values, 2)
    for by in (times, pd.Series(times), {"time": times, "site": [0] * 4}):
        jaxem.fit_many(MODEL, Y, by=by).save(tmp_path / "fits")
        requested = pd.DataFrame(by) if isinstance(by, dict) else pl.Series(times)
        assert_allclose(jaxem.load(tmp_path / "fits").log_prob(Y, by=requested), EXPECTED_LOG_PROB)


def test_time_keys_match_only_same_instant():
    keys = factorize(np.array(["2024-01-01", "2024-01-02"], "M8[D]"), "by")[1]
    for key in (datetime.date(2024, 1, 2), pd.Timestamp("2024-01-02"), np.datetime64("2024-01-02T00:00")):
        assert keys.get_index(key) == 1
    for key in (np.datetime64("2024-01-02T13:00"), pd.Timestamp("2024-01-02", tz="UTC")):
        with pytest.raises(KeyError):
            keys.get_index(key)
    times = pd.Series(pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"))
    assert factorize(times, "by")[1].get_indices(factorize(pl.Series(times.dt.tz_convert("UTC")), "by")[1])[1] == 1


def test_incomparable_keys_are_refused():
    with pytest.raises(ValueError, match="keys in by must be hashable and of comparable types"):
        factorize([datetime.date(2024, 1, 1), 3], "by")


def test_grouped_prediction_on_no_rows():
    fits = jaxem.fit_many(MODEL, Y, by=["a", "a", "b", "b"])
    assert fits.predict(Y[:0], by=[]).shape == (0,)
    assert fits.responsibilities(pd.DataFrame({"y": Y, "key": "a"})[:0], by="key").shape == (0, 1)
    assert [len(values) for values in fits.log_prob([Y[:0], Y[:0]])] == [0, 0]
    assert fits[0].predict(Y[:0]).shape == (0,)
    assert jaxem.select(MODEL, Y, k=1, by=["a", "a", "b", "b"]).predict(Y[:0], by=[]).shape == (0,)


@pytest.mark.parametrize("names", [None, ["site", "day"]])
def test_multi_index_gives_tuple_keys(names):
    index = pd.MultiIndex.from_arrays([["a", "a", "b", "b"], [2, 2, 1, 1]], names=names)
    fits = jaxem.fit_many(MODEL, Y, by=index)
    assert fits.groups.tolist() == [("a", 2), ("b", 1)]
    assert_allclose(fits.log_prob(Y, by=index.swaplevel() if names else index), EXPECTED_LOG_PROB)
    for backend in ("polars", "pyarrow"):
        assert pa.table(fits.to_frame(backend=backend))["group"].to_pylist() == [{"0": "a", "1": 2}, {"0": "b", "1": 1}]


@pytest.mark.parametrize("backend", ["polars", "pyarrow"])
def test_frames_hold_months_as_keys(backend):
    months = np.repeat(np.array(["2024-01", "2024-02"], "M8[M]"), 2)
    for by, expected in ((months, datetime.date(2024, 2, 1)), (pd.Series(months).dt.to_period("M"), "2024-02")):
        assert pa.table(jaxem.fit_many(MODEL, Y, by=by).to_frame(backend=backend))["group"][1].as_py() == expected
