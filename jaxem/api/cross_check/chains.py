"""Sampling the posterior of each fit."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.api.refit import RefitInputs
from jaxem.bayesian.diagnostics import PosteriorSummary, summarize_draws
from jaxem.bayesian.sampler import SamplerSettings, UnconstrainedPosterior, compute_preconditioner, run_chain
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.device import get_device_policy
from jaxem.execution.groups import GroupTask, map_groups
from jaxem.model.alignment import align_labels
from jaxem.model.boundaries import compute_bound_margin, get_bounds, project_to_interior
from jaxem.model.named_params import Sites
from jaxem.model.params import BlockParams
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_sites
from jaxem.numerics.arrays import AnyArray, HostArray
from jaxem.numerics.pytree import index_tree
from jaxem.numerics.random import create_key, split_seed
from jaxem.results.elements import ParameterElement, get_element
from jaxem.results.operations import FittedModel


class PosteriorDraws(NamedTuple):
    """The chains of one fit."""

    sites: Sites  # (chain, draw, ...), aligned to the fit
    divergence_counts: HostArray  # (chain, draw)
    divergent_fraction: float
    summary: PosteriorSummary


def _move_to_interior(problem: Problem, params: BlockParams) -> BlockParams:
    """Move a fit off any boundary by about the width of the posterior, 1 / (2 sqrt(n + 4)) coordinate scales."""
    margin = 0.5 * lax.rsqrt(problem.total_weight + 4) * problem.compute_coordinate_scales(params)
    lower, upper = get_bounds(problem.layout, problem.dtype)
    bound_margin = compute_bound_margin(lower, upper, margin)
    coordinates = project_to_interior(problem.layout, problem.to_coordinates(params), margin)
    return problem.from_coordinates(jnp.clip(coordinates, lower + bound_margin, upper - bound_margin))


def _sample_chain(
    schema: Schema, draw_count: int, settings: SamplerSettings, fitted: FittedModel, seed: AnyArray, rows: EncodedData
) -> tuple[Sites, Array]:
    problem, params = fitted.bind(schema, rows)
    posterior = UnconstrainedPosterior(problem, _move_to_interior(problem, params))
    chain = run_chain(posterior, compute_preconditioner(posterior), create_key(seed), draw_count, settings)
    sites = lax.map(
        lambda point: compute_sites(problem, align_labels(problem, params, posterior.to_params(point))), chain.points
    )
    return sites, chain.divergence_counts


def _run_chain_task(
    static_args: tuple[Schema, int],
    settings: SamplerSettings,
    arguments: tuple[FittedModel, AnyArray],
    rows: EncodedData,
) -> tuple[tuple[Sites, Array], None]:
    sample = functools.partial(_sample_chain, *static_args, settings)
    if get_device_policy().is_cpu:  # under a plain vmap, every chain would wait for the deepest tree
        return jax.custom_batching.sequential_vmap(sample)(*arguments, rows), None
    return sample(*arguments, rows), None


class PosteriorSampler(NamedTuple):
    inputs: RefitInputs
    elements: list[ParameterElement]
    chain_count: int
    draw_count: int
    seed: AnyArray
    progress: bool

    def sample_fits(self, fit_indices: list[int], thinning: int, target_acceptance: float) -> list[PosteriorDraws]:
        inputs = self.inputs
        policy = get_device_policy()
        fit_by_chain = np.repeat(fit_indices, self.chain_count)
        seeds = np.tile(split_seed(self.seed, self.chain_count), (len(fit_indices), 1))
        task = GroupTask(
            _run_chain_task,
            (inputs.anonymous_schema, self.draw_count),
            SamplerSettings(np.array(thinning), np.array(target_acceptance)),
            (index_tree(inputs.fitted, fit_by_chain), seeds),
            relative_cost=policy.batch_elements
            if policy.is_cpu
            else tuning.ACCELERATOR_CHAIN_COST,  # one chain a thread
        )
        groups = inputs.groups.select_groups(fit_by_chain)
        outputs, _ = map_groups(task, inputs.rows, groups, progress=self.progress, progress_unit="chain")
        outputs = inputs.restore_names(outputs)
        chain_slices = (
            slice(start, start + self.chain_count) for start in range(0, len(fit_by_chain), self.chain_count)
        )
        return [self._summarize_chains(*index_tree(outputs, chains), thinning) for chains in chain_slices]

    def _summarize_chains(self, sites: Sites, divergence_counts: AnyArray, thinning: int) -> PosteriorDraws:
        summary = summarize_draws(np.stack([get_element(sites, element) for element in self.elements], -1))
        return PosteriorDraws(sites, np.asarray(divergence_counts), float(divergence_counts.mean()) / thinning, summary)
