"""Parsing the options of a fit."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxem import limits, tuning
from jaxem.data.schema import Schema
from jaxem.em.batching import SCHEDULES
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.families.settings import convert_to_floats
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import AnyArray, DType, is_tracer, validate_integer
from jaxem.numerics.random import Seed, convert_seed

_MAX_COUNT = np.iinfo(np.int32).max - 1  # the solver adds 1 to max_iter
_HISTORY_OVERHEAD_ELEMENTS = 100  # of one entry, besides its coordinates


class FitOptions(NamedTuple):
    """The options as the user passed them. See `fit`."""

    n_starts: int | AnyArray | None = None
    seed: Seed = 0
    tol: float | AnyArray | None = None
    max_iter: int | AnyArray | None = None
    accelerate: bool | AnyArray = True
    history: bool = False
    schedule: str = "auto"


def _parse_count(value: int | AnyArray, name: str) -> AnyArray:
    if is_tracer(value):
        return jnp.asarray(value, np.int32)
    return np.array(min(validate_integer(value, name, 1), _MAX_COUNT), np.int32)


def _parse_tol(value: float | AnyArray | None, dtype: DType) -> AnyArray:
    if value is None:
        return np.array(tuning.DEFAULT_TOL, dtype)
    tol = convert_to_floats(value, "tol")
    if tol.ndim or not (is_tracer(tol) or 0 <= tol < np.inf):
        raise ValueError(f"tol must be one finite number of at least 0; got {tol}")
    return tol.astype(dtype)


def _compute_history_length(max_iter: AnyArray, layout: ParameterLayout) -> int:
    if is_tracer(max_iter):
        raise ValueError("with history=True, max_iter sets the length of an array, so it cannot be traced")
    length = int(max_iter) + 1
    element_count = length * (layout.size + _HISTORY_OVERHEAD_ELEMENTS)
    limits.check_limit(element_count, limits.MAX_HISTORY_ELEMENTS, "values of history", "decrease max_iter")
    return length


def parse_options(
    options: FitOptions, model: Mixture, schema: Schema, dtype: DType, has_init: bool = False
) -> tuple[SolverConfig, SolverOptions]:
    n_starts = options.n_starts
    if options.schedule not in SCHEDULES:
        raise ValueError(f"schedule must be one of {list(SCHEDULES)}; got {options.schedule!r}")
    if has_init and n_starts is not None and (is_tracer(n_starts) or n_starts != 1):
        raise ValueError("init means one start, so it cannot be combined with n_starts")
    default_max_iter = tuning.DEFAULT_MAX_ITER_WITH_HISTORY if options.history else tuning.DEFAULT_MAX_ITER
    max_iter = _parse_count(default_max_iter if options.max_iter is None else options.max_iter, "max_iter")
    history_length = _compute_history_length(max_iter, ParameterLayout(model, schema)) if options.history else 0
    solver_options = SolverOptions(
        tol=_parse_tol(options.tol, dtype),
        max_iter=max_iter,
        accelerate=(jnp if is_tracer(options.accelerate) else np).asarray(options.accelerate, bool),
        n_starts=np.zeros((), np.int32) if n_starts is None else _parse_count(n_starts, "n_starts"),
        seed=convert_seed(options.seed),
    )
    return SolverConfig(schema, history_length, options.schedule), solver_options
