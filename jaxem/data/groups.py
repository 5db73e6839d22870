"""The rows of each group of a table."""

from typing import NamedTuple

import numpy as np

from jaxem.numerics.arrays import HostArray


class GroupIndex(NamedTuple):
    """Group i consists of the rows `order[starts[i] : starts[i] + sizes[i]]`."""

    order: HostArray | None  # None if the rows are already sorted by group
    starts: HostArray
    sizes: HostArray

    @classmethod
    def from_codes(cls, codes: HostArray, group_count: int) -> "GroupIndex":
        order = None if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
        sorted_codes = codes if order is None else codes[order]
        edges = np.searchsorted(sorted_codes, np.arange(group_count + 1, dtype=codes.dtype))
        return cls(order, edges[:-1], np.diff(edges))

    @classmethod
    def from_sizes(cls, sizes: HostArray) -> "GroupIndex":
        return cls(None, np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def from_repeats(cls, row_count: int, group_count: int) -> "GroupIndex":
        """Return groups that each consist of all rows."""
        return cls(None, np.zeros(group_count, int), np.full(group_count, row_count))

    @property
    def group_count(self) -> int:
        return len(self.sizes)

    def select_groups(self, groups: HostArray) -> "GroupIndex":
        return GroupIndex(self.order, self.starts[groups], self.sizes[groups])

    def get_rows(self, group: int) -> HostArray:
        return self.convert_sorted_rows(np.arange(self.starts[group], self.starts[group] + self.sizes[group]))

    def convert_sorted_rows(self, sorted_rows: HostArray) -> HostArray:
        """Convert indices into the sorted table to indices into the original one."""
        return sorted_rows if self.order is None else self.order[sorted_rows]

    def reduce_any(self, mask: HostArray) -> HostArray:
        """Return (m, groups): whether an (m, n) mask is set in any row of each group."""
        sorted_mask = mask if self.order is None else mask[:, self.order]
        counts = (np.r_[0, np.cumsum(values)] for values in sorted_mask)
        return np.array([count[self.starts + self.sizes] > count[self.starts] for count in counts], bool)

    def broadcast_to_rows(self, values: HostArray) -> HostArray:
        """Give each row the value of its group. The groups must partition the rows."""
        if self.order is None:
            return np.repeat(values, self.sizes)
        by_row = np.empty(self.sizes.sum(), values.dtype)
        by_row[self.order] = np.repeat(values, self.sizes)
        return by_row
