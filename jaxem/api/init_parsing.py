"""Parsing the `init` argument of a fit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxem.data.schema import Schema
from jaxem.families.domains import SIMPLEX
from jaxem.families.settings import is_fixed, parse_values
from jaxem.latent.base import NamedValues
from jaxem.model.assignments import (
    FamilyAssignment,
    format_site_name,
    get_by_path,
    list_family_assignments,
    nest_by_path,
)
from jaxem.model.mixture import Mixture
from jaxem.model.params import ComponentParams, NamedParams
from jaxem.numerics.arrays import AnyArray
from jaxem.results.base import ResultBase

type InitLike = ResultBase | Mapping[Any, object] | Sequence[Mapping[Any, object]]


def _split_init(init: InitLike) -> NamedParams:
    """Separate the weights and membership from the components' parameters, without validating any."""
    if isinstance(init, ResultBase):
        return init.named_params
    if isinstance(init, list | tuple):
        return NamedParams(None, list(init))
    if not isinstance(init, Mapping):
        raise TypeError(f"init must be a dict like result.params, or an earlier result; got {type(init).__name__}")
    params: dict[Hashable, Any] = dict(init)
    is_column_name = isinstance(params.get("weights"), Mapping)
    weights = None if is_column_name else params.pop("weights", None)
    membership = params.pop("membership", None)
    return NamedParams(weights, params["params"] if params.keys() == {"params"} else params, membership)


def _parse_weights(weights: object, k: int, is_batch: bool) -> AnyArray:
    if weights is None:
        return np.full(k, 1 / k)
    values = parse_values(weights, "init's weights", SIMPLEX)
    if values.shape[-1:] != (k,) or values.ndim > 1 + is_batch:
        raise ValueError(f"init's weights have shape {values.shape}, but k is {k}")
    return values


def _parse_membership(membership: NamedValues | None, model: Mixture) -> NamedValues | None:
    if membership is None or not model.weights.has_membership:
        return None
    parameters = model.weights.parameters
    if absent := [name for name in parameters if name not in membership]:
        raise ValueError(f"init's membership lacks {absent[0]!r}")
    return {
        name: parse_values(membership[name], f"init's {name}", parameter.domain)
        for name, parameter in parameters.items()
    }


def _parse_family_values(params: ComponentParams, assignment: FamilyAssignment) -> NamedValues:
    """Return the values that `params` gives for the family's parameters that are not fixed."""
    family = assignment.factor
    path = assignment.path
    try:
        values = get_by_path(params, path)
    except (KeyError, IndexError, TypeError, ValueError):
        if all(map(is_fixed, family.settings.values())):
            return {}
        location = format_site_name(path, "").rstrip(".") or "the family"
        raise ValueError(f"init must be shaped like result.params, but has no dict for {location}") from None
    if unknown := [name for name in values if name not in family.parameters]:
        site = format_site_name(path, str(unknown[0]))
        raise ValueError(f"init has {site!r}, but the parameters are {list(family.parameters)}")
    return {
        name: parse_values(value, f"init's {format_site_name(path, name)}", family.parameters[name].domain)
        for name, value in values.items()
        if not is_fixed(family.settings[name])
    }


def parse_init(init: InitLike | None, model: Mixture, schema: Schema, is_batch: bool = False) -> NamedParams | None:
    """Validate `init`. It may omit parameters, and its weights default to equal."""
    if init is None:
        return None
    weights, params, membership = _split_init(init)
    assignments = list_family_assignments(model, schema.y)
    by_path = {assignment.path: _parse_family_values(params, assignment) for assignment in assignments}
    free_names = [
        name for family in model.families for name, setting in family.settings.items() if not is_fixed(setting)
    ]
    if free_names and not any(by_path.values()):
        raise ValueError(f"init must set at least one component parameter of {list(dict.fromkeys(free_names))}")
    return NamedParams(
        _parse_weights(weights, model.k, is_batch), nest_by_path(model, by_path), _parse_membership(membership, model)
    )


def reuse_schema(schema: Schema, init: InitLike | None) -> Schema:
    """Keep the order of columns and levels of an earlier result, on which the meaning of its parameters depends."""
    if not isinstance(init, ResultBase):
        return schema
    return Schema(
        *(old if set(old.names) == set(new.names) else new for new, old in zip(schema, init.schema, strict=True))
    )
