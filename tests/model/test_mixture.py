"""A `Mixture` without k."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Mixture, Poisson
from jaxem.sklearn import MixtureEstimator

Y = np.array([[0], [1], [2], [1]])


@pytest.mark.parametrize(
    ("weights", "without_k", "with_k"),
    [
        (None, "", ""),
        (jaxem.Shared(), ", weights=Shared()", ", weights=[0.5, 0.5]"),
        ([0.25, 0.75], ", weights=[0.25, 0.75]", ", weights=[0.25, 0.75]"),
        (jaxem.LogisticWeights(), ", weights=LogisticWeights()", ", weights=LogisticWeights()"),
    ],
)
def test_k_can_be_given_later(weights, without_k, with_k):
    model = pickle.loads(pickle.dumps(Mixture(Poisson(), weights=weights)))
    assert model.k is None
    assert repr(model) == f"Mixture(Poisson(){without_k})"
    assert repr(model.with_k(2)) == f"Mixture(Poisson(), k=2{with_k})"


def test_fixed_weights_are_checked_against_later_k():
    with pytest.raises(ValueError, match="each of the 3 components"):
        Mixture(Poisson(), weights=[0.25, 0.75]).with_k(3)


@pytest.mark.parametrize(
    "consume",
    [
        lambda model: jaxem.fit(model, Y),
        lambda model: jaxem.fit_many(model, [Y]),
        lambda model: jaxem.bootstrap_lrt(model.with_k(1), model, Y),
        lambda model: jaxem.bootstrap_lrt(model, model.with_k(2), Y),
        lambda model: MixtureEstimator(model).fit(Y),
        jaxem.numpyro_model,
    ],
)
def test_consumers_need_k(consume):
    with pytest.raises(ValueError, match=r"needs k.*select"):
        consume(Mixture(Poisson()))


def test_select_and_n_components_supply_k():
    assert_allclose(jaxem.select(Mixture(Poisson()), Y, k=1).best.params["rate"], [1])
    assert_allclose(MixtureEstimator(Mixture(Poisson()), n_components=1).fit(Y).params_["rate"], [1])
