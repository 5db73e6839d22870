"""Direct calls of the solver: validate the data, and choose who sums the E-step."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from jaxem import tuning
from jaxem.data.container import Data
from jaxem.data.encoding import EncodedData, EncodingPlan, plan_encoding
from jaxem.data.padding import get_bucket_size
from jaxem.data.stream import Stream
from jaxem.device import has_single_thread
from jaxem.em.driver import PipelineDriver
from jaxem.em.finalization import FitRecord
from jaxem.em.implicit_diff import solve_differentiably
from jaxem.em.options import SolverConfig, SolverOptions
from jaxem.em.solver import Dataset, solve_dataset, solve_rows
from jaxem.execution.cache import describe_leaves, get_cached
from jaxem.execution.compilation import compile_program, run_eagerly
from jaxem.execution.context import enter_direct_context, select_device_context
from jaxem.execution.loading import LoadedRows, load_rows, validate_on_host
from jaxem.execution.mesh import get_row_sharding, move_to_mesh, shard_rows, to_auto_mesh
from jaxem.execution.plans import Plan
from jaxem.execution.progress import track_progress
from jaxem.execution.staged_driver import create_staged_driver
from jaxem.model.anonymization import anonymize_model, anonymize_params, restore_names
from jaxem.model.coverage import ColumnCoverage, compute_coverage, validate_coverage
from jaxem.model.mixture import Mixture
from jaxem.model.params import NamedParams
from jaxem.model.problem import DataTotals
from jaxem.model.validation import (
    CovariateMoments,
    compute_covariate_moments,
    validate_covariates,
)
from jaxem.model.violations import is_valid_dataset
from jaxem.numerics.arrays import AnyArray, DType
from jaxem.numerics.sharding import call_under_mesh, count_row_shards


class FitRequest(NamedTuple):
    """The parsed arguments of a fit, besides its data."""

    config: SolverConfig
    model: Mixture
    options: SolverOptions
    init: NamedParams | None

    @property
    def dtype(self) -> DType:
        return self.options.tol.dtype

    def anonymize(self) -> "FitRequest":
        """Return the request that compiled programs take, without column names, covariate names or level labels."""
        model, schema = anonymize_model(self.model, self.config.schema)
        init = None if self.init is None else anonymize_params(self.init, self.model, self.config.schema)
        return self._replace(config=self.config._replace(schema=schema), model=model, init=init)

    def restore_names(self, record: FitRecord) -> FitRecord:
        return restore_names(record, self.model, self.config.schema)


class Solution(NamedTuple):
    record: FitRecord
    rows: EncodedData | None  # all rows or a sample, for diagnosing a failed fit; None if no host holds them


@jax.jit(static_argnums=0)
def _solve_data(
    config: SolverConfig, model: Mixture, plan: EncodingPlan, options: SolverOptions, init: NamedParams | None
) -> FitRecord:
    return solve_differentiably(config, model, plan.encode(jnp), options, init)


def solve_traced(request: FitRequest, data: Data) -> FitRecord:
    """Fit under the caller's `jit`, `vmap` or `grad`."""
    plan = plan_encoding(data, request.config.schema, request.dtype, is_traced=True)
    config, model, options, init = request.anonymize()
    config = config._replace(shard_count=count_row_shards(data.y), avoids_library_fusions=has_single_thread())
    return request.restore_names(call_under_mesh(functools.partial(_solve_data, config), model, plan, options, init))


type _Inputs = tuple[Dataset, SolverOptions, NamedParams | None]


def _run_pipeline(
    history_length: int, stream_totals: DataTotals | None, inputs: _Inputs, driver: PipelineDriver
) -> FitRecord:
    return solve_dataset(*inputs, driver, stream_totals=stream_totals, history_length=history_length)


