"""Merging the repeated rows of discrete data into weights, in one table or within each of its groups."""

from typing import NamedTuple

import numpy as np

from jaxem import tuning
from jaxem.data.container import Data, count_rows, select_rows
from jaxem.data.groups import GroupIndex
from jaxem.data.weights import get_row_weights, is_total_weight_too_small
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import concatenate_trees, replace

_MAX_KEY = 2**62  # products of code ranges must fit int64
_MAX_CODES_PER_ROW = 4  # a sparser range of codes is compacted by sorting, so that counting them stays linear


class _DistinctRows(NamedTuple):
    rows: HostArray  # in the order of their groups
    weights: HostArray
    sizes: HostArray  # of the groups


def _compute_codes(column: HostArray) -> tuple[HostArray, int]:
    """Return small integers that are equal where the values are, and an exclusive upper bound on them."""
    if column.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            integers = column.astype(np.int32)
        column = integers if (integers == column).all() else column
    if column.dtype.kind != "f":
        low, high = int(column.min()), int(column.max())
        if high - low < _MAX_CODES_PER_ROW * len(column):
            return (column, high + 1) if 0 <= low <= high - low else (column.astype(np.int64) - low, high - low + 1)
    distinct, codes = np.unique(column, return_inverse=True)
    return codes, len(distinct)


def _compute_row_keys(columns: list[HostArray]) -> tuple[HostArray, int]:
    """Combine the codes of the columns as the digits of a mixed-radix integer."""
    keys, key_bound = _compute_codes(columns[0])
    for column in columns[1:]:
        codes, code_bound = _compute_codes(column)
        if code_bound > 1:
            if key_bound * code_bound > _MAX_KEY:
                keys, key_bound = _compute_codes(keys)
            keys = keys.astype(np.int64, copy=False) * code_bound + codes.astype(np.int64, copy=False)
            key_bound *= code_bound
    return (keys, key_bound) if key_bound <= _MAX_CODES_PER_ROW * len(keys) else _compute_codes(keys)


def _list_key_columns(data: Data) -> list[HostArray]:
    tables = [
        np.asarray(values).reshape(len(data.y), -1)
        for name, values in data.get_fields().items()
        if values.ndim and name not in data.scalar_fields and name != "sample_weight"
    ]
    return [column for table in tables for column in table.T]


