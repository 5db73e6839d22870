"""The M-step of covariances that have an `EigenStructure`, which may be traced. All matrices have shape (k, d, d).

With weights w and unconstrained estimates S, it lowers ``sum(w (log det C + trace(C^-1 S)))`` over the covariances C.
Five structures have no closed form (VEI, VEE, EVE, VVE and VEV). They take one conditional step in each of the volume,
the shape and the orientation, so that EM's own iterations complete the minimization (Meng and Rubin 1993).
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.families.eigen_structure import EigenStructure, Flag
from jaxem.numerics.control import run_branch, run_fori_loop
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.jacobi import (
    AxisPairs,
    RotatedMatrices,
    change_bases,
    compute_eigenvectors,
    count_rounds,
    rotate_pairs,
)
from jaxem.numerics.linalg import apply_coefficients, build_diagonal, compute_precision_cholesky, get_diagonal
from jaxem.numerics.special import get_underflow_threshold


def select_by_flag(flag: Flag, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
    """Apply `jnp.where`. A constant flag traces only the value that it selects."""
    if isinstance(flag, Array):
        return jnp.where(flag, if_true(), if_false())
    return if_true() if flag else if_false()


def mask_matrices(structure: EigenStructure, matrices: Array) -> Array:
    """Make the matrices diagonal or spherical if the structure is."""

    def keep_diagonal() -> Array:
        variances = get_diagonal(matrices)
        mean = jnp.broadcast_to(variances.mean(1, keepdims=True), variances.shape)
        return build_diagonal(select_by_flag(structure.is_spherical, lambda: mean, lambda: variances))

    return select_by_flag(structure.is_diagonal, keep_diagonal, lambda: matrices)


def factorize_matrices(structure: EigenStructure, matrices: Array) -> tuple[Array, Array]:
    """Return `compute_precision_cholesky`, without a factorization if the matrices are known to be diagonal."""
    if structure.is_diagonal is not True:
        return compute_precision_cholesky(matrices)
    std = jnp.sqrt(get_diagonal(matrices))
    return build_diagonal(1 / std), std


def _compute_geometric_mean(values: Array) -> Array:
    return jnp.exp(jnp.log(values).mean(1))


def _improve_common_basis(structure: EigenStructure, weights: Array, rotated: RotatedMatrices) -> RotatedMatrices:
    """Apply one sweep of Flury and Gautschi (1986): each rotation is optimal at the best variances before it."""

    def run_round(round_index: Array, state: RotatedMatrices) -> RotatedMatrices:
        # The best variances are the diagonal, times a factor that equalizes the volumes.
        factors = select_by_flag(
            structure.has_equal_volume,
            lambda: weights * _compute_geometric_mean(get_diagonal(state.matrices)),
            lambda: weights,
        )

        def pool_pairs(pairs: AxisPairs) -> AxisPairs:
            # The rounding-sized term moves the basis off a saddle at which every component has two equal variances.
            contrast = (pairs.first - pairs.second) / pairs.first + get_epsilon(weights)
            coefficients = factors[:, None] * contrast / pairs.second
            difference = (coefficients * (pairs.first - pairs.second)).sum(0, keepdims=True)
            off_diagonal = (coefficients * pairs.off_diagonal).sum(0, keepdims=True)
            return AxisPairs(difference, jnp.zeros_like(difference), off_diagonal)

        return rotate_pairs(state, round_index, pool_pairs)

    round_count = np.int32(count_rounds(rotated.matrices.shape[-1]))
    return run_fori_loop(np.int32(0), round_count * structure.has_equal_orientation, run_round, rotated)


def _sort_axes(bases: Array, variances: Array) -> tuple[Array, Array]:
    """Order each component's axes by variance. Counting ranks compiles to fewer kernels than a sort."""
    size = variances.shape[1]
    row_values = variances[:, :, None]
    column_values = variances[:, None]
    ranks = ((column_values < row_values) | ((column_values == row_values) & np.tri(size, k=-1, dtype=bool))).sum(
        2, dtype=np.int32
    )
    permutation = (ranks[:, None] == np.arange(size, dtype=np.int32)[:, None]).astype(bases.dtype)
    return apply_coefficients(permutation, bases), (permutation * column_values).sum(2)


