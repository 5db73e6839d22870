"""Fits with their rows, as one flat batch on the host: the input of cross-checks and bootstraps."""

from typing import NamedTuple

import numpy as np

from jaxem.api.options import FitOptions, parse_options
from jaxem.data.container import Data, convert_to_data, get_working_dtype, select_rows
from jaxem.data.datasets import DatasetsLike, KeysLike
from jaxem.data.encoding import EncodedData
from jaxem.data.groups import GroupIndex
from jaxem.data.schema import Schema
from jaxem.em.finalization import FitRecord
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import solve_rows
from jaxem.execution.dispatch import FitRequest, solve_encoded
from jaxem.execution.groups import GroupTask, map_groups
from jaxem.model.anonymization import anonymize_schema, restore_names
from jaxem.model.mixture import Mixture
from jaxem.model.validation import validate_nonempty
from jaxem.numerics.arrays import DType, is_traced
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import index_tree, replace
from jaxem.results.columns import match_all_columns
from jaxem.results.matching import encode_matched_data, encode_single_dataset, flatten_batch, match_groups
from jaxem.results.operations import FittedModel, get_fitted_model
from jaxem.results.result import Result, build_result
from jaxem.results.small_weights import validate_total_weight


class RefitInputs(NamedTuple):
    result: Result  # with one leading axis, also for a single fit
    data: Data
    rows: EncodedData
    groups: GroupIndex
    is_single: bool

    @property
    def fitted(self) -> FittedModel:
        return get_fitted_model(self.result, self.rows.dtype)

    @property
    def anonymous_schema(self) -> Schema:
        return anonymize_schema(self.result.schema)

    def restore_names[T](self, outputs: T) -> T:
        return restore_names(outputs, self.result.model, self.result.schema)

    def get_group_data(self, group: int) -> Data:
        return self.data if self.is_single else select_rows(self.data, self.groups.get_rows(group))


def validate_result(result: object, caller: str) -> None:
    if not isinstance(result, Result):
        raise TypeError(f"{caller} takes a result from fit; got {type(result).__name__}")


def validate_likelihood(data: Data, caller: str) -> None:
    if data.survey_weight is not None:
        raise ValueError(
            f"{caller} needs a likelihood, and survey_weight gives a pseudo-likelihood; use standard_errors"
        )


def prepare_refit(
    caller: str,
    result: Result,
    source: DatasetsLike,
    by: KeysLike | None,
    dtype: DType | None = None,
    *,
    deduplicate: bool = True,
) -> RefitInputs:
    """Validate and encode the data of `result`, in `dtype` or else in their own working dtype."""
    validate_result(result, caller)
    if is_traced(result, source):
        raise ValueError(f"{caller} cannot be called under jit or vmap")
    validate_total_weight(result, caller)
    flattened = flatten_batch(
        replace(result, keys=None, history=None, status=np.asarray(result.status)), result.batch_shape
    )
    if result.batch_shape:
        if by is None and result.keys and result.keys.are_columns:
            data, groups, _ = match_all_columns(result.keys, source).read_all_columns()
        else:
            data, groups, _ = match_groups(result, source, by)
        if not groups.sizes.all():
            index = int(groups.sizes.argmin())
            raise ValueError(
                f"the data have no rows of the group {index if result.groups is None else result.groups[index]!r}"
            )
        rows = encode_matched_data(result, data, groups, dtype or get_working_dtype(data))
        return RefitInputs(flattened, data, rows, groups, is_single=False)
    if by is not None:
        raise ValueError("by= needs a grouped result, from fit_many")
    data = convert_to_data(source)
    rows = encode_single_dataset(result, data, dtype or get_working_dtype(data), deduplicate)
    validate_nonempty(rows)
    return RefitInputs(flattened, data, rows, GroupIndex.from_repeats(rows.row_count, 1), is_single=True)


def _fit_own_model(
    config: SolverConfig, options: SolverOptions, model: Mixture, rows: EncodedData
) -> tuple[FitRecord, None]:
    return solve_rows(config, model, rows, options, None), None


def rerun_multistart(inputs: RefitInputs, options: FitOptions, relative_cost: int) -> Result:
    """Fit the same models to the same rows again."""
    models = inputs.fitted.model
    first_model = index_tree(models, 0)
    config, solver_options = parse_options(options, first_model, inputs.anonymous_schema, inputs.rows.dtype)
    if inputs.is_single:  # `fit` has already compiled this program
        record = flatten_batch(solve_encoded(FitRequest(config, first_model, solver_options, None), inputs.rows), ())
    else:
        task = GroupTask(_fit_own_model, config, solver_options, models, relative_cost)
        record, _ = map_groups(task, inputs.rows, inputs.groups, progress=False)
    named_models = cast_tree(inputs.result.model, inputs.rows.dtype)
    return build_result(named_models, inputs.result.schema, inputs.restore_names(record))
