import jax
import numpy as np

from jaxem import Status, fit
from tests.common import BINOMIAL_MIXTURE, TWO_COIN_DATA


def test_direct_call_returns_numpy_and_changes_no_setting():
    result = fit(BINOMIAL_MIXTURE, TWO_COIN_DATA)
    assert type(result.weights) is np.ndarray
    assert result.weights.dtype == np.float64
    assert result.status is Status.CONVERGED
    assert not jax.config.jax_enable_x64


def test_key_and_integer_seed_give_same_fit():
    actual = fit(BINOMIAL_MIXTURE, TWO_COIN_DATA, seed=jax.random.key(3))
    expected = fit(BINOMIAL_MIXTURE, TWO_COIN_DATA, seed=3)
    assert type(actual.weights) is np.ndarray
    assert (actual.weights == expected.weights).all()
