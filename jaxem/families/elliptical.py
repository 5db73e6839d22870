"""Arithmetic for a location and a full scale matrix, shared by the multivariate Normal and t families.

Locations have shape (k, d) and matrices (k, d, d). For a matrix C, `precision_cholesky` is the lower triangular W with
W' W = P = C^-1. The subscripts m and o denote the missing and the observed values of a row.
"""

__lazy_modules__ = ["numpyro"]

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import distributions as dist

from jaxem.families.base import Parameter, Params
from jaxem.families.domains import COVARIANCE
from jaxem.families.location_scale import LOC, ScatterStatistics
from jaxem.families.protocols import RatioUpdate
from jaxem.families.view import BlockData, DataScaling, compute_min_width, compute_weighted_moments, mask_values
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.control import run_branch
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.numerics.linalg import (
    apply_coefficients,
    compute_precision_cholesky,
    factorize_ldl,
    get_diagonal,
    matmul,
    sum_weighted_features,
)
from jaxem.numerics.row_blocks import sum_in_row_blocks
from jaxem.tuning import ByDtype

# Components with different matrices weight a shared location by those matrices, which no ratio of sums can do.
LOC_VECTOR = LOC._replace(axes=("column",), poolable=False)
SCALE_MATRIX = Parameter(COVARIANCE, ("column", "column"), closed=True, scale=True, role="dispersion")

_RIDGE_ULPS = 16  # of each variance: more than the error of moving a sum of squares to a new center
_MIN_CONDITIONAL_VARIANCE = ByDtype(1e-4, 1e-11)  # relative to the variance; leaves digits to a factorization
_MAX_FLOOR_VARIANCE_RATIO = ByDtype(4, 100)  # components whose variances differ by less have the same floor
_SINGULAR_VARIANCE_RATIO = 1e-3  # times the floor: keeps the factorization of a constant column finite
_MIN_START_SHRINKAGE = 1e-4  # keeps the start positive definite on many collinear rows
_COLUMNS_PER_FACTOR_ELEMENT = 4  # with missing values, each row also holds about d^2 / 4 elements of its factorization


class Mahalanobis(NamedTuple):
    """The terms of an elliptical log-density, over the observed values of each row. Each broadcasts to (k, n)."""

    squared_distance: Array
    half_log_determinant: Array
    dimension: Array | int


def compute_precision(precision_cholesky: Array) -> Array:
    return matmul(jnp.swapaxes(precision_cholesky, 1, 2), precision_cholesky)


def _factorize_missing_precision(precision_cholesky: Array, observed_mask: Array) -> tuple[Array, Array]:
    """Factorize P_mm = L D L' for each row, padded with the identity. Return L^-1, (d, d, k, n), and D, (d, k, n)."""
    missing_mask = 1 - observed_mask
    precision = jnp.moveaxis(compute_precision(precision_cholesky), 0, -1)[..., None]
    identity = np.eye(len(missing_mask), dtype=precision.dtype)[..., None]
    missing_precision = precision * (missing_mask[:, None] * missing_mask)[:, :, None]
    return factorize_ldl(missing_precision + (identity * observed_mask)[:, :, None])


def _compute_residuals(loc: Array, precision_cholesky: Array, view: BlockData) -> tuple[Array, Array | int]:
    """Return (k, d, n) residuals e, with the conditional means e_m = -P_mm^-1 P_mo e_o, and log det(P_mm) / 2."""
    residuals = view.mask_missing(view.y - loc[..., None])
    observed_mask = view.observed_mask
    if observed_mask is None:
        return residuals, 0

    def impute_residuals() -> tuple[Array, Array]:
        inverse_lower, pivots = _factorize_missing_precision(precision_cholesky, observed_mask)
        whitened = apply_coefficients(precision_cholesky, residuals)
        rhs = apply_coefficients(jnp.swapaxes(precision_cholesky, 1, 2), whitened) * (1 - observed_mask)
        scaled_rhs = (inverse_lower * jnp.moveaxis(rhs, 1, 0)[None]).sum(1) / pivots
        solution = (inverse_lower * scaled_rhs[:, None]).sum(0)
        return residuals - jnp.moveaxis(solution, 0, 1), 0.5 * jnp.log(pivots).sum(0)

    def keep_residuals() -> tuple[Array, Array]:
        return residuals, jnp.zeros_like(residuals[:, 0])

    imputed: tuple[Array, Array] = run_branch(observed_mask.all(), keep_residuals, impute_residuals)
    return imputed


