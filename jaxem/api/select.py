"""Choosing the number of components, and choosing between models."""

import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

import jax
import numpy as np

from jaxem.api.candidate_fits import fit_candidates, fit_candidates_by_group
from jaxem.api.candidates import CandidateKey, describe_exclusions
from jaxem.api.fit_columns import GroupedFit, fit_column_blocks, validate_column_models
from jaxem.api.options import FitOptions
from jaxem.api.selection import Selection
from jaxem.data.adapters import is_sparse
from jaxem.data.columns import ColumnTable, read_column_table
from jaxem.data.container import Data, DataLike, count_rows, get_metadata
from jaxem.data.datasets import GroupedData, KeysLike, group_by_key
from jaxem.data.stream import SourceLike, Stream, read_source
from jaxem.execution.progress import track_progress
from jaxem.families.base import Family
from jaxem.families.eigen_structure import MCLUST_NAMES
from jaxem.families.independent import Independent
from jaxem.families.multivariate_normal import MultivariateNormal
from jaxem.model.mixture import Mixture, validate_model
from jaxem.model.schema_inference import select_response_columns
from jaxem.numerics.arrays import is_traced, validate_integer
from jaxem.numerics.random import Seed
from jaxem.results.base import get_status
from jaxem.results.result import Result
from jaxem.results.small_weights import validate_total_weight
from jaxem.status import FitWarning

# The log-likelihood that a parameter must gain, for n observations. It decides which candidates get a longer search.
_PARAMETER_COSTS: dict[str, Callable[[float], float]] = {
    "bic": lambda n: math.log(n) / 2,
    "aic": lambda n: 1,
    "icl": lambda n: math.log(n) / 2,
    "sabic": lambda n: math.log((n + 2) / 24) / 2,
    "caic": lambda n: (math.log(n) + 1) / 2,
}
_DEFAULT_K = range(1, 7)
_MAX_UNPENALIZED_SABIC_COUNT = 22  # where ln((n + 2) / 24) is 0

type _Models = Mixture | Sequence[Mixture] | Mapping[Any, Mixture]


class _SelectOptions(TypedDict, total=False):
    n_starts: int | None
    seed: Seed
    tol: float | None
    max_iter: int | None
    accelerate: bool


def _expand_model(model: Mixture, component_counts: list[int]) -> list[Mixture]:
    validate_model(model, needs_k=False)
    return [model] if model.has_family_list else [model.with_k(k) for k in component_counts]


def _vary_covariance_type(model: _Models, covariance_type: str | Iterable[str]) -> dict[str, Mixture]:
    if isinstance(model, Mapping | Sequence):
        raise ValueError("covariance_type needs one model; got several")
    validate_model(model, needs_k=False)
    if not any(isinstance(family, MultivariateNormal) for family in model.families):
        raise ValueError(
            f"covariance_type needs a MultivariateNormal family; got {model!r}. For one column, compare "
            "Normal() with Normal(scale=Shared()) in a dict of models"
        )
    if not isinstance(covariance_type, Iterable):
        raise TypeError(f'covariance_type must be "all", a name or a list of names; got {covariance_type!r}')
    if isinstance(covariance_type, str):
        covariance_type = MCLUST_NAMES if covariance_type == "all" else [covariance_type]

    def build_model(name: str) -> Mixture:
        varied: Mixture = jax.tree.map(
            lambda node: node.with_covariance_type(name) if isinstance(node, MultivariateNormal) else node,
            model,
            is_leaf=lambda node: isinstance(node, Family),
        )
        return varied

    if not (models := {str(name): build_model(name) for name in covariance_type}):
        raise ValueError("covariance_type is empty")
    return models


def _list_candidates(models: _Models, k: Iterable[int] | int) -> dict[CandidateKey, Mixture]:
    component_counts = sorted({validate_integer(count, "k", 1) for count in (k if isinstance(k, Iterable) else [k])})
    if not component_counts:
        raise ValueError("k is empty")
    if not isinstance(models, Mapping | Sequence):
        return {model.k: model for model in _expand_model(models, component_counts)}
    if not models:
        raise ValueError("there are no models to select from")
    named: Iterable[tuple[Hashable, Mixture]] = models.items() if isinstance(models, Mapping) else enumerate(models)
    return {(name, model.k): model for name, base in named for model in _expand_model(base, component_counts)}


def _validate_same_columns(candidates: dict[CandidateKey, Mixture], source: Data | Stream) -> None:
    """Raise unless the likelihoods of all candidates are those of the same values."""
    if not any(isinstance(entry, Independent) for model in candidates.values() for entry in model.component_families):
        return
    for data in [source] if isinstance(source, Data) else itertools.islice(source, 1):
        count_rows(data)
        encodings = [select_response_columns(model, data) for model in candidates.values()]
        if not get_metadata(data, "y").names:  # then every model reads all columns
            return
        names = [set(encoding.names) for encoding in encodings]
        if omitted := sorted(set.union(*names) - set.intersection(*names), key=str):
            raise ValueError(
                f"only some of the models read the columns {omitted}, so their criteria cannot be compared; "
                "give every model the same columns"
            )


