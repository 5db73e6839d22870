"""Deterministic annealing of a start (Ueda and Nakano 1998), for regressions on counts.

A large count allows only a predictor within a few percent of it, so EM never moves its row to another component. With
an added variance on the scale of the link, which then shrinks, the rows can move.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.embedding import RandomStream
from jaxem.families.regression import Regression
from jaxem.families.working_model import WorkingModel
from jaxem.model.posterior import Posterior
from jaxem.model.problem import Problem
from jaxem.numerics.control import run_fori_loop


def find_working_model(problem: Problem) -> WorkingModel | None:
    """Return that of the first regression on counts. Other regressions have a scale, which starts wide."""
    for block, view in problem.iterate_family_data():
        if isinstance(block.family, Regression) and block.family.discrete:
            return block.family.build_working_model(view)
    return None


def draw_temperature(series_index: Array, stream: RandomStream) -> Array:
    """Return the fraction of the full variance from which to anneal, or 0 for no annealing.

    Once full annealing has stopped improving a fit, a lower variance moves single rows and keeps the components.
    """
    is_mild = (series_index > tuning.FULL_ANNEALING_STARTS) & (
        stream.draw_uniform() < tuning.MILD_ANNEALING_PROBABILITY
    )
    temperature = jnp.where(is_mild, tuning.MIN_TEMPERATURE ** stream.draw_uniform(), 1)
    return jnp.where(stream.draw_uniform() < tuning.ANNEALING_PROBABILITY, temperature, 0)


def anneal_responsibilities(
    problem: Problem, model: WorkingModel, responsibilities: Array, temperature: Array
) -> Array:
    units = problem.units
    # Above the variance of the residuals from one regression, all components would coincide.
    residuals = model.compute_residuals(model.fit_linear_terms(units.row_weight[None] / problem.weight_unit))
    residual_variance = (units.row_weight * residuals**2).mean(1).sum() / units.row_weight.sum()
    first_variance = jnp.minimum(tuning.ANNEALING_VARIANCE_RATIO * residual_variance, tuning.MAX_ANNEALING_VARIANCE)

    def take_step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        terms, responsibilities = state
        progress = index.astype(problem.dtype) / tuning.ANNEALING_STEPS
        variance = temperature * first_variance * tuning.ANNEALING_COOLING**progress
        weights = units.broadcast_to_rows(responsibilities) * (units.row_weight / problem.weight_unit)
        terms = model.update_terms(terms, weights, variance, is_first=index == 0)
        log_weights = jnp.log1p(units.mask_to_units(weights).sum(1, keepdims=True))
        log_joint = units.sum_rows(model.compute_log_prob(terms, variance)) + log_weights
        log_joint = problem.layout.mask_spare_components(log_joint, -np.inf)
        return terms, Posterior(units.apply_known_labels(log_joint)).responsibilities

    step_count = jnp.where(temperature > 0, np.int32(tuning.ANNEALING_STEPS), np.int32(0))
    initial = (model.init_terms(problem.layout.k), responsibilities)
    annealed: Array = run_fori_loop(np.int32(0), step_count, take_step, initial)[1]
    return annealed
