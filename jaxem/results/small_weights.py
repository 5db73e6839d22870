"""Fits whose total weight is too small to count their rows. The solver gives them an `n_observations` of NaN."""

import numpy as np

from jaxem.numerics.arrays import AnyArray, get_namespace
from jaxem.results.base import ResultBase, format_group_names
from jaxem.status import Status

SMALL_WEIGHTS_REASON = (
    "the total sample_weight is too small to count the rows or subjects, as when it is normalized to sum to 1; "
    "refit with counts as sample_weight, or with sampling weights as survey_weight"
)


def has_small_weights(result: ResultBase) -> AnyArray:
    """Return whether the total weight of each fit is too small. Every output of invalid data is NaN."""
    is_nan: AnyArray = get_namespace(result.n_observations).isnan(result.n_observations)
    return is_nan & (result.status != int(Status.INVALID_DATA))


def describe_small_weights(result: ResultBase) -> str:
    """Return the cause and the remedy, with the affected fits of a batch; or an empty string if there are none."""
    indices = np.flatnonzero(has_small_weights(result))
    if not len(indices):
        return ""
    if not result.batch_shape:
        return SMALL_WEIGHTS_REASON
    counts = f"{len(indices):,} of {np.size(result.status):,} {'fits' if result.groups is None else 'groups'}"
    return f"in {counts} ({format_group_names(result, indices)}), {SMALL_WEIGHTS_REASON}"


def validate_total_weight(result: ResultBase, caller: str) -> None:
    if description := describe_small_weights(result):
        raise ValueError(f"{caller} needs the number of observations, but {description}")
