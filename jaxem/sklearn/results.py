"""A `Result` for parameters that EM did not produce: assigned values, or the start of a fit."""

from typing import Any

import numpy as np

from jaxem.data.schema import Schema
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.params import NamedParams
from jaxem.numerics.pytree import index_tree, replace
from jaxem.results.result import Result
from jaxem.status import Status

_STATISTICS = ("log_likelihood", "objective", "entropy", "log_certainty", "n_observations")
_COUNTS = ("n_iter", "n_starts", "n_starts_at_best")


def build_unfitted_result(model: Mixture, schema: Schema, named_params: NamedParams) -> Result:
    """Return a result that predicts with `named_params`. Its statistics of the training rows are NaN."""
    assert named_params.weights is not None
    attributes: dict[str, Any] = {
        **named_params._asdict(),
        **dict.fromkeys(_STATISTICS, named_params.weights.dtype.type(np.nan)),
        **dict.fromkeys(_COUNTS, np.int32(0)),
        "n_parameters": np.int32(ParameterLayout(model, schema).n_parameters),
        "identified": np.False_,
        "on_boundary": np.False_,
    }
    return Result(model=model, schema=schema, status=Status.MAX_ITER, history=None, **attributes)


def extract_start(result: Result) -> Result:
    """Return the first entry of `result.history` as a result."""
    start = index_tree(result.history, 0)
    assert start is not None
    named_params = NamedParams(start["weights"], start["params"], start.get("membership"))
    return replace(
        build_unfitted_result(result.model, result.schema, named_params),
        log_likelihood=start["log_likelihood"],
        objective=start["objective"],
        n_observations=result.n_observations,
        n_starts=result.n_starts,
    )
