"""Sampling new rows from a mixture."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.families.parameters import Params
from jaxem.families.view import BlockData
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import BlockParams
from jaxem.model.posterior import compute_prior_assignment
from jaxem.model.problem import Problem
from jaxem.numerics.control import run_scan


def _sample_labels(key: Array, problem: Problem, params: BlockParams) -> Array:
    """Sample each unit's component by inverting its cumulative distribution."""
    cumulative = jnp.cumsum(compute_prior_assignment(problem.layout, problem.data, params).responsibilities, 0)
    uniform = jax.random.uniform(key, (problem.padded_row_count,), problem.dtype)
    return problem.units.broadcast_to_rows((uniform * cumulative[-1] >= cumulative[:-1]).sum(0, dtype=np.int32))


def _sample_block(key: Array, block: FamilyBlock, params: Params, view: BlockData, labels: Array, y: Array) -> Array:
    """Overwrite the rows of `y` that belong to the block's components, one component at a time."""

    def sample_component(y: Array, component: tuple[Array, Params]) -> Array:
        label, values = component
        values = {name: value[None] for name, value in values.items()}
        sampled = block.family.sample_rows(jax.random.fold_in(key, label), values, view)
        return jnp.where(labels == label, sampled.astype(y.dtype), y)

    return run_scan(sample_component, y, (jnp.asarray(block.components, np.int32), params))


def sample_rows(key: Array, problem: Problem, params: BlockParams) -> tuple[Array, Array]:
    """Sample (d, n) values and (n,) components, given the covariates, subjects and known labels of the problem."""
    layout = problem.layout
    keys = jax.random.split(key, len(tuple(layout.blocks)))
    labels = _sample_labels(keys[layout.latent_block.index], problem, params)
    y = jnp.zeros((len(problem.schema.y.names), problem.padded_row_count), problem.dtype)
    for block, values, view in problem.iterate_families(params):
        columns = np.array(block.columns)
        y = y.at[columns].set(_sample_block(keys[block.index], block, values, view, labels, y[columns]))
    return y, labels
