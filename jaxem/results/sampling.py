"""The operation that samples new rows."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.data.container import Data
from jaxem.data.encoding import EncodedData
from jaxem.data.frames import Levels, TableLike
from jaxem.data.schema import Schema
from jaxem.model.simulation import sample_rows
from jaxem.numerics.arrays import AnyArray, get_namespace, is_tracer, validate_integer
from jaxem.numerics.pytree import replace
from jaxem.numerics.random import Seed, convert_seed, create_key, split_seed
from jaxem.results.base import ResultBase
from jaxem.results.operations import FittedModel, ResultOperation, RowDependence, RowOutput, run_operation
from jaxem.results.prediction import mask_responses


def _sample_fit(
    schema: Schema, fitted: FittedModel, seed: AnyArray, rows: EncodedData
) -> tuple[None, tuple[Array, Array]]:
    y, labels = sample_rows(create_key(seed), *fitted.bind(schema, rows))
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted.named_params)]).all()
    return None, (jnp.where(is_finite, y, jnp.nan), jnp.where(is_finite, labels, -1))


def _decode_levels(codes: AnyArray, levels: Levels, has_text: bool) -> AnyArray:
    xp = get_namespace(codes)
    table = np.array([*levels, None], object) if has_text else np.array([*levels, np.nan], codes.dtype)
    decoded: AnyArray = xp.asarray(table)[xp.nan_to_num(codes, nan=len(levels)).astype(np.int32)]
    return decoded


def _decode_samples(result: ResultBase, outputs: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
    """Replace codes by levels, convert counts to integers, and drop the axis of a single column."""
    y, labels = outputs
    encoding = result.schema.y
    has_text = any(isinstance(level, str) for levels in encoding.levels for level in levels or ())
    if encoding.has_levels and not (has_text and is_tracer(y)):
        columns = [
            y[..., j] if levels is None else _decode_levels(y[..., j], levels, has_text)
            for j, levels in enumerate(encoding.levels)
        ]
        y = get_namespace(y).stack(columns, -1)
    if result.model.discrete and not has_text and not is_tracer(y) and (y % 1 == 0).all():
        y = y.astype(np.int64)
    is_vector = len(encoding.names) == 1 and all(block.is_columnwise for block in result.layout.family_blocks)
    return y[..., 0] if is_vector else y, labels


_SAMPLE = ResultOperation(_sample_fit, RowDependence.JOINT, mask_responses, _decode_samples)


def sample_result(result: ResultBase, n: int, seed: Seed, **fields: TableLike | None) -> tuple[RowOutput, RowOutput]:
    seeds = split_seed(convert_seed(seed), math.prod(result.batch_shape)).reshape(*result.batch_shape, 2)
    data = Data(np.empty((validate_integer(n, "n", 0), 0), result.weights.dtype), **fields)
    keys = result.keys if result.keys and result.keys.are_columns else None  # groups share the rows of `data`
    _, (y, labels) = run_operation(_SAMPLE, replace(result, keys=keys), seeds, data, None)
    return y, labels
