"""The interface of a covariance structure of `MultivariateNormal`, and scikit-learn's four structures."""

__lazy_modules__ = ["numpyro"]

import abc

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.families import elliptical, location_scale
from jaxem.families.base import Parameter, Params
from jaxem.families.eigen_structure import EIGEN_STRUCTURES, EigenStructure
from jaxem.families.location_scale import SCALE, ScatterStatistics
from jaxem.families.normal import Normal
from jaxem.families.protocols import ExponentialFamilyForm, RatioUpdate
from jaxem.families.view import BlockData, DataScaling, compute_min_width
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.linalg import compute_precision_cholesky, get_diagonal
from jaxem.numerics.pytree import replace
from jaxem.numerics.special import LOG_2PI

_MAX_EXPANDED_COLUMNS = 96  # above it, the d^2 / 2 features cost more than whitening each component's residuals
VARIANCE_PRIOR_LOG_SHIFT = 1.0  # components are narrower than the pooled data
VARIANCE_PRIOR_LOG_STD = 4.0  # covers a factor of 50 in the standard deviation, in each direction


class CovarianceStructure(abc.ABC):
    """The part of a multivariate Normal that depends on the form of its covariance.

    `params` holds `loc` and `covariance`. Methods that `Family` or its protocols also have mean the same here.

    Attributes
    ----------
    loc, covariance
        The declarations of the two parameters.
    eigen_structure
        The same structure in mclust's terms.
    has_full_matrix
        Whether one value of `covariance` is a (d, d) matrix. Otherwise it holds variances.
    """

    loc: Parameter = elliptical.LOC_VECTOR._replace(poolable=True)
    covariance: Parameter
    eigen_structure: EigenStructure
    has_full_matrix: bool

    @abc.abstractmethod
    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution": ...

    @abc.abstractmethod
    def build_default_prior(self, scaling: DataScaling) -> "dist.Distribution":
        """Return the `weak_prior` of `covariance`."""

    @abc.abstractmethod
    def compute_log_prob(self, params: Params, view: BlockData) -> Array: ...

    @abc.abstractmethod
    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array: ...

    @abc.abstractmethod
    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics: ...

    @abc.abstractmethod
    def update(
        self,
        params: Params,
        statistics: ScatterStatistics,
        update_ratio: RatioUpdate,
        scaling: DataScaling,
        reg_covar: float,
    ) -> Params:
        """Return the M-step's `loc` and `covariance`, with `reg_covar` added to every variance."""

    @abc.abstractmethod
    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None: ...

    @abc.abstractmethod
    def estimate_elements_per_row(self, k: int, view: BlockData) -> int: ...

    @abc.abstractmethod
    def start(self, view: BlockData, responsibilities: Array) -> Params: ...

    @abc.abstractmethod
    def compute_coordinate_scales(self, params: Params) -> Params: ...

    @abc.abstractmethod
    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params: ...

    @abc.abstractmethod
    def count_exact_fit_rows(self, view: BlockData) -> int | Array: ...

    def project_params(self, params: Params, weight_sums: Array) -> Params:
        return params

    def extract_covariance(self, matrices: HostArray) -> HostArray:
        """Convert (..., k, d, d) matrices that have this structure to the shape in which users see `covariance`."""
        return matrices

    def rescale_embedding(self, standardized: Array, scaling: DataScaling) -> Array:
        """Rescale (d, n) standardized columns to the metric of this structure."""
        return standardized


def _compute_quadratic_features(standardized: Array) -> Array:
    """Stack 1, z and the upper triangle of z z', row by row. Two gathers are faster than concatenated slices."""
    augmented = jnp.concatenate([jnp.ones_like(standardized[:1]), standardized])
    i, j = np.triu_indices(len(augmented))
    return augmented[i] * augmented[j]


def _compute_quadratic_coefficients(loc: Array, precision: Array, conditional_std: Array) -> Array:
    """Expand -(z - m)' P (z - m) / 2 and the normalizing constant over `_compute_quadratic_features`."""
    column_count = loc.shape[1]
    linear = (precision * loc[:, None]).sum(2)
    constant = -0.5 * ((linear * loc).sum(1) + column_count * LOG_2PI) - jnp.log(conditional_std).sum(1)
    i, j = np.triu_indices(column_count)
    quadratic = precision[:, i, j] * np.where(i == j, -0.5, -1).astype(loc.dtype)
    return jnp.concatenate([constant[:, None], linear, quadratic], 1)


