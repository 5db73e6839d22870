"""Running a function of a fit and its rows: for one fit or a batch, directly or under a trace."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxem import tuning
from jaxem.data.columns import ColumnBlock
from jaxem.data.container import Data, convert_to_data, flatten_batch_axes, get_working_dtype
from jaxem.data.datasets import DatasetsLike, KeysLike
from jaxem.data.encoding import EncodedData, encode_data
from jaxem.data.groups import GroupIndex
from jaxem.data.padding import compute_chunk_row_count, get_bucket_size, pad_rows
from jaxem.data.schema import Schema
from jaxem.execution.compilation import choose_optimization, compile_program, run_eagerly
from jaxem.execution.context import select_device_context
from jaxem.execution.groups import GroupTask, map_groups
from jaxem.execution.progress import track_progress
from jaxem.execution.threads import map_in_threads
from jaxem.model.anonymization import anonymize_model, anonymize_params, anonymize_schema, restore_names
from jaxem.model.mixture import Mixture
from jaxem.model.named_params import from_named_params
from jaxem.model.params import BlockParams, NamedParams
from jaxem.model.problem import Problem, build_problem
from jaxem.model.validation import validate_fields
from jaxem.numerics.arrays import AnyArray, DType, HostArray, is_traced
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import concatenate_trees, index_tree, replace
from jaxem.numerics.sharding import call_under_mesh, get_explicit_spec
from jaxem.results.base import ResultBase
from jaxem.results.columns import map_elements, match_all_columns, match_columns
from jaxem.results.matching import (
    encode_matched_data,
    encode_single_dataset,
    flatten_batch,
    is_stacked,
    match_groups,
)

type RowOutput = AnyArray | list[HostArray]  # a list, if the data of a batch were a list


class FittedModel(NamedTuple):
    """The part of a result that a compiled function needs. It is anonymous, and binds to the anonymous schema."""

    model: Mixture
    named_params: NamedParams

    def bind(self, schema: Schema, rows: EncodedData) -> tuple[Problem, BlockParams]:
        problem = build_problem(self.model, schema, rows)
        return problem, from_named_params(problem.layout, self.named_params)


def get_fitted_model(result: ResultBase, dtype: DType, is_traced: bool = False) -> FittedModel:
    model, _ = anonymize_model(result.model, result.schema)
    named_params = anonymize_params(result.named_params, result.model, result.schema)
    return cast_tree(FittedModel(model, named_params), dtype, is_traced)


class RowDependence(enum.Enum):
    ROWWISE = enum.auto()  # each row's output depends on that row alone, so rows may be taken in chunks
    SUMMED = enum.auto()  # there is no output by row, so repeated rows may be merged
    JOINT = enum.auto()


type OperationFunction[A, G] = Callable[[Schema, FittedModel, A, EncodedData], tuple[G, tuple[AnyArray, ...]]]


class ResultOperation[A, G](NamedTuple):
    """A computation on one fit.

    Attributes
    ----------
    function
        Takes the anonymous schema and fit, the fit's own argument and the rows. It returns a pytree for the fit, whose
        dicts by flat name then get the user's names, and a tuple of arrays with rows on the last axis.
    preprocess
        Changes the data first. For a batch it gets one table of all rows.
    postprocess
        Changes the outputs by row, which then have rows on their first axis after the batch axes.
    is_label
        Whether the output by row is a component's index, which for most elements of a sparse matrix is 0.
    """

    function: OperationFunction[A, G]
    row_dependence: RowDependence
    preprocess: Callable[[ResultBase, Data], Data] = lambda result, data: data
    postprocess: Callable[[ResultBase, tuple[AnyArray, ...]], tuple[AnyArray, ...]] = lambda result, outputs: outputs
    is_label: bool = False


def _call_function[A, G](
    static_args: tuple[OperationFunction[A, G], Schema], _: None, arguments: tuple[FittedModel, A], rows: EncodedData
) -> tuple[G, tuple[AnyArray, ...]]:
    function, schema = static_args
    return function(schema, *arguments, rows)


_call_nested = jax.jit(_call_function, static_argnums=0)


def build_group_task[A, G](
    function: OperationFunction[A, G], schema: Schema, fitted: FittedModel, argument: A, relative_cost: int = 1
) -> GroupTask[G, tuple[AnyArray, ...]]:
    """Return the task that applies `function` to each fit. `fitted` and `argument` have a leading axis of fits."""
    return GroupTask(_call_function, (function, schema), None, (fitted, argument), relative_cost)


def _run_traced[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, data: Data
) -> tuple[G, tuple[AnyArray, ...]]:
    batch_shape = result.batch_shape
    dtype = get_working_dtype(data, is_traced=True)
    table = flatten_batch_axes(data, batch_shape, not is_stacked(result, data)) if batch_shape else data
    table = operation.preprocess(result, table)
    validate_fields(result.model, table)

    def restore_batch_axes(values: AnyArray) -> AnyArray:
        by_dataset = values.reshape(*values.shape[:-1], *batch_shape, -1)
        return jnp.moveaxis(by_dataset, 0, -2) if values.ndim == 2 else by_dataset

    rows = encode_data(table, result.schema, dtype, jnp).map_fields(restore_batch_axes)
    static_args = (operation.function, anonymize_schema(result.schema))
    function: Callable[..., Any] = functools.partial(_call_nested, static_args, None)
    for _ in batch_shape:
        function = jax.vmap(function)
    fit_outputs, row_outputs = function((get_fitted_model(result, dtype, is_traced=True), argument), rows)
    return fit_outputs, tuple(jnp.moveaxis(values, -1, len(batch_shape)) for values in row_outputs)


def _run_under_mesh[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, data: Data
) -> tuple[G | None, tuple[AnyArray, ...]]:
    """Give the outputs the sharding of the batch and of the rows."""
    batch_rank = len(result.batch_shape)
    batch_spec = get_explicit_spec(result.log_likelihood, batch_rank)
    has_batch_axes = not batch_rank or is_stacked(result, data)
    row_spec = get_explicit_spec(data.y, batch_rank + 1) if has_batch_axes else PartitionSpec()
    specs = (batch_spec, row_spec if any(row_spec) else batch_spec)
    return call_under_mesh(functools.partial(_run_traced, operation), result, argument, data, out_specs=specs)


def _run_in_chunks(
    function: Callable[[EncodedData], tuple[AnyArray, ...]], rows: EncodedData, chunk_size: int
) -> list[HostArray]:
    starts = range(0, rows.row_count, chunk_size)

    def run_chunk(start: int) -> tuple[AnyArray, ...]:
        return function(pad_rows(rows.select_rows(slice(start, start + chunk_size)), chunk_size))

    outputs: list[HostArray] = []
    for start, chunk_outputs in zip(starts, map_in_threads(run_chunk, starts), strict=True):
        outputs = outputs or [np.empty((*values.shape[:-1], rows.row_count), values.dtype) for values in chunk_outputs]
        for target, values in zip(outputs, chunk_outputs, strict=True):
            target[..., start : start + chunk_size] = values[..., : rows.row_count - start]
    return outputs


def _run_single[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, data: Data
) -> tuple[G | None, tuple[AnyArray, ...]]:
    dtype = get_working_dtype(data)
    data = operation.preprocess(result, data)
    fitted = get_fitted_model(result, dtype)
    is_summed = operation.row_dependence is RowDependence.SUMMED
    rows = encode_single_dataset(result, data, dtype, deduplicate=is_summed)
    if not is_summed and (data.sample_weight is not None or data.survey_weight is not None):
        rows = replace(rows, is_validated=False)  # rows of weight 0 get outputs too, and have not been checked
    static_args = (operation.function, anonymize_schema(result.schema))
    optimization = choose_optimization(get_bucket_size(rows.row_count), result.k * len(rows.y) ** 2, dtype)
    function: Callable[[EncodedData], tuple[G, tuple[AnyArray, ...]]] = functools.partial(
        run_eagerly,
        compile_program(_call_function, 1, optimization=optimization),
        static_args,
        None,
        (fitted, argument),
    )
    elements_per_row = result.k * len(rows.y)
    chunk_size = compute_chunk_row_count(
        tuning.PREDICTION_CHUNK_ELEMENTS, elements_per_row, tuning.MIN_PREDICTION_CHUNK_ROWS
    )
    if operation.row_dependence is RowDependence.ROWWISE and data.subject is None and rows.row_count > chunk_size:
        with track_progress(True):
            chunked = _run_in_chunks(lambda chunk: function(chunk)[1], rows, chunk_size)
        return None, tuple(np.moveaxis(values, -1, 0) for values in chunked)
    fit_outputs, row_outputs = function(pad_rows(rows, get_bucket_size(rows.row_count)))
    return fit_outputs, tuple(np.moveaxis(np.asarray(values)[..., : rows.row_count], -1, 0) for values in row_outputs)


def _run_batch[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, data: Data, groups: GroupIndex
) -> tuple[G, tuple[AnyArray, ...]]:
    batch_shape = result.batch_shape
    data = operation.preprocess(result, data)
    rows = encode_matched_data(result, data, groups, get_working_dtype(data))
    fitted, argument = flatten_batch((get_fitted_model(result, rows.dtype), argument), batch_shape)
    task = build_group_task(operation.function, anonymize_schema(result.schema), fitted, argument)
    fit_outputs, row_outputs = map_groups(task, rows, groups)
    return jax.tree.map(lambda leaf: leaf.reshape(*batch_shape, *leaf.shape[1:]), fit_outputs), row_outputs


def _run_by_column[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, source: object
) -> tuple[G | None, tuple[RowOutput, ...]]:
    """Match the fits of `fit_columns` with the columns of a matrix."""
    assert result.keys is not None

    def run_block(indices: HostArray, block: ColumnBlock) -> tuple[G, tuple[AnyArray, ...]]:
        selected = indices[block.columns]
        data, groups, _ = block.datasets
        return _run_batch(operation, result[selected], index_tree(argument, selected), data, groups)

    if operation.row_dependence is RowDependence.SUMMED:
        blocks = match_all_columns(result.keys, source).iterate_blocks()
        fit_outputs = concatenate_trees([run_block(np.arange(len(result.keys.values)), block)[0] for block in blocks])
        return restore_names(fit_outputs, result.model, result.schema), ()
    table, indices = match_columns(result.keys, source)
    return None, map_elements(
        lambda block: operation.postprocess(result, run_block(indices, block)[1]), table, result.k, operation.is_label
    )


def run_operation[A, G](
    operation: ResultOperation[A, G], result: ResultBase, argument: A, source: DatasetsLike, by: KeysLike | None
) -> tuple[G | None, tuple[RowOutput, ...]]:
    """Return the outputs for each fit, and those by row. `argument` has the batch's leading axes."""
    is_under_trace = is_traced(result.model, result.named_params, argument, source)
    if by is not None and (is_under_trace or not result.batch_shape):
        raise ValueError("by= needs a grouped result, from fit_many, and cannot be used under jit or vmap")
    if by is None and result.batch_shape and result.keys is not None and result.keys.are_columns:
        if is_under_trace:
            raise ValueError(
                "a result of fit_columns cannot be used under jit or vmap, except by mapping over its fits"
            )
        with track_progress(True):
            return _run_by_column(operation, result, argument, source)
    if is_under_trace or not result.batch_shape:
        data = convert_to_data(source)
        if is_under_trace:
            outputs = _run_under_mesh(operation, result, argument, data)
        else:
            with select_device_context(math.prod(data.y.shape[:1]) * len(result.columns) * result.k):
                outputs = _run_single(operation, result, argument, data)
        return restore_names(outputs[0], result.model, result.schema), operation.postprocess(result, outputs[1])
    matched = match_groups(result, source, by)
    fit_outputs, row_outputs = _run_batch(operation, result, argument, matched.data, matched.groups)
    return restore_names(fit_outputs, result.model, result.schema), tuple(
        matched.arrange_rows(np.asarray(values)) for values in operation.postprocess(result, row_outputs)
    )