def _solve_anonymous(request: FitRequest, loaded: LoadedRows) -> FitRecord:
    """Fit in stages. The request and the record have no names."""
    config, model, options, init = request
    rows = loaded.padded
    inputs = (Dataset(model, rows, config.schema), options, init)
    pipeline = functools.partial(_run_pipeline, config.history_length, loaded.stream_totals)

    def create_plan() -> Plan[FitRecord] | Literal[False]:
        """A refusal is cached too, since the layout that decides it takes long to build."""
        driver = create_staged_driver(
            rows.row_count, inputs[0].layout.size, rows.dtype, has_short_sums=not rows.has_subjects
        )
        return driver.work <= tuning.MAX_PLANNED_WORK and Plan(pipeline, inputs, driver)

    if not loaded.reader and rows.row_count <= tuning.MIN_SUBSAMPLE_SIZE:  # otherwise the host decides which stages run
        leaves, structure = jax.tree.flatten(inputs)
        with enter_direct_context():
            if plan := get_cached((structure, describe_leaves(leaves), config.history_length), create_plan):
                return plan.run(leaves)
    run_pipeline = functools.partial(pipeline, inputs)
    return run_eagerly(run_pipeline, loaded.create_driver(inputs[0].layout, run_pipeline))


def _solve_in_stages(request: FitRequest, loaded: LoadedRows) -> FitRecord:
    with select_device_context(loaded.element_count * request.model.k):
        return request.restore_names(_solve_anonymous(request.anonymize(), loaded))


def solve_encoded(request: FitRequest, rows: EncodedData) -> FitRecord:
    """Fit validated rows with the programs of a direct call."""
    return _solve_in_stages(request, LoadedRows(rows))


def _solve_on_mesh(request: FitRequest, rows: EncodedData, mesh: Mesh) -> FitRecord:
    config, model, options, init = request.anonymize()
    mesh = to_auto_mesh(mesh)
    rows = shard_rows(rows, get_bucket_size(rows.row_count), mesh)
    config = config._replace(shard_count=mesh.size)
    return request.restore_names(run_eagerly(compile_program(solve_rows, 1, mesh), config, model, rows, options, init))


def _summarize_on_devices(
    config: SolverConfig, model: Mixture, plan: EncodingPlan
) -> tuple[AnyArray, ColumnCoverage, CovariateMoments]:
    rows = plan.encode(jnp)
    coverage = compute_coverage(model, config.schema, rows, jnp)
    return is_valid_dataset(model, config.schema, rows, jnp), coverage, compute_covariate_moments(model, rows, jnp)


def _solve_sharded_data(request: FitRequest, data: Data, sharding: NamedSharding) -> Solution:
    """Fit rows that stay on their devices, and so are validated there."""
    assert isinstance(sharding.mesh, Mesh)
    mesh = to_auto_mesh(sharding.mesh)
    schema = request.config.schema
    config, model, options, init = request.anonymize()
    config = config._replace(shard_count=len(data.y) // sharding.shard_shape(data.y.shape)[0])
    plan = plan_encoding(move_to_mesh(data, mesh), schema, request.dtype)
    is_valid, coverage, moments = run_eagerly(compile_program(_summarize_on_devices, 1, mesh), config, model, plan)
    if not is_valid:
        if sharding.is_fully_addressable:
            validate_on_host(request.model, schema, request.dtype, data, data)
        raise ValueError(
            "the sharded data contain a value outside the family's support, or no observed row with positive weight; "
            "fit one shard directly for the row and value"
        )
    validate_coverage(request.model, schema, coverage)
    validate_covariates(request.model, schema, moments)
    record = run_eagerly(compile_program(_solve_data, 1, mesh), config, model, plan, options, init)
    return Solution(request.restore_names(record), None)


def solve_directly(request: FitRequest, source: Data | Stream, mesh: Mesh | None, show_progress: bool) -> Solution:
    """Validate `source` and fit it: in stages, or in one program over a mesh."""
    with track_progress(show_progress):
        if isinstance(source, Data) and (sharding := get_row_sharding(source.y)):
            return _solve_sharded_data(request, source, sharding)
        allow_chunks = mesh is None and not request.config.history_length
        loaded = load_rows(request.model, request.config.schema, request.dtype, source, allow_chunks=allow_chunks)
        record = _solve_in_stages(request, loaded) if mesh is None else _solve_on_mesh(request, loaded.resident, mesh)
        return Solution(loaded.correct_record(record), loaded.resident)
