"""Which candidates of a selection are neighbors, and the starts that the fit of one gives another."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxem import tuning
from jaxem.em.neighbors import NeighborQueue, NeighborStart
from jaxem.em.run_result import RunResult
from jaxem.em.schedule import MoveKind
from jaxem.execution.candidates import Candidate
from jaxem.model.layout import ParameterLayout
from jaxem.numerics.arrays import DType, HostArray


def _compare_structures(candidates: Sequence[Candidate]) -> HostArray:
    """Return a matrix whose element (i, j) says whether the structure of candidate i is nested in that of j."""
    by_structure = {repr(candidate.layout.model.family): candidate for candidate in candidates}
    codes = [list(by_structure).index(repr(candidate.layout.model.family)) for candidate in candidates]
    distinct = by_structure.values()
    return np.array([[inner.has_structure_within(outer) for outer in distinct] for inner in distinct])[
        np.ix_(codes, codes)
    ]


def compare_nesting(candidates: Sequence[Candidate]) -> tuple[HostArray, HostArray]:
    """Return matrices whose elements (i, j) say whether candidate i is nested in j, and has the same structure."""
    is_within = _compare_structures(candidates)
    sizes = np.array([candidate.k for candidate in candidates])
    # Priors add a term for each component, and fixed weights cannot be divided between two copies.
    is_k_nested = not candidates[0].layout.has_priors and any(
        each.layout.latent_block.free_names for each in candidates
    )
    return is_within & (
        (sizes[:, None] <= sizes) if is_k_nested else (sizes[:, None] == sizes)
    ), is_within & is_within.T


def find_neighbors(candidates: Sequence[Candidate]) -> list[list[int]]:
    """For each candidate, list those of the next k in each direction, and those of the next structures."""
    is_within = _compare_structures(candidates)
    is_same_structure = is_within & is_within.T
    ranks = np.unique([candidate.k for candidate in candidates], return_inverse=True)[1]
    rank_difference = np.abs(ranks[:, None] - ranks)
    is_simpler = is_within & ~is_same_structure & (rank_difference == 0)
    is_next_simpler = is_simpler & ~(is_simpler @ is_simpler)
    is_neighbor = is_next_simpler | is_next_simpler.T | (is_same_structure & (rank_difference == 1))
    return [np.flatnonzero(row).tolist() for row in is_neighbor]


def _resize_coordinates(coordinates: HostArray, source: ParameterLayout, target: ParameterLayout) -> HostArray:
    """Convert between two padded sizes, by dropping the last components or repeating the last one."""
    if source.k == target.k:
        return coordinates
    parts = []
    offset = 0
    for block, name in source.iterate_free_parameters():
        shape = block.shapes[name]
        values = coordinates[offset : offset + math.prod(shape)].reshape(shape)
        offset += values.size
        target_shape = target.blocks[block.index].shapes[name]
        padding = [(0, max(new - old, 0)) for old, new in zip(shape, target_shape, strict=True)]
        parts.append(np.pad(values, padding, "edge")[tuple(map(slice, target_shape))].ravel())
    return np.concatenate(parts)


def _build_start(
    source: Candidate,
    fit: RunResult,
    target: Candidate,
    order: Sequence[int] | HostArray,
    weight_factors: Sequence[float] | HostArray = (),
    move: tuple[MoveKind, int] = (MoveKind.PARTITION, 0),
) -> NeighborStart:
    size = target.padded.k
    coordinates = _resize_coordinates(np.asarray(fit.coordinates), source.padded_layout, target.padded_layout)
    indices = np.zeros(size, np.int32)  # a spare component copies the first
    indices[: len(order)] = np.minimum(order, size - 1)
    factors = np.ones(size, coordinates.dtype)
    factors[: len(weight_factors)] = weight_factors
    return NeighborStart(coordinates, indices, factors, np.array(move[0], np.int32), np.array(move[1], np.int32))


def build_equivalent_start(source: Candidate, fit: RunResult, target: Candidate) -> NeighborStart:
    """Return the same density as `fit`, in which any further components are copies of the heaviest."""
    heaviest = int(np.argmax(np.asarray(fit.diagnostics.weight_sums)))
    order = np.array([*range(source.k), *[heaviest] * (target.k - source.k)])
    return _build_start(source, fit, target, order, 1 / np.bincount(order)[order])


def propose_neighbor_starts(source: Candidate, fit: RunResult, target: Candidate) -> Iterator[NeighborStart]:
    """Yield the fit itself; or with a new component that a move places; or without a light one, whose rows merge."""
    by_weight = np.argsort(-np.asarray(fit.diagnostics.weight_sums)[: source.k], kind="stable")
    if source.k == target.k:
        yield build_equivalent_start(source, fit, target)
    elif source.k < target.k:
        # Only the last component is placed, so any other new ones start as copies.
        order = np.array([*range(source.k), *np.resize(by_weight, target.k - source.k)])
        factors = np.where(np.arange(target.k) == target.k - 1, tuning.SPARE_RESPONSIBILITY, 1)
        moves = [
            (MoveKind.PEAK, 0),
            *((MoveKind.SPLIT, offset) for offset in range(min(source.k, tuning.NEIGHBOR_SPLIT_COUNT))),
        ]
        yield from (_build_start(source, fit, target, order, factors, move) for move in moves)
    else:
        for rank in range(target.k, max(target.k - tuning.NEIGHBOR_MERGE_COUNT, -1), -1):
            yield _build_start(source, fit, target, np.sort(np.delete(by_weight[: target.k + 1], rank)))


def build_queue(target: Candidate, starts: Sequence[NeighborStart], first_index: int, dtype: DType) -> NeighborQueue:
    """Stack up to `NEIGHBOR_QUEUE_SIZE` starts, in arrays of that size."""
    size = target.padded.k
    filler = NeighborStart(
        np.zeros(target.padded_layout.size, dtype),
        np.zeros(size, np.int32),
        np.ones(size, dtype),
        *np.zeros(2, np.int32),
    )
    entries = itertools.islice(itertools.chain(starts, itertools.repeat(filler)), tuning.NEIGHBOR_QUEUE_SIZE)
    stacked = NeighborStart(*map(np.stack, zip(*entries, strict=True)))
    return NeighborQueue(stacked, np.array(first_index, np.int32), np.array(len(starts), np.int32))
