"""The latent sites of the NumPyro model: one for each unfixed parameter, under the user's prior or a weak default."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions as dist

from jaxem.families.parameters import Params
from jaxem.families.settings import Prior, convert_to_prior
from jaxem.families.view import DataScaling
from jaxem.model.block import ParameterBlock, build_prior
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams, ByBlock
from jaxem.model.slices import ParameterSlice
from jaxem.numerics.arrays import HostArray


class _Site(NamedTuple):
    name: str
    indices: HostArray  # of its values in the block's flattened array


class _Primitives(NamedTuple):
    sample: Callable[[str, dist.Distribution], Array]
    deterministic: Callable[[str, Array], Array]


_NUMPYRO_PRIMITIVES = _Primitives(numpyro.sample, numpyro.deterministic)


def _list_sites(layout: ParameterLayout, block: ParameterBlock, part: ParameterSlice) -> Iterator[_Site]:
    """Yield usually one site, shaped as users see the parameter but without the component axis if it is shared."""
    constraint = part.parameter.domain
    shape = block.shapes[part.name]
    indices = part.extract_value(np.arange(math.prod(shape)).reshape(shape))
    is_free = part.extract_value(block.get_free_mask(part.name))
    if not is_free.any() or (constraint.sums_to_one and indices.shape[-1] == 1):
        return
    if part.axes[:1] == ("component",) and block.shared_masks[part.name][part.index].all():
        indices = indices[0]
        is_free = is_free[0]
    if (is_free | ~constraint.get_distinct_mask(shape)).all():
        yield _Site(part.site, indices)
    elif constraint.sums_to_one:  # columns with different numbers of levels
        encoding = layout.schema.y
        for index, column in enumerate(part.assignment.columns):
            if (level_count := len(encoding.levels[column] or ())) > 1:
                yield _Site(f"{part.site}.{encoding.names[column]}", indices[..., index, :level_count])
    else:
        yield _Site(f"{part.site}.free", indices[is_free])


def _build_default_prior(
    block: ParameterBlock, name: str, site: _Site, scaling: DataScaling, sampled: Params
) -> dist.Distribution:
    """Select the site's elements from the default prior, which the family states for the whole block."""
    constraint = block.parameters[name].domain
    dtype = scaling.mean.dtype
    if constraint.sums_to_one:
        return dist.Dirichlet(jnp.ones(site.indices.shape[-1], dtype))
    distribution = block.factor.weak_prior(name, scaling, sampled)
    if constraint.event_ndim:
        return distribution
    transforms = distribution.transforms if type(distribution) is dist.TransformedDistribution else None
    prior = convert_to_prior(distribution.base_dist if transforms else distribution, name)
    selected = jax.tree.map(
        lambda values: jnp.broadcast_to(jnp.asarray(values, dtype), block.shapes[name]).ravel()[site.indices], prior
    ).build_distribution()
    return dist.TransformedDistribution(selected, transforms) if transforms else selected


def _sample_site(site: _Site, prior: dist.Distribution, flat_values: Array, primitives: _Primitives) -> Array:
    batch_shape = site.indices.shape[: site.indices.ndim - prior.event_dim]
    values = jnp.asarray(primitives.sample(site.name, prior.expand(batch_shape).to_event()), flat_values.dtype)
    # A shared value may be substituted as a result holds it, once for each component.
    values = values[(0,) * (values.ndim - site.indices.ndim)]
    return values.ravel() if site.indices.size == flat_values.size else flat_values.at[site.indices].set(values)


def _record_slices(parts: list[ParameterSlice], values: Array, primitives: _Primitives) -> Array:
    """Declare a deterministic site for each slice, and return `values` with any substitutions for those sites."""
    for part in parts:
        recorded = primitives.deterministic(part.site, part.extract_value(values))
        values = values.at[part.index].set(part.broadcast_value(recorded))
    return values


