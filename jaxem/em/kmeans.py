"""Fresh starts from k-means."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem import tuning
from jaxem.em.embedding import Embedding, RandomStream, compute_centroids, compute_squared_distance, encode_one_hot
from jaxem.model.layout import ParameterLayout
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.control import run_fori_loop
from jaxem.numerics.linalg import apply_coefficients


class _Partition(NamedTuple):
    centers: Array  # (k, m)
    labels: Array  # (n,): of the nearest center


def _break_ties(squared_distance: Array, component: AnyArray) -> Array:
    """Favor earlier components. Discrete rows are often equally far from two, and rounding must not decide."""
    return squared_distance * (1 + tuning.TIE_BREAKING_NOISE * component.astype(squared_distance.dtype))


def _assign_to_seeds(
    embedding: Embedding, layout: ParameterLayout, known_labels: Array | None, stream: RandomStream
) -> _Partition:
    """Choose each seed at random, favoring rows by their squared distance from the earlier seeds.

    This is k-means++ (Arthur and Vassilvitskii 2007) with priority sampling. With many features, each seed is the best
    of several candidates. A component with known labels is seeded at their centroid.
    """
    k = layout.active_k
    features = embedding.features
    weight = embedding.unit_weight
    candidate_count = min(1 + len(features) // tuning.FEATURES_PER_SEED_CANDIDATE, tuning.MAX_SEED_CANDIDATES)

    def add_seed(component: Array, state: tuple[Array, _Partition]) -> tuple[Array, _Partition]:
        min_distance, (centers, labels) = state
        uniforms = jnp.stack(
            [stream.draw_uniforms(component + k * index, len(weight)) for index in range(candidate_count)]
        )
        priority = weight * jnp.where(component == 0, 1, min_distance) / uniforms
        candidates = features[:, jnp.argmax(priority, 1)].T
        center = candidates[0]
        if candidate_count > 1:
            distances = jnp.minimum(jax.vmap(compute_squared_distance, (None, 0))(features, candidates), min_distance)
            center = candidates[jnp.argmin(_break_ties((weight * distances).sum(1), np.arange(candidate_count)))]
        if known_labels is not None:
            member_weight = weight * (known_labels == component)
            center = jnp.where(member_weight.any(), compute_centroids(features, member_weight[None])[0], center)
        distance = _break_ties(compute_squared_distance(features, center), component)
        labels = jnp.where(distance < min_distance, component.astype(np.int32), labels)
        centers = jnp.where(np.arange(layout.k, dtype=np.int32)[:, None] == component, center, centers)
        return jnp.minimum(distance, min_distance), _Partition(centers, labels)

    empty = _Partition(jnp.zeros((layout.k, len(features)), weight.dtype), jnp.zeros(weight.shape, np.int32))
    return run_fori_loop(np.int32(0), jnp.int32(k), add_seed, (jnp.full_like(weight, jnp.inf), empty))[1]


def _assign_to_centers(features: Array, centers: Array, layout: ParameterLayout) -> Array:
    distance = (centers**2).sum(1, keepdims=True) - 2 * apply_coefficients(centers, features) + (features**2).sum(0)
    distance = layout.mask_spare_components(distance, np.inf)
    return lax.argmin(_break_ties(distance, np.arange(layout.k)[:, None]), 0, np.int32)


def _thin_units(embedding: Embedding, size: int) -> Embedding:
    """Keep `size` evenly spaced units of positive weight; or, if there are no more, the units in their order."""
    ranks = jnp.cumsum(embedding.unit_weight > 0, dtype=np.int32)
    stride = jnp.maximum(ranks[-1].astype(embedding.features.dtype) / size, 1)
    indices = jnp.searchsorted(ranks, (np.arange(size, dtype=stride.dtype) * stride).astype(np.int32), "right")
    weight = embedding.unit_weight.at[indices].get(mode="fill", fill_value=0)
    return Embedding(embedding.features.at[:, indices].get(mode="clip"), weight)


def run_kmeans(embedding: Embedding, problem: Problem, stream: RandomStream, step_count: Array) -> Array:
    """Return (n,) labels after seeding and `step_count` steps of Lloyd's algorithm (Lloyd 1982).

    Of many rows, a few for each component determine the centers.
    """
    layout = problem.layout
    units = problem.units
    size = max(tuning.MIN_SUBSAMPLE_SIZE, tuning.KMEANS_ROWS_PER_COMPONENT * layout.k)
    is_thinned = problem.padded_row_count > size and units.labels is None and not units.has_subjects
    thinned = _thin_units(embedding, size) if is_thinned else embedding
    features = thinned.features

    def take_lloyd_step(_: Array, partition: _Partition) -> _Partition:
        weights = encode_one_hot(partition.labels, layout.k, features) * thinned.unit_weight
        centers = compute_centroids(features, weights)
        return _Partition(centers, _assign_to_centers(features, centers, layout))

    seeded = _assign_to_seeds(thinned, layout, units.labels, stream)
    centers, labels = run_fori_loop(np.int32(0), step_count, take_lloyd_step, seeded)
    return _assign_to_centers(embedding.features, centers, layout) if is_thinned else labels