def compute_mahalanobis(loc: Array, matrix: Array, view: BlockData) -> Mahalanobis:
    """Compute e_o' C_oo^-1 e_o = |W e|^2 from imputed residuals, and log det C_oo = log det C + log det P_mm."""
    precision_cholesky, conditional_std = compute_precision_cholesky(matrix)
    residuals, missing_term = _compute_residuals(loc, precision_cholesky, view)
    whitened = apply_coefficients(precision_cholesky, residuals)
    return Mahalanobis(
        squared_distance=(whitened * whitened).sum(1),
        half_log_determinant=jnp.log(conditional_std).sum(1, keepdims=True) + missing_term,
        dimension=len(view.y) if view.observed_mask is None else view.observed_mask.sum(0),
    )


def _sum_conditional_covariances(precision_cholesky: Array, observed_mask: Array, responsibilities: Array) -> Array:
    """Sum the covariances P_mm^-1 of the missing values, given the observed ones, over the rows: (k, d, d)."""

    def sum_rows() -> Array:
        inverse_lower, pivots = _factorize_missing_precision(precision_cholesky, observed_mask)
        factor = inverse_lower * (1 - observed_mask)[:, None]
        return jnp.einsum("aikn,ajkn->kij", factor * (responsibilities / pivots)[:, None], factor, precision="highest")

    total: Array = run_branch(observed_mask.all(), lambda: jnp.zeros_like(precision_cholesky), sum_rows)
    return total


def compute_scatter_statistics(
    loc: Array, matrix: Array, view: BlockData, responsibilities: Array, precision_weights: Array
) -> ScatterStatistics:
    """Compute the expected sums about `loc`, given the observed values (Ghahramani and Jordan 1994).

    `precision_weights`, (k, n), are the responsibilities times the expected precision of each row.
    """
    precision_cholesky, _ = compute_precision_cholesky(matrix)
    residuals, _ = _compute_residuals(loc, precision_cholesky, view)
    weighted = precision_weights[:, None] * residuals
    second_moment = sum_weighted_features(weighted, residuals)
    if view.observed_mask is not None:
        second_moment += _sum_conditional_covariances(precision_cholesky, view.observed_mask, responsibilities)
    return ScatterStatistics(responsibilities.sum(1), precision_weights.sum(1), weighted.sum(2), second_moment)


def update_mean_and_scatter(
    previous_loc: Array,
    statistics: ScatterStatistics,
    update_ratio: RatioUpdate,
    scaling: DataScaling,
    added_variance: float = 0,
) -> tuple[Array, Array]:
    """Return the new `loc`, and the positive definite (k, d, d) scatter about it.

    With sums S0, S1, S2 about `previous_loc` and a shift s, the scatter is S2 - s S1' - S1 s' + S0 s s'. Its diagonal
    also gets a ridge against rounding error, and `added_variance` for each row.
    """
    weight_sum, precision_sum, first_moment, second_moment = statistics
    loc = update_ratio("loc", first_moment, precision_sum[:, None], previous_loc)
    shift = loc - previous_loc
    cross_term = shift[:, :, None] * (first_moment - 0.5 * precision_sum[:, None] * shift)[:, None]
    scatter = second_moment - cross_term - jnp.swapaxes(cross_term, 1, 2)
    floor = weight_sum[:, None] * (_SINGULAR_VARIANCE_RATIO * compute_min_width(loc, scaling) ** 2 + added_variance)
    ridge = _RIDGE_ULPS * get_epsilon(loc) * get_diagonal(second_moment) + floor
    scatter += ridge[..., None] * np.eye(loc.shape[1], dtype=loc.dtype)
    return loc, 0.5 * (scatter + jnp.swapaxes(scatter, 1, 2))


def update_location_and_matrix(
    matrix_name: str,
    params: Params,
    statistics: ScatterStatistics,
    update_ratio: RatioUpdate,
    scaling: DataScaling,
    added_variance: float = 0,
) -> Params:
    loc, scatter = update_mean_and_scatter(params["loc"], statistics, update_ratio, scaling, added_variance)
    return {"loc": loc, matrix_name: update_ratio(matrix_name, scatter, statistics.weight_sum[:, None, None])}


