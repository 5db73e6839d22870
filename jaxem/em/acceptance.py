"""The decision to accept or reject a candidate, which keeps the objective from decreasing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.em.collapse import estimate_collapse_error
from jaxem.em.m_step import EMEvaluation
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import compute_norm
from jaxem.numerics.dtypes import get_epsilon, select_by_dtype
from jaxem.numerics.pytree import tree_where


class Iterate(NamedTuple):
    coordinates: Coordinates
    evaluation: EMEvaluation

    @property
    def residual(self) -> Array:
        """The plain EM step from here."""
        return self.evaluation.next_iterate - self.coordinates

    def measure_step(self, step: Array) -> Array:
        """Return the length of `step` in the per-observation Fisher metric at this iterate."""
        return compute_norm(step * self.evaluation.norm_weights)


class Transition(NamedTuple):
    """What one iteration found. Acceleration and termination both read it.

    Attributes
    ----------
    current
        `candidate` if it was accepted, and otherwise `previous`.
    residual_norm
        Of `current`.
    objective_tolerance
        The rounding error of the objective.
    collapse_error
        Its further error from collapsed covariances, and that of the responsibilities times the total weight.
    changes_collapse
        Whether `candidate` and `previous` have different widths at their floors, and so different EM maps.
    """

    previous: Iterate
    candidate: Iterate
    current: Iterate
    residual_norm: Array
    objective_tolerance: Array
    collapse_error: Array | float
    is_first: Array
    is_extrapolated: Array
    is_finite: Array
    is_accepted: Array
    changes_collapse: Array

    @property
    def is_secant_valid(self) -> Array:
        """Whether `previous` and `candidate` give a secant of the EM map. A rejected candidate does."""
        return self.is_finite & ~self.is_first & ~self.changes_collapse

    @property
    def residual_difference(self) -> Array:
        return self.candidate.residual - self.previous.residual


def estimate_rounding_error(objective: Array, total_weight: Array) -> Array:
    """Estimate the rounding error of an objective that is a sum over units of `total_weight`."""
    ulps = select_by_dtype(objective, tuning.OBJECTIVE_ROUNDING_ULPS)
    return ulps * get_epsilon(objective) * (jnp.abs(objective) + total_weight)


def assess_candidate(
    problem: Problem, previous: Iterate, candidate: Iterate, is_extrapolated: Array, is_first: Array
) -> Transition:
    """Accept a finite candidate unless it lowers the objective, or was extrapolated into a collapse."""
    objective = candidate.evaluation.objective
    changes_collapse = candidate.evaluation.diagnostics.collapse_count != previous.evaluation.diagnostics.collapse_count
    tolerance = estimate_rounding_error(objective, problem.total_weight)
    collapse_error = estimate_collapse_error(problem, candidate.evaluation.diagnostics)
    is_finite = jnp.isfinite(objective) & jnp.isfinite(candidate.residual).all()
    # A closed-form step cannot lower the objective. A Newton step can, unless its effect is below rounding.
    is_monotone_step = ~is_extrapolated
    if not problem.layout.has_closed_form:
        step_norm = previous.measure_step(candidate.coordinates - previous.coordinates)
        is_monotone_step &= problem.total_weight * step_norm**2 < tolerance
    is_not_lower = objective >= previous.evaluation.objective - tolerance - collapse_error
    is_accepted = is_finite & (is_first | is_monotone_step | is_not_lower) & ~(is_extrapolated & changes_collapse)
    current = tree_where(is_accepted, candidate, previous)
    return Transition(
        previous=previous,
        candidate=candidate,
        current=current,
        residual_norm=current.measure_step(current.residual),
        objective_tolerance=tolerance,
        collapse_error=collapse_error,
        is_first=is_first,
        is_extrapolated=is_extrapolated,
        is_finite=is_finite,
        is_accepted=is_accepted,
        changes_collapse=jnp.asarray(changes_collapse),
    )