def _is_mostly_distinct(columns: list[HostArray]) -> bool:
    """Test a systematic sample of a large table."""
    row_count = len(columns[0])
    if row_count <= tuning.MIN_ROWS_FOR_PILOT_SAMPLE:
        return False
    keys, _ = _compute_row_keys([column[:: row_count // tuning.PILOT_SAMPLE_SIZE] for column in columns])
    return len(np.unique(keys)) > tuning.MAX_PILOT_DISTINCT_FRACTION * len(keys)


def _find_representative_rows(keys: HostArray, key_bound: int, present_keys: HostArray) -> HostArray:
    """Return a row for each present key. Common keys occur early, so the scan seldom visits every row."""
    row_by_key = np.full(key_bound, -1)
    start = 0
    while (row_by_key[present_keys] < 0).any():
        stop = min(max(4 * start, tuning.PILOT_SAMPLE_SIZE), len(keys))
        row_by_key[keys[start:stop].astype(np.intp)] = np.arange(start, stop)
        start = stop
    return np.asarray(row_by_key[present_keys])


def _can_deduplicate(data: Data) -> bool:
    if len(data.y) < tuning.MIN_DEDUPLICATION_ROWS or data.subject is not None or data.survey_weight is not None:
        return False
    return not _is_mostly_distinct(_list_key_columns(data))


def _find_distinct_rows(data: Data, sizes: HostArray, may_merge: HostArray | np.bool_) -> _DistinctRows:
    """Merge the rows of each of consecutive groups, where that halves them."""
    columns = _list_key_columns(data)
    ends = np.cumsum(sizes)
    if len(sizes) > 1:
        columns.insert(0, np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
    keys, key_bound = _compute_row_keys(columns)
    weight = None if data.sample_weight is None else get_row_weights(data)
    weight_sums = np.bincount(keys, weight, key_bound)
    present_keys = np.flatnonzero(weight_sums)
    rows = _find_representative_rows(keys, key_bound, present_keys)
    groups = np.searchsorted(ends, rows, "right")
    counts = np.bincount(groups, minlength=len(sizes))
    is_merged = may_merge & (sizes >= tuning.MIN_DEDUPLICATION_ROWS) & (counts > 0) & (2 * counts <= sizes)
    if weight is not None:  # summing would hide an invalid weight
        is_merged[np.searchsorted(ends, np.flatnonzero(~(weight >= 0)), "right")] = False
    if is_merged.all():
        return _DistinctRows(rows, weight_sums[present_keys], counts)
    unmerged_rows = np.flatnonzero(np.repeat(~is_merged, sizes))
    unmerged_weight = np.ones(len(unmerged_rows)) if weight is None else weight[unmerged_rows]
    if not is_merged.any():
        return _DistinctRows(unmerged_rows, unmerged_weight, sizes)
    is_kept = is_merged[groups]
    rows = np.concatenate([rows[is_kept], unmerged_rows])
    order = np.argsort(np.searchsorted(ends, rows, "right"), kind="stable")
    weights = np.concatenate([weight_sums[present_keys[is_kept]], unmerged_weight])
    return _DistinctRows(rows[order], weights[order], np.where(is_merged, counts, sizes))


def _select_distinct_rows(data: Data, distinct: _DistinctRows) -> Data:
    selected = select_rows(replace(data, sample_weight=None), distinct.rows)
    return replace(selected, sample_weight=distinct.weights, scalar_fields=data.scalar_fields - {"sample_weight"})


def deduplicate_rows(data: Data) -> Data:
    """Return distinct weighted rows with the same likelihood; or `data` itself, if that would not halve the rows."""
    row_count = count_rows(data)
    if not _can_deduplicate(data):
        return data
    distinct = _find_distinct_rows(data, np.array([row_count]), np.True_)
    return data if len(distinct.rows) == row_count else _select_distinct_rows(data, distinct)


def _have_countable_weights(data: Data, sizes: HostArray) -> HostArray:
    """Mark the consecutive groups whose weights are not too small to be counts, which merged rows would not show."""
    if data.sample_weight is None:
        return np.ones(len(sizes), bool)
    weight = get_row_weights(data)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    totals, counts = (np.bincount(codes, values, len(sizes)) for values in (weight, weight != 0))
    return ~np.asarray(is_total_weight_too_small(totals, counts))


def deduplicate_groups(data: Data, groups: GroupIndex) -> tuple[Data, GroupIndex]:
    """Apply `deduplicate_rows` within each group. The groups must partition the rows, in order."""
    row_count = count_rows(data)
    if groups.sizes.max() < tuning.MIN_DEDUPLICATION_ROWS or not _can_deduplicate(data):
        return data, groups

    def merge_groups(start: int, sizes: HostArray) -> _DistinctRows:
        stop = start + sizes.sum()
        part = select_rows(data, slice(start, stop) if groups.order is None else groups.order[start:stop])
        distinct = _find_distinct_rows(part, sizes, _have_countable_weights(part, sizes))
        return distinct._replace(rows=groups.convert_sorted_rows(start + distinct.rows))

    # Parts that stay in cache. An empty group has no part.
    present = groups.select_groups(np.flatnonzero(groups.sizes))
    firsts = np.flatnonzero(np.diff(present.starts // tuning.DEDUPLICATION_PART_ROWS, prepend=-1))
    distinct = concatenate_trees(list(map(merge_groups, present.starts[firsts], np.split(present.sizes, firsts[1:]))))
    if len(distinct.rows) == row_count:
        return data, groups
    sizes = np.zeros_like(groups.sizes)
    sizes[groups.sizes > 0] = distinct.sizes
    return _select_distinct_rows(data, distinct), GroupIndex.from_sizes(sizes)
