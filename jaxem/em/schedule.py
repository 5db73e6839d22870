"""The order in which the search tries its kinds of start."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class MoveKind(enum.IntEnum):
    """The rows that the removed component gets."""

    PARTITION = enum.auto()  # not a move: a fresh start
    PEAK = enum.auto()  # a ball in the window that is most underpredicted
    BALL = enum.auto()  # a ball in a random underpredicted window
    SPLIT = enum.auto()  # one side of another component's principal axis
    CORE = enum.auto()  # those that another component fits best
    WORST = enum.auto()  # those that are most underpredicted, wherever they lie
    OUTLIER = enum.auto()  # the outermost, however few: EM sheds no row from a component with fewer than its columns
    RESAMPLE = enum.auto()  # none is removed: every component is fitted to a random part of its rows
    DUPLICATE = enum.auto()  # half of every row of another component, so that the two coincide


# The kinds that most often improve a fit come first, and recur most often.
_CYCLE = "PARTITION PEAK PEAK SPLIT CORE RESAMPLE SPLIT PEAK WORST SPLIT RESAMPLE CORE BALL OUTLIER"


class Move(NamedTuple):
    """The first attempts of a kind are systematic, and the later ones random.

    A systematic split removes the least useful component, and takes each of the others in turn. A systematic `PEAK`
    removes each component in turn, except that the second attempt repeats the first on the other half of the rows.

    Attributes
    ----------
    removal_rank
        Of the removed component, by usefulness; -1 for a random one.
    parent_offset
        Of the component to split: 0 for the one that holds the window, and then by decreasing weight.
    skips_peak
        Whether the window lies in the half of the rows that does not hold the highest score.
    """

    kind: Array
    is_systematic: Array
    removal_rank: Array
    parent_offset: Array
    skips_peak: Array


def schedule_move(k: int | Array, series_index: Array, prefers_resampling: Array, is_penalized: Array) -> Move:
    """Return the move at `series_index` starts after the last improvement. At 0 it is a fresh start.

    With `prefers_resampling`, `RESAMPLE` replaces a random ball or core. If the best fit `is_penalized`, the first move
    is `DUPLICATE`: a fit with one component fewer may outrank it, and may be the only one without a chance cluster.
    """
    is_duplicate = is_penalized & (series_index == 1)
    series_index = jnp.where(is_penalized & (series_index > 1), series_index - 1, series_index)
    kinds = np.array([MoveKind[name] for name in _CYCLE.split()], np.int32)
    is_same = kinds == kinds[:, None]
    table = np.array([kinds, np.tril(is_same, -1).sum(1), is_same.sum(1)], np.int32)
    cycle_index, index = jnp.divmod(series_index, len(kinds))
    kind, earlier_count, count = jnp.asarray(table)[:, index]
    attempt = cycle_index * count + earlier_count
    is_split = (kind == MoveKind.SPLIT) | (kind == MoveKind.CORE)
    is_peak = kind == MoveKind.PEAK
    # Of two components, either leaves the same rows to the other.
    is_systematic = (is_split & (attempt < k - 1)) | (is_peak & (attempt < jnp.where(k > 2, k + 1, k)))
    is_systematic |= (kind == MoveKind.OUTLIER) & (attempt == 0)
    rank = jnp.where(is_peak, jnp.maximum(attempt - 1, 0), 0)
    is_replaceable = ~is_systematic & (is_peak | (kind == MoveKind.BALL) | (kind == MoveKind.CORE))
    kind = jnp.where(prefers_resampling & is_replaceable, np.int32(MoveKind.RESAMPLE), kind)
    return Move(
        kind=jnp.where(is_duplicate, np.int32(MoveKind.DUPLICATE), kind),
        is_systematic=is_systematic,
        removal_rank=jnp.where(is_systematic, rank, -1),
        parent_offset=jnp.where(is_split, attempt, 0),
        skips_peak=is_peak & (attempt == 1),
    )
