import jax
import numpy as np
import pytest

import jaxem
from jaxem import Data, Mixture, fit
from tests.common import BINOMIAL_MIXTURE, MULTIVARIATE_NORMAL_MIXTURE, NORMAL_MIXTURE, TWO_COIN_DATA, TWO_COIN_HEADS


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (jaxem.Binomial(), 11),
        (jaxem.BetaBinomial(), -1),
        (jaxem.Poisson(), -1),
        (jaxem.NegativeBinomial(), 2.5),
        (jaxem.Bernoulli(), 2),
        (jaxem.Gamma(), 0),
        (jaxem.LogNormal(), 0),
        (jaxem.Exponential(), -1),
        (jaxem.Beta(), 0),
        (jaxem.Beta(), 1),
        (jaxem.Normal(), np.inf),
    ],
)
def test_value_outside_support_raises_with_row(family, value):
    y = np.full(200, 1 if family.discrete else 0.5, float)
    y[[170, 180]] = value
    with pytest.raises(ValueError, match=f"row 170, column 0 is {value}"):
        fit(Mixture(family, 2), Data(y, trials=10 if family.required_fields else None))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Mixture(jaxem.Normal, 2), TypeError, "call it"),
        (lambda: Mixture(jaxem.Normal(), 0), ValueError, "at least 1"),
        (lambda: Mixture(jaxem.Normal(), 2, weights=[0.5, 0.6]), ValueError, "sum to 1"),
        (lambda: Mixture(jaxem.Normal(), 10**6), ValueError, "limit"),
        (lambda: jaxem.Normal(scale=-1), ValueError, "positive"),
        (lambda: jaxem.Categorical(levels=10**7), ValueError, "limit"),
        (lambda: fit(MULTIVARIATE_NORMAL_MIXTURE, np.zeros((3, 5000))), ValueError, "limit"),
        (lambda: fit(BINOMIAL_MIXTURE, TWO_COIN_HEADS), ValueError, "needs trials"),
        (lambda: fit(NORMAL_MIXTURE, []), ValueError, "no rows"),
        (lambda: fit(NORMAL_MIXTURE, TWO_COIN_DATA), ValueError, "would ignore trials"),
        (lambda: fit(NORMAL_MIXTURE, TWO_COIN_HEADS, init={"mean": [0, 1]}), ValueError, "'mean'"),
        (lambda: fit(NORMAL_MIXTURE, TWO_COIN_HEADS, init={"loc": [0, 1, 2]}), ValueError, "shape"),
        (lambda: fit(NORMAL_MIXTURE, TWO_COIN_HEADS, tol=-1), ValueError, "tol"),
        (lambda: fit(NORMAL_MIXTURE, TWO_COIN_HEADS, history=True, max_iter=10**9), ValueError, "limit"),
        (
            lambda: jax.jit(lambda y: fit(BINOMIAL_MIXTURE, Data(y, trials=[1, 2])))(TWO_COIN_HEADS),
            ValueError,
            "one entry for each row",
        ),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call()
