import collections

import numpy as np
import pytest

from jaxem import Data, FitWarning, Status, fit, fit_many, tuning
from jaxem.data.deduplication import deduplicate_groups
from jaxem.data.groups import GroupIndex
from tests.common import POISSON_MIXTURE, assert_same_fit


def count_values(y, weight):
    counts = collections.Counter()
    for value, each in zip(y.tolist(), weight.tolist(), strict=True):
        counts[value] += each
    return +counts


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("part_rows", [250, 10_000])
def test_groups_are_merged_where_that_halves_them(rng, monkeypatch, is_shuffled, part_rows):
    monkeypatch.setattr(tuning, "DEDUPLICATION_PART_ROWS", part_rows)
    sizes = [200, 0, 10, 100, 300, 0]
    parts = [rng.integers(0, 5, size) for size in sizes]
    parts[3] = np.arange(100)
    order = rng.permutation(610) if is_shuffled else np.arange(610)
    y = np.concatenate(parts)[order]
    codes = np.repeat(np.arange(6), sizes)[order]
    weight = rng.integers(0, 4, 610)
    distinct, groups = deduplicate_groups(Data(y, sample_weight=weight), GroupIndex.from_codes(codes, 6))
    assert groups.sizes.tolist() == [5, 0, 10, 100, 5, 0]
    for group in range(6):
        rows = groups.get_rows(group)
        expected = count_values(y[codes == group], weight[codes == group])
        assert count_values(distinct.y[rows], distinct.sample_weight[rows]) == expected


def test_merging_hides_neither_invalid_nor_small_weights(rng):
    y = rng.poisson(rng.choice([1, 9], (3, 200)))
    weight = np.ones(y.shape)
    weight[1, 5] = -1
    weight[2] = 0.05
    with pytest.warns(FitWarning, match="sample_weight at row 205 is -1"):
        fits = fit_many(POISSON_MIXTURE, Data(y, sample_weight=weight))
    assert_same_fit(fits[0], fit(POISSON_MIXTURE, y[0]))
    assert fits.status[1] == Status.INVALID_DATA
    assert np.isnan(fits.n_observations[2])
