"""The keys of the candidates of `select`, and text about them: their names, a grid of values, and exclusions."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from jaxem.results.base import format_group_names
from jaxem.results.result import Result
from jaxem.results.table import Table
from jaxem.status import Status

type CandidateKey = int | tuple[Hashable, int]

_MAX_NAMED_CANDIDATES = 4  # in one note
_MAX_GRID_COLUMNS = 9  # of values of k; about 90 characters

# Fits of these statuses have usable parameters. For any other, `Status.advice` is the reason.
_EXCLUSION_REASONS = {
    Status.MAX_ITER: "EM did not converge within max_iter iterations, so the criterion is too high; increase max_iter",
    Status.DEGENERATE: (
        "a component is at the floor of its scale, on tied or isolated rows, so the log-likelihood depends on that "
        "floor and cannot be compared; remove those rows, or fix the scale, or make it Shared()"
    ),
}


def format_model_name(name: Hashable) -> str:
    """A model from a list is named by its index, which alone could be read as a value of k."""
    return f"model {name}" if isinstance(name, int) else str(name)


def format_candidate(key: CandidateKey) -> str:
    return f"{format_model_name(key[0])}, k = {key[1]}" if isinstance(key, tuple) else f"k = {key}"


def group_by_model[V](values: Mapping[CandidateKey, V]) -> dict[Hashable, dict[int, V]]:
    """Return the values by the name of their model, which is None if it has none, and then by k."""
    by_model: dict[Hashable, dict[int, V]] = {}
    for key, value in values.items():
        name, k = key if isinstance(key, tuple) else (None, key)
        by_model.setdefault(name, {})[k] = value
    return by_model


def build_grid(caption: str, cells: Mapping[CandidateKey, str], notes: Sequence[str]) -> Table:
    """Return a row for each model and a column for each k. Further values of k continue below."""
    by_model = group_by_model(cells)
    component_counts = sorted({k for row in by_model.values() for k in row})
    tables: list[Table] = []
    for counts in itertools.batched(component_counts, _MAX_GRID_COLUMNS):
        columns = {"model": list(map(str, by_model))}
        for k in counts:
            texts = [f"k = {k} ", *(row.get(k, "") for row in by_model.values())]
            width = max(map(len, texts))
            name, *values = (text.rjust(width) for text in texts)  # a table aligns text on the left
            columns[name] = values
        is_last = counts[-1] == component_counts[-1]
        tables.append(Table([] if tables else [caption], columns, notes if is_last else ()))
    return Table.concatenate(tables)


def _describe_status(results: Mapping[CandidateKey, Result], status: Status) -> str:
    """Name the first candidates that have `status`, with the reason and the remedy; or return an empty string."""
    names = []
    for key, result in results.items():
        if len(indices := np.flatnonzero(result.status == status)):
            groups = f" in {len(indices):,} of {np.size(result.status):,} groups: {format_group_names(result, indices)}"
            names.append(format_candidate(key) + (groups if result.batch_shape else ""))
    if not names:
        return ""
    if len(names) > _MAX_NAMED_CANDIDATES + 1:
        names[_MAX_NAMED_CANDIDATES:] = [f"and {len(names) - _MAX_NAMED_CANDIDATES} more"]
    usage = " Such fits remain in selection.results, and can predict." if status in _EXCLUSION_REASONS else ""
    return f"{status.name} ({'; '.join(names)}): {_EXCLUSION_REASONS.get(status, status.advice)}.{usage}"


def describe_exclusions(results: Mapping[CandidateKey, Result]) -> list[str]:
    """Return lines of text on the fits that are excluded from the comparison; none if every fit converged."""
    is_excluded = ~np.array([result.converged for result in results.values()])  # (candidates,) or (candidates, groups)
    if not is_excluded.any():
        return []
    lines = [line for status in Status if status != Status.CONVERGED and (line := _describe_status(results, status))]
    if is_excluded.ndim == 1:
        return [f"{is_excluded.sum()} of {len(results)} candidates are excluded from the comparison.", *lines]
    group_count = is_excluded.shape[1]
    if failed_count := is_excluded.all(0).sum():
        lines.append(f"{failed_count:,} of {group_count:,} groups have no converged fit, and a best_k of 0.")
    return [
        f"In {is_excluded.any(0).sum():,} of {group_count:,} groups, candidates are excluded from the comparison.",
        *lines,
    ]
