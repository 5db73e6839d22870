"""Fitting one model to each of many datasets."""

import functools
import reprlib
import warnings
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxem.api.init_parsing import InitLike, parse_init, reuse_schema
from jaxem.api.options import FitOptions, parse_options
from jaxem.data.container import Data, get_working_dtype
from jaxem.data.datasets import DatasetsLike, GroupedData, KeysLike, read_datasets
from jaxem.data.deduplication import deduplicate_groups
from jaxem.data.encoding import EncodedData, encode_data
from jaxem.data.fields import FIELDS
from jaxem.data.groups import GroupIndex
from jaxem.data.keys import GroupKeys
from jaxem.data.schema import Schema
from jaxem.em.finalization import FitRecord
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.execution.group_search import fit_groups
from jaxem.execution.progress import track_progress
from jaxem.model.anonymization import (
    anonymize_model,
    anonymize_params,
    anonymize_schema,
    restore_names,
    validate_named_shapes,
)
from jaxem.model.coverage import (
    compute_coverage,
    describe_mixed_measures,
    list_estimated_columns,
    validate_observed_columns,
)
from jaxem.model.mixture import Mixture, validate_model
from jaxem.model.params import NamedParams
from jaxem.model.schema_inference import infer_schema
from jaxem.model.validation import compute_covariate_moments, describe_first_violation, validate_covariates
from jaxem.numerics.arrays import DType, is_traced
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import broadcast_tree, replace
from jaxem.numerics.random import Seed
from jaxem.results.base import ResultBase, format_group_names
from jaxem.results.result import Result, build_result
from jaxem.status import FitWarning, Status


