"""`Selection`: the candidates of `select`, ranked by an information criterion."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jaxem import tuning
from jaxem.api.candidates import CandidateKey, build_grid, describe_exclusions, format_candidate, group_by_model
from jaxem.data.adapters import is_sparse
from jaxem.data.columns import ColumnTable
from jaxem.data.container import Data, DataLike
from jaxem.data.datasets import KeysLike, group_by_key
from jaxem.data.keys import GroupKeys
from jaxem.numerics.arrays import AnyArray, HostArray
from jaxem.results.base import get_status
from jaxem.results.columns import concatenate_columns, fill_columns, match_columns
from jaxem.results.operations import RowOutput
from jaxem.results.result import Result
from jaxem.results.table import Column, NativeFrame, SummaryMixin, Table, build_frame
from jaxem.status import Status

_RANKED_CANDIDATE_COUNT = 3  # in the summary of several models


def _compute_relative_entropy(result: Result) -> AnyArray | float:
    """Return 1 - entropy / (n log k), which is 0 without separation and 1 with certain assignments."""
    if result.k == 1:
        return np.nan
    # Coinciding components give 0, up to a rounding error that would be printed.
    return np.round(1 - result.entropy / (result.n_observations * np.log(result.k)), 12).clip(0, 1)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Selection(SummaryMixin):
    """The result of `select`: the fit of each candidate, and the best of them; with `by`, the best for each group.

    Attributes
    ----------
    results : dict
        The fits by k; or, if there are several models, by (name, index or covariance type, k).
    criterion : str
        "bic", "aic", "icl", "sabic" or "caic".

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
    >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=2), y, k=[1, 2])
    >>> selection.best_k, list(selection.results)
    (2, [1, 2])
    """

    results: dict[CandidateKey, Result]
    criterion: str

    @property
    def _fits(self) -> list[Result]:
        return list(self.results.values())

    @property
    def _keys(self) -> GroupKeys | None:
        return self._fits[0].keys

    @property
    def groups(self) -> HostArray | None:
        """The sorted group keys if `by` was given, or the columns of a selection by column."""
        return self._fits[0].groups

    def _compute_scores(self) -> HostArray:
        """Return the criterion of each candidate and group, which is infinite for an excluded fit."""
        return np.array([np.where(fit.converged, getattr(fit, self.criterion), np.inf) for fit in self._fits])

    def _find_best(self, scores: HostArray) -> HostArray:
        """Return the index in `results` for each group, or -1 where no score is finite."""
        fits = self._fits
        simplest_first = np.lexsort(([np.max(fit.n_parameters) for fit in fits], [fit.k for fit in fits]))
        best_index = simplest_first[(scores[simplest_first] <= scores.min(0) + tuning.CRITERION_ATOL).argmax(0)]
        return np.asarray(np.where(np.isfinite(scores.min(0)), best_index, -1))

    @functools.cached_property
    def _best_index(self) -> HostArray:
        return self._find_best(self._compute_scores())

    @property
    def best_k(self) -> int | HostArray:
        """The number of components of the best fit. With groups it is an array, with 0 where no fit converged."""
        best_k: HostArray = np.array([*(fit.k for fit in self._fits), 0])[self._best_index]
        return int(best_k) if self.groups is None else best_k

    @property
    def best(self) -> Result:
        """The converged fit with the lowest criterion."""
        if self.groups is not None:
            raise ValueError("each group has its own best fit; use group(key), or best_k with results[k]")
        return self._fits[int(self._best_index)]

    def group(self, key: Hashable) -> Result:
        """Return the best fit of one group.

        Parameters
        ----------
        key : hashable
            One of `groups`.

        Examples
        --------
        >>> import jaxem
        >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=1), [1, 3, 8, 10], k=1, by=["a", "a", "b", "b"])
        >>> selection.group("b").params["rate"].round(3).tolist()
        [9.0]
        """
        if self._keys is None:
            raise TypeError("only a selection made with by= or by_column=True has groups")
        best_index = int(self._best_index[self._keys.get_index(key)])
        if best_index < 0:
            raise ValueError(f"no fit of the group {key!r} converged")
        return self._fits[best_index].group(key)

    def predict(self, data: DataLike, *, by: KeysLike | None = None) -> RowOutput:
        """Return each row's most probable component under the best fit, which with groups is that of its own group.

        Parameters
        ----------
        data : Data or array-like
            The n rows.
        by : array-like of shape (n,) or str, optional
            Each row's key, or the name of the key column. It is required after `select(by=...)`.

        Returns
        -------
        array of shape (n,), or of the matrix's shape for a selection by column
            -1 where no component allows the row, or no fit of its group converged.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=2), y, k=[1, 2])
        >>> selection.predict([0, 25]).tolist()
        [0, 1]
        """
        if self._keys is None:
            return self.best.predict(data, by=by)
        if by is None and self._keys.are_columns:
            return self._predict_columns(*match_columns(self._keys, data))
        if by is None:
            raise ValueError("this selection has groups; pass by= with each row's key")
        _, groups, keys = group_by_key(data, by)
        best_by_row = groups.broadcast_to_rows(self._best_index[self._keys.get_indices(keys)])
        labels = np.full(len(best_by_row), -1)
        for index in np.unique(best_by_row[best_by_row >= 0]):
            labels = np.where(best_by_row == index, self._fits[index].predict(data, by=by), labels)
        return labels

    def _predict_columns(self, table: ColumnTable, indices: HostArray) -> AnyArray:
        """Label the columns that select each candidate together. `indices` are those of their groups."""
        best_by_column = self._best_index[indices]

        def predict_part(best_index: int) -> object:
            columns = np.flatnonzero(best_by_column == best_index)
            if best_index >= 0:
                return self._fits[best_index][indices[columns]].predict(cast(Data, table.select_columns(columns)))
            labels = np.full(len(columns), -1)
            return (
                fill_columns(labels, table.shape[0])
                if is_sparse(table.data.y)
                else np.tile(labels, (table.shape[0], 1))
            )

        labels: AnyArray = concatenate_columns(map(predict_part, np.unique(best_by_column)))
        return labels[:, np.argsort(np.argsort(best_by_column, kind="stable"))]

    def _build_columns(self) -> dict[str, HostArray]:
        fits = self._fits
        group_count = 1 if self.groups is None else len(self.groups)

        def interleave_values(by_candidate: Iterable[ArrayLike]) -> HostArray:
            return np.stack([np.broadcast_to(values, group_count) for values in by_candidate], 1).ravel()

        columns = {} if self.groups is None else {"group": np.repeat(self.groups, len(fits))}
        if names := [str(key[0]) for key in self.results if isinstance(key, tuple)]:
            columns["model"] = interleave_values(names)
        for name in dict.fromkeys(("k", "n_parameters", "log_likelihood", "aic", "bic", "icl", self.criterion)):
            columns[name] = interleave_values(getattr(fit, name) for fit in fits)
        return columns | {
            "entropy": interleave_values(map(_compute_relative_entropy, fits)),
            "status": np.array([status.name for status in Status])[interleave_values(fit.status for fit in fits)],
            "identified": interleave_values(fit.identified for fit in fits),
            "best": interleave_values(self._best_index == index for index in range(len(fits))),
        }

    def to_frame(self, *, backend: str = "pandas") -> NativeFrame:
        """Return a row for each candidate and group. Its `entropy` runs from 0, no separation, to 1, certainty.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default "pandas"
            The library of the frame.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=2), y, k=[1, 2])
        >>> selection.to_frame()["best"].tolist()
        [False, True]
        """
        return build_frame(self._build_columns(), backend)

    def _build_ranking_columns(self) -> dict[str, HostArray]:
        """Return the rows of the best candidates of a selection without groups, with ties broken as for `best`."""
        scores = self._compute_scores()
        remaining = scores.copy()
        indices: list[int] = []
        while len(indices) < _RANKED_CANDIDATE_COUNT and (index := int(self._find_best(remaining))) >= 0:
            indices.append(index)
            remaining[index] = np.inf
        columns = self._build_columns()
        columns["difference"] = np.abs(scores - scores[self._best_index]).round(2)
        names = ("model", "k", "n_parameters", "log_likelihood", self.criterion, "difference", "entropy", "identified")
        return {name: columns[name][indices] for name in names}

    def _build_criterion_grid(self, notes: list[str]) -> Table:
        cells = {}
        legend = {"*": "the best"}
        for index, (key, fit) in enumerate(self.results.items()):
            if fit.converged:
                cells[key] = f"{getattr(fit, self.criterion):.1f}{'*' if index == self._best_index else ' '}"
            else:
                status_name = get_status(fit).name
                cells[key] = f"({status_name[0]}) "
                legend[f"({status_name[0]})"] = status_name
        markers = ", ".join(f"{marker} is {meaning}" for marker, meaning in legend.items())
        return build_grid(f"{self.criterion.upper()} of each candidate; {markers}", cells, notes)

    def _summarize_groups(self, heading: str, notes: list[str], has_several_models: bool) -> Table:
        counts = {key: int((self._best_index == index).sum()) for index, key in enumerate(self.results)}
        if has_several_models:
            cells = {key: f"{count:,} " for key, count in counts.items()}
            return build_grid(f"{heading}: how many select each candidate", cells, notes)
        columns: dict[str, Column] = {
            "candidate": list(map(format_candidate, self.results)),
            "selected": list(counts.values()),
            "not converged": [int((~fit.converged).sum()) for fit in self._fits],
        }
        return Table([heading], columns, notes)

    def summary(self) -> Table:
        """Return a table of the candidates; with groups, of how often each is the best. Notes explain any exclusions.

        For several models it shows the best three candidates, and then the criterion by model and k.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
        >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=2), y, k=[1, 2])
        >>> selection.summary().splitlines()[0]
        'Selection by BIC: k = 2'
        """
        heading = f"Selection by {self.criterion.upper()}"
        notes = describe_exclusions(self.results)
        has_several_models = len(group_by_model(self.results)) > 1
        if self._keys is not None:
            heading += f" for {len(self._keys.values):,} {'columns' if self._keys.are_columns else 'groups'}"
            return self._summarize_groups(heading, notes, has_several_models)
        heading += f": {format_candidate(list(self.results)[int(self._best_index)])}"
        if has_several_models:
            ranking = Table([heading], self._build_ranking_columns())
            return Table.concatenate([ranking, self._build_criterion_grid(notes)])
        columns = {name: values.tolist() for name, values in self._build_columns().items()}
        columns["best"] = ["*" * is_best for is_best in columns["best"]]
        return Table([heading], columns, notes)
