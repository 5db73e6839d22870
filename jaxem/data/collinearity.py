"""Detection of constant and linearly dependent columns, from moments that merge over batches."""

from typing import NamedTuple

import numpy as np

from jaxem.numerics.arrays import AnyArray, Namespace

_CONSTANT_COLUMN_ULPS = 4  # a standard deviation of at most this many rounding errors counts as 0
_EIGENVALUE_ERROR_PER_COLUMN = 1e-13  # of a float64 correlation matrix
_MIN_NULL_SPACE_LOADING = 1e-6  # a smaller squared loading on the null space is rounding error


class ColumnMoments(NamedTuple):
    row_count: AnyArray
    mean: AnyArray  # (p,)
    scatter: AnyArray  # (p, p): sums of products about the mean
    resolution: AnyArray  # (p,): the rounding error of each column's largest value


def compute_column_moments(table: AnyArray, row_mask: AnyArray, xp: Namespace = np) -> ColumnMoments:
    """Summarize in float64 those rows of a (p, n) table that `row_mask` selects and that are finite."""
    row_mask = row_mask & xp.isfinite(table).all(0)
    values = xp.where(row_mask, table, 0).astype(np.float64, copy=False)
    resolution = np.finfo(table.dtype).eps * xp.abs(values).max(1, initial=0)
    row_count = row_mask.sum().astype(np.float64)
    mean = values.sum(1) / xp.maximum(row_count, 1)
    centered = (values - mean[:, None]) * row_mask
    return ColumnMoments(row_count, mean, centered @ centered.T, resolution)


def merge_column_moments(left: ColumnMoments, right: ColumnMoments) -> ColumnMoments:
    """Combine two sets of rows by S = S1 + S2 + d d' n1 n2 / n, d = m2 - m1 (Chan, Golub and LeVeque 1983)."""
    row_count = left.row_count + right.row_count
    fraction = right.row_count / np.maximum(row_count, 1)
    difference = right.mean - left.mean
    scatter = left.scatter + right.scatter + np.outer(difference, difference) * left.row_count * fraction
    resolution = np.maximum(left.resolution, right.resolution)
    return ColumnMoments(row_count, left.mean + difference * fraction, scatter, resolution)


def find_collinear_columns(moments: ColumnMoments, has_intercept: bool = True) -> list[int]:
    """Return the columns that load on the null space of the correlation matrix, up to rounding."""
    if not moments.row_count:
        return []
    covariance = np.asarray(moments.scatter / moments.row_count)
    if not has_intercept:
        covariance = covariance + np.outer(moments.mean, moments.mean)
    std = np.sqrt(np.diagonal(covariance))
    varies = std > _CONSTANT_COLUMN_ULPS * moments.resolution
    inverse_std = np.where(varies, 1 / np.where(varies, std, 1), 0)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * inverse_std * inverse_std[:, None])
    rounding_variance = ((_CONSTANT_COLUMN_ULPS * moments.resolution * inverse_std) ** 2).sum()
    null_space = eigenvectors[:, eigenvalues < _EIGENVALUE_ERROR_PER_COLUMN * len(std) + rounding_variance]
    return [int(column) for column in np.flatnonzero((null_space**2).sum(1) > _MIN_NULL_SPACE_LOADING)]
