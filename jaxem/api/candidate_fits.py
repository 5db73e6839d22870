"""Fitting the candidates of `select`, those that differ only in k or in their covariance structure together."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxem import tuning
from jaxem.api.fit import build_request, fit_without_warning
from jaxem.api.fit_many import build_grouped_request, build_grouped_result, fit_datasets
from jaxem.api.options import FitOptions
from jaxem.data.container import Data
from jaxem.data.datasets import GroupedData
from jaxem.data.schema import Schema
from jaxem.data.stream import Stream
from jaxem.execution.candidates import Candidate, group_related_models, pad_candidates
from jaxem.execution.group_search import search_groups
from jaxem.execution.joint_search import search_jointly
from jaxem.execution.loading import load_rows
from jaxem.execution.mesh import get_row_sharding
from jaxem.model.anonymization import validate_prior_shapes
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import DType
from jaxem.results.result import Result, build_result


def _map_related_models[R](
    models: Sequence[Mixture], fit_related: Callable[[list[Mixture]], Iterable[tuple[int, R]]]
) -> list[R]:
    """Apply `fit_related`, which yields indices into its argument with their fits, to each group of related models."""
    fits: dict[int, R] = {}
    for indices in group_related_models(models):
        fits |= {indices[index]: fit for index, fit in fit_related([models[index] for index in indices])}
    return [fits[index] for index in range(len(models))]


def _pad_by_program(
    models: Sequence[Mixture], schema: Schema, dtype: DType, row_count: int
) -> list[tuple[list[int], list[Candidate]]]:
    """Return the indices and the candidates of each search. In many columns, each structure has its own."""
    for model in models:
        validate_prior_shapes(model, schema)
    groups = group_related_models(
        models, merge_structures=len(schema.y.names) <= tuning.MAX_COLUMNS_FOR_MERGED_STRUCTURES
    )
    return [
        (indices, pad_candidates([models[index] for index in indices], schema, dtype, row_count)) for indices in groups
    ]


def _fit_related_models(
    models: Sequence[Mixture],
    source: Data | Stream,
    options: FitOptions,
    compute_parameter_cost: Callable[[float], float],
    progress: bool,
) -> Iterator[tuple[int, Result]]:
    if len(models) == 1 or (isinstance(source, Data) and get_row_sharding(source.y)):
        for index, model in enumerate(models):
            yield index, fit_without_warning(model, source, progress=progress, **options._asdict()).result
        return
    # Known labels are the only values whose validity depends on k, and the smallest k allows the fewest.
    request, _ = build_request(min(models, key=lambda model: model.k), source, None, options)
    schema = request.config.schema
    loaded = load_rows(request.model, schema, request.dtype, source)
    for indices, candidates in _pad_by_program(models, schema, request.dtype, loaded.row_count):
        records = search_jointly(candidates, loaded, request.options, compute_parameter_cost, progress)
        for index, candidate, record in zip(indices, candidates, records, strict=True):
            yield index, build_result(candidate.layout.model, schema, record)


def fit_candidates(
    models: Sequence[Mixture],
    source: Data | Stream,
    options: FitOptions,
    compute_parameter_cost: Callable[[float], float],
    progress: bool,
) -> list[Result]:
    """Return the fit of each model. See `search_jointly` for `compute_parameter_cost`."""
    return _map_related_models(
        models, lambda related: _fit_related_models(related, source, options, compute_parameter_cost, progress)
    )


def _fit_related_models_by_group(
    models: Sequence[Mixture], datasets: GroupedData, options: FitOptions, progress: bool
) -> Iterator[tuple[int, tuple[Result, str | None]]]:
    if len(models) == 1 or datasets.data.labels is not None:  # a label can be invalid for some k and not for others
        for index, model in enumerate(models):
            result, request = fit_datasets(model, datasets, options, progress=progress)
            yield index, (result, request.first_violation)
        return
    schema, config, solver_options, rows, groups, violation = build_grouped_request(models[0], datasets, options, None)
    for indices, candidates in _pad_by_program(models, schema, rows.dtype, tuning.GROUP_WORK_RATIO * rows.row_count):
        records = search_groups(candidates, config, solver_options, rows, groups, progress)
        for index, candidate, record in zip(indices, candidates, records, strict=True):
            yield index, (build_grouped_result(candidate.layout.model, schema, record, datasets.keys), violation)


def fit_candidates_by_group(
    models: Sequence[Mixture], datasets: GroupedData, options: FitOptions, progress: bool
) -> list[tuple[Result, str | None]]:
    """Return the batched fit of each model, with a message on the first invalid row if there is one."""
    return _map_related_models(
        models, lambda related: _fit_related_models_by_group(related, datasets, options, progress)
    )
