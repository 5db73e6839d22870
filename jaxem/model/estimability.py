"""The parameter values that the rows do not determine, such as the effect of a covariate that is constant in them."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData, sum_observed_responsibilities
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import FamilyBlock
from jaxem.model.named_params import Sites, flatten_params, to_named_params
from jaxem.model.params import BlockParams, ByBlock
from jaxem.model.posterior import Density, compute_posterior
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.linalg import matmul

type _Moments = tuple[Array, Array | None]  # the observed weight, and the Gram matrices of any design


def _compute_moments(view: BlockData, weights: Array) -> _Moments:
    """Sum by component and column: (m, d or 1) weights, and (m, d or 1, 1 + p, 1 + p) products of the design."""
    weight_sums = sum_observed_responsibilities(view, weights)
    if not len(view.x):
        return weight_sums, None
    design = jnp.concatenate([jnp.ones_like(view.x[:1]), view.x / view.scaling.covariate_std[:, None]])
    by_column = weights[:, None] if view.observed_mask is None else weights[:, None] * view.observed_mask
    return weight_sums, matmul(by_column[:, :, None] * design, design.T)


def _mark_unobserved(block: FamilyBlock, name: str, row_counts: Array) -> Array:
    """Mark the elements of a component and column without observed rows; for a shared one, in any component."""
    shape = block.shapes[name]
    axes = ("column",) * block.is_columnwise + block.parameters[name].axes

    def broadcast_mask(is_empty: Array) -> Array:
        mask = is_empty.all(1).reshape(-1, *[1] * len(axes))
        for index in np.flatnonzero(np.equal(axes, "column")) if axes else ():
            mask |= is_empty.reshape(len(is_empty), *[-1 if i == index else 1 for i in range(len(axes))])
        return jnp.broadcast_to(mask, shape)

    pooled = broadcast_mask(row_counts.sum(0, keepdims=True) < tuning.MIN_COMPONENT_ROWS)
    return jnp.where(block.shared_masks[name], pooled, broadcast_mask(row_counts < tuning.MIN_COMPONENT_ROWS))


def _mark_collinear(block: ParameterBlock, view: BlockData, gram: Array) -> Params:
    """Mark the coefficients and intercepts that are not orthogonal to the null space of the design (Searle 1971)."""
    (coefficients,) = block.factor.find_parameters("coefficients")
    (intercept,) = block.factor.find_parameters("location")
    if block.has_prior(coefficients) or block.fixed_masks[coefficients].all():
        return {}
    if block.shared_masks[coefficients].any() or block.shared_masks[intercept].any():
        gram = gram.sum(0, keepdims=True)
    origin = jnp.concatenate([jnp.ones(1, gram.dtype), -view.scaling.covariate_mean / view.scaling.covariate_std])
    origin /= jnp.linalg.norm(origin)
    if block.has_prior(intercept) or block.fixed_masks[intercept].all():  # that acts as a row at x = 0
        gram += gram[..., :1, :1] * origin[:, None] * origin
    eigenvalues, eigenvectors = jnp.linalg.eigh(gram)
    is_null = eigenvalues <= select_by_dtype(gram, tuning.MIN_DESIGN_EIGENVALUE) * eigenvalues[..., -1:]
    null_space = jnp.where(is_null[..., None, :], eigenvectors, 0)
    threshold = select_by_dtype(gram, tuning.MIN_NULL_SPACE_LOADING)
    return {
        coefficients: (null_space[..., 1:, :] ** 2).sum(-1) > threshold,
        intercept: (matmul(origin, null_space) ** 2).sum(-1) > threshold,
    }


def _mark_block(block: ParameterBlock, view: BlockData, moments: _Moments, rows_per_weight: Array) -> Params:
    weight_sums, gram = moments
    collinear = {} if gram is None else _mark_collinear(block, view, gram)
    masks = {}
    for name, shape in block.shapes.items():
        mask = jnp.broadcast_to(collinear.get(name, False), shape)
        if isinstance(block, FamilyBlock):
            mask |= _mark_unobserved(block, name, weight_sums * rows_per_weight)
        masks[name] = mask & ~block.fixed_masks[name] & (not block.has_prior(name))
    return masks


def mark_inestimable_sites(problem: Problem, params: BlockParams) -> Sites:
    """Mark, by flat name, the values that could be anything without changing the likelihood."""
    layout = problem.layout

    def compute_block(data: ModelData) -> list[_Moments]:
        responsibilities = compute_posterior(layout, data, params, Density.UNNORMALIZED).responsibilities
        weights = [block.weight_responsibilities(responsibilities, data.units) for block in layout.family_blocks]
        return list(map(_compute_moments, data.views, [*weights, data.units.unit_weight[None]]))

    blocks = zip(layout.blocks, problem.data.views, sum_over_row_blocks(compute_block, problem), strict=True)
    masks = ByBlock.collect(_mark_block(*block, problem.rows_per_weight) for block in blocks)
    return flatten_params(layout, to_named_params(layout, masks, mean_weights=np.zeros((), bool)))
