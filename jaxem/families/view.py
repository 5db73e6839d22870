"""The data that a family receives, and weighted sums over them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.linalg import sum_weighted_features
from jaxem.numerics.pytree import pytree, replace, static_field
from jaxem.numerics.row_blocks import sum_in_row_blocks

_MIN_WIDTH_ULPS = 2  # a narrower component could not be centered on its rows


@pytree
class DataScaling:
    """Summaries that make starts, floors and tolerances independent of the data's units.

    Attributes
    ----------
    mean, std
        Shape (d,): the moments of the family's `transform_observations`. `std` is never 0.
    min_width
        Shape (d,): the floor of a component's width on that scale. In a fit without covariates it is far below the
        smallest gap between two values, so that only tied rows reach it.
    mean_exposure
        Shape (d,): the mean number of trials or the mean exposure; 1 without either.
    covariate_mean, covariate_std
        Shape (p,); p is 0 for a family without covariates.
    """

    mean: Array
    std: Array
    min_width: Array
    mean_exposure: Array
    covariate_mean: Array
    covariate_std: Array

    def standardize(self, values: Array) -> Array:
        """Center and scale (d, n) transformed observations."""
        return (values - self.mean[:, None]) / self.std[:, None]


@pytree
class BlockData:
    """The columns of one family, with rows on the last axis. By convention it is named `view`.

    Missing elements and padding rows hold a value from the family's support, so densities are finite everywhere.

    Attributes
    ----------
    y
        Shape (d, n).
    fields
        The per-element fields that the family reads, such as "trials"; each has shape (1, n) or (d, n).
    x
        Shape (p, n): covariates minus `scaling.covariate_mean`; p is 0 for a family without covariates.
    scaling
        Summaries of the whole dataset. It is not available in `faults` and `transform_observations`.
    observed_mask
        Shape (d, n): 1 where `y` is observed and 0 where it is missing. None if no value is missing.
    out_of_support_mask
        Shape (n,): rows that only the other families of a list allow. None for a single family.
    level_counts
        The number of levels of each categorical column.
    """

    y: Array
    fields: dict[str, Array]
    x: Array
    scaling: DataScaling
    observed_mask: Array | None = None
    out_of_support_mask: Array | None = None
    level_counts: tuple[int, ...] = static_field(default=())

    @property
    def trials(self) -> Array | None:
        return self.fields.get("trials")

    @property
    def exposure(self) -> Array | None:
        return self.fields.get("exposure")

    @property
    def trials_or_exposure(self) -> Array | None:
        """The amount of observation behind each element, to which its precision is proportional."""
        return self.exposure if self.trials is None else self.trials

    def mask_missing(self, values: Array) -> Array:
        """Set the elements of a (..., d, n) array to 0 where `y` is missing."""
        return mask_values(values, self.observed_mask)

    def get_observed_indicators(self) -> Array:
        """Return (d, n) values that are 1 where `y` is observed and 0 where it is missing."""
        return jnp.ones_like(self.y) if self.observed_mask is None else self.observed_mask

    def map_rows(self, function: Callable[[Array], Array]) -> "BlockData":
        """Apply `function` to every array that has a row axis."""
        mapped: BlockData = jax.tree.map(function, replace(self, scaling=None))
        return replace(mapped, scaling=self.scaling)


def mask_values(values: Array, observed_mask: Array | None) -> Array:
    return values if observed_mask is None else jnp.where(observed_mask > 0, values, 0)


def sum_observed_responsibilities(view: BlockData, responsibilities: Array) -> Array:
    """Sum (k, n) responsibilities over the observed rows of each column: (k, d), or (k, 1) if none is missing."""
    if view.observed_mask is None:
        return responsibilities.sum(1, keepdims=True)
    return sum_weighted_features(responsibilities, view.observed_mask)


def weighted_mean(values: Array, view: BlockData, responsibilities: Array) -> Array:
    """Average per-element values over the observed rows of each component.

    Parameters
    ----------
    values
        Shape (d, n), like `view.y`.
    view
        The data, which determine the missing elements.
    responsibilities
        Shape (k, n).

    Returns
    -------
    Array
        Shape (k, d).
    """
    sums = sum_weighted_features(responsibilities, view.mask_missing(values))
    return divide_safely(sums, sum_observed_responsibilities(view, responsibilities))


def compute_min_width(location: Array, scaling: DataScaling) -> Array:
    """Return the floor of the width at (k, d) locations: `scaling.min_width`, or the floating-point spacing there."""
    return jnp.maximum(scaling.min_width, _MIN_WIDTH_ULPS * get_epsilon(location) * jnp.abs(location))


def compute_weighted_moments(transformed: Array, view: BlockData, responsibilities: Array) -> tuple[Array, Array]:
    """Return (k, d) means and positive variances of the family's (d, n) `transform_observations`, for a start."""
    mean = weighted_mean(transformed, view, responsibilities)

    def sum_squares(weights: Array, values: Array, observed_mask: Array | None) -> Array:
        return (weights[:, None] * mask_values((values - mean[..., None]) ** 2, observed_mask)).sum(-1)

    weight_sum = sum_observed_responsibilities(view, responsibilities)
    square_sum = sum_in_row_blocks(sum_squares, mean.size, responsibilities, transformed, view.observed_mask)
    return constrain_moments(mean, divide_safely(square_sum, weight_sum), weight_sum, view.scaling)


def constrain_moments(mean: Array, variance: Array, weight_sum: Array, scaling: DataScaling) -> tuple[Array, Array]:
    """Floor the (k, d) variances, and give a column without weight the moments of the whole dataset."""
    is_observed = weight_sum > 0
    variance = jnp.maximum(variance, compute_min_width(mean, scaling) ** 2)
    return jnp.where(is_observed, mean, scaling.mean), jnp.where(is_observed, variance, scaling.std**2)
