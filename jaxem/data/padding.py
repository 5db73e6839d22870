"""Rounding row counts up to a few sizes, so that a new count seldom compiles."""

import math

import numpy as np

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.numerics.arrays import AnyArray


def round_up_size(count: int) -> int:
    """Return a multiple of 8 with three significant bits, so that large counts grow by at most a quarter."""
    step = max(1 << max(count.bit_length() - 3, 0), 8)
    return max(math.ceil(count / step), 1) * step


def get_bucket_size(row_count: int) -> int:
    """Return the padded row count of a direct call."""
    return next((size for size in tuning.SMALL_BUCKET_SIZES if size >= row_count), None) or round_up_size(row_count)


def pad_rows(rows: EncodedData, size: int) -> EncodedData:
    """Append rows of weight 0, up to `size` rows."""

    def pad_field(values: AnyArray) -> AnyArray:
        padded = np.empty((*values.shape[:-1], size), values.dtype)
        padded[..., : values.shape[-1]] = values
        padded[..., values.shape[-1] :] = 0
        return padded

    return rows.map_fields(pad_field)


def compute_chunk_row_count(max_elements: int, elements_per_row: int, min_row_count: int) -> int:
    """Return the largest power of 2 of rows that fit in `max_elements`, but at least `min_row_count`."""
    return max(max_elements >> (elements_per_row - 1).bit_length(), min_row_count)
