"""A matrix whose columns are separate datasets, read in blocks of columns so that a sparse one stays sparse."""

__lazy_modules__ = ["scipy"]

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxem import limits, tuning
from jaxem.data.adapters import RowIndex, describe_row, is_sparse
from jaxem.data.container import Data, DataLike, count_rows, decode_table, get_metadata, replace_metadata
from jaxem.data.datasets import GroupedData
from jaxem.data.fields import PER_ELEMENT_FIELDS
from jaxem.data.frames import TableMetadata
from jaxem.data.groups import GroupIndex
from jaxem.data.keys import GroupKeys
from jaxem.data.scalars import build_object_array, to_python_scalar
from jaxem.data.weights import are_row_weights_too_small
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import replace

MERGED_ZEROS = -1  # in place of the index of a row


class ElementIndex(NamedTuple):
    """The element of the matrix that each row of a long table holds. `rows` is None if it holds all of them."""

    groups: GroupIndex
    keys: GroupKeys
    rows: HostArray | None
    row_labels: RowIndex | None

    def _find_column(self, row: int) -> int:
        return int(np.searchsorted(self.groups.starts, row, "right")) - 1

    def describe_row(self, row: int) -> str:
        source_row = int(row - self.groups.starts[self._find_column(row)] if self.rows is None else self.rows[row])
        return "an unstored row" if source_row == MERGED_ZEROS else describe_row(source_row, self.row_labels)

    def describe_element(self, row: int) -> str:
        return f"{self.describe_row(row)}, column {to_python_scalar(self.keys.values[self._find_column(row)])!r}"


class ColumnBlock(NamedTuple):
    """Consecutive columns as one long table, with a group for each."""

    columns: slice
    datasets: GroupedData
    elements: ElementIndex


def _get_weights_of_zeros(weight: HostArray, pattern: Any) -> HostArray:
    """Sum (n,) weights over the rows that each column of a matrix of ones does not store."""
    unstored_count = np.count_nonzero(weight) - pattern.T @ (weight > 0)
    remainder = weight.sum(dtype=float) - pattern.T @ weight.astype(float)
    weights: HostArray = np.where(unstored_count > 0, np.maximum(remainder, 0), 0)
    return weights


def _mark_stored(matrix: Any) -> Any:
    return sparse.csc_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


