"""Jacobi rotations of many small symmetric matrices (Golub and Van Loan 2013, section 8.5).

Unlike LAPACK's `eigh`, they give the small eigenvalues of a positive definite matrix to full relative accuracy,
whatever the scales of its columns (Demmel and Veselic 1992). A round rotates disjoint pairs of axes at once, and a
sweep is the rounds that cover every pair.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.numerics.arrays import HostArray
from jaxem.numerics.control import run_while_loop
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.linalg import apply_coefficients, get_diagonal

_MAX_SWEEPS = 20  # convergence is quadratic, and takes fewer than 10
_CORRELATION_ULPS = 4  # a smaller correlation between two axes is rounding error
_MAX_COLD_START_SIZE = 8  # above it, starting from LAPACK's eigenvectors saves more time than it costs


class RotatedMatrices(NamedTuple):
    """Matrices A in other orthonormal bases. Both fields have shape (k, d, d)."""

    bases: Array  # B, with a basis vector in each row
    matrices: Array  # B A B'


class AxisPairs(NamedTuple):
    """The 2 x 2 submatrix that each axis forms with its partner in a round. Each field has shape (k, d)."""

    first: Array  # the diagonal element of lower index
    second: Array
    off_diagonal: Array


def count_rounds(size: int) -> int:
    """Return the number of rounds in a sweep."""
    return size - 1 + size % 2


def _build_partner_table(size: int) -> HostArray:
    """Return each axis' partner in each round of a round-robin schedule. An axis that is left out is its own."""
    round_count = count_rounds(size)
    rounds = np.arange(round_count, dtype=np.int32)
    partners: HostArray = (2 * rounds[:, None] - rounds) % round_count
    if size == round_count:
        return partners
    return np.column_stack([np.where(partners == rounds, size - 1, partners), rounds])


def _take(values: Array, indices: Array, axis: int) -> Array:
    return values.at[(slice(None),) * axis + (indices,)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def change_bases(bases: Array, matrices: Array) -> RotatedMatrices:
    return RotatedMatrices(bases, apply_coefficients(apply_coefficients(bases, matrices), bases.mT))


def rotate_pairs(
    state: RotatedMatrices, round_index: Array, combine: Callable[[AxisPairs], AxisPairs] = lambda pairs: pairs
) -> RotatedMatrices:
    """Apply one round: the smallest rotations that diagonalize the submatrices that `combine` returns."""
    bases, matrices = state
    size = matrices.shape[-1]
    axes = np.arange(size, dtype=np.int32)
    partners = _take(jnp.asarray(_build_partner_table(size)), round_index % count_rounds(size), 0)
    low = jnp.minimum(axes, partners)
    high = jnp.maximum(axes, partners)
    flat = matrices.reshape(len(matrices), -1)
    pairs = combine(AxisPairs(*(_take(flat, i * size + j, 1) for i, j in ((low, low), (high, high), (high, low)))))
    ratio = jnp.abs(pairs.first - pairs.second) / (2 * jnp.abs(pairs.off_diagonal))
    tangent = jnp.where(pairs.off_diagonal == 0, 0, 1 / (ratio + jnp.hypot(ratio, 1)))
    is_positive = (pairs.first >= pairs.second) == (pairs.off_diagonal > 0)
    tangent *= jnp.where(is_positive, 1, -1) * jnp.sign(partners - axes).astype(tangent.dtype)
    cosine = 1 / jnp.sqrt(1 + tangent * tangent)

    def rotate_axis(values: Array, axis: int) -> Array:
        other_axis = 3 - axis
        mixed = values + jnp.expand_dims(tangent, other_axis) * _take(values, partners, axis)
        return jnp.expand_dims(cosine, other_axis) * mixed

    return RotatedMatrices(rotate_axis(bases, 1), rotate_axis(rotate_axis(matrices, 1), 2))


def compute_eigenvectors(matrices: Array) -> Array:
    """Return the eigenvectors of (k, d, d) positive definite matrices as rows, in no particular order."""
    size = matrices.shape[-1]
    is_lower = np.tri(size, k=-1, dtype=bool)

    def is_running(state: tuple[Array, RotatedMatrices]) -> Array:
        round_index, (_, rotated) = state
        std = jnp.sqrt(get_diagonal(rotated))
        is_correlated = jnp.abs(rotated) > _CORRELATION_ULPS * get_epsilon(std) * std[:, :, None] * std[:, None]
        return (is_correlated & is_lower & (round_index < _MAX_SWEEPS * count_rounds(size))).any()

    def run_round(state: tuple[Array, RotatedMatrices]) -> tuple[Array, RotatedMatrices]:
        round_index, rotated = state
        return round_index + 1, rotate_pairs(rotated, round_index)

    if size > _MAX_COLD_START_SIZE:
        start = change_bases(jnp.linalg.eigh(matrices)[1].mT, matrices)
    else:
        start = RotatedMatrices(jnp.broadcast_to(jnp.eye(size, dtype=matrices.dtype), matrices.shape), matrices)
    return run_while_loop(is_running, run_round, (jnp.zeros((), np.int32), start))[1].bases
