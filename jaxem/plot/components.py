"""The densities and samples of a fit's components, in the encoding of the plotted rows."""

from typing import NamedTuple

import numpy as np

from jaxem.data.container import Data
from jaxem.data.encoding import EncodedData
from jaxem.data.fields import PER_ELEMENT_FIELDS
from jaxem.data.schema import ColumnEncoding
from jaxem.latent.constant import ConstantWeights
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import replace
from jaxem.results.result import Result

_SAMPLE_SIZE = 100_000  # the standard error of a bin's probability is then below 0.002


class MixtureSample(NamedTuple):
    y: HostArray  # (d, sample size)
    labels: HostArray
    source_rows: HostArray  # the rows that gave the trials and exposures


def simplify_result(result: Result) -> Result:
    """Return the same components with their average weights as constants, and with codes in place of levels."""
    y = result.schema.y
    codes = tuple(None if levels is None else tuple(range(len(levels))) for levels in y.levels)
    schema = result.schema._replace(y=y._replace(levels=codes), membership_x=ColumnEncoding())
    return replace(result, model=replace(result.model, weights=ConstantWeights()), membership=None, schema=schema)


def get_size_field(rows: EncodedData) -> str | None:
    """Return the name of the field to which counts are proportional: "trials", "exposure" or None."""
    return next((name for name in PER_ELEMENT_FIELDS if name in rows.fields), None)


def get_sizes(rows: EncodedData, column: int) -> HostArray:
    """Return each row's trials or exposure in one column, or else 1."""
    field_name = get_size_field(rows)
    if field_name is None:
        return np.ones(rows.row_count)
    sizes: HostArray = np.broadcast_to(rows.fields[field_name], rows.y.shape)[column]
    return sizes


def _select_size_fields(rows: EncodedData, row_indices: HostArray) -> dict[str, HostArray]:
    """Return the trials and exposures of some rows, as arguments of `Data`."""
    selected = rows.select_rows(row_indices).fields
    return {name: np.nan_to_num(selected[name].T) for name in PER_ELEMENT_FIELDS if name in selected}


def compute_weighted_densities(result: Result, rows: EncodedData, column: int, grid: HostArray) -> HostArray:
    """Return each component's weight times its marginal density of `column`, shape (k, grid size).

    The trials and exposure are those of the first row.
    """
    y = np.full((result.k * len(grid), len(result.columns)), np.nan)
    y[:, column] = np.tile(grid, result.k)
    labels = np.repeat(np.arange(result.k), len(grid))
    data = Data(y, labels=labels, **_select_size_fields(rows, np.zeros(len(y), int)))
    densities: HostArray = np.exp(simplify_result(result).log_prob(data))
    return densities.reshape(result.k, -1)


def sample_mixture(result: Result, rows: EncodedData) -> MixtureSample:
    """Sample many rows, with trials and exposures resampled from `rows`."""
    probabilities = rows.sample_weight / rows.sample_weight.sum()
    source_rows = np.random.default_rng(0).choice(rows.row_count, _SAMPLE_SIZE, p=probabilities)
    y, labels = simplify_result(result).sample(_SAMPLE_SIZE, seed=0, **_select_size_fields(rows, source_rows))
    return MixtureSample(np.reshape(y, (_SAMPLE_SIZE, -1)).T, np.asarray(labels), source_rows)
