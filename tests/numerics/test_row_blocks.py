import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from jaxem import tuning
from jaxem.numerics.row_blocks import sum_in_row_blocks

pytestmark = pytest.mark.usefixtures("x64")


def test_row_blocks_count_each_row_once(rng):
    weights, values = rng.normal(size=(2, 3, 1000))
    block_sizes = set()

    def sum_products(weights, values, _):
        block_sizes.add(weights.shape[1])
        return weights @ values.T

    actual = sum_in_row_blocks(sum_products, 2**20, jnp.asarray(weights), jnp.asarray(values), None)
    assert_allclose(actual, weights @ values.T)
    assert tuning.MIN_BLOCK_ROWS in block_sizes
