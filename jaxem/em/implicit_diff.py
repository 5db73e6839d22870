"""Derivatives of a fit by the implicit function theorem (Blondel et al. 2022).

The gradient g of the objective stays 0 as the inputs move, so the coordinates move by (-H)^-1 dg. The objective
itself does not change with that move (the envelope theorem), so its derivative needs no Hessian.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.em.finalization import DifferentiableOutputs, FitRecord, compute_outputs
from jaxem.em.information import build_local_coordinates, build_local_objective, solve_observed_information
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import solve_rows
from jaxem.model.mixture import Mixture
from jaxem.model.named_params import from_named_params
from jaxem.model.params import NamedParams
from jaxem.model.problem import Problem, build_problem
from jaxem.model.statistics import compute_fit_statistics
from jaxem.numerics.arrays import AnyArray, HostArray
from jaxem.numerics.pytree import tree_where
from jaxem.status import Status

type _Inputs = tuple[Mixture, EncodedData]
type _Arguments = tuple[Mixture, EncodedData, SolverOptions, NamedParams | None]

_NONCANCELLING_PERIOD = 1009  # a prime, so that the weights align with no axis of an array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve_differentiably(
    config: SolverConfig, model: Mixture, rows: EncodedData, options: SolverOptions, init: NamedParams | None
) -> FitRecord:
    """`solve_rows`, with derivatives in the model's settings and the rows. They are NaN at an irregular fit."""
    return solve_rows(config, model, rows, options, init)


def _compute_output_tangents(
    schema: Schema, inputs: _Inputs, input_tangents: _Inputs, optimum: NamedParams
) -> DifferentiableOutputs:
    problem = build_problem(inputs[0], schema, inputs[1])
    local = build_local_coordinates(problem, from_named_params(problem.layout, optimum))

    def compute_gradient(model: Mixture, rows: EncodedData) -> Array:
        objective = build_local_objective(build_problem(model, schema, rows, problem.scalings), local)
        gradient: Array = jax.grad(objective)(local.zero_offset)
        return gradient

    def evaluate_outputs(model: Mixture, rows: EncodedData, offset: Array) -> DifferentiableOutputs:
        perturbed = build_problem(model, schema, rows, problem.scalings)
        params = perturbed.from_coordinates(local.apply_offset(offset))
        return compute_outputs(perturbed, params, compute_fit_statistics(perturbed, params))

    _, gradient_tangent = jax.jvp(compute_gradient, inputs, input_tangents)
    offset_tangent = solve_observed_information(problem, local, gradient_tangent)
    tangents: DifferentiableOutputs = jax.jvp(
        evaluate_outputs, (*inputs, local.zero_offset), (*input_tangents, offset_tangent)
    )[1]
    direct: DifferentiableOutputs = jax.jvp(
        functools.partial(evaluate_outputs, offset=local.zero_offset), inputs, input_tangents
    )[1]
    stationary = ["objective", "n_observations"] + ["log_likelihood"] * (not problem.layout.has_priors)
    return tangents._replace(**{name: getattr(direct, name) for name in stationary})


def _is_stationary(problem: Problem, optimum: NamedParams) -> Array:
    """Test the premise of the derivatives, that g is 0, which a regularized M-step meets only approximately."""
    local = build_local_coordinates(problem, from_named_params(problem.layout, optimum))
    gradient: Array = jax.grad(build_local_objective(problem, local))(local.zero_offset)
    return jnp.abs(gradient).max(initial=0) <= tuning.MAX_REGULARIZED_GRADIENT * problem.total_weight


def _is_float(leaf: Array) -> bool:
    return leaf.dtype.kind == "f"


def _map_nonzero_to_nan(value: Array) -> Array:
    """Map all but 0 to NaN, posing as a linear map. A masked fit then adds 0, and not NaN, to a shared gradient."""
    mapped: Array = lax.custom_linear_solve(
        lambda value: value, value, lambda _, value: jnp.where(value == 0, value, jnp.nan), symmetric=True
    )
    return mapped


def _get_noncancelling_weights(leaf: Array) -> HostArray:
    """Return irregular positive weights, under which tangents that are not all 0 do not sum to 0."""
    weights: HostArray = np.sqrt(2 + np.arange(leaf.size) % _NONCANCELLING_PERIOD)
    return weights.reshape(leaf.shape).astype(leaf.dtype)


def _build_undefined_tangents(record: FitRecord, input_tangents: _Inputs) -> FitRecord:
    sums = [
        (leaf * _get_noncancelling_weights(leaf)).sum() for leaf in jax.tree.leaves(input_tangents) if _is_float(leaf)
    ]
    undefined = _map_nonzero_to_nan(functools.reduce(jnp.add, sums))

    def build_tangent(leaf: Array) -> AnyArray:
        return (
            undefined * _get_noncancelling_weights(leaf)
            if _is_float(leaf)
            else jax.custom_derivatives.zero_from_primal(leaf)
        )

    tangents: FitRecord = jax.tree.map(build_tangent, record)
    return tangents


@solve_differentiably.defjvp
def _differentiate_solution(
    config: SolverConfig, primals: _Arguments, tangents: _Arguments
) -> tuple[FitRecord, FitRecord]:
    record = solve_differentiably(config, *primals)
    is_regular = (record.status == Status.CONVERGED) & record.identified
    if any(family.is_regularized for family in primals[0].families):
        is_regular &= _is_stationary(build_problem(primals[0], config.schema, primals[1]), record.outputs.named_params)
    input_tangents = (tangents[0], tangents[1])
    # Selecting on both sides keeps the NaN of an irregular fit out of forward and reverse mode alike.
    masked = jax.tree.map(lambda leaf: jnp.where(is_regular, leaf, 0) if _is_float(leaf) else leaf, input_tangents)
    regular = _compute_output_tangents(config.schema, (primals[0], primals[1]), masked, record.outputs.named_params)
    undefined = _build_undefined_tangents(record, input_tangents)
    return record, undefined._replace(outputs=tree_where(is_regular, regular, undefined.outputs))
