"""Conversions between covariances and scikit-learn's precisions. They compute in float64."""

import numpy as np
from numpy.typing import ArrayLike

from jaxem.numerics.arrays import HostArray


def compute_precisions(covariances: HostArray, has_full_matrix: bool) -> tuple[HostArray, HostArray]:
    """Return the precisions P, and scikit-learn's factors of them: the upper triangular U with U U' = P."""
    covariances_float64 = covariances.astype(np.float64)
    if has_full_matrix:
        factors = np.triu(np.linalg.inv(np.linalg.cholesky(covariances_float64)).mT)
        precisions = factors @ factors.mT
    else:
        factors = covariances_float64**-0.5
        precisions = factors**2
    return precisions.astype(covariances.dtype), factors.astype(covariances.dtype)


def invert_precisions(precisions: ArrayLike, has_full_matrix: bool) -> HostArray:
    """Return the covariances of `precisions`."""
    values = np.asarray(precisions, np.float64)
    return np.linalg.inv(values) if has_full_matrix else 1 / values


def invert_precision_factors(factors: ArrayLike, has_full_matrix: bool) -> HostArray:
    """Return the covariances (U U')^-1 of upper or lower triangular factors U."""
    inverse = invert_precisions(factors, has_full_matrix)
    return inverse.mT @ inverse if has_full_matrix else inverse**2
