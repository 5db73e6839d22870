"""mclust's covariance structures, as entries for `MultivariateNormal`. Each has a (d, d) matrix for each component."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxem.families import elliptical, location_scale
from jaxem.families.base import Params
from jaxem.families.covariance import (
    CovarianceStructure,
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
    compute_spherical_floor,
)
from jaxem.families.domains import COVARIANCE
from jaxem.families.eigen_structure import EigenStructure
from jaxem.families.location_scale import ScatterStatistics
from jaxem.families.protocols import ExponentialFamilyForm, RatioUpdate
from jaxem.families.structured_chart import StructuredConstraint
from jaxem.families.structured_update import (
    factorize_matrices,
    mask_matrices,
    project_matrices,
    select_by_flag,
    update_matrices,
)
from jaxem.families.view import BlockData, DataScaling, compute_min_width
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.linalg import apply_coefficients, build_diagonal, get_diagonal
from jaxem.numerics.special import get_underflow_threshold

_MIN_FLOOR_FRACTION = 0.5  # of a component's precision; it is at least 1 if a floor alone supports some direction


class StructuredCovariance(FullCovariance):
    """Matrices whose `eigen_structure` may be traced. This class declares them as an unconstrained parameter.

    The floors apply to the estimates before the structure does, so that a degenerate fit has the structure too.
    """

    def __init__(self, eigen_structure: EigenStructure) -> None:
        self.eigen_structure = eigen_structure

    def _complete_statistics(self, params: Params, statistics: ScatterStatistics) -> tuple[Array, Array]:
        """Return the (k,) weight sums, and the (k, d, d) `second_moment` with missing values filled in."""
        return statistics.weight_sum, statistics.second_moment

    def _update_mean_and_scatter(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> tuple[Array, ScatterStatistics]:
        """Return the new `loc`, and statistics whose `second_moment` is about it."""
        loc, scatter = elliptical.update_mean_and_scatter(params["loc"], statistics, update_ratio, scaling)
        return loc, statistics._replace(second_moment=scatter)

    def _compute_estimates(self, params: Params, statistics: ScatterStatistics) -> tuple[Array, Array]:
        """Return the (k,) weight sums, and each component's masked estimate, which is 0 if it has no rows."""
        weight_sums, scatter = self._complete_statistics(params, statistics)
        weights = weight_sums[:, None, None]
        estimates = jnp.where(weights > get_underflow_threshold(weights), divide_safely(scatter, weights), 0)
        return weight_sums, mask_matrices(self.eigen_structure, estimates)

    def _compute_floors(self, loc: Array, estimates: Array, scaling: DataScaling) -> Array:
        """Return the (k, d) floor of the variance of each column, given all others."""
        structure = self.eigen_structure
        return select_by_flag(
            structure.is_diagonal,
            lambda: select_by_flag(
                structure.is_spherical,
                lambda: jnp.broadcast_to(compute_spherical_floor(loc, scaling)[:, None], loc.shape),
                lambda: compute_min_width(loc, scaling) ** 2,
            ),
            lambda: elliptical.compute_variance_floor(loc, estimates, scaling),
        )

    def update(
        self,
        params: Params,
        statistics: ScatterStatistics,
        update_ratio: RatioUpdate,
        scaling: DataScaling,
        reg_covar: float,
    ) -> Params:
        structure = self.eigen_structure
        loc, centered = self._update_mean_and_scatter(params, statistics, update_ratio, scaling)
        weight_sums, estimates = self._compute_estimates(params, centered)
        if reg_covar:
            added = jnp.full_like(loc, reg_covar)
        else:
            variances = elliptical.compute_conditional_variances(factorize_matrices(structure, estimates)[0])
            added = jnp.maximum(self._compute_floors(loc, estimates, scaling) - variances, 0)
        matrices = update_matrices(structure, weight_sums, estimates + build_diagonal(added), params["covariance"])
        return {"loc": loc, "covariance": matrices}

    def project_params(self, params: Params, weight_sums: Array) -> Params:
        return params | {"covariance": project_matrices(self.eigen_structure, weight_sums, params["covariance"])}

    def _compute_free_start(self, view: BlockData, responsibilities: Array) -> Params:
        return super().start(view, responsibilities)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """The first M-step imposes the rest of the structure. A traced projection would take long to compile."""
        params = self._compute_free_start(view, responsibilities)
        return params | {"covariance": mask_matrices(self.eigen_structure, params["covariance"])}

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        """A column has collapsed if its residuals, given the other columns, vary by less than the floor.

        A common shape or volume may keep the matrix wide all the same, which is no collapse. A free shape does not:
        it narrows as far as the floor lets it, although at a common volume it stays wider than the floor.
        """
        structure = self.eigen_structure
        weight_sums, estimates = self._compute_estimates(params, statistics)
        floors = self._compute_floors(params["loc"], estimates, scaling)
        factor, widths = factorize_matrices(structure, params["covariance"])
        variances = elliptical.compute_conditional_variances(factor)
        residual_coefficients = apply_coefficients(factor.mT * variances[..., None], factor)
        residual_variances = (apply_coefficients(residual_coefficients, estimates) * residual_coefficients).sum(2)
        is_narrow = structure.has_variable_shape | ((floors / variances).sum(1) > _MIN_FLOOR_FRACTION)
        has_data = weight_sums > get_underflow_threshold(weight_sums)
        return widths, (residual_variances < floors) & (is_narrow & has_data)[:, None]

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return {}

    def count_exact_fit_rows(self, view: BlockData) -> int | Array:
        return 1 + (len(view.y) - 1) * self.eigen_structure.has_free_correlations

    def rescale_embedding(self, standardized: Array, scaling: DataScaling) -> Array:
        return select_by_flag(
            self.eigen_structure.is_spherical,
            lambda: SphericalCovariance().rescale_embedding(standardized, scaling),
            lambda: standardized,
        )