def _sample_parameter(
    layout: ParameterLayout,
    block: ParameterBlock,
    name: str,
    scaling: DataScaling,
    sampled: Params,
    primitives: _Primitives,
) -> Array:
    if block.constraints[name].has_chart:
        return _sample_chart(block, name, scaling, primitives)
    shape = block.shapes[name]
    # An element that no site fills is fixed, a copy, or the only level of its column.
    flat_values = jnp.asarray(np.broadcast_to(np.arange(shape[-1]) == 0, shape).astype(scaling.mean.dtype)).ravel()
    derived_slices = []
    for part in block.slices[name]:
        sites = list(_list_sites(layout, block, part))
        for site in sites:
            has_prior = isinstance(part.setting, Prior)
            prior = build_prior(part) if has_prior else _build_default_prior(block, name, site, scaling, sampled)
            flat_values = _sample_site(site, prior, flat_values, primitives)
        if [site.name for site in sites] != [part.site] and (sites or block.shared_masks[name][part.index].any()):
            derived_slices.append(part)
    values = block.apply_fixed_values(name, block.broadcast_shared(name, flat_values.reshape(shape)))
    return _record_slices(derived_slices, values, primitives)


def _format_chart_site(block: ParameterBlock, name: str, group: str) -> str:
    """Name a group of a chart's coordinates. In a list of families, the first one names those of the whole block."""
    return f"{block.slices[name][0].site}.{group}"


def _sample_chart(block: ParameterBlock, name: str, scaling: DataScaling, primitives: _Primitives) -> Array:
    """Sample a parameter whose components are constrained jointly."""
    chart = block.constraints[name].build_global_chart(block.shapes[name], scaling)
    coordinates = {}
    for group, shape in chart.shapes.items():
        prior = chart.build_default_prior(group).expand(shape).to_event()
        values = primitives.sample(_format_chart_site(block, name, group), prior)
        coordinates[group] = jnp.asarray(values, scaling.mean.dtype)
    return _record_slices(block.slices[name], chart.to_values(coordinates), primitives)


def sample_parameters(
    layout: ParameterLayout, scalings: ByBlock[DataScaling], primitives: _Primitives = _NUMPYRO_PRIMITIVES
) -> BlockParams:
    """Declare the latent sites, and return the parameters that their values give."""
    params: BlockParams = ByBlock.collect({} for _ in layout.blocks)
    for block, scaling, sampled in zip(layout.blocks, scalings, params, strict=True):
        for name in block.parameters:
            sampled[name] = _sample_parameter(layout, block, name, scaling, sampled, primitives)
    return params


def get_site_values(layout: ParameterLayout, scalings: ByBlock[DataScaling], params: BlockParams) -> dict[str, Array]:
    """Return the values of the latent sites that give `params`."""
    site_values = {
        site.name: params[block.index][part.name].ravel()[site.indices]
        for block, part in layout.list_slices()
        if not part.parameter.domain.has_chart
        for site in _list_sites(layout, block, part)
    }
    for block, name in layout.iterate_free_parameters():
        if block.constraints[name].has_chart:
            chart = block.constraints[name].build_global_chart(block.shapes[name], scalings[block.index])
            for group, values in chart.to_coordinates(params[block.index][name]).items():
                site_values[_format_chart_site(block, name, group)] = values
    return site_values


def collect_priors(layout: ParameterLayout, scalings: ByBlock[DataScaling], params: BlockParams) -> dict[str, Prior]:
    """Return each site's prior, given the other parameters. A transformed prior is described before its transform."""
    site_values = get_site_values(layout, scalings, params)
    priors = {}

    def record_prior(name: str, distribution: dist.Distribution) -> Array:
        while type(distribution) in (dist.Independent, dist.ExpandedDistribution, dist.TransformedDistribution):
            distribution = distribution.base_dist
        priors[name] = convert_to_prior(distribution, name)
        return site_values[name]

    sample_parameters(layout, scalings, _Primitives(record_prior, lambda name, values: values))
    return priors
