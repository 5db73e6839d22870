"""Conversions of `NamedParams`: to and from blocks, and to and from flat names.

The flat names are also the sites of the NumPyro model: `weights`, `loc`, `age.loc`, `0.rate`, `membership.intercept`.
"""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from jax import Array

from jaxem.families.parameters import Params
from jaxem.families.settings import is_fixed
from jaxem.model.assignments import Path, get_by_path, nest_by_path
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams, ByBlock, ComponentParams, NamedParams
from jaxem.model.slices import ParameterSlice
from jaxem.numerics.arrays import AnyArray

type Sites = dict[str, AnyArray]


def _nest_family_values(
    layout: ParameterLayout, get_value: Callable[[ParameterBlock, ParameterSlice], AnyArray]
) -> ComponentParams:
    by_path: dict[Path, dict[str, AnyArray]] = {}
    for block, part in layout.list_family_slices():
        by_path.setdefault(part.assignment.path, {})[part.name] = get_value(block, part)
    return nest_by_path(layout.model, by_path)


def to_named_params(layout: ParameterLayout, params: BlockParams, mean_weights: AnyArray | None = None) -> NamedParams:
    """Convert from blocks. `mean_weights` is reported where the mixing weights are not themselves parameters."""
    components = _nest_family_values(layout, lambda block, part: part.extract_value(params[block.index][part.name]))
    latent_values = layout.latent_model.to_named_values(params.latent)
    if layout.latent_model.has_membership:
        return NamedParams(mean_weights, components, latent_values)
    return NamedParams(latent_values["weights"], components)


def get_omitted_value(part: ParameterSlice) -> AnyArray:
    """Return the value of a parameter that complete `NamedParams` omit, which must be fixed."""
    setting = part.setting
    if not is_fixed(setting):
        raise ValueError(f"the parameters lack {part.site!r}")
    return setting


def from_named_params(
    layout: ParameterLayout, named: NamedParams, compute_defaults: Callable[[ParameterBlock], Params] | None = None
) -> BlockParams:
    """Convert to blocks. A free parameter that `named` omits comes from `compute_defaults`."""
    latent_values = layout.latent_model.from_named_values(
        named.weights, named.membership, len(layout.latent_block.terms)
    )

    def get_values(block: ParameterBlock, part: ParameterSlice) -> Array:
        values = latent_values if block is layout.latent_block else get_by_path(named.params, part.assignment.path)
        if part.name in values:
            return part.broadcast_value(values[part.name])
        if compute_defaults is not None and not is_fixed(part.setting):
            return compute_defaults(block)[part.name][part.index]
        return part.broadcast_value(get_omitted_value(part))

    return ByBlock.collect(
        {name: block.concatenate_slices(name, functools.partial(get_values, block)) for name in block.parameters}
        for block in layout.blocks
    )


def flatten_params(layout: ParameterLayout, named: NamedParams) -> Sites:
    """Return the values by flat name. They may have leading axes."""
    sites = {} if named.weights is None else {"weights": named.weights}
    if named.membership is not None:
        sites |= {part.site: named.membership[part.name] for part in layout.latent_block.list_slices()}
    for _, part in layout.list_family_slices():
        sites[part.site] = get_by_path(named.params, part.assignment.path)[part.name]
    return sites


def unflatten_params(layout: ParameterLayout, sites: Mapping[str, AnyArray]) -> NamedParams:
    """Invert `flatten_params`."""
    membership = None
    if layout.latent_model.has_membership:
        membership = {part.name: sites[part.site] for part in layout.latent_block.list_slices()}
    return NamedParams(sites.get("weights"), _nest_family_values(layout, lambda _, part: sites[part.site]), membership)


def nest_params(layout: ParameterLayout, sites: Mapping[str, AnyArray]) -> dict[Hashable, Any]:
    """Return a dict like `result.params`, with "weights" and any "membership". A family list is keyed 0, 1, ..."""
    named = unflatten_params(layout, sites)
    latent_values: dict[Hashable, Any] = {"weights": named.weights}
    if named.membership:
        latent_values["membership"] = named.membership
    components: dict[Hashable, Any] = dict(enumerate(named.params)) if isinstance(named.params, list) else named.params
    if conflicts := latent_values.keys() & components.keys():
        raise ValueError(f"the column name {conflicts.pop()!r} is reserved for the mixing weights; rename the column")
    return latent_values | components