def fit_many(
    model: Mixture,
    data: DatasetsLike,
    *,
    by: KeysLike | None = None,
    init: InitLike | None = None,
    n_starts: int | None = None,
    seed: Seed = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    accelerate: bool = True,
    history: bool = False,
    schedule: str = "auto",
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Result:
    """Fit one model to each of many datasets, on every core.

    A dataset that cannot be fitted gets its status and affects no other. One warning summarizes those datasets.

    Parameters
    ----------
    model : Mixture
        The model to fit.
    data : Data, array-like, or list of them
        One table with `by`; a list of datasets; or stacked arrays of shape (datasets, n) or (datasets, n, d).
    by : array-like of shape (n,) or str, optional
        Each row's group key (several columns give tuples), or the name of the key column of a frame.
    init : dict or Result, optional
        One start for all groups, or an earlier batched result with a start for each.
    n_starts, seed, tol, max_iter, accelerate, history, schedule
        As for `fit`.
    mesh : jax.sharding.Mesh, optional
        The devices over which to shard the groups.
    progress : bool, default True
        Whether to show a progress bar during long work.

    Returns
    -------
    Result
        With a leading axis of groups on every attribute, in the order of `result.groups`.

    Examples
    --------
    >>> import jaxem
    >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), [1, 3, 8, 10], by=["a", "a", "b", "b"])
    >>> fits.groups.tolist(), fits.params["rate"].round(3).tolist()
    (['a', 'b'], [[2.0], [9.0]])
    """
    options = FitOptions(n_starts, seed, tol, max_iter, accelerate, history, schedule)
    if is_traced(model, data, by, init, options):
        raise ValueError(
            "fit_many cannot be called under jit or vmap; use jax.vmap(fit) on datasets padded with weight 0"
        )
    with track_progress(progress):
        datasets = read_datasets(data, by)
        result, request = fit_datasets(model, datasets, options, init, mesh, progress)
    note = _describe_unobserved_columns(result, request.rows, request.groups)
    warn_of_failures(result, request.first_violation, tol, note)
    return result


def _parse_inits(
    init: InitLike | None, model: Mixture, schema: Schema, keys: GroupKeys
) -> tuple[NamedParams | None, NamedParams | None]:
    """Return the start that all groups share, and the starts of the groups. At most one of them is given."""
    if not isinstance(init, ResultBase) or not init.batch_shape:
        return parse_init(init, model, schema), None
    if init.keys is not None:
        init = init[init.keys.get_indices(keys)]
    elif init.batch_shape != keys.values.shape:
        raise ValueError(f"init is a batch of shape {init.batch_shape}, but there are {len(keys.values)} groups")
    return None, parse_init(init, model, schema, is_batch=True)


def _validate_table(data: Data) -> None:
    """Raise on what invalidates the whole table, and not only one group."""
    if not len(data.y):
        raise ValueError("y has no rows")
    if data.subject is not None:
        for is_missing, reason in FIELDS["subject"].find_violations(np.asarray(data.subject), np):
            if is_missing.any():
                raise ValueError(f"subject at row {np.argmax(is_missing)} is missing (NaN): {reason}")


def _encode_table(
    model: Mixture, schema: Schema, datasets: GroupedData, dtype: DType
) -> tuple[EncodedData, GroupIndex, str | None]:
    """Encode the distinct rows, and describe the first invalid one. Its group gets the status `INVALID_DATA`."""
    data = datasets.data
    distinct, groups = deduplicate_groups(data, datasets.groups) if model.discrete else datasets[:2]
    rows = encode_data(distinct, schema, dtype)
    find_violation = functools.partial(describe_first_violation, model, schema, row_mask=np.ones((), bool))
    first_violation = find_violation(rows, distinct)
    if not first_violation:
        validate_covariates(model, schema, compute_covariate_moments(model, rows))
        coverage = compute_coverage(model, schema, rows)
        if coverage.is_observed.any():
            validate_observed_columns(model, schema, coverage)
        first_violation = describe_mixed_measures(schema, coverage)
    elif distinct is not data:  # name the row as the user numbers it
        first_violation = find_violation(encode_data(data, schema, dtype), data)
    has_weights = data.sample_weight is not None or data.survey_weight is not None
    is_every_group_observed = rows.is_fully_observed and not has_weights and bool(groups.sizes.all())
    is_validated = not first_violation and is_every_group_observed and data.subject is None
    return replace(rows, is_validated=is_validated), groups, first_violation


class GroupedFitRequest(NamedTuple):
    """The parsed arguments of a fit of many datasets. `config` has the anonymous schema."""

    schema: Schema
    config: SolverConfig
    options: SolverOptions
    rows: EncodedData  # with the repeated rows of each group merged
    groups: GroupIndex  # of `rows`
    first_violation: str | None  # a message on the first invalid row


def build_grouped_request(
    model: Mixture, datasets: GroupedData, options: FitOptions, init: InitLike | None
) -> GroupedFitRequest:
    validate_model(model)
    _validate_table(datasets.data)
    schema = reuse_schema(infer_schema(model, datasets.data), init)
    dtype = get_working_dtype(datasets.data)
    config, solver_options = parse_options(options, model, schema, dtype, has_init=init is not None)
    config = config._replace(schema=anonymize_schema(schema))
    return GroupedFitRequest(
        schema, config, solver_options, *_encode_table(cast_tree(model, dtype), schema, datasets, dtype)
    )


def build_grouped_result(model: Mixture, schema: Schema, record: FitRecord, keys: GroupKeys) -> Result:
    return replace(build_result(broadcast_tree(model, record.status.shape), schema, record), keys=keys)


def fit_datasets(
    model: Mixture,
    datasets: GroupedData,
    options: FitOptions,
    init: InitLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> tuple[Result, GroupedFitRequest]:
    request = build_grouped_request(model, datasets, options, init)
    schema, config, solver_options, rows, groups, _ = request
    model = cast_tree(model, rows.dtype)
    inits = cast_tree(_parse_inits(init, model, schema, datasets.keys), rows.dtype)
    validate_named_shapes(model, schema, inits[0] or inits[1], batch_rank=0 if inits[1] is None else 1)
    shared_init, group_inits = (None if named is None else anonymize_params(named, model, schema) for named in inits)
    anonymous_model, _ = anonymize_model(model, schema)
    record = fit_groups(config, anonymous_model, solver_options, rows, groups, shared_init, group_inits, mesh, progress)
    return build_grouped_result(model, schema, restore_names(record, model, schema), datasets.keys), request


def _describe_unobserved_columns(result: Result, rows: EncodedData, groups: GroupIndex) -> str:
    """Name the fitted groups that have no value in some column, or return an empty string."""
    is_suspect = ~result.identified & (result.status != Status.INVALID_DATA)
    if len(result.columns) == 1 or not is_suspect.any():
        return ""
    columns = list_estimated_columns(result.layout.model, result.schema)
    is_observed = np.broadcast_to(rows.get_observed_mask(), rows.y.shape)[columns]
    indices = np.flatnonzero(is_suspect)
    is_unobserved = ~groups.select_groups(indices).reduce_any(is_observed)
    if not is_unobserved.any():
        return ""
    indices = indices[is_unobserved.any(0)]
    names = [result.columns[column] for column in np.compress(is_unobserved.any(1), columns)]
    return (
        f"{len(indices):,} groups ({format_group_names(result, indices)}) have no observed value in one of the columns "
        f"{reprlib.repr(names)}; their estimates for it are arbitrary, and result.identified is false"
    )


def _describe_failures(result: Result, first_violation: str | None, is_max_iter_expected: bool) -> str:
    assert result.keys is not None
    lines = []
    for status in Status:
        indices = np.flatnonzero(result.status == status)
        if not len(indices) or status == Status.CONVERGED or (status == Status.MAX_ITER and is_max_iter_expected):
            continue
        cause = first_violation if status == Status.INVALID_DATA and first_violation else status.advice
        lines.append(f"{len(indices):,} {status.name} ({format_group_names(result, indices)}): {cause}")
    noun = "columns" if result.keys.are_columns else "groups"
    heading = f"{(~result.converged).sum():,} of {len(result.converged):,} {noun} did not converge; see result.status"
    return "\n".join([heading, *lines]) if lines else ""


def warn_of_failures(result: Result, first_violation: str | None, tol: float | None, note: str = "") -> None:
    """Summarize the groups that did not converge in one warning, which points to the caller's caller."""
    messages = (_describe_failures(result, first_violation, is_max_iter_expected=tol == 0), note)
    if any(messages):
        warnings.warn("\n".join(filter(None, messages)), FitWarning, stacklevel=3)
