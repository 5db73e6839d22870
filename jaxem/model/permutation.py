"""Permutations of components, and a canonical order for those that the model cannot distinguish."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import FamilyBlock, ParameterLayout
from jaxem.model.params import BlockParams, ByBlock
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray, DType, HostArray
from jaxem.numerics.control import mark_varying
from jaxem.numerics.pytree import replace


def _scatter_to_components(block: FamilyBlock, k: int, values: Array) -> Array:
    """Flatten the values of the block's components to (k, m), with zeros for the other components."""
    values = values.reshape(len(values), values[0].size)
    if len(values) == k:
        return values
    return jnp.zeros((k, values.shape[1]), values.dtype).at[np.array(block.components)].set(values)


def _compute_setting_signatures(block: ParameterBlock, dtype: DType) -> list[Array]:
    """Return arrays that are equal for two components just when their fixed values and priors are equal."""
    signatures = [block.get_fixed_values(name, dtype) for name in block.parameters if block.fixed_masks[name].any()]
    if block.prior_slices:
        # Different priors have different gradients at a generic point.
        gradient = jax.grad(block.compute_log_prior)(mark_varying(block.build_generic_params(dtype)))
        names = [name for name, parameter in block.parameters.items() if block.has_prior(name) and not parameter.tied]
        signatures += [jnp.nan_to_num(gradient[name]) for name in names]
    return signatures


def _compare_structures(layout: ParameterLayout) -> HostArray:
    """Return (k, k): whether two components have the same families and the same types of settings."""
    structures: list[list[object]] = [[] for _ in range(layout.k)]
    for block in layout.family_blocks:
        masks = [*block.fixed_masks.values(), *block.shared_masks.values()]
        for row, component in enumerate(block.components):
            types = [type(part.setting) for part in block.list_slices() if component in part.assignment.components]
            structures[component].append((block.index, *types, *(mask[row].tobytes() for mask in masks)))
    code_by_structure = {structure: code for code, structure in enumerate(map(tuple, structures))}
    codes = np.array([code_by_structure[tuple(structure)] for structure in structures])
    is_equal: HostArray = codes[:, None] == codes
    return is_equal


def get_exchangeability_matrix(problem: Problem) -> AnyArray:
    """Return (k, k): whether swapping two components leaves the model and the known labels unchanged."""
    layout = problem.layout
    identity = np.eye(layout.k, dtype=bool)
    if not layout.latent_model.is_symmetric:
        return identity
    signatures = [
        _scatter_to_components(block, layout.k, signature)
        for block in layout.family_blocks
        for signature in _compute_setting_signatures(block, problem.dtype)
    ]
    signatures += [signature.T for signature in _compute_setting_signatures(layout.latent_block, problem.dtype)]
    if problem.units.labels is not None:
        components = np.arange(layout.k, dtype=problem.dtype)[:, None]
        signatures.append(jnp.where((problem.units.labels == components).any(1, keepdims=True), components, -1))
    if layout.is_padded:
        signatures.append(layout.mask_spare_components(np.ones((layout.k, 1), problem.dtype)))
    is_exchangeable: AnyArray = _compare_structures(layout)
    for signature in signatures:
        is_exchangeable = (signature[:, None] == signature).all(-1) & is_exchangeable
    return is_exchangeable | identity


def _build_reference_row(view: BlockData) -> BlockData:
    """Return one row with the mean covariates, one trial and an exposure of 1."""
    fields = dict.fromkeys(view.fields, jnp.ones((1, 1), view.y.dtype))
    y = jnp.ones_like(view.y[:, :1])
    return replace(view, y=y, fields=fields, x=jnp.zeros_like(view.x[:, :1]), observed_mask=None)


def compute_reference_means(block: FamilyBlock, params: Params, view: BlockData) -> Array:
    """Return the (components, columns) means at the mean covariates, for one trial and an exposure of 1."""
    return block.family.mean(params, _build_reference_row(view)).reshape(len(block.components), -1)


def _compute_sort_keys(problem: Problem, params: BlockParams, component_weight_sums: Array) -> list[Array]:
    """Return the keys in order of priority: the means of the first columns, the dispersion, and decreasing weight."""
    k = problem.layout.k
    means_by_column: dict[int, Array] = {}
    dispersions = []
    for block, values, view in problem.iterate_families(params):
        if block.family.is_categorical:
            continue
        means = _scatter_to_components(block, k, jnp.nan_to_num(compute_reference_means(block, values, view)))
        for index, column in enumerate(block.columns[: tuning.MAX_SORT_COLUMNS]):
            means_by_column[column] = means_by_column.get(column, 0) + means[:, index]
        names = block.family.find_parameters("dispersion")
        dispersions += [_scatter_to_components(block, k, values[name])[:, 0] for name in names]
    first_columns = sorted(means_by_column)[: tuning.MAX_SORT_COLUMNS]
    return [*(means_by_column[column] for column in first_columns), *dispersions[:1], -component_weight_sums]


def compute_canonical_order(problem: Problem, params: BlockParams, component_weight_sums: Array) -> Array:
    """Sort each set of exchangeable components within its own indices; `order[i]` becomes component i.

    Ranks come from k * k comparisons, which compile faster than a sort.
    """
    index = np.arange(problem.layout.k, dtype=np.int32)
    has_lower_index = jnp.asarray(index < index[:, None])
    sorts_before = has_lower_index
    for key in reversed(_compute_sort_keys(problem, params, component_weight_sums)):
        sorts_before = (key < key[:, None]) | (~(key > key[:, None]) & sorts_before)
    is_exchangeable = get_exchangeability_matrix(problem)
    rank = (sorts_before & is_exchangeable).sum(1)
    index_in_set = (has_lower_index & is_exchangeable).sum(1)
    return (((rank == index_in_set[:, None]) & is_exchangeable) * index).sum(1)


def _permute_block(block: FamilyBlock, params: Params, order: Array) -> Params:
    if len(block.components) < len(order):
        row_by_component = np.zeros(len(order), np.int32)
        row_by_component[list(block.components)] = range(len(block.components))
        order = jnp.asarray(row_by_component)[block.select_components(order)]
    return {name: values[order] for name, values in params.items()}


def permute_components(layout: ParameterLayout, params: BlockParams, order: Array) -> BlockParams:
    """Make `order[i]` component i. The permutation may only swap exchangeable components."""
    blocks = zip(layout.family_blocks, params.families, strict=True)
    families = tuple(_permute_block(block, values, order) for block, values in blocks)
    return ByBlock(families, layout.latent_model.permute_components(params.latent, order))