def compute_variance_floor(loc: Array, matrix: Array, scaling: DataScaling) -> Array:
    """Return the (k, d) floor of the variance of each column, given all others.

    It is common to similar components, so that a redundant column leaves their responsibilities unchanged.
    """
    variance = get_diagonal(matrix)
    variance = jnp.minimum(variance.max(0), select_by_dtype(loc, _MAX_FLOOR_VARIANCE_RATIO) * variance)
    return jnp.maximum(select_by_dtype(loc, _MIN_CONDITIONAL_VARIANCE) * variance, compute_min_width(loc, scaling) ** 2)


def compute_conditional_variances(precision_cholesky: Array) -> Array:
    """Return the (k, d) variance of each column given all others, or 0 if the factorization failed."""
    return jnp.nan_to_num(1 / (precision_cholesky * precision_cholesky).sum(1))


def _compute_variance_deficit(loc: Array, matrix: Array, scaling: DataScaling) -> Array:
    """Return (k, d): by how much the variance of each column, given all others, is below its floor."""
    variances = compute_conditional_variances(compute_precision_cholesky(matrix)[0])
    return jnp.maximum(compute_variance_floor(loc, matrix, scaling) - variances, 0)


def compute_widths(loc: Array, matrix: Array, scaling: DataScaling) -> tuple[Array, Array]:
    """Return the (k, d) standard deviation of each column given the previous ones, and the mask of collapses."""
    return compute_precision_cholesky(matrix)[1], _compute_variance_deficit(loc, matrix, scaling) > 0


def apply_matrix_floor(loc: Array, matrix: Array, scaling: DataScaling) -> Array:
    return matrix + _compute_variance_deficit(loc, matrix, scaling)[..., None] * np.eye(loc.shape[1], dtype=loc.dtype)


def compute_start(view: BlockData, responsibilities: Array) -> tuple[Array, Array]:
    """Return each component's moments, with its correlations shrunk by d / (2 d + rows)."""
    column_count = len(view.y)
    mean, variance = compute_weighted_moments(view.y, view, responsibilities)

    def sum_products(weights: Array, y: Array, observed_mask: Array | None) -> Array:
        standardized = mask_values((y - mean[..., None]) * lax.rsqrt(variance)[..., None], observed_mask)
        return sum_weighted_features(weights[:, None] * standardized, standardized)

    weight_sum = responsibilities.sum(1)[:, None, None]
    product_sum = sum_in_row_blocks(sum_products, mean.size, responsibilities, view.y, view.observed_mask)
    correlation = divide_safely(product_sum, weight_sum)
    shrinkage = 1 / (2 + weight_sum / column_count) + _MIN_START_SHRINKAGE
    std = jnp.sqrt(variance)
    correlation = jnp.where(np.eye(column_count, dtype=bool), 1, (1 - shrinkage) * correlation)
    return mean, correlation * std[:, :, None] * std[:, None]


def compute_coordinate_scales(matrix_name: str, params: Params) -> Params:
    std = jnp.sqrt(get_diagonal(params[matrix_name]))
    return {"loc": std, matrix_name: std[:, :, None] * std[:, None]}


def build_default_matrix_prior(scaling: DataScaling) -> "dist.Distribution":
    """Return a Wishart prior with d + 1 degrees of freedom, whose mean is the diagonal of the data's covariance."""
    df = len(scaling.std) + 1.0
    return dist.Wishart(df, scale_tril=jnp.diag(scaling.std) / df**0.5, validate_args=False)


def build_padded_marginals(loc: Array, matrix: Array, y: Array, observed_mask: Array) -> tuple[Array, Array]:
    """Return (k, n, d) residuals and (k, n, d, d) matrices, in which a missing value is a standard variable at 0."""
    observed = observed_mask.T
    padding = (1 - observed)[..., None] * np.eye(observed.shape[1], dtype=observed.dtype)
    return (y.T - loc[:, None]) * observed, matrix[:, None] * observed[:, None] * observed[..., None] + padding


def estimate_elements_per_row(k: int, view: BlockData) -> int:
    column_count = len(view.y)
    return k * column_count * (1 if view.observed_mask is None else 1 + column_count // _COLUMNS_PER_FACTOR_ELEMENT)