def _fit_by_group(
    candidates: dict[CandidateKey, Mixture], source: GroupedData | ColumnTable, options: FitOptions, progress: bool
) -> tuple[dict[CandidateKey, Result], str | None]:
    """Return the batched fits, and a message on the first invalid row if there is one."""
    results = {}
    first_violation = None

    def fit_groups(datasets: GroupedData, progress: bool) -> list[GroupedFit]:
        return fit_candidates_by_group(list(candidates.values()), datasets, options, progress)

    fits = (
        fit_column_blocks(fit_groups, source, progress)
        if isinstance(source, ColumnTable)
        else fit_groups(source, progress)
    )
    for key, (result, violation) in zip(candidates, fits, strict=True):
        validate_total_weight(result, "select")
        results[key] = result
        first_violation = first_violation or violation
    return results, first_violation


def _fit_one_dataset(
    candidates: dict[CandidateKey, Mixture], source: Data | Stream, options: FitOptions, criterion: str, progress: bool
) -> dict[CandidateKey, Result]:
    fits = fit_candidates(list(candidates.values()), source, options, _PARAMETER_COSTS[criterion], progress)
    validate_total_weight(fits[0], "select")
    if not any(fit.converged for fit in fits):
        raise ValueError(f"no candidate converged: {get_status(min(fits, key=lambda fit: fit.k)).advice}")
    return dict(zip(candidates, fits, strict=True))


def _validate_sabic(result: Result) -> None:
    counts = np.asarray(result.n_observations)
    if (counts := counts[(counts > 0) & (counts <= _MAX_UNPENALIZED_SABIC_COUNT)]).size:
        raise ValueError(
            f'criterion="sabic" does not penalize parameters up to {_MAX_UNPENALIZED_SABIC_COUNT} observations; '
            f'got n_observations={counts.min():g}. Use "bic"'
        )


def select(
    model: _Models,
    data: SourceLike,
    *,
    k: Iterable[int] | int = _DEFAULT_K,
    covariance_type: str | Iterable[str] | None = None,
    criterion: str = "bic",
    by: KeysLike | None = None,
    by_column: bool = False,
    progress: bool = True,
    **options: Unpack[_SelectOptions],
) -> Selection:
    """Fit each model with each number of components, and select the converged fit with the lowest criterion.

    Candidates that differ only in k or in their covariance structure share one compiled program, and also start from
    each other's fits.

    Other fits, degenerate ones included, are excluded from the comparison with one `FitWarning`. They remain in
    `selection.results`.

    Parameters
    ----------
    model : Mixture, or list or dict of them
        The candidates. A model's own k may be omitted, and is ignored unless it has a list of families.
    data : Data, array-like of shape (n,) or (n, d), or Stream
        The rows.
    k : int or iterable of int, default 1 to 6
        The numbers of components.
    covariance_type : "all", str or list of str, optional
        The structures to compare, in place of that of the model's `MultivariateNormal`. "all" stands for the 14 of
        mclust. `selection.results` is then keyed by (covariance_type, k).
    criterion : {"bic", "aic", "icl", "sabic", "caic"}, default "bic"
        Ties go to the smaller k.
    by : array-like of shape (n,) or str, optional
        Each row's group key, or the name of the key column, to select for each group.
    by_column : bool, default False
        Whether to select for each column of a matrix, which is read as by `fit_columns`. A sparse matrix implies it.
    progress : bool, default True
        Whether to show a progress bar during long work.
    **options
        `n_starts`, `seed`, `tol`, `max_iter` and `accelerate`, as for `fit`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
    >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson()), y, k=[1, 2])
    >>> selection.best_k
    2
    """
    if criterion not in _PARAMETER_COSTS:
        raise ValueError(f"criterion must be one of {list(_PARAMETER_COSTS)}; got {criterion!r}")
    if unknown := options.keys() - _SelectOptions.__optional_keys__:
        raise TypeError(f"select takes no option {min(unknown)!r}")
    candidates = _list_candidates(
        model if covariance_type is None else _vary_covariance_type(model, covariance_type), k
    )
    fit_options = FitOptions(**options)
    if is_traced(list(candidates.values()), data, fit_options):
        raise ValueError("select cannot be called under jit or vmap; for many datasets pass by=")
    with track_progress(progress):
        if by_column or is_sparse(data.y if isinstance(data, Data) else data):
            if by is not None:
                raise ValueError("by cannot be combined with by_column=True or a sparse matrix")
            validate_column_models(candidates.values())
            table = read_column_table(cast(DataLike, data))
            results, violation = _fit_by_group(candidates, table, fit_options, progress)
        elif by is None:
            source = read_source(data)
            _validate_same_columns(candidates, source)
            results, violation = _fit_one_dataset(candidates, source, fit_options, criterion, progress), None
        else:
            datasets = group_by_key(cast(DataLike, data), by)
            _validate_same_columns(candidates, datasets.data)
            results, violation = _fit_by_group(candidates, datasets, fit_options, progress)
    if criterion == "sabic":
        _validate_sabic(next(iter(results.values())))
    if lines := describe_exclusions(results):
        lines += [f"First invalid value: {violation}"] if violation else []
        warnings.warn("\n".join(lines), FitWarning, stacklevel=2)
    return Selection(results, criterion)
