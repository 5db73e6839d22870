"""Reading a stream: one pass that validates and summarizes it, and then any number of passes in equal chunks."""

from collections.abc import Iterator

import numpy as np

from jaxem import tuning
from jaxem.data.collinearity import merge_column_moments
from jaxem.data.concatenation import check_same_fields
from jaxem.data.container import get_working_dtype
from jaxem.data.encoding import EncodedData, encode_data
from jaxem.data.padding import compute_chunk_row_count, get_bucket_size, pad_rows
from jaxem.data.reservoir import PrioritySampler
from jaxem.data.schema import Schema
from jaxem.data.stream import Stream, rechunk_rows
from jaxem.execution.progress import report_iterations
from jaxem.latent.units import compute_row_counts
from jaxem.model.coverage import ColumnCoverage, compute_coverage, validate_coverage
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.problem import DataTotals
from jaxem.model.validation import (
    CovariateMoments,
    compute_covariate_moments,
    validate_covariates,
    validate_nonempty,
    validate_values,
)
from jaxem.numerics.arrays import DType, HostArray, create_constant
from jaxem.numerics.pytree import replace


def compute_chunk_size(schema: Schema) -> int:
    """Return the number of rows in a chunk, a power of 2."""
    column_count = len(schema.y.names) + len(schema.x.terms) + len(schema.membership_x.terms)
    return compute_chunk_row_count(tuning.CHUNK_ELEMENTS, column_count, tuning.MIN_CHUNK_ROWS)


def _compute_checksum(rows: EncodedData) -> int:
    """Return a sum over rows, which so does not depend on how they are batched."""
    sums = (np.asarray(values).view(f"u{values.itemsize}").sum(dtype=np.uint64) for values in rows.fields.values())
    return sum((2 * index + 1) * int(total) for index, total in enumerate(sums))


def _get_effective_weight(rows: EncodedData) -> HostArray:
    """Return `sample_weight` times any `survey_weight`, before that is normalized."""
    weight = np.asarray(rows.sample_weight)
    return weight * np.asarray(rows.fields["survey_weight"]) if "survey_weight" in rows.fields else weight


class _StreamSummary:
    """Accumulates, batch by batch, what a fit needs to know about all rows."""

    def __init__(self, model: Mixture, schema: Schema, sample_size: int) -> None:
        self._model = model
        self._schema = schema
        self.coverage = ColumnCoverage(*np.zeros((len(ColumnCoverage._fields), 1), bool))
        self.sampler = PrioritySampler(sample_size)
        self.stored_row_count = 0  # including rows of weight 0
        self.total_weight = 0.0
        self.effective_weight = 0.0
        self.row_count = 0.0
        self.is_fully_observed = True
        self.covariate_moments: CovariateMoments = {}

    def add_rows(self, rows: EncodedData) -> None:
        is_active = np.asarray(rows.get_active_row_mask())
        weight = _get_effective_weight(rows)
        self.sampler.add_rows(rows, weight)
        self.stored_row_count += rows.row_count
        self.total_weight += float(np.sum(rows.sample_weight, where=is_active, dtype=float))
        self.effective_weight += float(weight.sum(dtype=float))
        self.row_count += float(compute_row_counts(weight, np).sum(dtype=float))
        self.is_fully_observed &= rows.is_fully_observed
        coverage = compute_coverage(self._model, self._schema, rows)
        self.coverage = ColumnCoverage(*map(np.logical_or, self.coverage, coverage))
        for name, moments in compute_covariate_moments(self._model, rows).items():
            earlier = self.covariate_moments.get(name)
            self.covariate_moments[name] = moments if earlier is None else merge_column_moments(earlier, moments)


