"""Many datasets, given by keys, as a list or stacked, as one table and its groups."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from jaxem.data.adapters import get_common_index, read_columns
from jaxem.data.concatenation import concatenate_datasets
from jaxem.data.container import Data, DataLike, convert_to_data, count_rows, flatten_batch_axes, get_metadata
from jaxem.data.frames import TableLike
from jaxem.data.groups import GroupIndex
from jaxem.data.keys import GroupKeys, factorize
from jaxem.numerics.arrays import Shape

type DatasetsLike = DataLike | Sequence[DataLike]
type KeysLike = TableLike | str  # a key for each row, or the name of the key column


class GroupedData(NamedTuple):
    data: Data
    groups: GroupIndex
    keys: GroupKeys


def _split_key_column(source: object, name: str) -> tuple[TableLike, TableLike]:
    table = None if isinstance(source, Data) else read_columns(source, "y", name)
    if table is None or name not in table.columns:
        raise ValueError(f"by={name!r} names no column of the data; pass the keys themselves, as in by=frame[{name!r}]")
    others = {key: column for key, column in table.columns.items() if key != name}
    return table._replace(columns=others), table.columns[name]


def group_by_key(source: DataLike, by: KeysLike) -> GroupedData:
    if isinstance(by, str):
        source, by = _split_key_column(source, by)
    data = convert_to_data(source)
    get_common_index({"by": by, "the data": data})
    codes, keys = factorize(by, "by")
    codes = codes[:, 0] if codes.shape[1:] == (1,) else codes
    if codes.shape != (count_rows(data),):
        raise ValueError(f"by has shape {codes.shape}, but y has shape {data.y.shape}; it needs one key for each row")
    if len(codes) and codes.min() < 0:
        raise ValueError(f"by at row {np.argmin(codes)} is missing (NaN): every row needs a group")
    return GroupedData(data, GroupIndex.from_codes(codes, len(keys.values)), keys)


def is_dataset_list(source: object) -> TypeGuard[Sequence[DataLike]]:
    return isinstance(source, list | tuple) and all(isinstance(item, Data) or np.ndim(item) for item in source[:1])


def group_list(sources: Sequence[DataLike]) -> GroupedData:
    if not sources:
        raise ValueError("the list holds no datasets")
    datasets = [convert_to_data(source) for source in sources]
    sizes = np.array([count_rows(data) for data in datasets])
    return GroupedData(concatenate_datasets(datasets), GroupIndex.from_sizes(sizes), GroupKeys(np.arange(len(sizes))))


def group_stack(data: Data, batch_shape: Shape, is_shared: bool = False) -> GroupedData:
    group_count = math.prod(batch_shape)
    sizes = np.full(group_count, data.y.shape[0 if is_shared else len(batch_shape)])
    table = flatten_batch_axes(data, batch_shape, is_shared)
    return GroupedData(table, GroupIndex.from_sizes(sizes), GroupKeys(np.arange(group_count)))


def read_datasets(source: DatasetsLike, by: KeysLike | None) -> GroupedData:
    """Read the data argument of `fit_many`."""
    if by is not None:
        return group_by_key(source, by)
    if is_dataset_list(source):
        return group_list(source)
    data = convert_to_data(source)
    if data.y.ndim not in (2, 3) or get_metadata(data, "y").names:
        raise ValueError(
            "pass by= with a group key for each row, a list of datasets, or a stacked array (datasets, n) or "
            f"(datasets, n, d); y is one table of shape {data.y.shape}"
        )
    return group_stack(data, data.y.shape[:1])
