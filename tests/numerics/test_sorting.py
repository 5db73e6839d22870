import jax.numpy as jnp
import numpy as np
import pytest

from jaxem.numerics.sorting import compute_sort_order, mark_smallest

VALUES = np.array([3.5, -1e30, 0.0, np.inf, -2.0, 1e-30, -0.0, -2.0, 7.0], np.float32)


def test_sort_order_matches_numpy():
    second_key = -np.arange(len(VALUES), dtype=np.float32)
    actual = compute_sort_order([jnp.asarray(VALUES), jnp.asarray(second_key)])
    assert actual.tolist() == np.lexsort([second_key, VALUES]).tolist()


@pytest.mark.parametrize("count", range(1, len(VALUES) + 1))
def test_smallest_values_include_ties_and_exclude_infinity(count):
    expected = (np.sort(VALUES)[count - 1] >= VALUES) & np.isfinite(VALUES)
    assert mark_smallest(jnp.asarray(VALUES), jnp.int32(count)).tolist() == expected.tolist()
