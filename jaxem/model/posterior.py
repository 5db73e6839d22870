"""The posterior distribution of each unit's component."""

import enum
import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.families.base import Family
from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.model.layout import ParameterLayout
from jaxem.model.params import BlockParams
from jaxem.model.problem import ModelData
from jaxem.numerics.special import compute_vectorized_log, get_log_zero_sentinel, restore_infinity


class Density(enum.Enum):
    """Which of a family's log-densities to use."""

    EXACT = enum.auto()
    UNNORMALIZED = enum.auto()  # may omit terms without parameters; enough for responsibilities
    REFERENCE = enum.auto()  # NumPyro's, which shares no code with EM


class Posterior:
    """Bayes' rule on the (k, n) log joint density, log P(component j) + log p(unit i | component j)."""

    def __init__(self, log_joint: Array) -> None:
        self.log_joint = log_joint

    @functools.cached_property
    def responsibilities(self) -> Array:
        """Shape (k, n): P(component j | unit i)."""
        return jax.nn.softmax(self.log_joint, 0)

    @functools.cached_property
    def log_density(self) -> Array:
        """Shape (n,): log p(unit i), which is the finite sentinel where no component allows the unit."""
        return jax.nn.logsumexp(self.log_joint, 0)

    @property
    def fast_log_density(self) -> Array:
        """`log_density` from the responsibilities, without further exponentials. It is not for differentiation."""
        return self.log_joint.max(0) - compute_vectorized_log(self.responsibilities.max(0))

    @property
    def is_impossible(self) -> Array:
        """Shape (n,): whether no component allows the unit."""
        return jnp.isneginf(restore_infinity(self.log_joint.max(0)))

    def get_unit_log_density(self, unit_weight: Array) -> Array:
        """Return `log_density` with -inf for the sentinel, and with 0 where `unit_weight` is 0."""
        return jnp.where(unit_weight > 0, restore_infinity(self.log_density), 0)

    def sum_log_likelihood(self, unit_weight: Array) -> Array:
        return (unit_weight * self.get_unit_log_density(unit_weight)).sum()


def compute_family_log_prob(
    layout: ParameterLayout, family: Family, params: Params, view: BlockData, density: Density
) -> Array:
    if density is Density.REFERENCE:
        return family.compute_reference_log_prob(params, view)
    # Terms without parameters cancel only between components of the same family.
    if density is Density.UNNORMALIZED and layout.is_homogeneous:
        return family.compute_unnormalized_log_prob(params, view)
    return family.compute_log_prob(params, view)


def _sum_blocks(layout: ParameterLayout, log_probs: Sequence[Array]) -> Array:
    """Sum each component's log-densities over the blocks that contain it, giving (k, n)."""
    if layout.is_homogeneous:
        return functools.reduce(operator.add, log_probs)
    terms: list[list[Array]] = [[] for _ in range(layout.k)]
    for block, log_prob in zip(layout.family_blocks, log_probs, strict=True):
        for row, component in enumerate(block.components):
            terms[component].append(log_prob[row])
    return jnp.stack([functools.reduce(operator.add, component_terms) for component_terms in terms])


def combine_log_probs(
    layout: ParameterLayout, data: ModelData, latent_params: Params, family_log_probs: Sequence[Array]
) -> Posterior:
    """Return the posterior, given the log-densities of the rows under each family block."""
    log_probs = [
        log_prob
        if view.out_of_support_mask is None
        else jnp.where(view.out_of_support_mask, get_log_zero_sentinel(log_prob), log_prob)
        for log_prob, view in zip(family_log_probs, data.views.families, strict=True)
    ]
    log_likelihood = data.units.sum_rows(_sum_blocks(layout, log_probs))
    log_weights = layout.compute_log_weights(latent_params, data.views.latent)
    return Posterior(data.units.apply_known_labels(log_likelihood + log_weights))


def compute_posterior(
    layout: ParameterLayout, data: ModelData, params: BlockParams, density: Density = Density.EXACT
) -> Posterior:
    """Return the posterior of each unit's component."""
    blocks = zip(layout.family_blocks, params.families, data.views.families, strict=True)
    log_probs = [compute_family_log_prob(layout, block.family, values, view, density) for block, values, view in blocks]
    return combine_log_probs(layout, data, params.latent, log_probs)


def compute_prior_assignment(layout: ParameterLayout, data: ModelData, params: BlockParams) -> Posterior:
    """Return the distribution of each unit's component before `y` is observed, with shape (k, n) or (k, 1)."""
    log_weights = layout.compute_log_weights(params.latent, data.views.latent)
    return Posterior(data.units.apply_known_labels(log_weights))
