"""Fitting one dataset."""

import warnings
from typing import Any, NamedTuple

from jax.sharding import Mesh

from jaxem.api.init_parsing import InitLike, parse_init, reuse_schema
from jaxem.api.options import FitOptions, parse_options
from jaxem.data.container import Data, get_working_dtype
from jaxem.data.stream import SourceLike, Stream, read_source
from jaxem.em.options import SolverOptions
from jaxem.execution.dispatch import FitRequest, Solution, solve_directly, solve_traced
from jaxem.model.anonymization import validate_named_shapes
from jaxem.model.mixture import Mixture, validate_model
from jaxem.model.schema_inference import infer_schema, infer_stream_schema
from jaxem.model.validation import find_degenerate_columns
from jaxem.numerics.arrays import AnyArray, is_traced
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import index_tree
from jaxem.numerics.random import Seed
from jaxem.results.base import get_status
from jaxem.results.collapse import describe_collapse
from jaxem.results.result import Result, build_result
from jaxem.status import COLLAPSE_ADVICE, FitWarning, Status


def fit(
    model: Mixture,
    data: SourceLike,
    *,
    init: InitLike | None = None,
    n_starts: int | AnyArray | None = None,
    seed: Seed = 0,
    tol: float | AnyArray | None = None,
    max_iter: int | AnyArray | None = None,
    accelerate: bool | AnyArray = True,
    history: bool = False,
    schedule: str = "auto",
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Result:
    """Fit a mixture by accelerated EM, with a search over starts.

    Called directly, it computes in float64 (unless `y` is float32), raises on invalid values, warns if EM does not
    converge, and returns NumPy arrays. Under `jit`, `vmap` or `grad` it reports through `result.status` alone.

    Parameters
    ----------
    model : Mixture
        The model to fit.
    data : Data, array-like of shape (n,) or (n, d), or Stream
        The rows. An array may be memory-mapped or sharded by row.
    init : dict or Result, optional
        One start, in place of the search: a dict like `result.params` with an optional "weights", or an earlier result.
        The components keep its order.
    n_starts : int, optional
        The exact number of starts. By default the search ends after a series of starts without an improvement.
    seed : int or JAX key, default 0
        The seed of the starts.
    tol : float, default 1e-8
        The estimated distance to the fixed point, in the per-observation Fisher metric, at which EM stops. With 0 it
        runs for `max_iter` iterations.
    max_iter : int, default 5000, or 1000 with `history`
        The maximum number of iterations of one start.
    accelerate : bool, default True
        Whether to use Anderson acceleration. If false, every step is a plain EM step.
    history : bool, default False
        Whether to keep the iterates of the best start, in `result.history`.
    schedule : {"auto", "sequential", "tiles"}, default "auto"
        How `vmap` batches the fit. "auto" is sequential on a CPU and tiles on other devices.
    mesh : jax.sharding.Mesh, optional
        The devices over which to shard the rows.
    progress : bool, default True
        Whether to show a progress bar during long fits of data that are read in chunks.

    Returns
    -------
    Result
        With `weights` of shape (k,), and `params` whose first axis is the component.

    Examples
    --------
    >>> import jaxem
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), [0, 1, 2, 1, 19, 20, 21, 20])
    >>> result.weights.round(2).tolist(), result.params["rate"].round(2).tolist()
    ([0.5, 0.5], [1.0, 20.0])
    """
    options = FitOptions(n_starts, seed, tol, max_iter, accelerate, history, schedule)
    result, warning_message, _ = fit_without_warning(
        model, data, init, mesh=mesh, progress=progress, **options._asdict()
    )
    if warning_message:
        warnings.warn(warning_message, FitWarning, stacklevel=2)
    return result


def build_request(
    model: Mixture, source: Data | Stream, init: InitLike | None, options: FitOptions
) -> tuple[FitRequest, bool]:
    """Parse the arguments, and find whether the call is under a trace."""
    validate_model(model)
    schema, data = (
        infer_stream_schema(model, source) if isinstance(source, Stream) else (infer_schema(model, source), source)
    )
    schema = reuse_schema(schema, init)
    named_init = parse_init(init, model, schema)
    validate_named_shapes(model, schema, named_init)
    is_under_trace = is_traced(model, data, named_init, options)
    dtype = get_working_dtype(data, is_under_trace)
    config, solver_options = parse_options(options, model, schema, dtype, has_init=init is not None)
    if not len(data.y):
        raise ValueError("y has no rows")
    model, named_init = cast_tree((model, named_init), dtype, is_under_trace)
    return FitRequest(config, model, solver_options, named_init), is_under_trace


class FitOutcome(NamedTuple):
    result: Result
    warning_message: str  # empty if there is nothing to warn of
    has_collapsed: bool  # EM converged, with some component at the floor of its width


def _describe_failure(result: Result, solution: Solution, options: SolverOptions) -> str:
    status = get_status(result)
    if status == Status.CONVERGED or (status == Status.MAX_ITER and options.tol == 0):
        return ""
    if status == Status.MAX_ITER:
        causes = (family.explain_nonconvergence() for family in result.model.families)
        return f"{next(filter(None, causes), status.advice)} (max_iter={options.max_iter}, tol={options.tol:.3g})"
    if status != Status.DEGENERATE:
        return status.advice
    if not (collapse := describe_collapse(result, solution.record.collapse)):
        return "the fit is degenerate: a component is empty; use another init, or none"
    outcome = "converged" if solution.record.collapse.has_converged else "did not converge within max_iter iterations"
    message = f"the fit is degenerate: {collapse}. EM {outcome} otherwise. {COLLAPSE_ADVICE}"
    if solution.rows and (columns := find_degenerate_columns(result.layout, solution.rows)):
        names = [result.columns[column] for column in columns]
        return f"{message}. The columns {names} are constant or collinear in all rows; drop the redundant ones"
    return message


def fit_without_warning(
    model: Mixture,
    data: SourceLike,
    init: InitLike | None = None,
    *,
    mesh: Mesh | None = None,
    progress: bool = True,
    **options: Any,
) -> FitOutcome:
    """Return the fit with the message of its warning. `options` are `FitOptions`."""
    source = read_source(data)
    request, is_under_trace = build_request(model, source, init, FitOptions(**options))
    schema = request.config.schema
    if isinstance(source, Stream) and (is_under_trace or request.config.history_length or mesh is not None):
        raise ValueError("a stream cannot be combined with jit, vmap, grad, history or mesh")
    if is_under_trace and isinstance(source, Data):
        if mesh is not None:
            raise ValueError("mesh cannot be passed under jit or vmap; shard the input arrays instead")
        return FitOutcome(build_result(request.model, schema, solve_traced(request, source)), "", False)
    solution = solve_directly(request, source, mesh, progress)
    record = solution.record
    record = record._replace(history=index_tree(record.history, slice(record.n_iter + 1)))
    result = build_result(request.model, schema, record)
    has_collapsed = result.status == Status.DEGENERATE and record.collapse.row_counts.any()
    has_collapsed &= record.collapse.has_converged
    return FitOutcome(result, _describe_failure(result, solution, request.options), bool(has_collapsed))
