"""The convergence test across calls of `fit`. The solver's own test needs several iterations within one call."""

from typing import NamedTuple

import numpy as np

from jaxem.numerics.arrays import DType, HostArray

_LOWER_BOUND_ROUNDING_ULPS = 4  # of a difference of two means; in float32 it exceeds the default tol


class PreviousFit(NamedTuple):
    """The fit that a warm start continues. `rounding_error` is that of its `lower_bound`."""

    lower_bound: float
    rounding_error: float

    def is_change_negligible(self, lower_bound: float, tol: float) -> bool:
        """Return whether the new `lower_bound` is within `tol` or rounding error. With tol=0 it never is."""
        return bool(tol > 0 and abs(lower_bound - self.lower_bound) < max(tol, self.rounding_error))


def describe_previous_fit(
    lower_bound: float, covariances: HostArray, has_full_matrix: bool, dtype: DType
) -> PreviousFit:
    """Estimate the rounding error of `lower_bound` in `dtype`."""
    magnitude = _LOWER_BOUND_ROUNDING_ULPS * (1 + abs(lower_bound))
    if has_full_matrix:  # the log-determinant loses digits in proportion to the variance inflation factors
        matrices = covariances.astype(np.float64)
        magnitude += float(np.diagonal(matrices * np.linalg.inv(matrices), axis1=-2, axis2=-1).mean())
    return PreviousFit(lower_bound, float(np.finfo(dtype).eps) * magnitude)
