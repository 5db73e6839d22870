import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem.numerics.trust_region import TrustRegionState, clip_step, init_trust_region, update_trust_region
from jaxem.tuning import INITIAL_TRUST_RADIUS, MAX_TRUST_RADIUS, TRUST_RADIUS_FACTOR

MIN_RADIUS = 1e-3


@pytest.mark.parametrize(("relative_norm", "expected_relative_norm"), [(0.5, 0.5), (20, 1)])
def test_step_is_clipped_to_radius(relative_norm, expected_relative_norm):
    direction = jnp.array([0.6, -0.8])
    norm = relative_norm * INITIAL_TRUST_RADIUS
    state, step = clip_step(init_trust_region(np.dtype(np.float32)), norm * direction, norm)
    assert_allclose(step, expected_relative_norm * INITIAL_TRUST_RADIUS * direction, rtol=1e-6)
    assert state.proposed_norm == norm


@pytest.mark.parametrize(
    ("radius", "proposed_norm", "was_tried", "was_accepted", "expected"),
    [
        pytest.param(1.0, 2.0, True, True, TRUST_RADIUS_FACTOR, id="accepted_clipped"),
        pytest.param(1.0, 0.5, True, True, 1, id="accepted_interior"),
        pytest.param(1.0, 2.0, True, False, 1 / TRUST_RADIUS_FACTOR, id="rejected_clipped"),
        pytest.param(1.0, 0.5, True, False, 0.5 / TRUST_RADIUS_FACTOR, id="rejected_interior"),
        pytest.param(1.0, 2.0, False, False, 1, id="not_tried"),
        pytest.param(1.0, 0.0, True, False, MIN_RADIUS, id="lower_bound"),
        pytest.param(MAX_TRUST_RADIUS, np.inf, True, True, MAX_TRUST_RADIUS, id="upper_bound"),
    ],
)
def test_radius_update(radius, proposed_norm, was_tried, was_accepted, expected):
    state = TrustRegionState(jnp.float32(radius), jnp.float32(proposed_norm))
    assert update_trust_region(state, was_tried, was_accepted, MIN_RADIUS).radius == pytest.approx(expected)
