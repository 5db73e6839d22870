"""Unconstrained coordinates of covariances that have a constant `EigenStructure`, for standard errors and NumPyro.

The coordinates are relative to reference matrices, at which they are 0. Each group has a row for every component, one
row if it is common to them, or is absent.

- `log_volume`: the mean logarithm of the ratios of the variances to those of the reference.
- `log_shape`: the d - 1 orthonormal contrasts of those logarithms.
- `orientation`: the d (d - 1) / 2 elements below the diagonal of a matrix A.
"""

__lazy_modules__ = ["numpyro"]

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import distributions as dist

from jaxem.families.covariance import VARIANCE_PRIOR_LOG_SHIFT, VARIANCE_PRIOR_LOG_STD
from jaxem.families.domains import Chart, CovarianceConstraint
from jaxem.families.eigen_structure import EigenStructure
from jaxem.families.structured_update import find_axes
from jaxem.families.view import DataScaling
from jaxem.numerics.arrays import DType, HostArray, Shape, divide_safely
from jaxem.numerics.control import run_fori_loop
from jaxem.numerics.jacobi import change_bases
from jaxem.numerics.linalg import build_diagonal, get_diagonal, invert_lower_triangular, matmul
from jaxem.numerics.pytree import pytree, static_field

_ORIENTATION_PRIOR_DF = 3.0  # heavy tails, since a coordinate is unbounded as a correlation approaches 1


def _build_contrasts(size: int, dtype: DType) -> HostArray:
    """Return Helmert's (size - 1, size) orthonormal rows, each of sum 0."""
    counts = np.arange(1, size)[:, None]
    contrasts: HostArray = (np.tri(size - 1, size) - counts * np.eye(size - 1, size, 1)) / np.sqrt(counts**2 + counts)
    return contrasts.astype(dtype)


def _build_rotations(lower: Array) -> Array:
    """Return the Cayley transform (I - S)^-1 (I + S) of the skew-symmetric matrices S = A - A'."""
    identity = np.eye(lower.shape[-1], dtype=lower.dtype)[None]
    rotations: Array = jnp.linalg.solve(identity - lower + lower.mT, identity + lower - lower.mT)
    return rotations


def _invert_rotations(orthogonal: Array) -> Array:
    """Return the S whose Cayley transform is `orthogonal`, up to the signs of its columns."""
    size = orthogonal.shape[-1]
    identity = np.eye(size, dtype=orthogonal.dtype)[None]

    # Eliminating Q + diag(signs), with each sign that of its pivot, keeps every pivot at least 1 in magnitude.
    def eliminate_column(column: Array, matrices: Array) -> Array:
        pivots = matrices[:, column, column, None]
        factors = matrices[:, :, column] / (pivots + jnp.where(pivots < 0, -1, 1))
        factors = jnp.where(np.arange(size, dtype=np.int32) > column, factors, 0)
        return matrices - factors[..., None] * matrices[:, column, None]

    pivots = get_diagonal(run_fori_loop(np.int32(0), np.int32(size), eliminate_column, orthogonal))
    rotations = jnp.where(pivots[:, None] < 0, -orthogonal, orthogonal)
    skew: Array = jnp.linalg.solve(rotations + identity, rotations - identity)
    return skew


def _decompose_matrices(structure: EigenStructure, matrices: Array) -> tuple[Array, Array]:
    """Return the eigenvectors, as rows, and the eigenvalues. Their first derivatives are exact."""
    constants = lax.stop_gradient(matrices)
    bases, variances = find_axes(structure, jnp.ones(len(matrices), matrices.dtype), constants, constants, False)
    # The loop of rotations has no derivative, so a first-order rotation by an angle of 0 supplies it.
    gaps = variances[:, :, None] - variances[:, None]
    gap_weights = gaps / (variances[:, :, None] * variances[:, None])
    perturbations = change_bases(bases, matrices - constants).matrices
    axis = 0 if structure.has_equal_orientation else ()
    angles = divide_safely(
        (gap_weights * perturbations).sum(axis, keepdims=True), (gap_weights * gaps).sum(axis, keepdims=True)
    )
    return bases + matmul(angles, bases), variances + get_diagonal(perturbations)