class NamedCovariance(StructuredCovariance):
    """A constant structure, which the constraint of `covariance` states."""

    def __init__(self, eigen_structure: EigenStructure) -> None:
        super().__init__(eigen_structure)
        constraint = StructuredConstraint(
            **vars(dataclasses.replace(COVARIANCE, has_chart=True)), structure=eigen_structure
        )
        self.covariance = elliptical.SCALE_MATRIX._replace(domain=constraint)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        return self.project_params(self._compute_free_start(view, responsibilities), responsibilities.sum(1))


def _get_variances(params: Params) -> Params:
    return params | {"covariance": get_diagonal(params["covariance"])}


class NamedDiagonalCovariance(NamedCovariance):
    """A constant structure of diagonal matrices, whose E-step is that of independent columns."""

    loc = CovarianceStructure.loc
    _columns = DiagonalCovariance()

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        return self._columns.compute_log_prob(_get_variances(params), view)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        return self._columns.compute_reference_log_prob(_get_variances(params), view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        return self._columns.statistics(_get_variances(params), view, responsibilities)

    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        return self._columns.build_exponential_family_form(_get_variances(params), view)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return self._columns.estimate_elements_per_row(k, view)

    def _complete_statistics(self, params: Params, statistics: ScatterStatistics) -> tuple[Array, Array]:
        # The structure needs one weight for all columns, so each is filled up to the most complete one.
        weight_sums = statistics.weight_sum.max(1)
        missing_weight = weight_sums[:, None] - statistics.weight_sum
        return weight_sums, build_diagonal(
            statistics.second_moment + missing_weight * get_diagonal(params["covariance"])
        )

    def _update_mean_and_scatter(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> tuple[Array, ScatterStatistics]:
        normal_params = {"loc": params["loc"], "scale": jnp.sqrt(get_diagonal(params["covariance"]))}
        loc, scatter = location_scale.update_mean_and_scatter(normal_params, statistics, update_ratio, scaling)
        return loc, statistics._replace(second_moment=scatter)

    def _compute_free_start(self, view: BlockData, responsibilities: Array) -> Params:
        params = self._columns.start(view, responsibilities)
        return params | {"covariance": build_diagonal(params["covariance"])}


def build_named_covariance(eigen_structure: EigenStructure) -> NamedCovariance:
    return (NamedDiagonalCovariance if eigen_structure.is_diagonal else NamedCovariance)(eigen_structure)
