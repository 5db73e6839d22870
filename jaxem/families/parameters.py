"""What families and latent models have in common: declared parameters, with the user's setting for each."""

__lazy_modules__ = ["numpyro"]

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import jax
from jax import Array
from numpyro import distributions as dist

from jaxem.families.domains import Constraint
from jaxem.families.settings import Setting, SettingLike, format_arguments, parse_setting
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.pytree import create_without_init

type Params = dict[str, Array]
type Statistics = tuple[Array, ...] | Array  # any pytree of sums over rows
type Role = Literal["location", "dispersion", "coefficients"]

_DEFAULT_ROLES: dict[str, Role] = {"loc": "location", "intercept": "location", "scale": "dispersion"}


class Parameter(NamedTuple):
    """The declaration of one parameter.

    Attributes
    ----------
    domain
        Its constraint, from `jaxem.families.domains`.
    axes
        The axes of one value, out of "column", "level" and "covariate".
    closed
        Whether `update` gives it in closed form. Otherwise, and under a prior, it takes a Newton step.
    poolable
        Whether, when it is shared, its closed form is the summed numerator over the summed denominator.
    scale
        Whether the likelihood is unbounded as a component narrows through it. The family then defines `widths`.
    tied
        Whether it is always shared, and so is reported without a component axis.
    role
        "location" if it moves a component, "coefficients" if it multiplies covariates, and "dispersion" if it orders
        components that have equal means. By default `loc` and `intercept` are locations, and `scale` is a dispersion.

    Examples
    --------
    >>> from jaxem.families.base import Parameter
    >>> from jaxem.families.domains import POSITIVE, REAL
    >>> parameters = {"loc": Parameter(REAL), "scale": Parameter(POSITIVE, scale=True)}
    """

    domain: Constraint
    axes: tuple[str, ...] = ()
    closed: bool = False
    poolable: bool = True
    scale: bool = False
    tied: bool = False
    role: Role | None = None


class Reparameterization(NamedTuple):
    """Better-conditioned substitutes for some parameters, used when none of them is fixed, shared or has a prior.

    Attributes
    ----------
    domains
        The constraint of each substitute, under the name of the parameter that it replaces.
    forward, backward
        Compute the substitutes from all parameters, and the replaced parameters from the substitutes and the rest.
    compute_coordinate_scales
        The scales of the substitutes' coordinates, from the original parameters.
    """

    domains: dict[str, Constraint]
    forward: Callable[[Params, DataScaling], Params]
    backward: Callable[[Params, DataScaling], Params]
    compute_coordinate_scales: Callable[[Params, DataScaling], Params]


class Parameterized:
    """A factor of the mixture's likelihood that has parameters: a family or a latent model.

    Every subclass is a pytree whose leaves are its fixed values and the arguments of its priors. In the methods,
    `responsibilities` has shape (k, n) and includes the row weights.

    Attributes
    ----------
    parameters
        The declaration of each parameter.
    required_fields, optional_fields
        The fields of `Data` that it reads, besides `y`.
    options
        Hashable arguments that change the structure, such as `covariance_type`.
    settings
        For each parameter: None (free), an array (fixed), `Shared` or a `Prior`.
    traced_attributes
        The names of further attributes whose values are among the leaves.
    """

    traced_attributes: ClassVar[tuple[str, ...]] = ()
    reparameterization: Reparameterization | None = None

    if TYPE_CHECKING:  # read-only, so that a subclass may define each as a class attribute or as a property

        @property
        def parameters(self) -> Mapping[str, Parameter]: ...
        @property
        def required_fields(self) -> frozenset[str]: ...
        @property
        def optional_fields(self) -> frozenset[str]: ...
    else:
        required_fields = frozenset()
        optional_fields = frozenset()

    def __init__(self, options: Mapping[str, Hashable] | None = None, **settings: SettingLike) -> None:
        self.options: dict[str, Hashable] = dict(options or {})
        if unknown := sorted(settings.keys() - self.parameters.keys()):
            raise TypeError(f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {list(self.parameters)}")
        self.settings: dict[str, Setting] = {
            name: parse_setting(settings.get(name), name, parameter.domain)
            for name, parameter in self.parameters.items()
        }

    def __init_subclass__(cls) -> None:
        type Structure = tuple[tuple[str, ...], tuple[tuple[str, Hashable], ...]]

        def flatten(instance: Parameterized) -> tuple[list[object], Structure]:
            children = [*instance.settings.values(), *(getattr(instance, name) for name in cls.traced_attributes)]
            return children, (tuple(instance.settings), tuple(instance.options.items()))

        def unflatten(structure: Structure, children: Iterable[object]) -> Parameterized:
            names, options = structure
            values = list(children)
            settings = dict(zip(names, values[: len(names)], strict=True))
            traced = dict(zip(cls.traced_attributes, values[len(names) :], strict=True))
            return create_without_init(cls, {"settings": settings, "options": dict(options), **traced})

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_arguments({**self.options, **self.settings})})"

    @property
    def used_fields(self) -> frozenset[str]:
        return self.required_fields | self.optional_fields

    def find_parameters(self, role: Role) -> list[str]:
        """Return the names of the parameters that have `role`."""
        return [name for name, each in self.parameters.items() if (each.role or _DEFAULT_ROLES.get(name)) == role]

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        """Return the NumPyro model's default prior of one parameter. It may depend on those `sampled` before it."""
        raise NotImplementedError(f"{type(self).__name__} must define weak_prior")

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        """Return rough parameters from responsibilities, which are positive on every row of positive weight."""
        raise NotImplementedError(f"{type(self).__name__} must define start")

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Statistics:
        """Return the sums over rows that `update` and `widths` need. They must add over blocks of rows."""
        return ()

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        """Return the change in each coordinate that one row can detect. Parameters that are left out have scale 1."""
        return {}

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        """Estimate the size, for one row, of the E-step's intermediate arrays. It sets the size of row blocks."""
        return k * len(view.y)
