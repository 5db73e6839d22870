"""The parameters and the support of a NumPyro distribution class, as a family declares them."""

__lazy_modules__ = ["numpyro"]

import functools
import inspect
import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Var
from numpyro import distributions as dist

from jaxem.families.constructors import construct_distribution, list_arguments
from jaxem.families.domains import ANGLE, POSITIVE, PROBABILITY, RATE, REAL, Constraint
from jaxem.families.parameters import Parameter
from jaxem.families.support import POSITIVE_REALS, Support

type DistributionClass = dist.distribution.DistributionMeta

_CONSTRAINTS_BY_BOUNDS = {constraint.bounds: constraint for constraint in (REAL, POSITIVE, PROBABILITY)}


class SupportTraits(NamedTuple):
    """What holds for the support of every instance of a class."""

    is_discrete: bool
    is_scalar: bool = True
    is_dependent: bool = False
    bounding_names: frozenset[str] = frozenset()  # the parameters on which it depends
    lower_bound_name: str | None = None  # the parameter that is its lower bound


def _list_parameter_names(distribution: DistributionClass) -> list[str]:
    return [argument.name for argument in list_arguments(distribution) if argument.name in distribution.arg_constraints]


def _is_static(constraint: object) -> bool:
    """Return whether a class's constraint is known without an instance."""
    return isinstance(constraint, dist.constraints.Constraint) and not dist.constraints.is_dependent(constraint)


def _find_used_inputs(jaxpr: Jaxpr) -> list[bool]:
    """Mark the inputs from which the outputs are computed."""
    used = {variable for variable in jaxpr.outvars if isinstance(variable, Var)}
    for equation in reversed(jaxpr.eqns):
        if used.intersection(equation.outvars):
            used.update(variable for variable in equation.invars if isinstance(variable, Var))
    return [variable in used for variable in jaxpr.invars]


@functools.cache
def read_support_traits(distribution: DistributionClass) -> SupportTraits:
    """Trace the membership test of an instance, unless the class declares its support. Nothing is compiled."""
    if _is_static(distribution.support):
        return SupportTraits(bool(distribution.support.is_discrete), is_scalar=not distribution.support.event_dim)
    names = _list_parameter_names(distribution)
    traced_traits = []

    def test_membership(y: Array, *values: Array) -> Array:
        params = dict(zip(names, values, strict=True))
        support = construct_distribution(distribution, params).support
        lower_bound = getattr(support, "lower_bound", None)
        bound_name = next((name for name, value in params.items() if value is lower_bound), None)
        traced_traits.append(
            SupportTraits(bool(support.is_discrete), not support.event_dim, True, frozenset(), bound_name)
        )
        is_in_support: Array = y if support.event_dim else support(y)
        return is_in_support

    placeholders = [jax.ShapeDtypeStruct((1,), np.float32) for _ in range(1 + len(names))]
    _, *is_used = _find_used_inputs(jax.make_jaxpr(test_membership)(*placeholders).jaxpr)
    return traced_traits[0]._replace(bounding_names=frozenset(itertools.compress(names, is_used)))


def _validate_constructor(distribution: DistributionClass) -> None:
    name = distribution.__name__
    constraints = distribution.arg_constraints if isinstance(distribution.arg_constraints, dict) else {}
    for argument in list_arguments(distribution):
        is_variadic = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if argument.default is argument.empty and not is_variadic and argument.name not in constraints:
            raise TypeError(
                f"{name} takes {argument.name}, which is not a numeric parameter in its arg_constraints; "
                f"pass Custom a subclass whose constructor takes only such parameters"
            )
    if not constraints or not _list_parameter_names(distribution):
        raise TypeError(f"{name} does not declare its parameters in arg_constraints")


