"""Optional abilities of a family. The solver uses each one that a family implements."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from jax import Array

from jaxem.families.domains import Transform, identity
from jaxem.families.parameters import Params, Statistics
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import HostArray, divide_safely


class RatioUpdate(Protocol):
    def __call__(
        self, name: str, numerator: Array, denominator: Array, base: Array | float = 0, transform: Transform = identity
    ) -> Array:
        """Return `transform(base + numerator / denominator)` as the new value of the parameter `name`.

        Shared elements sum both terms over their components. Fixed elements, and those with a zero denominator, keep
        their value.
        """


def compute_unconstrained_ratio(
    name: str, numerator: Array, denominator: Array, base: Array | float = 0, transform: Transform = identity
) -> Array:
    """The `RatioUpdate` for `start`, where nothing is fixed or shared yet."""
    return transform(base + divide_safely(numerator, denominator))


@runtime_checkable
class HasClosedFormUpdate[S](Protocol):
    def update(self, params: Params, statistics: S, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        """Return the M-step's values of the `closed` parameters, from the summed `statistics`."""


@runtime_checkable
class HasWidths[S](Protocol):
    def widths(self, params: Params, statistics: S, scaling: DataScaling) -> tuple[Array, Array]:
        """Return the (k, d) widths of the components, and a (k, d) or (k,) mask of those that have collapsed.

        A width is a standard deviation of `transform_observations`. One below `scaling.min_width` has collapsed,
        whatever the mask says. A collapsed component keeps its last parameters, unless the family `HasWidthFloor`.
        """


@runtime_checkable
class HasWidthFloor(Protocol):
    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        """Return the parameters that change when collapsed widths are raised to their floor.

        The location and scale of a collapsed component then still converge. The mask of `widths` alone says which
        components have collapsed.
        """


@runtime_checkable
class HasStartRefinement(Protocol):
    def refine_start(
        self, params: Params, fixed_masks: Mapping[str, HostArray], view: BlockData, responsibilities: Array
    ) -> Params:
        """Improve the result of `start`, in which the elements that `fixed_masks` marks now have their fixed values."""


@runtime_checkable
class HasProjection(Protocol):
    """A family whose parameters satisfy nonlinear constraints, which an extrapolated step violates."""

    @property
    def needs_projection(self) -> bool: ...

    def project_params(self, params: Params, weight_sums: Array) -> Params:
        """Return nearby parameters that satisfy the constraints. `weight_sums`, (k,), are those of the components."""


class ExponentialFamilyForm(NamedTuple):
    """An E-step as two matrix products with features of the rows, at given parameters.

    Attributes
    ----------
    is_accurate
        Whether the products keep enough digits at these parameters.
    natural_params
        Shape (k, m). Its product with the features is the unnormalized log-density.
    compute_features
        Maps a block of rows to (m, n) features.
    convert_sums
        Maps each component's (k, m) sums of the features to the family's `statistics`.
    """

    is_accurate: Array
    natural_params: Array
    compute_features: Callable[[BlockData], Array]
    convert_sums: Callable[[Array], Statistics]


@runtime_checkable
class HasExponentialFamilyForm(Protocol):
    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        """Return the form for large data, or None where it would not be faster."""
