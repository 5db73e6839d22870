"""The same table gives the same fit or the same refusal, whichever library holds it."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxem
from jaxem import Data, Mixture
from jaxem.data.container import get_working_dtype
from jaxem.data.datasets import group_by_key
from jaxem.data.encoding import encode_data
from jaxem.model.schema_inference import infer_schema
from tests.common import fit_ignoring_warnings

ROW_COUNT = 12
DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2, 9)]
ORDERED_LEVELS = ["low", "mid", "high"]
# By name: three values, and the dtypes of pandas, polars and pyarrow.
DTYPES = {
    "int8": ([-3, 0, 100], "Int8", pl.Int8, pa.int8()),
    "int64": ([1, 5, 70_000], "int64[pyarrow]", pl.Int64, pa.int64()),
    "wide int64": ([2**60 + 1, 2**60 + 2, -7], "Int64", pl.Int64, pa.int64()),
    "uint64": ([2**63 + 1, 2**63 + 2, 7], "UInt64", pl.UInt64, pa.uint64()),
    "float32": ([0.5, -1.25, 3.0], "Float32", pl.Float32, pa.float32()),
    "float64": ([0.1, -1.7, 1e6], "float64", pl.Float64, pa.float64()),
    "bool": ([True, False, True], "boolean", pl.Boolean, pa.bool_()),
    "decimal": ([*map(decimal.Decimal, ("1.50", "0.10", "7.00"))], object, pl.Decimal(5, 2), pa.decimal128(5, 2)),
    "text": (["no", "yes", "maybe"], "str", pl.String, pa.string()),
    "numbers as text": (["1", "2,5", "n/a"], object, pl.String, pa.large_string()),
    "ordered": (ORDERED_LEVELS, pd.CategoricalDtype(ORDERED_LEVELS, True), pl.Enum(ORDERED_LEVELS), None),
    "unordered": (["3", "1", "2"], "category", pl.Categorical, pa.dictionary(pa.int32(), pa.string())),
    "date": ([day.date() for day in DAYS], object, pl.Date, pa.date32()),
    "datetime": (DAYS, "datetime64[ns]", pl.Datetime("ms"), pa.timestamp("ns")),
    "duration": ([day - DAYS[0] for day in DAYS], "timedelta64[us]", pl.Duration("ns"), pa.duration("s")),
    "time": ([datetime.time(hour) for hour in (1, 2, 9)], object, pl.Time, pa.time64("us")),
    "list": ([[1], [2, 3], []], object, pl.List(pl.Int64), pa.list_(pa.int64())),
}
CATEGORICAL_MODEL = Mixture(jaxem.Categorical(), 1)
NORMAL_MODEL = Mixture(jaxem.Normal(), 1)
REGRESSION_MODEL = Mixture(jaxem.Regression(jaxem.Normal()), 1)
RESPONSE = np.random.default_rng(0).normal(size=ROW_COUNT)
ROLES = {
    "levels": (CATEGORICAL_MODEL, Data),
    "numbers": (NORMAL_MODEL, Data),
    "covariates": (REGRESSION_MODEL, lambda table: Data(RESPONSE, x=table)),
}


def build_column(dtype_name, codes):
    """Return a column of each library, and one for a dict. The code None is a null."""
    levels, pandas_dtype, polars_dtype, arrow_dtype = DTYPES[dtype_name]
    values = [None if code is None else levels[code] for code in codes]
    arrow = (
        pa.array(values, arrow_dtype)
        if arrow_dtype
        else pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), levels, ordered=True)
    )
    # A list has no dtype that could say that it is float32 or categorical, or that its elements are not rows.
    plain = arrow if dtype_name in ("float32", "ordered", "unordered", "list") else values
    return pd.Series(values, dtype=pandas_dtype), pl.Series(values, dtype=polars_dtype), arrow, plain


def build_tables(columns):
    built = {f"c{index}": build_column(*column) for index, column in enumerate(columns)}
    builders = (pd.DataFrame, pl.DataFrame, pa.table, dict)
    return [build({name: forms[index] for name, forms in built.items()}) for index, build in enumerate(builders)]


def collect_outcomes(columns, role, describe):
    """Return, for each library, the description of its data or the message with which they are refused."""
    model, build_data = ROLES[role]
    outcomes = []
    for table in build_tables(columns):
        try:
            outcomes.append(describe(model, build_data(table)))
        except ValueError as error:
            outcomes.append(str(error))
    return outcomes


def describe_encoding(model, data):
    schema = infer_schema(model, data)
    rows = encode_data(data, schema, get_working_dtype(data))
    return schema, str(rows.dtype), {name: repr(values.tolist()) for name, values in rows.fields.items()}


def describe_fit(model, data):
    result = fit_ignoring_warnings(model, data)
    return result.schema, {site: repr(values.tolist()) for site, values in result.sites.items()}


def draw_columns(max_column_count, has_nulls=True):
    """The first rows hold every level, as each library has its own rule for unused categories."""
    codes = st.lists(st.sampled_from([0, 1, 2, None][: 3 + has_nulls]), min_size=ROW_COUNT - 3, max_size=ROW_COUNT - 3)
    column = st.tuples(st.sampled_from(list(DTYPES)), codes.map(lambda codes: [2, 0, 1, *codes]))
    return st.lists(column, min_size=1, max_size=max_column_count)


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(columns=draw_columns(3) | draw_columns(3, has_nulls=False), role=st.sampled_from(list(ROLES)))
def test_libraries_give_solver_same_input(columns, role):
    first, *others = collect_outcomes(columns, role, describe_encoding)
    assert others == [first] * 3


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(columns=draw_columns(1) | draw_columns(1, has_nulls=False), role=st.sampled_from(list(ROLES)))
@example(columns=[("float64", [0, 1, 2] * 4), ("ordered", [0, 0, 1, 2] * 3)], role="covariates")
def test_libraries_give_same_fit_or_refusal(columns, role):
    first, *others = collect_outcomes(columns, role, describe_fit)
    assert others == [first] * 3


@pytest.mark.parametrize("dtype_name", ["date", "datetime", "duration", "time", "list"])
def test_unreadable_column_is_refused_only_if_used(dtype_name):
    columns = [("float64", [0, 1, 2] * 4), (dtype_name, [0, 1, None] * 4)]
    for role in ROLES:
        assert all("'c1'" in message for message in collect_outcomes(columns, role, describe_encoding))
    for table in build_tables(columns):
        assert infer_schema(Mixture(jaxem.Independent({"c0": jaxem.Normal()}), 1), Data(table)).y.names == ("c0",)
        with pytest.raises(ValueError, match="'c1' of exposure holds"):
            Data(table, exposure=table)


@pytest.mark.parametrize(
    "durations",
    [
        np.array([1, 2], "m8[D]"),
        [np.timedelta64(1, "ns"), np.timedelta64(2, "ns")],
        np.array([np.timedelta64(1, "ns"), None], object),
        np.ma.masked_array(np.array([1, 2], "m8[ns]"), [False, True]),
        pd.to_timedelta([1, 2], "D"),
        pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
    ],
)
def test_times_are_never_read_as_numbers(durations):
    with pytest.raises(ValueError, match="dates, times or durations"):
        jaxem.fit(NORMAL_MODEL, durations)
    with pytest.raises(ValueError, match="exposure holds dates"):
        Data([1, 2], exposure=durations)


WIDE_LEVELS = [2**60 + 1, 2**60 + 2, 2**60 + 3]
WIDE_VALUES = np.repeat(WIDE_LEVELS, [1, 2, 3]).tolist()


@pytest.mark.parametrize(
    "y",
    [
        WIDE_VALUES,
        [*WIDE_VALUES, None],
        [*WIDE_VALUES, np.nan],
        np.ma.masked_equal([*WIDE_VALUES, 0], 0),
        pd.Categorical(WIDE_VALUES),
        pd.array([*WIDE_VALUES, None], "Int64"),
        pl.Series(WIDE_VALUES, dtype=pl.Int128),
        pa.array([*WIDE_VALUES, None]),
    ],
)
def test_wide_integer_levels_stay_distinct(y):
    result = jaxem.fit(CATEGORICAL_MODEL, y)
    assert list(result.levels.values()) == [WIDE_LEVELS]
    assert result.log_prob(np.array(WIDE_LEVELS)) == pytest.approx(np.log([1 / 6, 2 / 6, 3 / 6]))
    with pytest.raises(ValueError, match="not one of the model's levels"):
        result.log_prob([2.0**60])


def test_wide_integers_beside_floats_are_levels_or_numbers():
    table = {"id": WIDE_VALUES, "time": np.arange(6) * 2**58 + 1, "size": np.arange(6) / 2}
    families = {"id": jaxem.Categorical(), "time": jaxem.Normal()}
    result = jaxem.fit(Mixture(jaxem.Independent(families), 1), table)
    assert result.levels == {"id": WIDE_LEVELS}
    assert result.params["time"]["loc"] == pytest.approx([2.5 * 2**58])
    assert infer_schema(REGRESSION_MODEL, Data(np.ones(6), x=table)).x.terms == ("id", "time", "size")


def test_floats_that_may_be_merged_integers_are_not_levels():
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        jaxem.fit(CATEGORICAL_MODEL, np.array(WIDE_VALUES, float))


ORDERED_ARRAY = pa.DictionaryArray.from_arrays([2, 0], ORDERED_LEVELS, ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        ORDERED_ARRAY,
        pa.chunked_array([ORDERED_ARRAY, ORDERED_ARRAY]),
        {"a": ORDERED_ARRAY},
        pa.record_batch({"a": ORDERED_ARRAY}),
        pd.Series(ORDERED_ARRAY, dtype=pd.ArrowDtype(ORDERED_ARRAY.type)),
        pd.CategoricalIndex(["high", "low"], ORDERED_LEVELS),
        pa.Table.from_pandas(pd.DataFrame({"a": pd.Categorical(["high", "low"], ORDERED_LEVELS)})),
    ],
)
def test_dictionary_keeps_its_order(y):
    assert infer_schema(CATEGORICAL_MODEL, Data(y)).y.levels == (tuple(ORDERED_LEVELS),)


def test_numeric_dictionary_covariate_has_levels():
    x = {"site": pa.array([30, 10, 20, 10]).dictionary_encode()}
    assert infer_schema(REGRESSION_MODEL, Data(np.ones(4), x=x)).x.terms == ("site[20]", "site[30]")


def test_datasets_with_different_numeric_categories_keep_levels(rng):
    sites = [[10, 20], [20, 30]]
    datasets = [Data(rng.normal(size=12), x={"site": pd.Categorical(levels * 6)}) for levels in sites]
    assert jaxem.fit_many(REGRESSION_MODEL, datasets).covariates == ("site[20]", "site[30]")


def test_stored_pandas_index_is_not_data():
    frame = pd.DataFrame({"id": [7, 3, 3], "a": [1.0, 2.0, 4.0], "b": [1, 1, 2]}, index=[4, 0, 9])
    unnamed = pa.Table.from_pandas(frame)
    named = pa.Table.from_pandas(frame.set_index("id"))
    for table in (unnamed, unnamed.to_batches()[0], pl.from_arrow(unnamed)):
        assert infer_schema(NORMAL_MODEL, Data(table)).y.names == ("id", "a", "b")
    assert infer_schema(NORMAL_MODEL, Data(named)).y.names == ("a", "b")
    with pytest.raises(ValueError, match="'id' of y is a stored pandas index"):
        jaxem.fit(NORMAL_MODEL, named.drop_columns("b"))
    assert group_by_key(named, "id").keys.values.tolist() == [3, 7]
    assert group_by_key(named, "b").data.y.shape == (3, 1)


@pytest.mark.parametrize("table", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], ["a", "a"])])
def test_duplicate_column_names_are_refused(table):
    with pytest.raises(ValueError, match="x has several columns named 'a'"):
        Data([1], x=table)
    with pytest.raises(ValueError, match="by has several columns named 'a'"):
        jaxem.fit_many(NORMAL_MODEL, [1], by=table)


def test_float32_response_keeps_float64_covariate(rng):
    time = 1.7e9 + np.arange(0, 120.0, 10)
    y = (0.01 * (time - time[0]) + rng.normal(0, 0.05, ROW_COUNT)).astype(np.float32)
    line = np.polynomial.Polynomial.fit(time, y.astype(float), 1)
    result = jaxem.fit(REGRESSION_MODEL, Data(y, x=time))
    assert result.params["scale"] == pytest.approx([np.std(y - line(time))], rel=1e-5)
    assert result.predict_mean(Data(y, x=time)) == pytest.approx(line(time), abs=1e-6)
    assert get_working_dtype(Data(y, membership_x=time.astype(int))) == np.float64
    assert get_working_dtype(Data(y, x=time.astype(np.float32))) == np.float32


def test_stream_is_not_rounded_to_dtype_of_first_batch():
    with pytest.raises(ValueError, match="batch 1 needs float64"):
        jaxem.fit(NORMAL_MODEL, jaxem.Stream([RESPONSE.astype(np.float32), RESPONSE]))