def _convert_quadratic_sums(sums: Array, loc: Array, scaling: DataScaling) -> ScatterStatistics:
    """Convert sums of `_compute_quadratic_features` to sums about the standardized `loc`, in the data's units."""
    column_count = loc.shape[1]
    i, j = np.triu_indices(column_count)
    packed_index = np.zeros((column_count, column_count), np.int32)
    packed_index[i, j] = packed_index[j, i] = np.arange(len(i))
    weight_sum, value_sum, product_sum = jnp.split(sums, [1, 1 + column_count], 1)
    first_moment = value_sum - weight_sum * loc
    second_moment = (
        product_sum[:, packed_index] - loc[:, :, None] * value_sum[:, None] - first_moment[:, :, None] * loc[:, None]
    )
    std = scaling.std
    return ScatterStatistics(weight_sum[:, 0], weight_sum[:, 0], first_moment * std, second_moment * std[:, None] * std)


class FullCovariance(CovarianceStructure):
    """An unconstrained (d, d) matrix for each component."""

    loc = elliptical.LOC_VECTOR
    covariance = elliptical.SCALE_MATRIX
    eigen_structure = EIGEN_STRUCTURES["VVV"]
    has_full_matrix = True

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.MultivariateNormal(params["loc"], params["covariance"], validate_args=False)

    def build_default_prior(self, scaling: DataScaling) -> "dist.Distribution":
        return elliptical.build_default_matrix_prior(scaling)

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        terms = elliptical.compute_mahalanobis(params["loc"], params["covariance"], view)
        return -0.5 * terms.squared_distance - (terms.half_log_determinant + 0.5 * LOG_2PI * terms.dimension)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        log_prob: Array
        if view.observed_mask is None:
            row_params = {name: value[:, None] for name, value in params.items()}
            log_prob = self.distribution(row_params, view).log_prob(view.y.T)
            return log_prob
        residuals, matrices = elliptical.build_padded_marginals(
            params["loc"], params["covariance"], view.y, view.observed_mask
        )
        padded = self.distribution({"loc": jnp.zeros_like(residuals), "covariance": matrices}, view)
        log_prob = padded.log_prob(residuals)
        return log_prob + 0.5 * LOG_2PI * (1 - view.observed_mask).sum(0)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        return elliptical.compute_scatter_statistics(
            params["loc"], params["covariance"], view, responsibilities, responsibilities
        )

    def update(
        self,
        params: Params,
        statistics: ScatterStatistics,
        update_ratio: RatioUpdate,
        scaling: DataScaling,
        reg_covar: float,
    ) -> Params:
        return elliptical.update_location_and_matrix("covariance", params, statistics, update_ratio, scaling, reg_covar)

    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        """Expand the log-density over standardized values and their pairwise products. No value may be missing."""
        if not 1 < params["loc"].shape[1] <= _MAX_EXPANDED_COLUMNS:
            return None
        scaling = view.scaling
        loc = (params["loc"] - scaling.mean) / scaling.std
        precision_cholesky, conditional_std = compute_precision_cholesky(params["covariance"])
        precision_cholesky = precision_cholesky * scaling.std
        precision = elliptical.compute_precision(precision_cholesky)
        mean_square = loc * loc + get_diagonal(params["covariance"]) / scaling.std**2
        largest_term = ((precision_cholesky * precision_cholesky).sum(1) * mean_square).sum(1)
        is_accurate = location_scale.is_expansion_accurate(largest_term)
        if view.observed_mask is not None:
            is_accurate &= view.observed_mask.all()
        return ExponentialFamilyForm(
            is_accurate=is_accurate,
            natural_params=_compute_quadratic_coefficients(loc, precision, conditional_std),
            compute_features=lambda block: _compute_quadratic_features(scaling.standardize(block.y)),
            convert_sums=lambda sums: _convert_quadratic_sums(sums, loc, scaling),
        )

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return elliptical.estimate_elements_per_row(k, view)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        loc, covariance = elliptical.compute_start(view, responsibilities)
        return {"loc": loc, "covariance": covariance}

    def compute_coordinate_scales(self, params: Params) -> Params:
        return elliptical.compute_coordinate_scales("covariance", params)

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        return elliptical.compute_widths(params["loc"], params["covariance"], scaling)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return {"covariance": elliptical.apply_matrix_floor(params["loc"], params["covariance"], scaling)}

    def count_exact_fit_rows(self, view: BlockData) -> int | Array:
        return len(view.y)


class TiedCovariance(FullCovariance):
    """One (d, d) matrix for all components."""

    loc = CovarianceStructure.loc
    covariance = elliptical.SCALE_MATRIX._replace(tied=True)
    eigen_structure = EIGEN_STRUCTURES["EEE"]

    def extract_covariance(self, matrices: HostArray) -> HostArray:
        return matrices[..., 0, :, :]