class ChunkReader:
    """A validated stream.

    Attributes
    ----------
    sample
        Padded rows that are held in memory: all of them if they are few, and otherwise a sample whose weights sum to
        the total weight of the stream.
    has_all_rows
        Whether `sample` holds all rows.
    """

    def __init__(self, model: Mixture, schema: Schema, stream: Stream, dtype: DType, may_change: bool) -> None:
        self._schema = schema
        self._stream = stream
        self._dtype = dtype
        self._may_change = may_change
        self._checksum = 0
        min_sample_size = tuning.STREAM_SAMPLE_ROWS_PER_PARAMETER * ParameterLayout(model, schema).n_parameters
        self._summary = _StreamSummary(model, schema, max(compute_chunk_size(schema), min_sample_size))
        self._validate_and_summarize(model)
        self.sample = self._draw_sample()
        self.has_all_rows = self._summary.sampler.has_all_rows
        validate_nonempty(self.sample)
        validate_coverage(model, schema, self._summary.coverage)
        validate_covariates(model, schema, self._summary.covariate_moments)

    def _validate_and_summarize(self, model: Mixture) -> None:
        first_batch = None
        for index, batch in enumerate(self._stream):
            first_batch = first_batch or batch
            check_same_fields(batch, first_batch, "batch", index, optional={"sample_weight"})
            if get_working_dtype(batch).itemsize > self._dtype.itemsize:
                raise ValueError(
                    f"batch {index} needs float64, but batch 0 is float32; give y and the covariates the same dtype "
                    "in every batch"
                )
            report_iterations()
            rows = encode_data(batch, self._schema, self._dtype)
            validate_values(model, self._schema, rows, batch, offset=self._summary.stored_row_count)
            self._checksum += _compute_checksum(rows) if self._may_change else 0
            self._summary.add_rows(rows)
        if first_batch is None:
            raise ValueError("the stream gave no rows when read again; it must give the same batches every time")

    def _draw_sample(self) -> EncodedData:
        summary = self._summary
        rows, effective_weight = summary.sampler.draw_sample()
        if not summary.sampler.has_all_rows:
            weight = effective_weight / rows.fields.get("survey_weight", 1)
            weight *= summary.total_weight / weight.sum()
            rows = rows.replace_fields(sample_weight=weight.astype(self._dtype))
        size = get_bucket_size(rows.row_count)
        return replace(pad_rows(rows, size), is_fully_observed=summary.is_fully_observed, is_validated=True)

    @property
    def row_count(self) -> int:
        return self._summary.stored_row_count

    def compute_totals(self) -> DataTotals:
        summary = self._summary
        row_count = summary.row_count
        if "survey_weight" in self.sample.fields:  # it depends on their normalization, which needed a whole pass
            row_count = sum(
                float(np.sum(compute_row_counts(rows.sample_weight, np), dtype=float)) for rows in self.read_chunks()
            )
        return DataTotals(create_constant(summary.total_weight, self._dtype), create_constant(row_count, self._dtype))

    def _read_batches(self) -> Iterator[EncodedData]:
        summary = self._summary
        stored_row_count = 0
        checksum = 0
        for batch in self._stream:
            rows = encode_data(batch, self._schema, self._dtype, is_fully_observed=summary.is_fully_observed)
            stored_row_count += rows.row_count
            checksum += _compute_checksum(rows) if self._may_change else 0
            if "survey_weight" in rows.fields:
                weight = _get_effective_weight(rows) * (summary.total_weight / summary.effective_weight)
                rows = rows.replace_fields(sample_weight=weight, survey_weight=None)
            yield rows
        if stored_row_count != summary.stored_row_count or (checksum - self._checksum) % 2**64:
            raise ValueError(
                f"the stream changed between passes ({summary.stored_row_count:,} rows at first, then "
                f"{stored_row_count:,}, or other values); it must give the same batches every time"
            )

    def read_chunks(self) -> Iterator[EncodedData]:
        """Read all rows again, with survey weights normalized and merged into `sample_weight`."""
        size = min(compute_chunk_size(self._schema), get_bucket_size(self._summary.stored_row_count))
        return rechunk_rows(self._read_batches(), size)
