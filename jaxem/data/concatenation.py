"""Several datasets as one table, with columns matched by name and codes matched by level."""

from collections.abc import Hashable, Sequence, Set

import numpy as np

from jaxem.data.container import Data, get_metadata
from jaxem.data.fields import NAMED_FIELDS, PER_ELEMENT_FIELDS, TABLE_FIELDS
from jaxem.data.frames import ColumnMetadata, TableMetadata, convert_to_float_column, stack_columns
from jaxem.data.scalars import factorize_objects, sort_levels
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import replace

type _Column = tuple[HostArray, ColumnMetadata]
type _Names = tuple[Hashable, ...] | None


def _merge_levels(columns: Sequence[ColumnMetadata]) -> tuple[Hashable, ...]:
    """Return the sorted union, unless a categorical dtype gives another order."""
    orders = [list(levels) for levels in dict.fromkeys(column.levels for column in columns) if levels]
    orders.sort(key=len, reverse=True)
    union = list(dict.fromkeys(level for order in orders for level in order))
    return tuple(sort_levels(union) if all(order == sort_levels(order) for order in orders) else union)


def _convert_to_codes(values: HostArray, column: ColumnMetadata) -> _Column:
    if column.is_coded:
        return values, column
    numbers = [int(value) if value % 1 == 0 else value for value in values.tolist()]
    codes, levels = factorize_objects(numbers, column.levels)
    return np.where(codes < 0, np.nan, codes), column._replace(levels=tuple(levels), is_coded=True)


def _concatenate_column(parts: Sequence[_Column], location: str) -> _Column:
    if len({values.dtype for values, _ in parts}) > 1:
        parts = [convert_to_float_column(*part) for part in parts]
    observed = [column for values, column in parts if column.levels or not np.isnan(values).all()]
    if len({column.has_text for column in observed}) > 1:
        raise ValueError(f"{location} holds text in some datasets and numbers in others")
    is_categorical = bool(observed) and all(column.is_categorical for column in observed)
    refusal = max(column.refusal for _, column in parts)
    if not any(column.is_coded for column in observed):
        metadata = ColumnMetadata(_merge_levels(observed) if is_categorical else None, False, is_categorical, refusal)
        return np.concatenate([values for values, _ in parts]), metadata
    parts = [_convert_to_codes(*part) for part in parts]
    levels = _merge_levels([column for _, column in parts])
    code_by_level = {level: code for code, level in enumerate(levels)}
    recoded = [
        np.array([*map(code_by_level.get, column.levels or ()), np.nan])[np.nan_to_num(values, nan=-1).astype(int)]
        for values, column in parts
    ]
    return np.concatenate(recoded), ColumnMetadata(levels, True, is_categorical, refusal)


def _get_table(data: Data, field_name: str) -> HostArray:
    values = np.asarray(getattr(data, field_name))
    return values if values.ndim == 2 else values[:, None]


def _find_column_order(names: _Names, first_names: _Names, column_count: int, location: str) -> list[int]:
    """Return the index in a table with `names` of each column of the first dataset."""
    if column_count == 1 or names == first_names:
        return list(range(column_count))
    if not names or not first_names or set(names) != set(first_names):
        raise ValueError(f"{location} does not have the columns of dataset 0")
    return [names.index(name) for name in first_names]


def _concatenate_tables(datasets: Sequence[Data], field_name: str) -> tuple[HostArray, TableMetadata]:
    tables = [(_get_table(data, field_name), get_metadata(data, field_name)) for data in datasets]
    first_table, first = tables[0]
    column_count = first_table.shape[1]
    for index, (table, _) in enumerate(tables):
        if table.shape[1] != column_count:
            raise ValueError(f"{field_name} of dataset {index} does not have the columns of dataset 0")
    if all(metadata == first and table.dtype == first_table.dtype for table, metadata in tables):
        return np.concatenate([table for table, _ in tables]), first
    columns_by_dataset = [
        [
            (table[:, j], metadata.get_column(j))
            for j in _find_column_order(metadata.names, first.names, column_count, f"{field_name} of dataset {index}")
        ]
        for index, (table, metadata) in enumerate(tables)
    ]
    columns = [
        _concatenate_column(parts, f"column {first.names[j] if first.names else j!r} of {field_name}")
        for j, parts in enumerate(zip(*columns_by_dataset, strict=True))
    ]
    values, metadata = stack_columns(columns, first.names, field_name)
    return np.asarray(values), metadata


def _concatenate_element_field(datasets: Sequence[Data], field_name: str) -> HostArray:
    """Reorder the columns with those of `y`. A value for each row is repeated if another dataset has one by element."""
    tables = [_get_table(data, field_name) for data in datasets]
    column_count = max(table.shape[1] for table in tables)
    if column_count == 1:
        return np.concatenate(tables)[:, 0]
    names = [get_metadata(data, "y").names or get_metadata(data, field_name).names for data in datasets]
    wide_names = (table_names for table_names, table in zip(names, tables, strict=True) if table.shape[1] > 1)
    first_names = get_metadata(datasets[0], "y").names or next(wide_names)
    parts = []
    for index, (table, table_names) in enumerate(zip(tables, names, strict=True)):
        order = [0] * column_count
        if table.shape[1] > 1:
            order = _find_column_order(table_names, first_names, column_count, f"{field_name} of dataset {index}")
        parts.append(table[:, order])
    return np.concatenate(parts)


def check_same_fields(data: Data, first: Data, description: str, index: int, optional: Set[str] = frozenset()) -> None:
    """Raise unless the dataset or batch number `index` has the fields of the first, besides `optional` ones."""
    if (data.get_fields().keys() ^ first.get_fields().keys()) - optional:
        raise ValueError(
            f"{description} {index} has {list(data.get_fields())}, but {description} 0 has {list(first.get_fields())}"
        )


def concatenate_datasets(datasets: Sequence[Data]) -> Data:
    """Concatenate on the host, in the column order of the first dataset."""
    first = datasets[0]
    for index, data in enumerate(datasets):
        check_same_fields(data, first, "dataset", index)
    fields = {}
    metadata = dict(zip(NAMED_FIELDS, first.metadata, strict=True))
    for name in first.get_fields():
        if name in TABLE_FIELDS:
            fields[name], metadata[name] = _concatenate_tables(datasets, name)
        elif name in PER_ELEMENT_FIELDS:
            fields[name] = _concatenate_element_field(datasets, name)
        else:
            fields[name] = np.concatenate([np.ravel(getattr(data, name)) for data in datasets])
    return replace(first, **fields, metadata=tuple(metadata.values()), scalar_fields=frozenset(), index=None)
