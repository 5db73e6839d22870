"""Whether `sample_weight` can be read as a count of rows, as criteria, standard errors and resampling read it."""

import numpy as np

from jaxem import tuning
from jaxem.data.container import Data, count_rows
from jaxem.numerics.arrays import AnyArray, HostArray, Namespace


def is_total_weight_too_small(total_weight: AnyArray, unit_count: AnyArray, xp: Namespace = np) -> AnyArray:
    """Return whether `total_weight` is far too small to count `unit_count` rows or subjects of positive weight."""
    min_for_few_units = xp.minimum(tuning.MIN_TOTAL_WEIGHT, tuning.MIN_MEAN_WEIGHT_OF_FEW_UNITS * unit_count)
    min_total_weight = xp.maximum(tuning.MIN_MEAN_WEIGHT * unit_count, min_for_few_units)
    is_too_small: AnyArray = total_weight < (1 - tuning.TOTAL_WEIGHT_RTOL) * min_total_weight
    return is_too_small


def get_row_weights(data: Data) -> HostArray:
    """Return the `sample_weight` of each row, on the host."""
    return np.broadcast_to(np.ravel(1.0 if data.sample_weight is None else data.sample_weight), count_rows(data))


def are_row_weights_too_small(data: Data) -> bool:
    """Apply `is_total_weight_too_small` to data without subjects."""
    if data.sample_weight is None:
        return False
    weight = get_row_weights(data)
    return bool(is_total_weight_too_small(weight.sum(dtype=float), np.asarray(np.count_nonzero(weight))))
