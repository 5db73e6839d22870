"""The operations that give an output for each row."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.data.columns import ElementIndex
from jaxem.data.container import Data, count_rows, get_working_dtype, replace_metadata
from jaxem.data.encoding import EncodedData, find_element_columns, find_table_columns
from jaxem.data.fields import FIELDS, PER_ELEMENT_FIELDS
from jaxem.data.frames import TableMetadata
from jaxem.data.schema import Schema
from jaxem.latent.units import Units
from jaxem.model.params import BlockParams
from jaxem.model.posterior import Posterior, compute_posterior, compute_prior_assignment
from jaxem.model.problem import Problem
from jaxem.model.violations import get_invalid_row_mask
from jaxem.numerics.arrays import AnyArray, is_tracer, move_to_host
from jaxem.numerics.pytree import replace
from jaxem.numerics.special import restore_infinity
from jaxem.results.base import ResultBase
from jaxem.results.operations import FittedModel, ResultOperation, RowDependence

type _RowOutputs = tuple[None, tuple[Array]]


def _bind_unweighted(schema: Schema, fitted: FittedModel, rows: EncodedData) -> tuple[Problem, BlockParams, AnyArray]:
    """Bind so that valid rows of weight 0 are scored like the others. Also mark the invalid rows of positive weight."""
    if rows.is_validated:
        return *fitted.bind(schema, rows), np.zeros((), bool)
    is_invalid = get_invalid_row_mask(fitted.model, schema, rows, jnp)
    unweighted = rows.replace_fields(sample_weight=jnp.ones_like(rows.sample_weight), survey_weight=None)
    if rows.has_subjects:  # a row of weight 0 must not change its subject's posterior
        is_scored = rows.get_active_row_mask()
    else:
        is_scored = ~get_invalid_row_mask(fitted.model, schema, unweighted, jnp)
    return *fitted.bind(schema, unweighted.replace_fields(sample_weight=is_scored.astype(rows.dtype))), is_invalid


def _compute_row_posterior(schema: Schema, fitted: FittedModel, rows: EncodedData) -> tuple[Posterior, Units]:
    """A row that cannot be scored counts as wholly missing if its weight is 0, and otherwise gives NaN."""
    problem, params, is_invalid = _bind_unweighted(schema, fitted, rows)
    posterior = compute_posterior(problem.layout, problem.data, params)
    if not rows.is_validated:
        prior = compute_prior_assignment(problem.layout, problem.data, params)
        log_joint = jnp.where(problem.units.row_weight > 0, posterior.log_joint, prior.log_joint)
        posterior = Posterior(jnp.where(is_invalid, jnp.nan, log_joint))
    return posterior, problem.units


def _compute_responsibilities(schema: Schema, fitted: FittedModel, _: None, rows: EncodedData) -> _RowOutputs:
    posterior, units = _compute_row_posterior(schema, fitted, rows)
    return None, (units.broadcast_to_rows(jnp.where(posterior.is_impossible, 0, posterior.responsibilities)),)


def _predict_components(schema: Schema, fitted: FittedModel, _: None, rows: EncodedData) -> _RowOutputs:
    posterior, units = _compute_row_posterior(schema, fitted, rows)
    has_component = restore_infinity(posterior.log_joint.max(0)) > -jnp.inf  # false for NaN too
    return None, (units.broadcast_to_rows(jnp.where(has_component, posterior.log_joint.argmax(0), -1)),)


def _compute_log_prob(schema: Schema, fitted: FittedModel, _: None, rows: EncodedData) -> _RowOutputs:
    posterior, units = _compute_row_posterior(schema, fitted, rows)
    return None, (units.mask_to_units(restore_infinity(posterior.log_density)),)


def _compute_means_and_weights(schema: Schema, fitted: FittedModel, rows: EncodedData) -> tuple[Array, Array]:
    problem, params, is_invalid = _bind_unweighted(schema, fitted, rows)
    means = jnp.zeros((problem.layout.k, *rows.y.shape), problem.dtype)
    for block, values, view in problem.iterate_families(params):
        means = means.at[np.ix_(block.components, block.columns)].set(block.family.mean(values, view))
    prior = compute_prior_assignment(problem.layout, problem.data, params)
    return jnp.where(is_invalid, jnp.nan, means), prior.responsibilities


def _compute_component_means(schema: Schema, fitted: FittedModel, _: None, rows: EncodedData) -> _RowOutputs:
    return None, (_compute_means_and_weights(schema, fitted, rows)[0],)


def _compute_mixture_mean(schema: Schema, fitted: FittedModel, _: None, rows: EncodedData) -> _RowOutputs:
    means, weights = _compute_means_and_weights(schema, fitted, rows)
    return None, ((means * weights[:, None]).sum(0),)


def _derive_trials(result: ResultBase, data: Data) -> AnyArray | None:
    """Return the given trials; or, for counts over categories, the totals of `y`."""
    blocks = [block for block in result.layout.family_blocks if "trials" in block.family.optional_fields]
    if data.trials is not None or not blocks:
        return data.trials
    if not data.y.size:
        raise ValueError(f"{type(blocks[0].family).__name__} needs trials, the total of each row")
    indices = find_table_columns(data, result.schema, "y")
    totals: AnyArray = move_to_host(data.y)[:, [indices[column] for column in blocks[0].columns]].sum(1)
    return totals


def _validate_per_element_fields(data: Data) -> None:
    """Check them on every row of positive weight, since the usual rules apply only where `y` is observed."""
    for name, values in data.get_fields().items():
        if name not in PER_ELEMENT_FIELDS or is_tracer(values) or not values.size:
            continue
        table = np.asarray(values, float).reshape(len(data.y), -1)
        is_active = (
            True if data.sample_weight is None or is_tracer(data.sample_weight) else np.ravel(data.sample_weight) > 0
        )
        for mask, reason in FIELDS[name].find_violations(table, np):
            if len(rows := np.flatnonzero(mask.any(1) & is_active)):
                is_matrix = isinstance(data.index, ElementIndex)
                location = data.index.describe_element(rows[0]) if is_matrix else f"row {rows[0]}"
                raise ValueError(f"{name} at {location} is {table[rows[0]].tolist()}: {reason}")


def _select_element_columns(result: ResultBase, data: Data) -> Data:
    """Put the columns of the per-element fields in the order of the fit's columns."""
    for name, values in data.get_fields().items():
        if name in PER_ELEMENT_FIELDS and values.ndim == 2 and values.shape[1] != 1:
            selected = move_to_host(values)[:, np.array(find_element_columns(data, result.schema, name))]
            data = replace_metadata(replace(data, **{name: selected}), name, TableMetadata())
    return data


def mask_responses(result: ResultBase, data: Data) -> Data:
    """Return the same rows with every `y` missing."""
    row_count = count_rows(data)
    data = _select_element_columns(result, replace(data, trials=_derive_trials(result, data)))
    _validate_per_element_fields(data)
    missing = np.broadcast_to(np.array(np.nan, get_working_dtype(data)), (row_count, len(result.columns)))
    return replace_metadata(replace(data, y=missing), "y", TableMetadata())


def _squeeze_single_column(result: ResultBase, outputs: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
    return (outputs[0][..., 0],) if len(result.columns) == 1 else outputs


RESPONSIBILITIES = ResultOperation(_compute_responsibilities, RowDependence.ROWWISE)
PREDICT = ResultOperation(_predict_components, RowDependence.ROWWISE, is_label=True)
LOG_PROB = ResultOperation(_compute_log_prob, RowDependence.ROWWISE)
COMPONENT_MEANS = ResultOperation(
    _compute_component_means, RowDependence.ROWWISE, mask_responses, _squeeze_single_column
)
MIXTURE_MEAN = ResultOperation(_compute_mixture_mean, RowDependence.ROWWISE, mask_responses, _squeeze_single_column)
