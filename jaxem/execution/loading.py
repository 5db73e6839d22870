"""Validated rows on the host, and the choice of who sums over them: one program, or threads over chunks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxem import tuning
from jaxem.data.container import Data
from jaxem.data.deduplication import deduplicate_rows
from jaxem.data.encoding import EncodedData
from jaxem.data.padding import get_bucket_size, pad_rows
from jaxem.data.schema import Schema
from jaxem.data.stream import Stream, stream_slices
from jaxem.data.weights import are_row_weights_too_small
from jaxem.device import get_device_policy
from jaxem.em.driver import PipelineDriver
from jaxem.em.finalization import FitRecord
from jaxem.execution.chunks import ChunkReader, compute_chunk_size
from jaxem.execution.host_driver import HostDriver
from jaxem.execution.speculation import SpeculativeDriver
from jaxem.execution.staged_driver import create_staged_driver
from jaxem.model.coverage import compute_coverage, validate_coverage
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.problem import DataTotals, Problem
from jaxem.model.validation import (
    compute_covariate_moments,
    encode_and_validate,
    validate_covariates,
    validate_nonempty,
)
from jaxem.numerics.arrays import DType


class LoadedRows(NamedTuple):
    """The rows of a direct call.

    Attributes
    ----------
    resident
        All rows, or the sample of `reader`.
    stream_totals
        Those of all rows, if `resident` is a sample.
    has_small_weights
        Whether the weights were too small to be counts before equal rows were merged.
    """

    resident: EncodedData
    reader: ChunkReader | None = None
    stream_totals: DataTotals | None = None
    cached_chunks: list[Problem] | None = None
    has_small_weights: bool = False

    @property
    def row_count(self) -> int:
        return self.reader.row_count if self.reader else self.resident.row_count

    @property
    def element_count(self) -> int:
        return self.row_count * len(self.resident.y)

    @property
    def padded(self) -> EncodedData:
        return self.resident if self.reader else pad_rows(self.resident, get_bucket_size(self.resident.row_count))

    def create_driver(self, layout: ParameterLayout, pipeline: Callable[[PipelineDriver], object]) -> PipelineDriver:
        """Return the driver for these rows. `pipeline` shows it the stages that it will be asked to run."""
        rows = self.resident
        staged = create_staged_driver(
            get_bucket_size(rows.row_count),
            layout.size,
            rows.dtype,
            None if self.reader else pipeline,
            has_short_sums=not rows.has_subjects,
        )
        driver = SpeculativeDriver(**vars(staged))
        return HostDriver(self.reader, driver, self.cached_chunks) if self.reader else driver

    def correct_record(self, record: FitRecord) -> FitRecord:
        if not self.has_small_weights:
            return record
        return record._replace(outputs=record.outputs._replace(n_observations=self.resident.dtype.type(np.nan)))


def validate_on_host(model: Mixture, schema: Schema, dtype: DType, data: Data, distinct: Data) -> EncodedData:
    rows = encode_and_validate(model, schema, data, dtype, distinct)
    validate_nonempty(rows)
    validate_coverage(model, schema, compute_coverage(model, schema, rows))
    validate_covariates(model, schema, compute_covariate_moments(model, rows))
    return rows


def _load_chunks(reader: ChunkReader, cache_chunks: bool) -> LoadedRows:
    return LoadedRows(
        reader.sample, reader, None if reader.has_all_rows else reader.compute_totals(), [] if cache_chunks else None
    )


def load_rows(
    model: Mixture, schema: Schema, dtype: DType, source: Data | Stream, *, allow_chunks: bool = True
) -> LoadedRows:
    """Validate `source`. A stream, and a large table on a CPU or in a memory map, is then read in chunks."""
    if isinstance(source, Stream):
        return _load_chunks(ChunkReader(model, schema, source, dtype, may_change=True), cache_chunks=False)
    is_memory_mapped = isinstance(source.y, np.memmap)
    distinct = deduplicate_rows(source) if model.discrete and not is_memory_mapped else source
    chunk_size = compute_chunk_size(schema)
    is_large = len(distinct.y) >= tuning.MIN_CHUNKS_FOR_THREADS * chunk_size
    if is_large and allow_chunks and source.subject is None and (is_memory_mapped or get_device_policy().is_cpu):
        reader = ChunkReader(model, schema, stream_slices(source, chunk_size), dtype, may_change=False)
        return _load_chunks(reader, cache_chunks=not is_memory_mapped)
    rows = validate_on_host(model, schema, dtype, source, distinct)
    return LoadedRows(rows, has_small_weights=distinct is not source and are_row_weights_too_small(source))
