"""The starts of the default search: a fresh partition of the rows, or a move of the best fit so far."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem import tuning
from jaxem.em.annealing import anneal_responsibilities, draw_temperature, find_working_model
from jaxem.em.embedding import Embedding, RandomStream, compute_embedding, encode_one_hot
from jaxem.em.initialization import initialize_from_responsibilities
from jaxem.em.kmeans import run_kmeans
from jaxem.em.moves import MoveSite, Proposal, draw_smoothing, locate_move, propose_move
from jaxem.em.multistart import MultistartState
from jaxem.em.neighbors import NeighborQueue, rearrange_components
from jaxem.em.sample import Sample
from jaxem.em.schedule import Move, MoveKind, schedule_move
from jaxem.model.block import ParameterBlock
from jaxem.model.boundaries import project_to_interior
from jaxem.model.layout import FamilyBlock
from jaxem.model.params import Coordinates
from jaxem.model.problem import Problem
from jaxem.numerics.arrays import AnyArray, divide_safely
from jaxem.numerics.control import compute_if
from jaxem.numerics.pytree import tree_where


def _weight_features(embedding: Embedding, stream: RandomStream, is_first: Array) -> Embedding:
    features = embedding.features
    if len(features) == 1:
        return embedding
    # A feature with heavy tails would draw the seeds to its outliers, which the moves find anyway.
    squares = features * features
    second_moment, fourth_moment = ((values * embedding.unit_weight).sum(1) for values in (squares, squares * squares))
    lightness = divide_safely(3 * second_moment**2, fourth_moment * embedding.unit_weight.sum())
    is_random = (stream.draw_uniform() < tuning.FEATURE_WEIGHTING_PROBABILITY) & ~is_first
    feature_weights = jnp.where(is_random, stream.draw_vector(len(features)) ** 2, jnp.sqrt(jnp.minimum(lightness, 1)))
    return embedding._replace(features=features * feature_weights[:, None])


def _propose_partition(problem: Problem, stream: RandomStream, is_first: Array) -> tuple[Array, Array]:
    """Return (n,) labels from k-means or at random, and a responsibility to add to all. The first are plain k-means."""
    k = problem.active_k
    embedding = _weight_features(compute_embedding(problem, problem.units.row_weight), stream, is_first)
    step_count = jnp.where(is_first, tuning.FIRST_LLOYD_STEPS, tuning.MAX_LLOYD_STEPS * stream.draw_uniform())
    step_count *= 1 + len(embedding.features) // tuning.FEATURES_PER_LLOYD_ROUND
    labels = run_kmeans(embedding, problem, stream, step_count.astype(np.int32))
    is_random = (stream.draw_uniform() < tuning.RANDOM_LABELS_PROBABILITY) & ~is_first
    labels = jnp.where(is_random, (stream.draw_vector(len(labels)) * k).astype(np.int32), labels)
    smoothing = jnp.where(is_first, 0, draw_smoothing(stream))
    return labels, smoothing / k


def _keep_components(problem: Problem, is_kept: Array, base: Coordinates, start: Coordinates) -> Coordinates:
    """Take the family parameters of the (k,) kept components from `base`, since a family's `start` may be rough."""

    def get_mask(block: ParameterBlock, name: str) -> Array | bool:
        if not isinstance(block, FamilyBlock):
            return False
        mask = jnp.expand_dims(block.select_components(is_kept), range(1, len(block.shapes[name])))
        return jnp.where(block.shared_masks[name], is_kept.any(), mask)

    return jnp.where(problem.layout.build_vector(get_mask, bool), base, start)


def _plan_move(
    sample: Sample, state: MultistartState, stream: RandomStream, neighbors: NeighborQueue | None
) -> tuple[Move, Coordinates]:
    """Return the next move, and the optimum to which it applies."""
    problem = sample.problem
    best = state.best
    prefers_resampling = stream.draw_uniform() * (sample.overfit + tuning.RESAMPLING_OVERFIT) < sample.overfit
    is_penalized = best.objective - best.penalized_objective > tuning.MIN_DUPLICATE_PENALTY * problem.weight_unit
    move = schedule_move(
        problem.layout.active_k, state.start_count - state.best_start_index, prefers_resampling, is_penalized
    )
    uses_runner_up = ~move.is_systematic & (stream.draw_uniform() < tuning.RUNNER_UP_PROBABILITY)
    plan = move, jnp.where(uses_runner_up, state.runner_up, best.coordinates)
    if neighbors is None:
        return plan
    neighbor, is_queued = neighbors.get_start(state.start_count)
    margin = tuning.RESTART_BOUNDARY_MARGIN * best.coordinate_scale
    rearranged = project_to_interior(problem.layout, rearrange_components(problem, neighbor), margin)
    return tree_where(is_queued, (neighbor.move, rearranged), plan)


def propose_start(
    sample: Sample,
    empirical_log_density: Array,
    seed: AnyArray,
    state: MultistartState,
    neighbors: NeighborQueue | None,
) -> Coordinates:
    """Return start number `state.start_count`. Each step is a `compute_if`, so that it is one kernel on small data."""
    problem = sample.problem
    k = problem.layout.k
    if k == 1:
        return initialize_from_responsibilities(problem, jnp.ones((1, problem.padded_row_count), problem.dtype))
    stream = RandomStream(seed, state.start_count, problem.dtype)
    move, base = compute_if(state.is_running, lambda: _plan_move(sample, state, stream, neighbors))
    is_move = state.is_running & (move.kind != MoveKind.PARTITION)
    is_fitted = state.is_running if neighbors is None else ~neighbors.has_plain_start(state.start_count)
    labels, smoothing = compute_if(
        is_fitted & ~is_move, lambda: _propose_partition(problem, stream, state.start_count == 0)
    )
    partition = Proposal(encode_one_hot(labels, k, smoothing) + smoothing, jnp.zeros(k, bool))

    def compute_site() -> MoveSite:
        return locate_move(problem, empirical_log_density, problem.from_coordinates(base), move, stream)

    # A separate `compute_if` allocates the (k, n) arrays of a site even if `is_move` is false.
    site = compute_if(is_move, compute_site) if k * len(labels) <= tuning.MAX_UNBLOCKED_ELEMENTS else None
    responsibilities, is_kept = compute_if(
        is_move, lambda: propose_move(problem, site or compute_site(), move, stream), partition
    )
    if working_model := find_working_model(problem):
        temperature = draw_temperature(state.start_count - state.best_start_index, stream)
        temperature = jnp.where(is_fitted, temperature, 0)
        responsibilities = anneal_responsibilities(problem, working_model, responsibilities, temperature)
        is_kept &= temperature == 0
    start = compute_if(is_fitted, lambda: initialize_from_responsibilities(problem, responsibilities), base)
    if problem.layout.has_closed_form:  # its `start` is an M-step
        return start
    interior = project_to_interior(problem.layout, base, tuning.START_BOUNDARY_MARGIN * state.best.coordinate_scale)
    # From outside a covariance structure, the step onto it could lower the objective, and would then be rejected.
    weights = jnp.asarray(problem.layout.mask_spare_components(np.ones(k, problem.dtype)))
    return problem.enforce_structure(_keep_components(problem, is_kept, interior, start), weights, includes_linear=True)
