import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import Mixture, Status, fit
from tests.common import (
    BINOMIAL_MIXTURE,
    EQUAL_WEIGHT_MIXTURE,
    LONDON_LOG_LIKELIHOOD,
    POISSON_MIXTURE,
    SAXONY_LOG_LIKELIHOOD,
    TWO_COIN_DATA,
    TWO_COIN_HEADS,
    UNACCELERATED_OPTIONS,
    load_london,
    load_saxony,
)


def test_two_coin_iterates_match_textbook():
    init = {"probs": [0.7, 0.5]}
    result = fit(EQUAL_WEIGHT_MIXTURE, TWO_COIN_DATA, init=init, max_iter=12, history=True, **UNACCELERATED_OPTIONS)
    iterates = result.history["params"]["probs"]
    assert iterates.shape == (13, 2)
    assert result.n_iter == 12
    assert result.status == Status.MAX_ITER
    assert_allclose(iterates[:2], [[0.7, 0.5], [0.76, 0.53]], atol=5e-3)
    assert_allclose([iterates[12], result.params["probs"]], [[0.796787980373, 0.519583846875]] * 2, atol=1e-9, rtol=0)
    expected = np.log(stats.binom.pmf(TWO_COIN_HEADS[:, None, None], 10, iterates).mean(2)).sum(0)
    assert_allclose(result.history["log_likelihood"], expected, rtol=1e-12)
    assert result.weights.tolist() == [0.5, 0.5]
    assert result.n_parameters == 2


def test_two_coins_as_multinomial():
    model = Mixture(jaxem.Multinomial(), 2, weights=[0.5, 0.5])
    counts = np.c_[TWO_COIN_HEADS, 10 - TWO_COIN_HEADS]
    result = fit(model, counts, init={"probs": [[0.6, 0.4], [0.5, 0.5]]}, max_iter=10, **UNACCELERATED_OPTIONS)
    assert_allclose(result.params["probs"][:, 0], [0.80, 0.52], atol=5e-3)


def test_acceleration_is_fast_and_monotone():
    result = fit(POISSON_MIXTURE, load_london(), init={"weights": [0.3, 0.7], "rate": [1, 2.5]}, history=True)
    assert result.converged
    assert result.n_iter <= 48
    assert result.log_likelihood == pytest.approx(LONDON_LOG_LIKELIHOOD, abs=1e-6)
    assert np.diff(result.history["log_likelihood"]).min() > -1e-9


@pytest.mark.parametrize(
    ("model", "data", "maximum"),
    [(BINOMIAL_MIXTURE, load_saxony(), SAXONY_LOG_LIKELIHOOD), (POISSON_MIXTURE, load_london(), LONDON_LOG_LIKELIHOOD)],
)
def test_ill_conditioned_problems_converge_in_float32_under_vmap(model, data, maximum):
    fits = jax.device_get(jax.jit(jax.vmap(lambda seed: fit(model, data, seed=seed)))(jnp.arange(10)))
    assert fits.weights.dtype == np.float32
    assert fits.converged.all()
    # Weights that were rounded to float32 do not sum to exactly 1.
    normalization = data.sample_weight.sum() * np.log(fits.weights.astype(float).sum(1))
    assert_allclose(fits.log_prob(data) @ data.sample_weight - normalization, maximum, atol=1e-3, rtol=0)

    direct_result = fit(model, data)
    assert direct_result.log_likelihood == pytest.approx(maximum, abs=1e-6)
    assert 1 <= direct_result.n_starts_at_best <= direct_result.n_starts


def test_max_iter_warns():
    with pytest.warns(jaxem.FitWarning, match="increase max_iter"):
        assert not fit(POISSON_MIXTURE, load_london(), max_iter=2).converged
