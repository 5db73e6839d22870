"""NumPyro's NUTS (Hoffman and Gelman 2014), started at a fit and preconditioned by the curvature there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from jaxem import tuning
from jaxem.bayesian.priors import get_site_values, sample_parameters
from jaxem.model.params import BlockParams
from jaxem.model.posterior import Density
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_log_likelihood
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.linalg import compute_hessian, matmul


class SamplerSettings(NamedTuple):
    """They are traced, so that a retry compiles nothing."""

    thinning: AnyArray
    target_acceptance: AnyArray


class Chain(NamedTuple):
    points: Array  # (draws, size)
    divergence_counts: Array  # (draws,): of the transitions that led to each draw


class UnconstrainedPosterior:
    """The posterior of the parameters as a density on one unconstrained vector, which is `origin` at `params`."""

    def __init__(self, problem: Problem, params: BlockParams) -> None:
        self._problem = problem
        site_values = get_site_values(problem.layout, problem.scalings, params)
        unconstrained = unconstrain_fn(self._sample_priors, (), {}, site_values)
        self.origin, self._unravel = ravel_pytree(unconstrained)

    def _sample_priors(self) -> BlockParams:
        return sample_parameters(self._problem.layout, self._problem.scalings)

    def _run_model(self) -> None:
        numpyro.factor("y", compute_log_likelihood(self._problem, self._sample_priors(), Density.REFERENCE))

    def compute_potential(self, point: Array) -> Array:
        """Return minus the log-density, up to a constant."""
        potential: Array = potential_energy(self._run_model, (), {}, self._unravel(point))
        return potential

    def to_params(self, point: Array) -> BlockParams:
        site_values = constrain_fn(self._sample_priors, (), {}, self._unravel(point))
        params: BlockParams = numpyro.handlers.substitute(self._sample_priors, site_values)()
        return params


def compute_preconditioner(posterior: UnconstrainedPosterior) -> Array:
    """Return R with R R' = H^-1, for the Hessian H of the potential at the origin, with its eigenvalues floored."""
    hessian = jnp.nan_to_num(compute_hessian(posterior.compute_potential, posterior.origin)[1])
    equilibration = lax.rsqrt(jnp.maximum(jnp.abs(jnp.diagonal(hessian)), tuning.MIN_PRECONDITIONER_DIAGONAL))
    eigenvalues, eigenvectors = jnp.linalg.eigh(hessian * equilibration[:, None] * equilibration)
    floored = jnp.maximum(eigenvalues, tuning.MIN_PRECONDITIONER_EIGENVALUE)
    eigenvalues = jnp.where(eigenvalues > 0, floored, tuning.SADDLE_EIGENVALUE_OFFSET - eigenvalues)
    preconditioner: Array = equilibration[:, None] * eigenvectors * lax.rsqrt(eigenvalues)
    return preconditioner


def run_chain(
    posterior: UnconstrainedPosterior, preconditioner: Array, key: Array, draw_count: int, settings: SamplerSettings
) -> Chain:
    """Sample z from the posterior at origin + R z, and return the points in the original coordinates."""
    warmup = tuning.WARMUP_TRANSITIONS
    init_kernel, sample_kernel = hmc(
        jax.jit(lambda z: posterior.compute_potential(posterior.origin + matmul(preconditioner, z)))
    )
    initial_state = init_kernel(
        jnp.zeros_like(posterior.origin),
        warmup,
        tuning.INITIAL_STEP_SIZE,
        target_accept_prob=settings.target_acceptance,
        max_tree_depth=tuning.MAX_TREE_DEPTH,
        rng_key=key,
    )

    def run_transition(index: Array, carry: tuple[HMCState, Chain]) -> tuple[HMCState, Chain]:
        state, chain = carry
        state = sample_kernel(state)
        draw = jnp.maximum(index - warmup, 0) // settings.thinning
        has_diverged = (state.diverging & (index >= warmup)).astype(np.int32)
        return state, Chain(chain.points.at[draw].set(state.z), chain.divergence_counts.at[draw].add(has_diverged))

    empty = Chain(
        jnp.zeros((draw_count, len(posterior.origin)), posterior.origin.dtype), jnp.zeros(draw_count, np.int32)
    )
    _, chain = lax.fori_loop(0, warmup + draw_count * settings.thinning, run_transition, (initial_state, empty))
    return Chain(posterior.origin + matmul(chain.points, preconditioner.T), chain.divergence_counts)
