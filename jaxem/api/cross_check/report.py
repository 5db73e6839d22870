"""The results of `cross_check`."""

import dataclasses
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxem import limits
from jaxem.api.cross_check.arviz_export import build_data_tree
from jaxem.api.cross_check.verdict import AGREE, VERDICTS
from jaxem.bayesian.diagnostics import PosteriorSummary
from jaxem.data.container import Data
from jaxem.data.encoding import EncodedData
from jaxem.data.keys import GroupKeys
from jaxem.data.scalars import list_scalars
from jaxem.families.settings import Prior
from jaxem.latent.units import find_subject_first_rows
from jaxem.model.named_params import Sites, unflatten_params
from jaxem.numerics.arrays import HostArray, Shape
from jaxem.numerics.pytree import broadcast_tree, replace
from jaxem.results.elements import ParameterElement, build_name_columns
from jaxem.results.result import Result
from jaxem.results.table import NativeFrame, SummaryMixin, Table, build_frame

if TYPE_CHECKING:
    from xarray import DataTree

_COLUMN_TITLES = (
    *("parameter", "component", "EM", "std error"),
    *("NUTS mean", "sd", "2.5%", "97.5%", "R-hat", "ESS", "tail ESS"),
)


def _get_unit_weights(data: Data) -> HostArray:
    """Return each row's `sample_weight`, with 0 for the rows of a subject after its first."""
    weight = np.broadcast_to(1.0 if data.sample_weight is None else np.ravel(data.sample_weight), len(data.y))
    if data.subject is None:
        return weight
    first_rows = find_subject_first_rows(EncodedData({"sample_weight": weight, "subject": np.ravel(data.subject)}), np)
    return np.where(first_rows == np.arange(len(weight)), weight, 0)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(SummaryMixin):
    """The result of `cross_check` for one fit.

    Attributes
    ----------
    verdict : {"agree", "disagree", "inconclusive"}
        The combined answer.
    reasons : list of str
        A sentence for each question.
    samples : dict
        By flat name, with shape (chain, draw, ...), and with the components aligned to the fit.
    priors : dict
        By flat name. Those that the model does not give are weak defaults.
    newton_distance : float
        From the fit to the optimum of the NumPyro objective, in standard errors.
    better_start : Result or None
        A better fit, if a restart found one. Pass it as `init`.
    divergences : array of shape (chain, draw)
        The number of divergent transitions that led to each draw.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
    >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
    >>> check.samples["rate"].shape
    (4, 1000, 2)
    """

    verdict: str
    reasons: list[str]
    samples: Sites
    priors: dict[str, Prior]
    newton_distance: float
    better_start: Result | None
    divergences: HostArray
    elements: list[ParameterElement]
    estimate: HostArray
    std_error: HostArray
    posterior: PosteriorSummary
    result: Result
    data: Data

    def _build_columns(self) -> dict[str, Any]:
        summary = self.posterior._asdict()
        moments = {"posterior_mean": summary.pop("mean"), "posterior_sd": summary.pop("sd")}
        return {
            **build_name_columns(self.elements),
            "estimate": self.estimate,
            "std_error": self.std_error,
            **moments,
            **summary,
        }

    def summary(self) -> Table:
        """Return the verdict, its reasons, a table of EM's estimates beside the posterior, and the priors.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
        >>> check.summary().splitlines()[0]
        'EM against NUTS: agree'
        """
        posterior = self.posterior
        ess, ess_tail = np.nan_to_num([posterior.ess, posterior.ess_tail]).astype(int)
        rounded = {"r_hat": posterior.r_hat.round(3), "ess": ess, "ess_tail": ess_tail}
        columns = dict(zip(_COLUMN_TITLES, map(list, (self._build_columns() | rounded).values()), strict=True))
        priors = [f"Prior: {site} ~ {prior!r}" for site, prior in self.priors.items()]
        return Table([f"EM against NUTS: {self.verdict}", *self.reasons], columns, priors)

    def to_frame(self, *, backend: str = "pandas") -> NativeFrame:
        """Return a row for each free value: the estimate and error beside the posterior's mean, sd and 95% interval.

        The columns `r_hat`, `ess` and `ess_tail` hold the rank-normalized R-hat and the bulk and tail effective sizes.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default "pandas"
            The library of the frame.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
        >>> check.to_frame()["parameter"].tolist()
        ['weights', 'weights', 'rate', 'rate']
        """
        return build_frame(self._build_columns(), backend)

    def pointwise_log_likelihood(self) -> HostArray:
        """Return the log-likelihood of each unit at each draw.

        Returns
        -------
        array of shape (chain, draw, unit)
            A unit is a row or a subject. If all weights are integers, a unit of weight w appears w times.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
        >>> check.pointwise_log_likelihood().shape
        (4, 1000, 32)
        """
        draw_shape = self.divergences.shape
        weight = _get_unit_weights(self.data)
        has_integer_weights = (weight % 1 == 0).all()
        element_count = math.prod(draw_shape) * max(int(weight.sum()) if has_integer_weights else 0, len(weight))
        limits.check_limit(
            element_count, limits.MAX_POINTWISE_ELEMENTS, "pointwise log-likelihoods", "pass log_likelihood=False"
        )
        batch = broadcast_tree(replace(self.result, history=None), draw_shape)
        draws = replace(batch, **unflatten_params(self.result.layout, batch.sites | self.samples)._asdict())
        log_prob = np.asarray(draws.log_prob(self.data))
        return (
            np.repeat(log_prob, weight.astype(int), -1) if has_integer_weights else (log_prob * weight)[..., weight > 0]
        )

    def to_arviz(self, *, log_likelihood: bool = True) -> "DataTree":
        """Return the draws in the form that ArviZ takes.

        Parameters
        ----------
        log_likelihood : bool, default True
            Whether to include `pointwise_log_likelihood`.

        Returns
        -------
        xarray.DataTree
            With the groups posterior, sample_stats and log_likelihood. xarray forbids "/" in a name, so it becomes "_",
            repeated if another variable has that name.

        Examples
        --------
        >>> import jaxem
        >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
        >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
        >>> check.to_arviz()["posterior"]["rate"].dims
        ('chain', 'draw', 'component')
        """
        pointwise = self.pointwise_log_likelihood() if log_likelihood else None
        return build_data_tree(self.result.layout, self.samples, self.divergences, pointwise)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CrossChecks(SummaryMixin):
    """The result of `cross_check` for a batch: a `CrossCheck` for each fit, by index or by `group(key)`.

    Examples
    --------
    >>> import jaxem
    >>> datasets = [[1, 3, 2, 2], [8, 10, 9, 9]]
    >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), datasets)
    >>> checks = jaxem.cross_check(fits, datasets, progress=False)
    >>> checks.verdict.tolist(), checks.samples["rate"].shape
    (['agree', 'agree'], (2, 4, 1000, 1))
    """

    checks: list[CrossCheck]
    keys: GroupKeys
    batch_shape: Shape

    @property
    def groups(self) -> HostArray:
        """The key of each fit."""
        return self.keys.values

    @property
    def verdict(self) -> HostArray:
        """The verdict of each fit, in the shape of the batch."""
        return np.reshape([check.verdict for check in self.checks], self.batch_shape)

    @property
    def reasons(self) -> list[list[str]]:
        """The reasons of each fit."""
        return [check.reasons for check in self.checks]

    @property
    def samples(self) -> dict[str, HostArray]:
        """By flat name, with shape (*batch, chain, draw, ...)."""
        stacked = {site: np.stack([check.samples[site] for check in self.checks]) for site in self.checks[0].samples}
        return {site: draws.reshape(*self.batch_shape, *draws.shape[1:]) for site, draws in stacked.items()}

    def __len__(self) -> int:
        return len(self.checks)

    def __getitem__(self, index: int) -> CrossCheck:
        return self.checks[index]

    def group(self, key: Hashable) -> CrossCheck:
        """Return the check of one group.

        Parameters
        ----------
        key : hashable
            One of `groups`.

        Examples
        --------
        >>> import jaxem
        >>> datasets = [[1, 3, 2, 2], [8, 10, 9, 9]]
        >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), datasets)
        >>> checks = jaxem.cross_check(fits, datasets, progress=False)
        >>> checks.group(1).verdict
        'agree'
        """
        return self.checks[self.keys.get_index(key)]

    def summary(self) -> Table:
        """Return the count of each verdict, and a table of the fits whose verdict is not "agree".

        Examples
        --------
        >>> import jaxem
        >>> datasets = [[1, 3, 2, 2], [8, 10, 9, 9]]
        >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), datasets)
        >>> checks = jaxem.cross_check(fits, datasets, progress=False)
        >>> checks.summary()
        EM against NUTS, 2 fits: 2 agree, 0 inconclusive, 0 disagree
        """
        verdicts = self.verdict.ravel()
        counts = ", ".join(f"{(verdicts == verdict).sum():,} {verdict}" for verdict in VERDICTS)
        indices = np.flatnonzero(verdicts != AGREE)
        columns = {"group": list_scalars(self.groups[indices]), "verdict": verdicts[indices].tolist()}
        return Table([f"EM against NUTS, {len(self):,} fits: {counts}"], columns if len(indices) else {})

    def to_frame(self, *, backend: str = "pandas") -> NativeFrame:
        """Return the frames of all checks, with the columns `group` and `verdict`.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default "pandas"
            The library of the frame.

        Examples
        --------
        >>> import jaxem
        >>> datasets = [[1, 3, 2, 2], [8, 10, 9, 9]]
        >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), datasets)
        >>> checks = jaxem.cross_check(fits, datasets, progress=False)
        >>> checks.to_frame()["group"].tolist()
        [0, 1]
        """
        tables = [check._build_columns() for check in self.checks]
        row_count = len(self.checks[0].elements)
        columns = {name: [value for table in tables for value in table[name]] for name in tables[0]}
        labels = {"group": np.repeat(self.groups, row_count), "verdict": np.repeat(self.verdict, row_count)}
        return build_frame({**labels, **columns}, backend)
