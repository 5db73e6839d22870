"""Wald confidence intervals that stay within each parameter's range."""

__lazy_modules__ = ["scipy"]

import math

import numpy as np
from scipy import special

from jaxem.families.domains import SIMPLEX, Constraint
from jaxem.model.layout import ParameterLayout
from jaxem.model.named_params import Sites
from jaxem.numerics.arrays import AnyArray, get_namespace


def validate_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")


def _compute_interval(value: AnyArray, half_width: AnyArray, bounds: tuple[float, float]) -> AnyArray:
    """Return g^-1(g(value) -+ half_width g'(value)), where g is the identity, a log or a logit, as `bounds` require."""
    xp = get_namespace(value, half_width)
    lower, upper = bounds
    value = value[..., None]
    offset = half_width[..., None] * np.array([-1, 1], half_width.dtype)
    with np.errstate(all="ignore"):
        if math.isfinite(lower) and math.isfinite(upper):
            log_odds_offset = offset * (upper - lower) / ((value - lower) * (upper - value))
            interval = upper - (upper - lower) / (1 + (value - lower) / (upper - value) * xp.exp(log_odds_offset))
        elif math.isfinite(bound := lower if math.isfinite(lower) else upper):
            interval = bound + (value - bound) * xp.exp(offset / (value - bound))
        else:
            interval = value + offset
    result: AnyArray = xp.where(offset == 0, value, interval)
    return result


def _compute_site_interval(value: AnyArray, half_width: AnyArray, constraint: Constraint) -> AnyArray:
    interval = _compute_interval(value, half_width, constraint.bounds)
    if constraint.diagonal_bounds:
        is_diagonal = np.eye(value.shape[-1], dtype=bool)[..., None]
        diagonal_interval = _compute_interval(value, half_width, constraint.diagonal_bounds)
        interval = get_namespace(interval).where(is_diagonal, diagonal_interval, interval)
    return interval


def compute_intervals(layout: ParameterLayout, estimates: Sites, errors: Sites, level: float) -> Sites:
    """Return the lower and upper bounds on a new last axis."""
    validate_level(level)
    quantile = float(special.ndtri(0.5 + level / 2))
    constraints = {"weights": SIMPLEX} | {part.site: part.parameter.domain for _, part in layout.list_slices()}
    return {
        site: _compute_site_interval(estimates[site], quantile * error, constraints[site])
        for site, error in errors.items()
    }
