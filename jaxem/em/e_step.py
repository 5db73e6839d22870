"""The E-step: one pass over the rows that sums everything that the M-step needs."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.newton_update import Derivatives, compute_block_derivatives
from jaxem.families.parameters import Params, Statistics
from jaxem.families.protocols import ExponentialFamilyForm, HasExponentialFamilyForm
from jaxem.families.view import BlockData
from jaxem.latent.units import Units
from jaxem.model.block import ParameterBlock
from jaxem.model.layout import FamilyBlock, ParameterLayout
from jaxem.model.params import BlockParams, ByBlock, Coordinates
from jaxem.model.posterior import Density, combine_log_probs, compute_family_log_prob
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks
from jaxem.numerics.control import run_branch
from jaxem.numerics.linalg import apply_coefficients, sum_weighted_features

type _Forms = Sequence[ExponentialFamilyForm | None]  # one for each family block


class BlockStatistics(NamedTuple):
    statistics: Statistics
    derivatives: Derivatives | None  # of Q, if the block takes a Newton step


class EStepStatistics(NamedTuple):
    """Sums over rows. Each adds over row blocks, chunks and devices."""

    log_likelihood: Array  # up to terms without parameters
    component_weight_sums: Array  # (k,)
    blocks: ByBlock[BlockStatistics]


def _compute_q_derivatives(
    block: ParameterBlock,
    coordinates: Params,
    view: BlockData,
    weights: Array,
    compute_log_prob: Callable[[Params], Array],
) -> Derivatives | None:
    """Differentiate the block's term of Q(params) = sum_ij r_ij log p_j(row i | params)."""
    if not block.newton_names:
        return None
    return compute_block_derivatives(
        block, coordinates, view.scaling, lambda params: (weights * compute_log_prob(params)).sum()
    )


class _FamilyTerm:
    """One family block on one block of rows, evaluated directly or through its exponential-family form."""

    def __init__(
        self,
        layout: ParameterLayout,
        block: FamilyBlock,
        params: Params,
        view: BlockData,
        form: ExponentialFamilyForm | None,
    ) -> None:
        self._block = block
        self._view = view
        self._compute_log_prob = functools.partial(
            compute_family_log_prob, layout, block.family, view=view, density=Density.UNNORMALIZED
        )
        self._sum_statistics: Callable[[Array], Statistics]
        if form is None:
            self.log_prob = self._compute_log_prob(params)
            self._sum_statistics = functools.partial(block.family.statistics, params, view)
        else:
            features = form.compute_features(view)
            self.log_prob = apply_coefficients(form.natural_params, features)
            # The barrier keeps the features as the left operand, which a CPU need not copy.
            self._sum_statistics = lambda weights: form.convert_sums(
                jax.lax.optimization_barrier(sum_weighted_features(features, weights)).T
            )

    def compute_statistics(self, coordinates: Params, responsibilities: Array, units: Units) -> BlockStatistics:
        weights = self._block.weight_responsibilities(responsibilities, units)
        derivatives = _compute_q_derivatives(self._block, coordinates, self._view, weights, self._compute_log_prob)
        return BlockStatistics(self._sum_statistics(weights), derivatives)


def _compute_latent_statistics(
    layout: ParameterLayout, coordinates: Params, params: Params, view: BlockData, weights: Array
) -> BlockStatistics:
    compute_log_weights = functools.partial(layout.compute_log_weights, view=view)
    derivatives = _compute_q_derivatives(layout.latent_block, coordinates, view, weights, compute_log_weights)
    return BlockStatistics(layout.latent_model.statistics(params, view, weights), derivatives)


def _compute_row_block_statistics(
    problem: Problem, coordinates: ByBlock[Params], params: BlockParams, forms: _Forms, data: ModelData
) -> EStepStatistics:
    layout = problem.layout
    units = data.units
    families = zip(layout.family_blocks, params.families, data.views.families, forms, strict=True)
    terms = [_FamilyTerm(layout, *family) for family in families]
    posterior = combine_log_probs(layout, data, params.latent, [term.log_prob for term in terms])
    responsibilities = posterior.responsibilities
    family_statistics = tuple(
        term.compute_statistics(block_coordinates, responsibilities, units)
        for term, block_coordinates in zip(terms, coordinates.families, strict=True)
    )
    unit_weights = layout.latent_block.weight_responsibilities(responsibilities, units)
    latent_statistics = _compute_latent_statistics(
        layout, coordinates.latent, params.latent, data.views.latent, unit_weights
    )
    log_likelihood = (units.unit_weight * posterior.fast_log_density).sum()
    return EStepStatistics(log_likelihood, unit_weights.sum(1), ByBlock(family_statistics, latent_statistics))


def _build_forms(problem: Problem, params: BlockParams) -> _Forms:
    is_worthwhile = problem.padded_row_count >= tuning.MIN_ROWS_FOR_MATMUL_E_STEP and problem.layout.is_homogeneous
    return [
        block.family.build_exponential_family_form(values, view)
        if is_worthwhile and isinstance(block.family, HasExponentialFamilyForm)
        else None
        for block, values, view in problem.iterate_families(params)
    ]


def run_e_step(problem: Problem, coordinates: Coordinates) -> EStepStatistics:
    """Compute r_ij = softmax_j(log weight_j + log p_j(row i)) and sum its statistics (Dempster et al. 1977).

    On large data, families in exponential-family form use two matrix products wherever those are accurate.
    """
    params = problem.from_coordinates(coordinates)
    compute = functools.partial(
        _compute_row_block_statistics, problem, problem.layout.unravel_coordinates(coordinates), params
    )

    def sum_statistics(forms: _Forms) -> EStepStatistics:
        return sum_over_row_blocks(functools.partial(compute, forms), problem)

    forms = _build_forms(problem, params)
    if not any(forms):
        return sum_statistics(forms)
    is_accurate = jnp.stack([form.is_accurate for form in forms if form]).all()
    statistics: EStepStatistics = run_branch(
        is_accurate, lambda: sum_statistics(forms), lambda: sum_statistics([None] * len(forms))
    )
    return statistics