def validate_distribution_class(distribution: DistributionClass) -> None:
    """Raise unless `distribution` is a NumPyro class that has a density of scalar values, and scalar parameters."""
    if inspect.isfunction(distribution):
        raise TypeError(
            f"Custom takes a NumPyro distribution class, but {distribution.__name__} is a function; "
            f"pass the class of its result, such as dist.GeometricProbs for dist.Geometric"
        )
    if dist.Distribution not in getattr(distribution, "__mro__", ()):
        raise TypeError(f"Custom takes a NumPyro distribution class, such as dist.Gumbel; got {distribution!r}")
    name = distribution.__name__
    if issubclass(distribution, dist.Delta):
        raise TypeError(
            f"{name} is a point mass, which has no density to fit; for counts that all equal v, "
            f"use Custom(dist.DiscreteUniform, low=v, high=v)"
        )
    if issubclass(distribution, dist.Unit):
        raise TypeError(f"{name} is a factor without values, so it has no density to fit")
    _validate_constructor(distribution)
    constraints = distribution.arg_constraints.values()
    has_vector_parameter = any(_is_static(constraint) and constraint.event_dim for constraint in constraints)
    if has_vector_parameter or not read_support_traits(distribution).is_scalar:
        raise TypeError(f"Custom fits scalar distributions, but {name} has vector values or parameters")


def explain_inestimable(distribution: DistributionClass, name: str) -> str | None:
    """Return why the likelihood is not smooth in the parameter `name`, or None if it is."""
    constraint = distribution.arg_constraints[name]
    if name in read_support_traits(distribution).bounding_names:
        return f"{name} bounds the support of {distribution.__name__}"
    if not _is_static(constraint):
        return f"the range of {name} depends on other parameters of {distribution.__name__}"
    return f"{name} is a discrete parameter of {distribution.__name__}" if constraint.is_discrete else None


def _get_bounds(constraint: "dist.constraints.Constraint") -> tuple[float, float]:
    if constraint is dist.constraints.boolean:
        return 0, 1
    return float(getattr(constraint, "lower_bound", -math.inf)), float(getattr(constraint, "upper_bound", math.inf))


def _contains(constraint: "dist.constraints.Constraint", value: float) -> bool:
    with jax.ensure_compile_time_eval():
        return bool(constraint(np.float64(value)))


def _convert_constraint(constraint: "dist.constraints.Constraint", is_bounding: bool) -> Constraint:
    if not _is_static(constraint) or constraint.is_discrete:
        return REAL  # such a parameter has a fixed value, so its coordinates are not used
    bounds = _get_bounds(constraint)
    if is_bounding and bounds == RATE.bounds and _contains(constraint, 0):
        return RATE
    if bounds in _CONSTRAINTS_BY_BOUNDS:
        return _CONSTRAINTS_BY_BOUNDS[bounds]
    transform = dist.biject_to(constraint)
    return Constraint(f"between {bounds[0]} and {bounds[1]}", constraint, transform.inv, transform, bounds)


@functools.cache
def read_parameters(distribution: DistributionClass) -> dict[str, Parameter]:
    """Declare the constrained arguments of the constructor. Any positive one but a bound may narrow a density."""
    traits = read_support_traits(distribution)
    parameters = {}
    for name in _list_parameter_names(distribution):
        is_bounding = name in traits.bounding_names
        constraint = _convert_constraint(distribution.arg_constraints[name], is_bounding)
        if name == "loc" and distribution.support is dist.constraints.circular:
            constraint = ANGLE
        parameters[name] = Parameter(
            constraint, scale=constraint is POSITIVE and not (traits.is_discrete or is_bounding)
        )
    return parameters


@functools.cache
def read_support(distribution: DistributionClass) -> Support | None:
    """Return the support. If it depends on the parameters, return an interval that always contains it, or None."""
    traits = read_support_traits(distribution)
    if traits.is_dependent:
        bound = read_parameters(distribution)[traits.lower_bound_name] if traits.lower_bound_name else None
        return POSITIVE_REALS if bound and bound.domain in (POSITIVE, RATE) and not traits.is_discrete else None
    bounds = _get_bounds(distribution.support)
    is_open = any(not _contains(distribution.support, bound) for bound in bounds if math.isfinite(bound))
    return Support(*bounds, is_open=is_open, is_discrete=traits.is_discrete)
