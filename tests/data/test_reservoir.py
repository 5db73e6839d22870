"""The one-pass sample of a stream, against sums over all of its rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxem import Data, Stream
from jaxem.data.encoding import EncodedData
from jaxem.data.reservoir import PrioritySampler
from jaxem.execution.chunks import ChunkReader
from jaxem.model.schema_inference import infer_schema
from tests.common import MULTIVARIATE_NORMAL_MIXTURE

ROW_COUNT = 150_000
SAMPLE_SIZE = 4096
ORDERS = {
    "sorted": np.arange(ROW_COUNT),
    "reversed": np.arange(ROW_COUNT)[::-1],
    "shuffled": np.random.default_rng(1).permutation(ROW_COUNT),
}


def draw_sample(y, weight=None, order=ORDERS["sorted"], batch_count=7, **fields):
    """Return the indices of the sampled rows of `y`, and their weights."""
    weight = np.ones(len(y)) if weight is None else weight
    rows = EncodedData({"y": y.T, "sample_weight": weight, "index": np.arange(len(y)), **fields}, not np.isnan(y).any())
    sampler = PrioritySampler(SAMPLE_SIZE)
    for indices in np.array_split(order, batch_count):
        sampler.add_rows(rows.select_rows(indices), weight[indices])
    sample, sample_weight = sampler.draw_sample()
    assert sampler.has_all_rows == (np.count_nonzero(weight) <= SAMPLE_SIZE)
    return sample.fields["index"], sample_weight


@pytest.mark.parametrize("order", ORDERS)
def test_sample_represents_every_cluster(rng, order):
    cluster = np.repeat(np.arange(3), ROW_COUNT // 3)
    y = np.array([0, 6, 2000])[cluster, None] + rng.normal(size=(ROW_COUNT, 4))
    weight = rng.choice([0, 0.5, 3], ROW_COUNT)
    indices, sample_weight = draw_sample(y, weight, ORDERS[order])
    assert len(np.unique(indices)) == SAMPLE_SIZE
    assert (np.bincount(cluster[indices]) > 0.2 * SAMPLE_SIZE).all()
    # About 1,000 rows of a cluster give a relative standard error of 3 to 5%.
    assert_allclose(np.bincount(cluster[indices], sample_weight), np.bincount(cluster, weight), rtol=0.1)
    squares = y[:, 0] ** 2
    expected = np.bincount(cluster, weight * squares)
    assert_allclose(np.bincount(cluster[indices], sample_weight * squares[indices]), expected, rtol=0.2)


@pytest.mark.parametrize(("factor", "batch_count"), [(1e-30, 7), (1e30, 7), (1, 1), (1, 500)])
def test_sample_ignores_weight_scale_and_batch_size(rng, factor, batch_count):
    y = rng.normal(size=(ROW_COUNT, 2))
    weight = rng.exponential(size=ROW_COUNT)
    expected_indices, expected_weight = draw_sample(y, weight)
    indices, sample_weight = draw_sample(y, factor * weight, batch_count=batch_count)
    assert_array_equal(indices, expected_indices)
    assert_allclose(sample_weight, factor * expected_weight)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("extreme_value", [0, 1e9, 1e300, np.nan])
def test_rare_distant_rows_and_labels_keep_their_weight(rng, order, extreme_value):
    y = np.c_[rng.normal(size=(ROW_COUNT, 2)), np.full(ROW_COUNT, 0.1)]
    y[:5, 0] = 100
    y[ROW_COUNT // 2, 0] = extreme_value
    labels = np.r_[np.full(5, -1), [0] * 3, np.ones(ROW_COUNT - 8)]
    indices, sample_weight = draw_sample(y, order=ORDERS[order], labels=labels)
    assert sorted(indices[indices < 8]) == list(range(8))
    assert_allclose(sample_weight[indices < 8], 1)
    assert sample_weight.sum() == pytest.approx(ROW_COUNT, rel=0.06)


@pytest.mark.parametrize("active_count", [0, SAMPLE_SIZE])
def test_few_active_rows_are_all_kept(rng, active_count):
    weight = np.where(np.arange(ROW_COUNT) < active_count, 0.5, 0)
    indices, sample_weight = draw_sample(rng.normal(size=(ROW_COUNT, 1)), weight)
    assert_array_equal(indices, np.arange(active_count))
    assert_array_equal(sample_weight, weight[:active_count])


@pytest.mark.parametrize("has_survey_weight", [False, True])
def test_sample_of_a_stream_has_its_total_weight(rng, has_survey_weight):
    y = rng.normal(size=(ROW_COUNT, 8))
    survey_weight = np.where(y[:, 0] > 0, 9.0, 1.0) if has_survey_weight else None
    data = Data(y, sample_weight=np.full(ROW_COUNT, 2.0), survey_weight=survey_weight)
    model = MULTIVARIATE_NORMAL_MIXTURE
    reader = ChunkReader(model, infer_schema(model, data), Stream([data]), np.dtype(float), may_change=False)
    sample = reader.sample
    assert not reader.has_all_rows
    assert sample.sample_weight.sum() == pytest.approx(2 * ROW_COUNT)
    mean = np.average(sample.y[0], weights=sample.sample_weight * sample.fields.get("survey_weight", 1))
    assert mean == pytest.approx(np.average(y[:, 0], weights=survey_weight), abs=0.02)
