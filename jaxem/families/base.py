"""The base classes of families. docs/architecture.md shows how to add one."""

__lazy_modules__ = ["numpyro"]

from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem import tuning
from jaxem.families.parameters import Parameter, Parameterized, Params
from jaxem.families.support import COUNTS, Support, Violations
from jaxem.families.view import BlockData
from jaxem.numerics.arrays import HostArray, Namespace
from jaxem.numerics.pytree import replace

__all__ = ["ColumnFamily", "Family", "Parameter", "Params", "add_row_axis", "count_faults", "sum_columns"]


class Family(Parameterized):
    """The distribution of a component over all of its columns.

    A subclass declares `parameters` and `support`, and defines `distribution`, `weak_prior`, `start` and `mean`. The
    other methods have general defaults, and `jaxem.families.protocols` lists the optional ones. Parameters have shape
    (k, *axes), and rows are on the last axis.

    Attributes
    ----------
    support
        The values that one element of `y` may take. A family without one sets `discrete` and defines `faults`.
    is_categorical
        Whether `y` holds the codes of levels.
    is_regularized
        Whether the M-step adds a term that is not in the objective, so that its fixed point is not a maximum.
    """

    is_categorical: ClassVar[bool] = False

    @property
    def is_regularized(self) -> bool:
        return False

    def explain_nonconvergence(self) -> str | None:
        """Return why more iterations may not help, if the family knows a reason."""
        return None

    if TYPE_CHECKING:  # read-only, so that a subclass may define it as a class attribute or as a property

        @property
        def support(self) -> Support | None: ...
    else:
        support = None

    @property
    def discrete(self) -> bool:
        """Whether the density is a probability mass."""
        return self.support is None or self.support.is_discrete

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        """Return the NumPyro distribution. Parameters have an axis of length 1 for the rows, before their own axes."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution")

    def mean(self, params: Params, view: BlockData) -> Array:
        """Return the expected `y`, which broadcasts to (k, d, n)."""
        raise NotImplementedError(f"{type(self).__name__} must define mean")

    # Densities

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return (k, n) log-densities, with all constants and with missing values marginalized."""
        return self.compute_reference_log_prob(params, view)

    def compute_unnormalized_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return `compute_log_prob` up to terms that contain no parameter."""
        return self.compute_log_prob(params, view)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return `compute_log_prob` as NumPyro computes it. By default a row is wholly observed or wholly missing."""
        log_prob: Array = self._build_row_distribution(params, view).log_prob(view.y.T)
        return log_prob if view.observed_mask is None else jnp.where(view.observed_mask[0] > 0, log_prob, 0)

    def sample_rows(self, key: Array, params: Params, view: BlockData) -> Array:
        """Sample (d, n) values from the parameters of one component."""
        values: Array = self._build_row_distribution(params, view).expand((1, view.y.shape[1])).sample(key)
        return values[0].T

    def _build_row_distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return self.distribution({name: value[:, None] for name, value in params.items()}, view)

    # Initialization and degeneracy

    def transform_observations(self, view: BlockData) -> Array:
        """Return `y`, (d, n), on a scale on which components have similar widths. `DataScaling` describes it."""
        return view.y

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        """Return (m, n) centered, dimensionless features. Starts assign rows that are near in them to one component."""
        scaling = view.scaling
        # In a column that is nearly constant, one step of its grid would otherwise outweigh all other columns.
        scaling = replace(scaling, std=jnp.maximum(scaling.std, scaling.min_width / tuning.WIDTH_FLOOR_RATIO))
        return view.mask_missing(scaling.standardize(self.transform_observations(view)))

    def count_exact_fit_rows(self, view: BlockData) -> int | Array:
        """Return the largest number of rows in general position on which a component's likelihood is unbounded."""
        return 1

    @property
    def can_concentrate(self) -> bool | Array:
        """Whether the structure lets one component narrow without the others. Settings may still prevent it."""
        return True

    # Structures that share a compiled program

    def generalize_structure(self) -> "Family":
        """Return an equivalent family whose structure is among its pytree leaves, or this one."""
        return self

    def specialize_values(self, values: dict[str, HostArray]) -> dict[str, HostArray]:
        """Convert the named values of the generalized family to the shapes of this one."""
        return values

    def is_nested_in(self, other: "Family") -> bool:
        """Return whether `other`, which generalizes to the same pytree structure, allows all that this family does."""
        return True

    # Validation and identification

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        """Yield (d, n) masks of invalid finite values, each with its reason. `xp` is `numpy` or `jax.numpy`."""
        if self.support is not None:
            yield from self.support.find_violations(view.y, xp)

    def get_declared_levels(self, column: Hashable) -> tuple[Hashable, ...] | None:
        """Return the levels that the user declared for a categorical column."""
        return None

    def drop_declared_levels(self) -> "Family":
        """Return the same family without its declared levels, which the schema holds once it has been inferred."""
        return self

    def check_columns(self, columns: tuple[Hashable, ...]) -> None:
        """Raise if an option names a column that is not among `columns`."""

    def compute_log_support_size(self, view: BlockData) -> Array | float:
        """Return the logarithm of the number of distinct rows that can be observed."""
        return jnp.inf

    def is_identifiable(self, column_count: int) -> bool:
        """Return whether distinct components and a large enough support are known to identify a mixture."""
        return True


class ColumnFamily(Family):
    """The distribution of one column. Several columns are independent, and parameters have shape (k, d, *axes)."""

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return (k, d, n) log-densities from parameters of shape (k, d, 1, *axes)."""
        log_prob: Array = self.distribution(params, view).log_prob(view.y)
        return log_prob

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        return sum_columns(self.compute_elementwise_log_prob(add_row_axis(params), view), view)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        y = view.y.astype(int) if self.is_categorical else view.y
        return sum_columns(self.distribution(add_row_axis(params), view).log_prob(y), view)

    def sample_rows(self, key: Array, params: Params, view: BlockData) -> Array:
        values: Array = self.distribution(add_row_axis(params), view).expand((1, *view.y.shape)).sample(key)
        return values[0]


def add_row_axis(params: Params) -> Params:
    """Reshape (k, d, *axes) parameters to (k, d, 1, *axes)."""
    return {name: value[:, :, None] for name, value in params.items()}


def sum_columns(values: Array, view: BlockData) -> Array:
    """Sum (k, d, n) values over the observed columns, giving (k, n)."""
    values = view.mask_missing(values)
    return values[:, 0] if values.shape[1] == 1 else values.sum(1)


def count_faults(view: BlockData, xp: Namespace) -> Violations:
    """Yield the masks of negative and of fractional values, for the `faults` of a family of counts."""
    return COUNTS.find_violations(view.y, xp)
