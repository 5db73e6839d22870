"""Matching the fits of a batch with their rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxem.data.container import Data, convert_to_data, get_metadata
from jaxem.data.datasets import DatasetsLike, KeysLike, group_by_key, group_list, group_stack, is_dataset_list
from jaxem.data.deduplication import deduplicate_rows
from jaxem.data.encoding import EncodedData, encode_data
from jaxem.data.groups import GroupIndex
from jaxem.model.validation import encode_and_validate, validate_fields, validate_values
from jaxem.numerics.arrays import DType, HostArray, Shape
from jaxem.results.base import ResultBase
from jaxem.status import Status


class MatchedData(NamedTuple):
    """One table, with a group for each fit of the flattened batch. A group that `by` does not name is empty."""

    data: Data
    groups: GroupIndex
    arrange_rows: Callable[[HostArray], HostArray | list[HostArray]]  # into the form in which the data were given


def is_stacked(result: ResultBase, data: Data) -> bool:
    """Return whether `data` has a dataset for each fit, and not one for all."""
    batch_shape = result.batch_shape
    shape = data.y.shape
    row_shapes = [(1,), ()] if len(result.columns) == 1 else [(len(result.columns),)]
    is_one_table = bool(get_metadata(data, "y").names) or shape[1:] == (0,)
    has_batch_axes = shape[: len(batch_shape)] == batch_shape and len(shape) > len(batch_shape)
    if not is_one_table and has_batch_axes and shape[len(batch_shape) + 1 :] in row_shapes:
        return True
    if result.keys is not None:
        raise ValueError(
            f"this result has {batch_shape[0]:,} groups; pass by= with each row's key, or a dataset for each"
        )
    if not is_one_table and shape[1:] not in row_shapes:
        raise ValueError(
            f"y has shape {shape}, which is neither one dataset nor one for each fit of a batch {batch_shape}"
        )
    return False


def _match_by_key(result: ResultBase, source: DatasetsLike, by: KeysLike) -> MatchedData:
    if result.keys is None:
        raise ValueError("by= needs a grouped result, from fit_many")
    data, groups, keys = group_by_key(source, by)
    starts, sizes = np.zeros((2, *result.batch_shape), int)
    indices = result.keys.get_indices(keys)
    starts[indices] = groups.starts
    sizes[indices] = groups.sizes
    return MatchedData(data, GroupIndex(groups.order, starts, sizes), lambda values: values)


def match_groups(result: ResultBase, source: DatasetsLike, by: KeysLike | None) -> MatchedData:
    """Match a batched result with data that are given by key, as a list, stacked, or as one dataset for all."""
    batch_shape = result.batch_shape
    if by is not None:
        return _match_by_key(result, source, by)
    if is_dataset_list(source) and (result.keys is not None or isinstance(source[0], Data)):
        if batch_shape != (len(source),):
            raise ValueError(f"the list has {len(source)} datasets, but the batch has shape {batch_shape}")
        data, groups, _ = group_list(source)
        return MatchedData(data, groups, lambda values: np.split(values, groups.starts[1:]))
    data = convert_to_data(source)
    data, groups, _ = group_stack(data, batch_shape, not is_stacked(result, data))
    return MatchedData(data, groups, lambda values: values.reshape(*batch_shape, groups.sizes[0], *values.shape[1:]))


def encode_single_dataset(result: ResultBase, data: Data, dtype: DType, deduplicate: bool) -> EncodedData:
    """Encode and validate the data of one fit. With `deduplicate`, repeated discrete rows become weights."""
    validate_fields(result.model, data)
    distinct = deduplicate_rows(data) if deduplicate and result.model.discrete else data
    return encode_and_validate(result.model, result.schema, data, dtype, distinct)


def encode_matched_data(result: ResultBase, data: Data, groups: GroupIndex, dtype: DType) -> EncodedData:
    """Raise on an invalid value, except in a group whose fit already has the status `INVALID_DATA`."""
    validate_fields(result.model, data)
    rows = encode_data(data, result.schema, dtype)
    row_mask = np.ones(rows.row_count, bool)
    for group in np.flatnonzero(np.asarray(result.status) == Status.INVALID_DATA):
        row_mask[groups.get_rows(int(group))] = False
    validate_values(result.layout.model, result.schema, rows, data, row_mask=row_mask)
    return rows


def flatten_batch[T](tree: T, batch_shape: Shape) -> T:
    """Merge the batch axes of every leaf into one."""
    size = math.prod(batch_shape)
    flattened: T = jax.tree.map(lambda leaf: np.asarray(leaf).reshape(size, *np.shape(leaf)[len(batch_shape) :]), tree)
    return flattened
