"""Sums over rows that describe a fit at given parameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.families.view import sum_observed_responsibilities
from jaxem.model.layout import ParameterLayout
from jaxem.model.named_params import Sites, flatten_params, to_named_params
from jaxem.model.params import BlockParams
from jaxem.model.posterior import Density, compute_posterior
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks


class FitStatistics(NamedTuple):
    """Each adds over blocks, chunks and devices.

    Attributes
    ----------
    entropy
        -sum_ij r_ij log r_ij, of the responsibilities r.
    log_certainty
        sum_i log max_j r_ij.
    mixing_weight_sums
        Shape (k,): the sum over units of P(component | covariates).
    observed_counts
        For each family block, the weight of the observed rows of each component and column.
    unit_count
        The number of units of positive weight.
    """

    log_likelihood: Array
    entropy: Array
    log_certainty: Array
    mixing_weight_sums: Array
    observed_counts: tuple[Array, ...]
    total_weight: Array
    unit_count: Array


def _sum_mixing_weights(layout: ParameterLayout, data: ModelData, params: BlockParams) -> Array:
    log_weights = layout.compute_log_weights(params.latent, data.views.latent)
    return (jnp.exp(log_weights) * data.units.unit_weight).sum(1)


def compute_fit_statistics(problem: Problem, params: BlockParams) -> FitStatistics:
    layout = problem.layout

    def compute_block(data: ModelData) -> FitStatistics:
        posterior = compute_posterior(layout, data, params)
        responsibilities = posterior.responsibilities
        log_responsibilities = posterior.log_joint - posterior.log_density
        weight = data.units.unit_weight
        return FitStatistics(
            log_likelihood=posterior.sum_log_likelihood(weight),
            entropy=-(
                weight * jnp.where(responsibilities > 0, responsibilities * log_responsibilities, 0).sum(0)
            ).sum(),
            log_certainty=jnp.where(weight > 0, weight * log_responsibilities.max(0), 0).sum(),
            mixing_weight_sums=_sum_mixing_weights(layout, data, params),
            observed_counts=tuple(
                sum_observed_responsibilities(view, block.weight_responsibilities(responsibilities, data.units))
                for block, view in zip(layout.family_blocks, data.views.families, strict=True)
            ),
            total_weight=weight.sum(),
            unit_count=(weight > 0).sum(dtype=weight.dtype),
        )

    return sum_over_row_blocks(compute_block, problem)


def compute_log_likelihood(problem: Problem, params: BlockParams, density: Density = Density.EXACT) -> Array:
    def compute_block(data: ModelData) -> Array:
        return compute_posterior(problem.layout, data, params, density).sum_log_likelihood(data.units.unit_weight)

    return sum_over_row_blocks(compute_block, problem)


def compute_objective(problem: Problem, params: BlockParams, density: Density = Density.EXACT) -> Array:
    """Return the log-likelihood plus the user's log-priors."""
    return compute_log_likelihood(problem, params, density) + problem.layout.compute_log_prior(params)


def compute_sites(problem: Problem, params: BlockParams) -> Sites:
    """Return the parameters by flat name. Weights that depend on covariates are averaged over the problem's rows."""
    layout = problem.layout
    mean_weights = None
    if layout.latent_model.has_membership:
        mean_weights = _sum_mixing_weights(layout, problem.data, params) / problem.total_weight
    return flatten_params(layout, to_named_params(layout, params, mean_weights))
