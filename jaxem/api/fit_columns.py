"""Fitting one model to each column of a matrix."""

import functools
from collections.abc import Callable, Iterable, Sequence

from jax.sharding import Mesh

from jaxem.api.fit_many import fit_datasets, warn_of_failures
from jaxem.api.init_parsing import InitLike
from jaxem.api.options import FitOptions
from jaxem.data.columns import ColumnTable, read_column_table
from jaxem.data.container import DataLike
from jaxem.data.datasets import GroupedData
from jaxem.data.keys import GroupKeys
from jaxem.execution.progress import track_progress
from jaxem.families.independent import Independent
from jaxem.model.mixture import Mixture, validate_model
from jaxem.numerics.arrays import is_traced
from jaxem.numerics.pytree import concatenate_trees, replace
from jaxem.numerics.random import Seed
from jaxem.results.base import ResultBase
from jaxem.results.result import Result

type GroupedFit = tuple[Result, str | None]  # with a message on the first invalid row, if there is one


def validate_column_models(models: Iterable[Mixture]) -> None:
    for model in models:
        validate_model(model)
        if any(isinstance(entry, Independent) for entry in model.component_families):
            raise ValueError("a fit by column takes the family of one column, and not Independent")
        if any(family.is_categorical and not family.get_declared_levels(0) for family in model.families):
            raise ValueError("a fit by column needs the levels that all columns share; pass Categorical(levels=[...])")


def _concatenate_fits(fits: Sequence[GroupedFit], keys: GroupKeys) -> GroupedFit:
    result = concatenate_trees([replace(result, keys=None) for result, _ in fits])
    return replace(result, keys=keys), next((violation for _, violation in fits if violation), None)


def fit_column_blocks(
    fit_block: Callable[[GroupedData, bool], Sequence[GroupedFit]], table: ColumnTable, progress: bool
) -> list[GroupedFit]:
    """Join the fits that `fit_block(datasets, progress)` returns for each block of columns."""
    column_count = table.shape[1]
    by_block = []
    with track_progress(progress, column_count, " columns") as progress_bar:
        for block in table.iterate_blocks():
            block_size = block.datasets.groups.group_count
            by_block.append(fit_block(block.datasets, progress and block_size == column_count))
            progress_bar.update(block_size)
    return [_concatenate_fits(fits, table.keys) for fits in zip(*by_block, strict=True)]


def _match_init(init: InitLike | None, keys: GroupKeys) -> InitLike | None:
    """Give the keys of the columns to a batch of starts that is matched with them by position."""
    if not isinstance(init, ResultBase) or not init.batch_shape:
        return init
    if init.keys is not None and (not init.keys.are_columns or (init.keys.has_names and keys.has_names)):
        return init
    if init.batch_shape != keys.values.shape:
        raise ValueError(f"init is a batch of shape {init.batch_shape}, but y has {len(keys.values):,} columns")
    return replace(init, keys=keys)


def _fit_block(
    model: Mixture, options: FitOptions, init: InitLike | None, mesh: Mesh | None, datasets: GroupedData, progress: bool
) -> list[GroupedFit]:
    result, request = fit_datasets(model, datasets, options, init, mesh, progress)
    return [(result, request.first_violation)]


def fit_columns(
    model: Mixture,
    data: DataLike,
    *,
    init: InitLike | None = None,
    n_starts: int | None = None,
    seed: Seed = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    accelerate: bool = True,
    history: bool = False,
    schedule: str = "auto",
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Result:
    """Fit one univariate model to each column of a matrix, on every core.

    The unstored elements of a sparse matrix are zeros, and those of a column are one weighted row. If a field other
    than `sample_weight` differs between them, a bounded block of columns is dense at a time instead.

    Parameters
    ----------
    model : Mixture
        The model of one column.
    data : Data, or frame, array or SciPy sparse matrix of shape (n, m)
        `trials` and `exposure` may have a value for each row, or for each element in a dense or sparse matrix.
    init : dict or Result, optional
        One start for all columns, or an earlier result with a start for each.
    n_starts, seed, tol, max_iter, accelerate, history, schedule, mesh, progress
        As for `fit_many`.

    Returns
    -------
    Result
        A grouped result, whose `groups` are the names or indices of the columns. Its methods take a matrix, and answer
        in its shape.

    Examples
    --------
    >>> import jaxem
    >>> from scipy import sparse
    >>> counts = sparse.csr_array([[0, 31], [1, 0], [20, 0], [0, 29], [22, 1]])
    >>> fits = jaxem.fit_columns(jaxem.Mixture(jaxem.Poisson(), k=2), counts)
    >>> fits.predict(counts).toarray().tolist()
    [[0, 1], [0, 0], [1, 0], [0, 1], [1, 0]]
    """
    options = FitOptions(n_starts, seed, tol, max_iter, accelerate, history, schedule)
    if is_traced(model, data, init, options):
        raise ValueError("fit_columns cannot be called under jit or vmap; use jax.vmap(fit) over the columns")
    validate_column_models([model])
    with track_progress(progress):
        table = read_column_table(data)
        fit_block = functools.partial(_fit_block, model, options, _match_init(init, table.keys), mesh)
        [(result, first_violation)] = fit_column_blocks(fit_block, table, progress)
    warn_of_failures(result, first_violation, tol)
    return result