class DiagonalCovariance(CovarianceStructure):
    """A variance for each component and column, so that the columns are independent Normals."""

    covariance = SCALE._replace(axes=("column",))
    eigen_structure = EIGEN_STRUCTURES["VVI"]
    has_full_matrix = False

    def extract_covariance(self, matrices: HostArray) -> HostArray:
        return np.diagonal(matrices, axis1=-2, axis2=-1).copy()

    def _expand_columns(self, values: Array) -> Array:
        """Make values of the shape of `covariance` broadcast against `loc`."""
        return values

    def _sum_columns(self, values: Array) -> Array:
        """Sum (..., d) values over the columns that share a variance."""
        return values

    def _average_columns(self, values: Array) -> Array:
        """Average (..., d) values over the columns that share a variance."""
        return values

    def _compute_min_variance(self, loc: Array, scaling: DataScaling) -> Array:
        return compute_min_width(loc, scaling) ** 2

    def _convert_to_normal(self, params: Params) -> Params:
        scale = self._expand_columns(jnp.sqrt(params["covariance"]))
        return {"loc": params["loc"], "scale": jnp.broadcast_to(scale, params["loc"].shape)}

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return Normal().distribution(self._convert_to_normal(params), view).to_event(1)

    def build_default_prior(self, scaling: DataScaling) -> "dist.Distribution":
        log_median = jnp.log(self._average_columns(scaling.std**2)) - VARIANCE_PRIOR_LOG_SHIFT
        return dist.LogNormal(log_median, VARIANCE_PRIOR_LOG_STD)

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        return Normal().compute_log_prob(self._convert_to_normal(params), view)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        return Normal().compute_reference_log_prob(self._convert_to_normal(params), view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        return Normal().statistics(self._convert_to_normal(params), view, responsibilities)

    def update(
        self,
        params: Params,
        statistics: ScatterStatistics,
        update_ratio: RatioUpdate,
        scaling: DataScaling,
        reg_covar: float,
    ) -> Params:
        normal_params = self._convert_to_normal(params)
        loc, scatter = location_scale.update_mean_and_scatter(normal_params, statistics, update_ratio, scaling)
        weight_sum = self._sum_columns(statistics.weight_sum)
        return {"loc": loc, "covariance": update_ratio("covariance", self._sum_columns(scatter), weight_sum, reg_covar)}

    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        return Normal().build_exponential_family_form(self._convert_to_normal(params), view)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return Normal().estimate_elements_per_row(k, view)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        params = Normal().start(view, responsibilities)
        return {"loc": params["loc"], "covariance": self._average_columns(params["scale"] ** 2)}

    def compute_coordinate_scales(self, params: Params) -> Params:
        return {"loc": self._convert_to_normal(params)["scale"]}

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        widths = self._convert_to_normal(params)["scale"]
        is_collapsed = params["covariance"] <= self._compute_min_variance(params["loc"], scaling)
        return widths, jnp.broadcast_to(self._expand_columns(is_collapsed), widths.shape)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return {"covariance": jnp.maximum(params["covariance"], self._compute_min_variance(params["loc"], scaling))}

    def count_exact_fit_rows(self, view: BlockData) -> int:
        return 1


def compute_spherical_floor(loc: Array, scaling: DataScaling) -> Array:
    """Return the (k,) floor of a variance common to all columns. One column that varies prevents a collapse."""
    return (compute_min_width(loc, replace(scaling, min_width=scaling.min_width.min())) ** 2).max(-1)


class SphericalCovariance(DiagonalCovariance):
    """One variance for each component."""

    covariance = SCALE
    eigen_structure = EIGEN_STRUCTURES["VII"]

    def extract_covariance(self, matrices: HostArray) -> HostArray:
        return matrices[..., 0, 0]

    def _expand_columns(self, values: Array) -> Array:
        return values[..., None]

    def _sum_columns(self, values: Array) -> Array:
        return values.sum(-1)

    def _average_columns(self, values: Array) -> Array:
        return values.mean(-1)

    def _compute_min_variance(self, loc: Array, scaling: DataScaling) -> Array:
        return compute_spherical_floor(loc, scaling)

    def rescale_embedding(self, standardized: Array, scaling: DataScaling) -> Array:
        # The model depends on the relative units of the columns, so the starts keep them.
        return standardized * (scaling.std / jnp.sqrt((scaling.std**2).mean()))[:, None]