def find_axes(
    structure: EigenStructure, weights: Array, estimates: Array, current: Array, improves_basis: bool
) -> tuple[Array, Array]:
    """Return each component's basis, and the (k, d) variances of `estimates` along it."""

    def combine_current() -> Array:
        # Matrices with common eigenvectors share them with a combination, whose irregular coefficients prevent ties.
        irregular = np.sqrt(np.arange(2, len(weights) + 2)).astype(weights.dtype)
        coefficients = weights * irregular / get_diagonal(current).sum(1)
        return (coefficients[:, None, None] * current).sum(0, keepdims=True)

    is_common = structure.has_equal_orientation
    eigenvectors = compute_eigenvectors(select_by_flag(is_common, combine_current, lambda: estimates))
    bases = select_by_flag(is_common, lambda: eigenvectors[:1], lambda: eigenvectors)
    rotated = change_bases(jnp.broadcast_to(bases, estimates.shape), estimates)
    if improves_basis and is_common is not False:
        rotated = _improve_common_basis(structure, weights, rotated)
    axes = rotated.bases, get_diagonal(rotated.matrices)
    # A common shape pairs the axes of the components by rank. Where it is not common, their order has no effect.
    return axes if is_common is True else _sort_axes(*axes)


def _compute_volumes(structure: EigenStructure, estimates: Array, masked: Array, current: Array) -> Array:
    """Return the best (k,) volumes: for the current shapes if they are common, and otherwise for those of `masked`."""
    is_common = structure.has_equal_shape
    factor, std = factorize_matrices(structure, select_by_flag(is_common, lambda: current, lambda: masked))
    volumes = _compute_geometric_mean(std) ** 2
    return select_by_flag(
        is_common, lambda: volumes * (apply_coefficients(factor, estimates) * factor).sum(2).mean(1), lambda: volumes
    )


def _pool_matrices(structure: EigenStructure, weights: Array, masked: Array, volumes: Array) -> Array:
    """Impose a common shape, a common volume or both. `volumes` is 1 unless the structure `needs_volumes`."""
    weights = weights[:, None, None]
    volumes = volumes[:, None, None]
    return select_by_flag(
        structure.has_equal_shape | (structure.is_spherical & structure.has_equal_volume),
        lambda: volumes * (weights * (masked / volumes)).sum(0),
        lambda: masked / volumes * (weights * volumes).sum(0),
    )


def update_matrices(
    structure: EigenStructure, weight_sums: Array, estimates: Array, current: Array, improves_basis: bool = True
) -> Array:
    """Return covariances that have the structure, and that fit at least as well as `current` if those have it too.

    Parameters
    ----------
    weight_sums
        Shape (k,). A component without weight has no effect on the others, and its estimate is ignored.
    estimates
        Positive definite, and already masked by `mask_matrices`.
    current
        Positive definite, with any structure.
    improves_basis
        Whether a common orientation moves from that of `current`.
    """
    has_data = weight_sums > get_underflow_threshold(weight_sums)
    weights = jnp.where(has_data, weight_sums / weight_sums.sum(), 0)
    estimates = jnp.where(has_data[:, None, None], estimates, mask_matrices(structure, current))

    def rotate_axes() -> tuple[Array, Array]:
        return find_axes(structure, weights, estimates, current, improves_basis)

    def keep_axes() -> tuple[Array, Array]:
        return estimates, get_diagonal(estimates)

    is_rotated = structure.needs_eigenvectors
    if isinstance(is_rotated, Array):
        bases, variances = run_branch(is_rotated, rotate_axes, keep_axes)
    else:
        bases, variances = rotate_axes() if is_rotated else keep_axes()
    masked = select_by_flag(is_rotated, lambda: build_diagonal(variances), lambda: estimates)
    volumes = select_by_flag(
        structure.needs_volumes,
        lambda: _compute_volumes(structure, estimates, masked, current),
        lambda: jnp.ones_like(weights),
    )
    pooled = _pool_matrices(structure, weights, masked, volumes)
    matrices = select_by_flag(
        is_rotated, lambda: apply_coefficients(bases.mT * get_diagonal(pooled)[:, None], bases), lambda: pooled
    )
    return jnp.where(weight_sums.sum() > get_underflow_threshold(weight_sums), matrices, current)


def project_matrices(structure: EigenStructure, weight_sums: Array, matrices: Array) -> Array:
    """Return nearby matrices that have the structure. Those that have it already do not change."""
    masked = mask_matrices(structure, matrices)
    return update_matrices(structure, weight_sums, masked, masked, improves_basis=False)
