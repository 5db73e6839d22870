"""The categorical distribution."""

__lazy_modules__ = ["numpyro"]

from collections.abc import Hashable, Iterable, Mapping
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.data.levels import check_level_count
from jaxem.data.scalars import to_python_scalar
from jaxem.families.base import ColumnFamily, Parameter, Params
from jaxem.families.domains import SIMPLEX
from jaxem.families.protocols import RatioUpdate, compute_unconstrained_ratio
from jaxem.families.settings import SettingLike
from jaxem.families.support import Support
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.linalg import apply_coefficients, matmul, sum_weighted_features
from jaxem.numerics.pytree import replace
from jaxem.numerics.special import compute_safe_log

type LevelsLike = int | np.integer | Iterable[Hashable]
type Levels = tuple[Hashable, ...]

_EMBEDDING_SCALE = 2**0.5  # puts different levels at distance 2, like the two values of a Bernoulli item


def build_default_simplex_prior(scaling: DataScaling) -> "dist.Distribution":
    return dist.Dirichlet(jnp.ones(1, scaling.mean.dtype))


def update_probs(counts: Array, update_ratio: RatioUpdate) -> Params:
    """Normalize expected counts over their last axis."""
    return {"probs": update_ratio("probs", counts, counts.sum(-1, keepdims=True))}


def _parse_levels(levels: LevelsLike) -> Levels:
    if isinstance(levels, str) or not isinstance(levels, int | np.integer | Iterable):
        raise TypeError(f"levels must be a count or a list; got {levels!r}")
    elements = range(levels) if isinstance(levels, int | np.integer) else list(levels)
    check_level_count(elements, "Categorical(levels=...)")
    if not elements or len(set(elements)) < len(elements):
        raise ValueError(f"levels must be distinct, and at least one; got {levels!r}")
    return tuple(map(to_python_scalar, elements))


def _encode_one_hot(view: BlockData) -> Array:
    """Return (d * levels, n) indicators, which are all 0 for a missing value."""
    codes = view.y if view.observed_mask is None else jnp.where(view.observed_mask > 0, view.y, -1)
    levels = np.arange(max(view.level_counts), dtype=codes.dtype)
    return jnp.asarray(codes[:, None] == levels[:, None], codes.dtype).reshape(-1, codes.shape[1])


class Categorical(ColumnFamily):
    """Values that are one of several levels. On several columns this is latent class analysis.

    The probability of the j-th level is ``probs[j]``.

    Parameters
    ----------
    probs : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k, levels), or
        (k, d, levels) for d columns. Columns with fewer levels than the largest are padded with zeros.
    levels : int, sequence or dict, optional
        The levels, their count (for 0, 1, ...), or a dict of either by column. By default they are the categories of
        a categorical dtype, or else the sorted values. Under `jit` or `vmap` they must be declared.

    Examples
    --------
    >>> import jaxem
    >>> family = jaxem.Categorical(levels=["low", "medium", "high"])
    >>> result = jaxem.fit(jaxem.Mixture(family, 1), ["low"] * 5 + ["medium"] * 3 + ["high"] * 2)
    >>> result.params["probs"].round(1).tolist()
    [[0.5, 0.3, 0.2]]
    """

    parameters = {"probs": Parameter(SIMPLEX, ("level",), closed=True)}
    # `y` holds the codes of levels, and the code of an unknown level is negative.
    support = Support(lower=0, is_discrete=True, bounds_message="it is not one of the model's levels")
    is_categorical = True

    def __init__(
        self, probs: SettingLike = None, *, levels: LevelsLike | Mapping[Hashable, LevelsLike] | None = None
    ) -> None:
        options: dict[str, Hashable] = {}
        if isinstance(levels, Mapping):
            options["levels_by_column"] = tuple(
                (to_python_scalar(column), _parse_levels(column_levels)) for column, column_levels in levels.items()
            )
        elif levels is not None:
            options["levels"] = _parse_levels(levels)
        super().__init__(options, probs=probs)

    @property
    def _levels_by_column(self) -> dict[Hashable, Levels]:
        return dict(cast(tuple[tuple[Hashable, Levels], ...], self.options.get("levels_by_column", ())))

    def get_declared_levels(self, column: Hashable) -> Levels | None:
        return self._levels_by_column.get(column, cast(Levels | None, self.options.get("levels")))

    def drop_declared_levels(self) -> "Categorical":
        options = {name: value for name, value in self.options.items() if name not in ("levels", "levels_by_column")}
        return replace(self, options=options)

    def check_columns(self, columns: tuple[Hashable, ...]) -> None:
        if unknown := self._levels_by_column.keys() - set(columns):
            raise ValueError(
                f"levels are declared for {sorted(map(str, unknown))}, but the columns are {list(columns)}"
            )

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return dist.CategoricalProbs(params["probs"], validate_args=False)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_simplex_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        probs = params["probs"]
        return (probs * np.arange(probs.shape[-1], dtype=probs.dtype)).sum(-1, keepdims=True)

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        log_probs = compute_safe_log(params["probs"])
        return apply_coefficients(log_probs.reshape(len(log_probs), -1), _encode_one_hot(view))

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Array:
        counts = sum_weighted_features(responsibilities, _encode_one_hot(view))
        return counts.reshape(len(responsibilities), len(view.y), -1)

    def update(self, params: Params, statistics: Array, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        return update_probs(statistics, update_ratio)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        counts = self.statistics({}, view, responsibilities)
        uniform_counts = (np.arange(counts.shape[-1]) < np.array(view.level_counts)[:, None]).astype(counts.dtype)
        counts = jnp.where(counts.sum(-1, keepdims=True) > 0, counts, uniform_counts)
        return self.update({}, counts, compute_unconstrained_ratio, view.scaling)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return {"probs": jnp.asarray(0.5, scaling.mean_exposure.dtype)}

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        indicators = _encode_one_hot(view)
        observed = jnp.repeat(view.get_observed_indicators(), max(view.level_counts), 0)
        frequencies = divide_safely(matmul(indicators, row_weight), matmul(observed, row_weight))
        return (indicators - observed * frequencies[:, None]) * _EMBEDDING_SCALE

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return k + len(view.level_counts) * max(view.level_counts)

    def compute_log_support_size(self, view: BlockData) -> float:
        return float(np.log(view.level_counts).sum())

    def is_identifiable(self, column_count: int) -> bool:
        return False
