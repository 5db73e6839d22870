"""What both bootstraps share: generating the rows of a replicate, and running many replicates."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import limits, tuning
from jaxem.api.outcome_table import build_outcome_table, is_outcome_table, sample_outcome_counts
from jaxem.api.refit import RefitInputs, prepare_refit, validate_result
from jaxem.data.container import DataLike
from jaxem.data.encoding import EncodedData
from jaxem.data.fields import UNKNOWN_LABEL
from jaxem.data.groups import GroupIndex
from jaxem.data.schema import Schema
from jaxem.execution.groups import GroupTask, map_groups
from jaxem.latent.units import build_frequency_units
from jaxem.model.coverage import has_mixed_measures, match_simulated_measures
from jaxem.model.simulation import sample_rows
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.pytree import broadcast_tree, index_tree, replace
from jaxem.numerics.random import Seed, convert_seed, split_seed
from jaxem.results.base import get_status
from jaxem.results.fitted_data import validate_fitted_data
from jaxem.results.operations import FittedModel
from jaxem.results.result import Result
from jaxem.status import FitWarning

type ReplicateArgs = tuple[FittedModel, AnyArray]  # the original fit, and the replicate's seed


def _repeat_weighted_rows(rows: EncodedData) -> EncodedData:
    """Replace a row or subject of weight w by w copies, since each is simulated separately."""
    counts = np.asarray(rows.sample_weight)
    values_per_row = sum(np.size(values[..., 0]) for name, values in rows.fields.items() if name != "sample_weight")
    added_count = int((counts.sum(dtype=float) - len(counts)) * values_per_row)
    advice = 'use bootstrap(method="rows"), or compare the models by BIC'
    limits.check_limit(added_count, limits.MAX_SIMULATED_ELEMENTS, "values that sample_weight repeats", advice)
    source_rows = np.repeat(np.arange(len(counts)), counts.astype(int))
    copies = rows.select_rows(source_rows).replace_fields(sample_weight=np.ones(len(source_rows), counts.dtype))
    if not rows.has_subjects:
        return copies
    copy_index = np.arange(len(source_rows)) - np.searchsorted(source_rows, source_rows)
    codes = np.unique(np.c_[copies.fields["subject"], copy_index], axis=0, return_inverse=True)[1]
    return copies.replace_fields(subject=codes.ravel().astype(np.int32))


def prepare_simulation(inputs: RefitInputs) -> RefitInputs:
    """Replace the rows by those that `simulate_rows` takes: a table of outcomes, or a row for each observation."""
    rows = inputs.rows.select_rows(np.asarray(inputs.rows.get_active_row_mask()))
    if (rows.sample_weight % 1).any():
        raise ValueError('simulating needs an integer sample_weight; for fractions use bootstrap(method="rows")')
    table = build_outcome_table(inputs.anonymous_schema, index_tree(inputs.fitted, 0), rows)
    return inputs._replace(rows=table or _repeat_weighted_rows(rows))


def prepare_replicates(caller: str, name: str, result: Result, data: DataLike, deduplicate: bool = True) -> RefitInputs:
    """Validate the argument `name` of `caller`, a fit, and encode the data that it was made on."""
    validate_result(result, caller)
    if result.batch_shape:
        raise ValueError(f"{caller} takes one fit; select one from the batch with result.group(key) or result[i]")
    if not result.converged:
        raise ValueError(f"{caller} needs a converged fit, but {get_status(result).advice}")
    inputs = prepare_refit(caller, result, data, None, deduplicate=deduplicate)
    validate_fitted_data(result, inputs.data, name)
    return inputs


def simulate_rows(key: Array, schema: Schema, fitted: FittedModel, rows: EncodedData) -> EncodedData:
    """Sample `y` from the fit. Covariates, trials, the missing elements and the rows with known labels stay."""
    if is_outcome_table(rows):
        return sample_outcome_counts(key, rows)
    y, labels = sample_rows(key, *fitted.bind(schema, rows.replace_fields(labels=None)))
    simulated = rows.replace_fields(y=y if rows.is_fully_observed else jnp.where(jnp.isnan(rows.y), jnp.nan, y))
    if "labels" in rows.fields:
        simulated = simulated.replace_fields(
            labels=jnp.where(rows.fields["labels"] >= 0, labels.astype(y.dtype), UNKNOWN_LABEL)
        )
    if has_mixed_measures(fitted.model):
        simulated = match_simulated_measures(fitted.model, schema, rows, simulated, labels)
    return replace(simulated, is_validated=False)


def resample_rows(key: Array, rows: EncodedData) -> EncodedData:
    """Sample units with replacement, as multinomial weights (Efron 1979)."""
    units = build_frequency_units(rows)
    total_weight = units.unit_weight.sum()
    counts = jax.random.multinomial(
        key, jnp.round(jnp.maximum(total_weight, 1)), units.unit_weight / total_weight, dtype=rows.dtype
    )
    weight = jnp.where(units.row_weight > 0, units.broadcast_to_rows(counts), 0)
    return replace(rows.replace_fields(sample_weight=weight), is_validated=False)


def run_replicates[G](
    function: Callable[[Any, Any, ReplicateArgs, EncodedData], tuple[G, None]],
    static_args: Hashable,
    shared_args: object,
    inputs: RefitInputs,
    count: int,
    seed: Seed,
    progress: bool,
) -> G:
    """Run the `GroupTask` function `count` times on the same fit and rows, with different seeds."""
    fitted = broadcast_tree(index_tree(inputs.fitted, 0), (count,))
    task = GroupTask(function, static_args, shared_args, (fitted, split_seed(convert_seed(seed), count)))
    groups = GroupIndex.from_repeats(inputs.rows.row_count, count)
    return inputs.restore_names(map_groups(task, inputs.rows, groups, progress=progress, progress_unit="replicate")[0])


def warn_of_failures(failed_count: int, count: int) -> None:
    if failed_count > tuning.MAX_FAILED_REPLICATE_FRACTION * count:
        message = (
            f"{failed_count} of {count} bootstrap replicates did not converge and are omitted, which may bias the rest"
        )
        warnings.warn(message, FitWarning, stacklevel=3)
