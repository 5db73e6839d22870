"""The units as points in a Euclidean space, and the random numbers with which starts partition them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray, DType, divide_safely
from jaxem.numerics.linalg import sum_weighted_features
from jaxem.numerics.random import generate_uniform, hash_counter, hash_seed

_MAX_DRAW_COUNT = 32  # outside loops, in one start


class Embedding(NamedTuple):
    features: Array  # (m, n), centered
    unit_weight: Array  # reduced where few trials, little exposure or few rows make the features imprecise


class RandomStream:
    """The random numbers of one start. Those of rows follow their indices, which in a `Sample` are canonical."""

    def __init__(self, seed: AnyArray, start_index: Array, dtype: DType) -> None:
        self._state = hash_counter(hash_seed(seed), start_index)
        self._dtype = dtype
        self._draw_count = 0
        # Hashing here, once, keeps a copy of the hash out of every kernel that reads a number.
        self._draw_states = hash_counter(self._state, -np.arange(1, _MAX_DRAW_COUNT + 1, dtype=np.int32))
        self._scalars = generate_uniform(self._draw_states, 0, dtype)

    def _advance(self) -> int:
        assert self._draw_count < _MAX_DRAW_COUNT
        self._draw_count += 1
        return self._draw_count - 1

    def draw_uniform(self) -> Array:
        return self._scalars[self._advance()]

    def draw_vector(self, size: int) -> Array:
        return generate_uniform(self._draw_states[self._advance()], np.arange(size), self._dtype)

    def draw_gumbel(self, size: int) -> Array:
        """Draw noise whose sum with log weights has its maximum at an index drawn by those weights."""
        return -jnp.log(-jnp.log(self.draw_vector(size)))

    def draw_uniforms(self, counter: Array | int, size: int) -> Array:
        """Draw inside a loop. Equal counters give equal values, and negative ones are reserved."""
        return generate_uniform(hash_counter(self._state, jnp.int32(counter)), np.arange(size), self._dtype)


def compute_embedding(problem: Problem, row_weight: Array) -> Embedding:
    """Embed all units. `row_weight` selects the rows that define the space, such as those of one regression."""
    units = problem.units
    # Of several families on the same columns, the one with the most free parameters represents them.
    by_free_count = sorted(problem.iterate_family_data(), key=lambda pair: len(pair[0].free_names))
    representatives = {block.columns: (block, view) for block, view in by_free_count}.values()
    features = jnp.concatenate([block.family.compute_embedding(view, row_weight) for block, view in representatives])
    exposures = [exposure for _, view in representatives if (exposure := view.trials_or_exposure) is not None]
    precision = exposures[0].mean(0) if exposures else None
    if units.has_subjects:
        sums = units.sum_rows(jnp.concatenate([features, jnp.ones_like(features[:1])]))
        precision = sums[-1]
        features = divide_safely(sums[:-1], sums[-1])
    if precision is None:
        return Embedding(features, units.unit_weight)
    mean_precision = divide_safely((units.unit_weight * precision).sum(), units.unit_weight.sum())
    return Embedding(features, units.unit_weight * jnp.minimum(divide_safely(precision, mean_precision), 1))


def compute_squared_distance(features: Array, center: Array) -> Array:
    return ((features - center[:, None]) ** 2).sum(0)


def compute_centroids(features: Array, weights: Array) -> Array:
    """Return the (k, m) means of the features under (k, n) weights."""
    return divide_safely(sum_weighted_features(weights, features), weights.sum(1, keepdims=True))


def encode_one_hot(labels: Array, k: int, like: Array) -> Array:
    return (labels == np.arange(k, dtype=np.int32)[:, None]).astype(like.dtype)