class ColumnTable(NamedTuple):
    """`data.y` is a dense or sparse (n, m) matrix of numbers, and `keys` are the names or indices of its columns."""

    data: Data
    keys: GroupKeys

    @property
    def shape(self) -> tuple[int, int]:
        row_count, column_count = self.data.y.shape
        return row_count, column_count

    def _get_matrices(self) -> dict[str, Any]:
        """Return the fields that have a value for each element."""
        names = ("y", *PER_ELEMENT_FIELDS)
        fields = self.data.get_fields().items()
        return {name: values for name, values in fields if name in names and values.shape == self.shape}

    def select_columns(self, columns: slice | HostArray) -> "ColumnTable":
        matrices = {name: matrix[:, columns] for name, matrix in self._get_matrices().items()}
        return ColumnTable(replace(self.data, **matrices), self.keys.select_keys(columns))

    def _can_merge_zeros(self) -> bool:
        """Return whether the unstored elements of a column are equal rows, whose weights may be summed."""
        data = self.data
        varying = data.get_fields().keys() - data.scalar_fields - {"sample_weight"}
        if not all(is_sparse(getattr(data, name)) for name in varying) or data.survey_weight is not None:
            return False
        if data.sample_weight is None:
            return True
        weight = np.asarray(data.sample_weight)  # a sum would hide that weights are invalid, or too small to be counts
        return bool((np.isfinite(weight) & (weight >= 0)).all() and not are_row_weights_too_small(data))

    def _build_block(
        self, columns: slice, fields: dict[str, HostArray], sizes: HostArray, rows: HostArray | None
    ) -> ColumnBlock:
        groups = GroupIndex.from_sizes(sizes)
        elements = ElementIndex(groups, self.keys, rows, self.data.index)
        scalar_fields = self.data.scalar_fields - {"sample_weight"}
        data = replace(self.data, **fields, index=elements, scalar_fields=scalar_fields)
        return ColumnBlock(columns, GroupedData(data, groups, self.keys), elements)

    def _list_elements(self, columns: slice) -> ColumnBlock:
        """Give each element a row."""
        block = self.select_columns(columns)
        row_count, column_count = block.shape
        fields = {
            name: (matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)).ravel("F")
            for name, matrix in block._get_matrices().items()
        }
        for name, values in block.data.get_fields().items():
            if name not in fields:
                repeated = np.broadcast_to(values, (column_count, *values.shape))
                fields[name] = repeated.reshape(column_count * row_count, *values.shape[1:])
        return block._build_block(columns, fields, np.full(column_count, row_count), None)

    def _list_stored_elements(self) -> ColumnBlock:
        """Give a row to each element that some matrix stores, after one weighted row for the rest of its column."""
        data = self.data
        row_count, column_count = self.shape
        matrices = {name: matrix for name, matrix in self._get_matrices().items() if is_sparse(matrix)}
        pattern = _mark_stored(sum(map(_mark_stored, matrices.values())))
        stored_counts = np.diff(pattern.indptr).astype(int)
        starts = pattern.indptr[:-1]
        rows = np.insert(pattern.indices, starts, MERGED_ZEROS)

        def read_elements(matrix: Any) -> HostArray:
            if matrix.nnz < pattern.nnz:
                return np.asarray(matrix[pattern.indices, np.repeat(np.arange(column_count), stored_counts)])
            return np.asarray(matrix.data)

        fields = {name: np.insert(read_elements(matrix), starts, 0) for name, matrix in matrices.items()}
        fields |= {name: np.broadcast_to(getattr(data, name)[0], len(rows)) for name in data.scalar_fields}
        if data.sample_weight is None:
            fields["sample_weight"] = np.insert(pattern.data, starts, row_count - stored_counts)
        else:
            weight = np.ravel(data.sample_weight).astype(float)
            fields["sample_weight"] = np.insert(weight[pattern.indices], starts, _get_weights_of_zeros(weight, pattern))
        return self._build_block(slice(0, column_count), fields, stored_counts + 1, rows)

    def read_all_columns(self) -> GroupedData:
        """Return all columns as one long table, with a row for each element."""
        advice = "pass fewer columns, as in result[:100] with matrix[:, :100]"
        limits.check_limit(math.prod(self.shape), limits.MAX_REFITTED_ELEMENTS, "elements of y", advice)
        return self._list_elements(slice(None)).datasets

    def iterate_blocks(self) -> Iterator[ColumnBlock]:
        """Yield long tables of a bounded size; or one, if that has a row for each stored element only."""
        row_count, column_count = self.shape
        if self._can_merge_zeros():
            yield self._list_stored_elements()
            return
        covariates = [values for values in (self.data.x, self.data.membership_x) if values is not None]
        elements_per_column = row_count + sum(values.size for values in covariates)
        size = max(tuning.COLUMN_BLOCK_ELEMENTS // elements_per_column, 1)
        for start in range(0, column_count, size):
            yield self._list_elements(slice(start, min(start + size, column_count)))


def get_field_column_names(data: Data) -> dict[str, tuple[Hashable, ...]]:
    """Return the column names of the per-element fields, which `Data` keeps only if `y` has none."""
    return {name: names for name in PER_ELEMENT_FIELDS if (names := get_metadata(data, name).names)}


def _fill_omitted_response(data: Data, default_column_count: int) -> Data:
    """Give `y` missing values, in the columns of a per-element field if that is a matrix."""
    shapes = [values.shape for name, values in data.get_fields().items() if name in PER_ELEMENT_FIELDS]
    column_count = next((shape[1] for shape in shapes if math.prod(shape[1:]) > 1), default_column_count)
    names = set(get_field_column_names(data).values())
    if len(names) > 1:
        raise ValueError(f"{' and '.join(PER_ELEMENT_FIELDS)} must have the same columns, in the same order")
    missing = np.broadcast_to(np.array(np.nan, data.y.dtype), (len(data.y), column_count))
    return replace_metadata(replace(data, y=missing), "y", TableMetadata(next(iter(names), None)))


def read_column_table(source: DataLike | ColumnTable, default_column_count: int | None = None) -> ColumnTable:
    """Read a matrix with its fields. With a `default_column_count`, `y` may be omitted."""
    if isinstance(source, ColumnTable):
        return source
    data = source if isinstance(source, Data) else Data(source)
    if default_column_count and data.y.shape[1:] == (0,):
        data = _fill_omitted_response(data, default_column_count)
    shape = data.y.shape
    if len(shape) != 2 or not min(shape):
        raise ValueError(f"y must be a nonempty matrix of shape (n, m), with a dataset in each column; got {shape}")
    count_rows(data)
    metadata = get_metadata(data, "y")
    keys = np.arange(shape[1]) if metadata.names is None else build_object_array(list(metadata.names))
    for index, column in enumerate(metadata.columns or ()):
        if column.has_text:
            name = to_python_scalar(keys[index])
            raise ValueError(f"column {name!r} of y holds text; a fit by column needs numbers, so drop or encode it")

    def convert_field(values: Any) -> Any:
        if not is_sparse(values):
            return np.asarray(values)
        return values if values.shape == shape else values.toarray()

    fields = {name: convert_field(values) for name, values in data.get_fields().items()}
    fields["y"] = decode_table(fields["y"], metadata, "y")
    data = replace_metadata(replace(data, **fields), "y", TableMetadata())
    return ColumnTable(data, GroupKeys(keys, are_columns=True))
