import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import BINOMIAL_MIXTURE, NORMAL_MIXTURE, POISSON_MIXTURE, assert_same_fit

HEADS = np.random.default_rng(0).binomial(20, np.repeat([0.2, 0.7], 15))
CATEGORICAL_MODEL = Mixture(jaxem.Categorical(), 1)
ORDERED_LEVELS = ["low", "mid", "high"]
RESPONSES = {"<b>": ["no", "yes", "yes", None], "$x$": ["low", "high", "mid", "low"]}


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(HEADS, dtype="Int64"),
        pd.Series(HEADS, dtype="int64[pyarrow]"),
        pd.Series(HEADS * 1.0, index=np.arange(30)[::-1]),
        pd.Series(HEADS, dtype="category"),
        pd.Series([*HEADS, None], dtype="Int64"),
        pd.DataFrame({"heads": HEADS}),
        pl.Series([*HEADS.tolist(), None]),
        pl.DataFrame({"heads": HEADS}),
        pa.table({"heads": HEADS}),
        pa.array(HEADS),
        pa.chunked_array([HEADS[:4], HEADS[4:]]),
        HEADS[:, None],
        HEADS.tolist(),
        np.ma.masked_equal(np.r_[HEADS, -9], -9),
    ],
)
def test_column_containers_give_same_fit(y):
    assert_same_fit(fit(BINOMIAL_MIXTURE, Data(y, trials=20)), fit(BINOMIAL_MIXTURE, Data(HEADS, trials=20)))


def test_nullable_booleans():
    result = fit(Mixture(jaxem.Bernoulli(), 1), pd.Series([True, None, False, True], dtype="boolean"))
    assert result.params["probs"] == pytest.approx([2 / 3])


def test_integer_dtypes_give_same_log_prob(rng):
    y = rng.integers(0, 9, (40, 2))
    result = fit(POISSON_MIXTURE, y)
    for dtype in (np.int8, np.uint8, float):
        assert (result.log_prob(y.astype(dtype)) == result.log_prob(y)).all()


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_levels_and_columns_are_matched_by_name(build_frame):
    result = fit(CATEGORICAL_MODEL, build_frame(RESPONSES))
    assert result.levels == {"<b>": ["no", "yes"], "$x$": ["high", "low", "mid"]}
    assert result.log_prob(build_frame({"$x$": ["low"], "<b>": ["yes"]})) == pytest.approx(np.log([0.5 * 2 / 3]))
    with pytest.raises(ValueError, match="'maybe'"):
        result.predict(build_frame({"$x$": ["low"], "<b>": ["maybe"]}))
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "<b>=yes" in repr(result)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.Categorical(["low", "high"], ORDERED_LEVELS)}),
        pl.DataFrame({"a": pl.Series(["low", "high"], dtype=pl.Enum(ORDERED_LEVELS))}),
        pa.table({"a": pa.DictionaryArray.from_arrays([0, 2], ORDERED_LEVELS, ordered=True)}),
    ],
)
def test_categorical_dtype_sets_level_order(frame):
    assert fit(CATEGORICAL_MODEL, frame).levels == {"a": ORDERED_LEVELS}


def test_ambiguous_levels_must_be_declared():
    with pytest.raises(ValueError, match=r"'Yes', 'yes', 'yes '"):
        fit(CATEGORICAL_MODEL, pd.Series(["Yes", "yes", "yes ", "no"]))
    assert fit(Mixture(jaxem.Categorical(levels=["AA", "Aa", "aa"]), 1), ["Aa", "aa"]).levels == {0: ["AA", "Aa", "aa"]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Data(pd.Series([1, 2]), trials=pd.Series([3, 4], index=[1, 0])), "different pandas indexes"),
        (
            lambda: jaxem.fit_many(NORMAL_MIXTURE, pd.Series([1, 2]), by=pd.Series([3, 4], index=[1, 0])),
            "different pandas indexes",
        ),
        (lambda: fit(NORMAL_MIXTURE, pd.DataFrame({"dose": ["2", "1,5"]})), "'dose'.*'1,5'"),
        (lambda: fit(NORMAL_MIXTURE, pl.DataFrame({"dose": ["2.5", "n/a"]})), "'dose'.*'n/a'"),
        (lambda: jaxem.fit_many(NORMAL_MIXTURE, [1.0, 2.0, 3.0], by=pd.Series(["a", None, "b"])), "by at row 1"),
        (lambda: fit(NORMAL_MIXTURE, Data([1.0, 2.0, 3.0], subject=[1, 1, np.nan])), "subject at row 2"),
        (lambda: fit(BINOMIAL_MIXTURE, Data([1, 2], trials=pd.Series([4, None], dtype="Int64"))), "trials at row 1"),
        (
            lambda: fit(Mixture(jaxem.Regression(jaxem.Normal()), 1), Data([1, 2, 3], x={"age": [1, None, 3]})),
            "row 1, column 'age'",
        ),
    ],
)
def test_ambiguous_data_raise_with_location(call, message):
    with pytest.raises(ValueError, match=message):
        call()
