"""The columns and levels that a fit reads, so that later data are read in the same way."""

from collections.abc import Hashable
from typing import NamedTuple

from jaxem.data.frames import Levels, TableMetadata


class ColumnEncoding(NamedTuple):
    """The columns that a model reads from one table, and the levels of those that are categorical."""

    names: tuple[Hashable, ...] = ()  # column indices, if the table had no names
    levels: tuple[Levels | None, ...] = ()
    is_named: bool = False

    @property
    def has_levels(self) -> bool:
        return any(levels is not None for levels in self.levels)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the design matrix's columns: one for a number, and one for each level after the first."""
        terms: list[str] = []
        for name, levels in zip(self.names, self.levels, strict=True):
            label = str(name) if self.is_named else f"x{name}"
            terms += [label] if levels is None else [f"{label}[{level}]" for level in levels[1:]]
        return tuple(terms)

    def get_column_indices(self, metadata: TableMetadata, column_count: int, field_name: str) -> list[int]:
        """Return the index of each encoded column in a table; by name if both have names."""
        if self.is_named and metadata.names:
            if absent := [name for name in self.names if name not in metadata.names]:
                raise ValueError(f"{field_name} lacks the columns {absent}; it has {list(metadata.names)}")
            return [metadata.names.index(name) for name in self.names]
        if column_count != len(self.names):
            raise ValueError(
                f"{field_name} has {column_count} columns, but the model reads {len(self.names)}: {list(self.names)}"
            )
        return list(range(column_count))


class Schema(NamedTuple):
    """An encoding for each of `TABLE_FIELDS`."""

    y: ColumnEncoding
    x: ColumnEncoding = ColumnEncoding()
    membership_x: ColumnEncoding = ColumnEncoding()

    def get_encoding(self, field_name: str) -> ColumnEncoding:
        encoding: ColumnEncoding = getattr(self, field_name)
        return encoding
