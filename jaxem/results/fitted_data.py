"""Whether data are those that a fit was made on. A result holds no rows, so their log-likelihood identifies them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem import tuning
from jaxem.data.container import DataLike
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.model.params import BlockParams
from jaxem.model.problem import Problem
from jaxem.model.statistics import compute_log_likelihood
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.results.base import ResultBase
from jaxem.results.operations import FittedModel, ResultOperation, RowDependence, run_operation

DATA_MISMATCH_REASON = "these are not the data that the fit was made on"


class DataSignature(NamedTuple):
    log_likelihood: AnyArray
    n_observations: AnyArray


def get_data_signature(result: ResultBase) -> DataSignature:
    return DataSignature(result.log_likelihood, result.n_observations)


def is_data_mismatch(problem: Problem, params: BlockParams, signature: DataSignature) -> Array:
    has_same_dtype = problem.dtype == signature.log_likelihood.dtype
    rtol = select_by_dtype(problem, tuning.DATA_MISMATCH_RTOL) if has_same_dtype else tuning.ROUNDED_DATA_MISMATCH_RTOL
    difference = jnp.abs(compute_log_likelihood(problem, params) - signature.log_likelihood)
    has_other_size = jnp.abs(problem.total_weight - signature.n_observations) > rtol * problem.total_weight
    return has_other_size | ~(difference <= rtol * (jnp.abs(signature.log_likelihood) + problem.total_weight))


def _compare_data(
    schema: Schema, fitted: FittedModel, signature: DataSignature, rows: EncodedData
) -> tuple[Array, tuple[()]]:
    return is_data_mismatch(*fitted.bind(schema, rows), signature), ()


_COMPARE_DATA = ResultOperation(_compare_data, RowDependence.SUMMED)


def validate_fitted_data(result: ResultBase, data: DataLike, name: str) -> None:
    """Raise unless a single fit, which the caller passed as the argument `name`, was made on `data`."""
    if run_operation(_COMPARE_DATA, result, get_data_signature(result), data, None)[0]:
        raise ValueError(f"{DATA_MISMATCH_REASON}: their log-likelihood differs from {name}.log_likelihood")
