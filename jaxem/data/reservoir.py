"""A weighted sample of a stream, drawn in one pass."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxem import tuning
from jaxem.data.encoding import EncodedData, concatenate_rows
from jaxem.data.fields import UNKNOWN_LABEL
from jaxem.numerics.arrays import HostArray

_MAX_MAGNITUDE = 1e150  # the squared difference of two such values is finite


class _Candidates(NamedTuple):
    rows: EncodedData
    weight: HostArray  # divided by the probability that the row has been kept so far
    is_required: HostArray

    def select_rows(self, indices: HostArray | slice) -> "_Candidates":
        return _Candidates(self.rows.select_rows(indices), self.weight[indices], self.is_required[indices])


def _compute_squared_deviations(rows: EncodedData, weight: HostArray) -> HostArray:
    """Return the (d, n) squared deviations from the weighted means, with 0 for missing values."""
    values: HostArray = np.clip(rows.y, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, dtype=float)
    missing = (
        (np.zeros(0, int),) * 2 if rows.is_fully_observed else np.divmod(np.flatnonzero(np.isnan(values)), len(weight))
    )
    values[missing] = 0
    observed_weight = weight.sum() - np.bincount(missing[0], weight[missing[1]], len(values))
    values -= np.nan_to_num(values @ weight / observed_weight, posinf=0, neginf=0)[:, None]
    values[missing] = 0
    squares: HostArray = np.square(values, out=values)
    return squares


def _compute_outlier_shares(rows: EncodedData, weight: HostArray, certain_share: float) -> HostArray:
    """Return each row's fraction of the weighted squared deviations, averaged over the columns that vary.

    Rows above `certain_share` that dominate a variance would mask less extreme outliers, so it is then estimated
    again without them.
    """
    shares = np.zeros(len(weight))
    for _ in range(tuning.STREAM_SCALING_ROUNDS):
        squares = _compute_squared_deviations(rows, weight)
        variance = squares @ weight
        is_varying = variance > np.finfo(float).tiny
        precision = np.where(is_varying, 1 / variance / is_varying.sum(), 0)
        shares = np.fmax(shares, weight * (precision @ squares))
        certain_rows = np.flatnonzero(shares > certain_share)
        if not (2 * squares[:, certain_rows] @ weight[certain_rows] > variance).any():
            break
        weight = np.where(shares > certain_share, 0, weight)
    return shares


def _compute_importance(candidates: _Candidates, size: int) -> HostArray:
    """Mix shares by weight with shares by weighted squared distance (Bachem, Lucic and Krause 2018)."""
    fraction = tuning.OUTLIER_SAMPLING_FRACTION
    weight_shares = candidates.weight / candidates.weight.sum()
    with np.errstate(all="ignore"):
        outlier_shares = _compute_outlier_shares(candidates.rows, weight_shares, 1 / (fraction * size))
    return np.asarray(np.where(candidates.is_required, 1, (1 - fraction) * weight_shares + fraction * outlier_shares))


class PrioritySampler:
    """Repeated priority sampling (Duffield, Lund and Thorup 2007) of a buffer of rows.

    Whenever the buffer is full, a row of importance s gets the priority s / u, with u uniform. The `size` highest
    priorities are kept, and a kept row's weight is divided by its inclusion probability min(1, s / t), where t is the
    next priority. Weighted sums stay unbiased, so the buffer represents all rows so far, in whatever order they came.
    Importance favors outlying rows and the first rows of each known label, so that rare ones are in the sample.

    Attributes
    ----------
    has_all_rows
        Whether no row of positive weight has been discarded.
    """

    def __init__(self, size: int) -> None:
        self.has_all_rows = True
        self._label_counts: Counter[int] = Counter()  # of rows of positive weight
        self._size = size
        self._capacity = tuning.STREAM_BUFFER_RATIO * size
        self._rng = np.random.default_rng(0)
        self._buffer: list[_Candidates] = []
        self._buffered_row_count = 0

    def add_rows(self, rows: EncodedData, weight: HostArray) -> None:
        is_active = weight > 0
        is_required = np.zeros(len(weight), bool)
        if "labels" in rows.fields:
            is_required[self._count_labels(np.where(is_active, rows.fields["labels"], UNKNOWN_LABEL))] = True
        pending = _Candidates(rows, weight, is_required)
        if not is_active.all():
            pending = pending.select_rows(np.flatnonzero(is_active))
        # Pruning at exactly the capacity makes the sample independent of the batch sizes.
        while len(pending.weight) > (free_count := self._capacity - self._buffered_row_count):
            self._buffer.append(pending.select_rows(slice(free_count)))
            pending = pending.select_rows(slice(free_count, None))
            self._prune_rows()
        self._buffer.append(pending)
        self._buffered_row_count += len(pending.weight)

    def draw_sample(self) -> tuple[EncodedData, HostArray]:
        """Return the sampled rows, and the weights with which they represent all rows."""
        self._prune_rows()
        rows, weight, _ = self._buffer[0]
        return rows, weight

    def _count_labels(self, labels: HostArray) -> list[int]:
        """Count the labels, and return the rows that are among the first of their label."""
        first_rows: list[int] = []
        for label, count in zip(*np.unique(labels[labels >= 0].astype(int), return_counts=True), strict=True):
            if (missing_count := tuning.STREAM_ROWS_PER_LABEL - self._label_counts[int(label)]) > 0:
                first_rows += np.flatnonzero(labels == label)[:missing_count].tolist()
            self._label_counts[int(label)] += int(count)
        return first_rows

    def _sample_candidates(self, candidates: _Candidates) -> _Candidates:
        importance = _compute_importance(candidates, self._size)
        priority = importance / (1 - self._rng.random(len(importance)))
        threshold = np.partition(priority, -self._size - 1)[-self._size - 1]
        indices = np.flatnonzero(priority > threshold)
        kept = candidates.select_rows(indices)
        return kept._replace(weight=kept.weight * np.maximum(1, threshold / importance[indices]))

    def _prune_rows(self) -> None:
        rows, weight, is_required = zip(*self._buffer, strict=True)
        merged = _Candidates(concatenate_rows(rows), np.concatenate(weight, dtype=float), np.concatenate(is_required))
        if len(merged.weight) > self._size:
            merged = self._sample_candidates(merged)
            self.has_all_rows = False
        self._buffer = [merged]
        self._buffered_row_count = len(merged.weight)