@pytree
class _StructureChart:
    """The conversion between coordinates and their logarithmic variance ratios and matrices A.

    Attributes
    ----------
    factors
        Shape (k, d, d). Each reference matrix is F F'.
    """

    factors: Array
    structure: EigenStructure = static_field()

    @property
    def shapes(self) -> dict[str, Shape]:
        names = ("log_volume", "log_shape", "orientation")
        shapes = zip(names, self.structure.list_shapes(*self.factors.shape[:2]), strict=True)
        return {name: shape for name, shape in shapes if all(shape)}

    def _unpack(self, coordinates: dict[str, Array]) -> tuple[Array, Array]:
        """Return the ratios of the standard deviations, and A. They broadcast to (k, d) and (k, d, d)."""
        size = self.factors.shape[1]
        dtype = self.factors.dtype
        log_ratios = coordinates["log_volume"]
        if "log_shape" in coordinates:
            log_ratios += matmul(coordinates["log_shape"], jnp.asarray(_build_contrasts(size, dtype)))
        lower = jnp.zeros((1, size, size), dtype)
        if "orientation" in coordinates:
            elements = coordinates["orientation"]
            lower = jnp.zeros((len(elements), size, size), dtype).at[:, *np.tril_indices(size, -1)].set(elements)
        return jnp.exp(0.5 * log_ratios), lower

    def _pack(self, std_ratios: Array, lower: Array) -> dict[str, Array]:
        size = self.factors.shape[1]
        log_ratios = 2 * jnp.log(std_ratios)
        coordinates = {
            "log_volume": log_ratios.mean(1, keepdims=True),
            "log_shape": matmul(log_ratios, jnp.asarray(_build_contrasts(size, log_ratios.dtype).T)),
            "orientation": lower[:, *np.tril_indices(size, -1)],
        }
        return {name: coordinates[name][: shape[0]] for name, shape in self.shapes.items()}

    def build_default_prior(self, name: str) -> "dist.Distribution":
        if name == "orientation":
            return dist.StudentT(_ORIENTATION_PRIOR_DF)
        return dist.Normal(-VARIANCE_PRIOR_LOG_SHIFT if name == "log_volume" else 0.0, VARIANCE_PRIOR_LOG_STD)


@pytree
class _TriangularChart(_StructureChart):
    """Matrices G G' with G = F diag(ratios) (I + A), for lower triangular F. It is regular at equal eigenvalues."""

    def to_values(self, coordinates: dict[str, Array]) -> Array:
        std_ratios, lower = self._unpack(coordinates)
        roots = matmul(self.factors * std_ratios[:, None], lower + np.eye(lower.shape[1], dtype=lower.dtype)[None])
        return matmul(roots, roots.mT)

    def to_coordinates(self, values: Array) -> dict[str, Array]:
        roots = matmul(invert_lower_triangular(self.factors), jnp.linalg.cholesky(values))
        std_ratios = get_diagonal(roots)
        return self._pack(std_ratios, roots / std_ratios[..., None])


@pytree
class _RotationChart(_StructureChart):
    """Matrices G G' with G = F R diag(std ratios), for orthogonal F and the Cayley transform R of `angle_scale` A."""

    std: Array
    angle_scale: Array

    def to_values(self, coordinates: dict[str, Array]) -> Array:
        std_ratios, lower = self._unpack(coordinates)
        roots = matmul(self.factors, _build_rotations(self.angle_scale * lower)) * (self.std * std_ratios)[:, None]
        return matmul(roots, roots.mT)

    def to_coordinates(self, values: Array) -> dict[str, Array]:
        bases, variances = _decompose_matrices(self.structure, values)
        # The longest axis takes the index of the reference's longest, and so on, which keeps the angles small.
        ranks = jnp.argsort(jnp.argsort(jnp.log(self.std).sum(0)))
        order = jnp.argsort(jnp.log(variances).sum(0))[ranks]
        skew = _invert_rotations(matmul(self.factors.mT, bases[:, order].mT))
        return self._pack(jnp.sqrt(variances[:, order]) / self.std, skew / self.angle_scale)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StructuredConstraint(CovarianceConstraint):
    """Covariance matrices that have `structure` jointly."""

    structure: EigenStructure

    def get_distinct_mask(self, shape: Shape) -> HostArray:
        return np.eye(shape[-1], dtype=bool) if self.structure.is_diagonal else super().get_distinct_mask(shape)

    def count_degrees_of_freedom(self, is_free: HostArray) -> int:
        return sum(count * size for count, size in self.structure.list_shapes(*is_free.shape[:2]))

    def build_local_chart(self, values: Array) -> Chart:
        structure = self.structure
        if not structure.needs_eigenvectors:
            return _TriangularChart(jnp.linalg.cholesky(values), structure)
        bases, variances = _decompose_matrices(structure, values)
        std = jnp.sqrt(variances)
        # One row detects an angle of about the ratio of the shorter axis to the longer one.
        ratios = lax.stop_gradient(std[:, :, None] / std[:, None])
        angle_scale = 1 / (ratios + ratios.mT).mean(0 if structure.has_equal_orientation else (), keepdims=True)
        return _RotationChart(bases.mT, structure, std, angle_scale)

    def build_global_chart(self, shape: Shape, scaling: DataScaling) -> Chart:
        structure = self.structure
        std = jnp.broadcast_to(jnp.sqrt((scaling.std**2).mean()) if structure.is_spherical else scaling.std, shape[:2])
        if not structure.needs_eigenvectors:
            return _TriangularChart(build_diagonal(std), structure)
        return _RotationChart(build_diagonal(jnp.ones_like(std)), structure, std, jnp.ones((), std.dtype))
