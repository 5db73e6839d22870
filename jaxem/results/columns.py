"""Matching the fits of `fit_columns` with the columns of a matrix, and giving their outputs its shape."""

__lazy_modules__ = ["scipy"]

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from jaxem import limits
from jaxem.data.adapters import is_sparse
from jaxem.data.columns import MERGED_ZEROS, ColumnBlock, ColumnTable, get_field_column_names, read_column_table
from jaxem.data.container import match_element_columns, refuse_ambiguous_order
from jaxem.data.keys import GroupKeys
from jaxem.numerics.arrays import HostArray

_SIZE_ADVICE = "pass fewer columns at a time, as in result[:100] with matrix[:, :100]"


def match_columns(keys: GroupKeys, source: Any) -> tuple[ColumnTable, HostArray]:
    """Return the matrix, and the index of the fit of each column: by name if both have names, or else by position."""
    fit_count = len(keys.values)
    table = read_column_table(source, fit_count)
    if keys.has_names and table.keys.has_names:
        return table, keys.get_indices(table.keys)
    if table.shape[1] != fit_count:
        raise ValueError(f"y has {table.shape[1]:,} columns, but the result has the fits of {fit_count:,}")
    for field_name, names in get_field_column_names(table.data).items() if keys.has_names else ():
        refuse_ambiguous_order(match_element_columns(names, tuple(keys.values), field_name), field_name)
    return table, np.arange(fit_count)


def match_all_columns(keys: GroupKeys, source: Any) -> ColumnTable:
    """Return the matrix with a column for each fit, in the order of the fits."""
    table, indices = match_columns(keys, source)
    if len(absent := np.setdiff1d(np.arange(len(keys.values)), indices)):
        raise ValueError(f"y lacks {len(absent):,} of the result's columns, such as {keys.values[absent[0]]!r}")
    return table if (np.diff(indices) > 0).all() else table.select_columns(np.argsort(indices))


def _arrange_dense(block: ColumnBlock, values: HostArray, row_count: int) -> HostArray:
    groups = block.datasets.groups
    rows = block.elements.rows
    if rows is None:
        return np.swapaxes(values.reshape(groups.group_count, row_count, *values.shape[1:]), 0, 1)
    matrix = np.repeat(values[groups.starts][None], row_count, 0)
    is_stored = rows != MERGED_ZEROS
    columns = groups.broadcast_to_rows(np.arange(groups.group_count))
    matrix[rows[is_stored], columns[is_stored]] = values[is_stored]
    return matrix


def fill_columns(values: HostArray, row_count: int) -> Any:
    """Return a sparse matrix in which every row is `values`."""
    count = row_count * int(np.count_nonzero(values))
    limits.check_limit(count, limits.MAX_COLUMN_OUTPUTS, "nonzero labels", _SIZE_ADVICE)
    return sparse.csc_array(np.ones((row_count, 1), values.dtype)) @ sparse.csc_array(values[None])


def _arrange_sparse(block: ColumnBlock, values: HostArray, row_count: int) -> Any:
    groups = block.datasets.groups
    rows = block.elements.rows
    if rows is None:
        return sparse.csc_array(_arrange_dense(block, values, row_count))
    unstored_values = values[groups.starts]
    columns = groups.broadcast_to_rows(np.arange(groups.group_count))
    differences = values - unstored_values[columns]
    differs = differences != 0
    matrix = sparse.csc_array((differences[differs], (rows[differs], columns[differs])), (row_count, len(groups.sizes)))
    return matrix + fill_columns(unstored_values, row_count) if unstored_values.any() else matrix


def concatenate_columns(parts: Iterable[Any]) -> Any:
    """Concatenate dense or sparse outputs on their second axis."""
    matrices = list(parts)
    if len(matrices) == 1:
        return matrices[0]
    return sparse.hstack(matrices, "csc") if is_sparse(matrices[0]) else np.concatenate(matrices, 1)


def map_elements(
    function: Callable[[ColumnBlock], tuple[Any, ...]], table: ColumnTable, k: int, is_label: bool
) -> tuple[Any, ...]:
    """Arrange the outputs for the rows of each block as (n, m, ...) arrays. Labels of a sparse matrix are sparse."""
    is_sparse_input = is_sparse(table.data.y)
    if is_sparse_input and not is_label:
        count = math.prod(table.shape) * k
        limits.check_limit(count, limits.MAX_COLUMN_OUTPUTS, "elements times k of a dense output", _SIZE_ADVICE)
    arrange = _arrange_sparse if is_sparse_input and is_label else _arrange_dense
    by_block = [
        [arrange(block, values, table.shape[0]) for values in function(block)] for block in table.iterate_blocks()
    ]
    return tuple(map(concatenate_columns, zip(*by_block, strict=True)))
