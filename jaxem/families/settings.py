"""The settings of a parameter: free, fixed, shared, or given a prior."""

__lazy_modules__ = ["numpyro"]

import dataclasses
import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro import distributions as dist

from jaxem.families.constructors import MISSING, construct_distribution, read_arguments
from jaxem.families.domains import Constraint
from jaxem.numerics.arrays import AnyArray, HostArray, contains_tracer, is_tracer
from jaxem.numerics.pytree import pytree, static_field


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Shared:
    """The setting of a parameter that has one value for all components.

    Parameters
    ----------
    names : str, int or iterable of them, optional
        For regression coefficients: the covariates, by name or index, whose coefficients are shared. By default all
        elements are shared.

    Examples
    --------
    >>> import jaxem
    >>> jaxem.Normal(scale=jaxem.Shared())
    Normal(scale=Shared())
    >>> jaxem.Shared("dose")
    Shared(['dose'])
    """

    names: tuple[Hashable, ...] | None

    def __init__(self, names: Iterable[Hashable] | str | int | None = None) -> None:
        if isinstance(names, str | int):
            names = (names,)
        object.__setattr__(self, "names", None if names is None else tuple(names))

    def __repr__(self) -> str:
        return "Shared()" if self.names is None else f"Shared({list(self.names)})"


def match_terms(covariates: Iterable[Hashable], terms: tuple[str, ...]) -> HostArray:
    """Mark the columns of a design matrix that belong to the covariates of a `Shared`."""
    mask = np.zeros(len(terms), bool)
    for covariate in covariates:
        matches = [covariate in (j, term) or term.startswith(f"{covariate}[") for j, term in enumerate(terms)]
        if not any(matches):
            raise ValueError(f"Shared names {covariate!r}, but the covariates are {list(terms)}")
        mask |= matches
    return mask


@pytree
class Prior:
    """A NumPyro distribution as its class and named arguments; NumPyro's own leaf order varies between processes."""

    arguments: "dict[str, AnyArray | Prior]"
    distribution_class: type = static_field()
    options: tuple[tuple[str, Hashable], ...] = static_field(default=())  # the arguments that are sizes or flags

    def build_distribution(self) -> "dist.Distribution":
        arguments = {
            name: value.build_distribution() if isinstance(value, Prior) else value
            for name, value in self.arguments.items()
        }
        return construct_distribution(self.distribution_class, {**arguments, **dict(self.options)})

    def __repr__(self) -> str:
        arguments = dict(sorted(self.arguments.items())) | dict(self.options)
        return f"{self.distribution_class.__name__}({format_arguments(arguments)})"


type Setting = AnyArray | Shared | Prior | None
type SettingLike = Setting | ArrayLike | dist.Distribution  # as the user writes it


def is_fixed(setting: Setting) -> TypeGuard[AnyArray]:
    return not (setting is None or isinstance(setting, Shared | Prior))


def _format_value(value: object) -> str:
    if not isinstance(value, np.ndarray | np.generic | jax.Array) or is_tracer(value):
        return repr(value)
    return " ".join(np.array2string(np.asarray(value), precision=4, separator=", ", threshold=12).split())


def format_arguments(arguments: Mapping[str, object]) -> str:
    """Format the arguments that are not None as they appear in a call."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in arguments.items() if value is not None)


def _is_distribution(value: object) -> bool:
    # A distribution cannot exist before NumPyro is imported, and a plain fit must not pay for that import.
    return "numpyro" in sys.modules and isinstance(value, dist.Distribution)


def convert_to_floats(value: object, name: str) -> AnyArray:
    """Convert to a float64 NumPy array, or under a trace to a floating-point JAX array."""
    if contains_tracer(value):
        return jnp.asarray(value) * 1.0
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be numeric; got {value!r}") from error


def parse_values(value: object, name: str, constraint: Constraint) -> AnyArray:
    """Convert to floats, and check them against `constraint` unless they are traced."""
    values = convert_to_floats(value, name)
    if isinstance(values, np.ndarray) and not np.all(constraint.contains(values)):
        raise ValueError(f"{name} must be {constraint.description}; got {_format_value(values)}")
    return values


def _is_option(distribution: "dist.Distribution", argument: str, value: object) -> bool:
    """Return whether an argument is a size, a shape or a flag, which must keep its type and cannot be traced."""
    if isinstance(value, tuple):
        return all(isinstance(length, int | np.integer) for length in value)
    is_parameter = argument in distribution.arg_constraints or argument in distribution.gather_pytree_data_fields()
    return value is None or isinstance(value, bool | str) or (isinstance(value, int | np.integer) and not is_parameter)


def _convert_distribution(distribution: "dist.Distribution", name: str) -> Prior:
    cls = type(distribution)
    arguments: dict[str, AnyArray | Prior] = {}
    options: dict[str, Hashable] = {}
    for argument, value in read_arguments(distribution):
        if _is_distribution(value):
            arguments[argument] = _convert_distribution(value, name)
        elif _is_option(distribution, argument, value):
            options[argument] = value
        elif isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
            arguments[argument] = convert_to_floats(value, name)
        else:
            cause = "is not kept as an attribute of that name" if value is MISSING else f"is a {type(value).__name__}"
            raise TypeError(
                f"{cls.__name__} cannot be the prior of {name}: its argument {argument} {cause}; use a class that "
                f"keeps each argument as a numeric attribute, such as dist.LogNormal or a subclass of your own"
            )
    return Prior(arguments, cls, tuple(options.items()))


def convert_to_prior(distribution: "dist.Distribution", name: str) -> Prior:
    """Read the constructor arguments of the prior of the parameter `name`, and raise if one cannot be kept."""
    # Priors are broadcast to their parameter and summed, so these two wrappers have no effect on the outside.
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return _convert_distribution(distribution, name)


def _is_support_compatible(support: "dist.constraints.Constraint", constraint: Constraint) -> bool:
    """Reject a density on a set that the solver would leave, such as one of Cholesky factors for a covariance."""
    constraints = dist.constraints
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support is constraints.simplex:
        return constraint.sums_to_one
    if support is constraints.positive_definite:
        return constraint.diagonal_bounds is not None
    manifolds = (constraints.corr_matrix, constraints.corr_cholesky, constraints.lower_cholesky, constraints.sphere)
    return not isinstance(support, (*map(type, manifolds), constraints.zero_sum))


def _parse_prior(distribution: "dist.Distribution", name: str, constraint: Constraint) -> Prior:
    prefix = f"{type(distribution).__name__} cannot be the prior of {name}"
    if isinstance(distribution, dist.Delta):
        raise ValueError(f"{prefix}; to fix {name}, pass the value itself")
    support = distribution.support
    has_enough_axes = len(distribution.event_shape) >= constraint.event_ndim
    if distribution.is_discrete or not has_enough_axes or not _is_support_compatible(support, constraint):
        raise ValueError(f"{prefix}, which must be {constraint.description}; its support is {support}")
    return convert_to_prior(distribution, name)


def parse_setting(value: SettingLike, name: str, constraint: Constraint) -> Setting:
    """Validate what the user passed for the parameter `name`."""
    if value is None or isinstance(value, Shared | Prior):
        return value
    if value is Shared:
        raise TypeError(f"{name} must be an instance, Shared(); got the class Shared")
    if _is_distribution(value):
        return _parse_prior(value, name, constraint)
    return parse_values(value, name, constraint)
