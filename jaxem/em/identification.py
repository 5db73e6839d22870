"""Whether the data determine the parameters of a fit."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock, ParameterLayout
from jaxem.model.params import BlockParams
from jaxem.model.problem import Problem
from jaxem.model.statistics import FitStatistics
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.dtypes import select_by_dtype


def _is_order_condition_applicable(problem: Problem) -> bool:
    """Return whether rows are identically distributed, so that the size of their support limits the parameters."""
    layout = problem.layout
    has_covariates = problem.schema.x.names or problem.schema.membership_x.names
    has_side_information = has_covariates or problem.units.labels is not None or problem.units.has_subjects
    return layout.is_homogeneous and not layout.has_priors and not has_side_information


def needs_perturbation_test(problem: Problem) -> bool:
    """Return whether no theorem decides identification, so that a run from a perturbed optimum must test it."""
    layout = problem.layout
    if layout.k == 1:
        return False
    blocks = layout.family_blocks
    is_identifiable = all(block.family.is_identifiable(len(block.columns)) for block in blocks)
    has_finite_support = any("trials" in block.family.required_fields for block in blocks)
    is_support_unchecked = has_finite_support and not _is_order_condition_applicable(problem)
    return not layout.is_homogeneous or not is_identifiable or is_support_unchecked


def _compare_block_components(block: FamilyBlock, params: Params, view: BlockData) -> Array:
    """Return (components, components): whether two of the block's components have the same parameters."""
    scales = block.compute_coordinate_scales(params, view.scaling)
    is_close = jnp.ones((), bool)
    for name, values in block.reparameterize(params, view.scaling).items():
        coordinates = block.constraints[name].to_coordinates(values).reshape(len(values), values[0].size)
        scale = scales[name].reshape(coordinates.shape) if name in scales else 0
        tolerance = select_by_dtype(coordinates, tuning.DUPLICATE_COMPONENT_DISTANCE) * scale
        is_close &= (jnp.abs(coordinates[:, None] - coordinates) <= tolerance).all(-1)
    return is_close


def _compare_component_families(layout: ParameterLayout) -> HostArray:
    """Return (k, k): whether two components belong to the same blocks."""
    membership = np.array([np.isin(np.arange(layout.k), block.components) for block in layout.family_blocks])
    codes = np.unique(membership, axis=1, return_inverse=True)[1].ravel()
    is_same: HostArray = codes[:, None] == codes
    return is_same


def _has_duplicate_components(problem: Problem, params: BlockParams) -> Array:
    layout = problem.layout
    if layout.k == 1:
        return jnp.zeros((), bool)
    is_duplicate = jnp.asarray(_compare_component_families(layout) & np.tri(layout.k, k=-1, dtype=bool))
    is_duplicate = layout.mask_spare_components(is_duplicate)
    for block, values, view in problem.iterate_families(params):
        is_close = _compare_block_components(block, values, view)
        if not layout.is_homogeneous:
            is_close = jnp.ones_like(is_duplicate).at[np.ix_(block.components, block.components)].set(is_close)
        is_duplicate &= is_close
    return is_duplicate.any()


def has_empty_component(problem: Problem, statistics: FitStatistics) -> Array:
    """Return whether a component with free parameters and no prior has no rows."""
    has_empty = jnp.zeros((), bool)
    for block, counts in zip(problem.layout.family_blocks, statistics.observed_counts, strict=True):
        if block.free_names and not block.prior_slices:
            masks = [block.fixed_masks[name].reshape(len(counts), -1) for name in block.free_names]
            is_free = ~np.concatenate(masks, 1).all(1)
            is_empty = (counts.max(1) * problem.rows_per_weight < tuning.MIN_COMPONENT_ROWS) & is_free
            has_empty |= problem.layout.mask_spare_components(is_empty).any()
    return has_empty


def _has_unobserved_parameter(problem: Problem, statistics: FitStatistics) -> Array:
    """Return whether some component has no observed value in some column."""
    layout = problem.layout
    has_unobserved = jnp.zeros((), bool)
    for (block, view), counts in zip(problem.iterate_family_data(), statistics.observed_counts, strict=True):
        has_missing_values = view.observed_mask is not None and view.out_of_support_mask is None
        if has_missing_values and block.free_names and not block.prior_slices:
            is_pooled = all(block.shared_masks[name].all() for name in block.free_names)
            row_counts = (
                counts.sum(0) if is_pooled else layout.mask_spare_components(counts, np.inf)
            ) * problem.rows_per_weight
            has_unobserved |= (row_counts < tuning.MIN_COMPONENT_ROWS).any()
    return has_unobserved


def is_identified(problem: Problem, params: BlockParams, statistics: FitStatistics) -> Array:
    """Test the necessary conditions. A Newton step or the perturbation test may find a flat direction besides."""
    layout = problem.layout
    identified = ~has_empty_component(problem, statistics) & ~_has_unobserved_parameter(problem, statistics)
    if problem.units.labels is None:
        identified &= ~_has_duplicate_components(problem, params)
    if _is_order_condition_applicable(problem):  # a support of m points determines at most m - 1 parameters
        log_size = sum(block.family.compute_log_support_size(view) for block, view in problem.iterate_family_data())
        identified &= log_size > jnp.log(problem.active_parameter_count + 0.5)
    if not layout.has_priors:
        identified &= problem.totals.row_count > problem.active_k - 0.5
    return identified
