import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxem
from tests.common import load_table


def test_latent_class_regression_reproduces_published_fit():
    frame = load_table("cheating").dropna()
    data = jaxem.Data(frame.drop(columns="GPA"), membership_x=frame[["GPA"]])
    result = jaxem.fit(jaxem.Mixture(jaxem.Categorical(), 2, weights=jaxem.LogisticWeights()), data)
    assert result.log_likelihood == pytest.approx(-429.6384, abs=1e-4)
    assert result.membership["intercept"][0] == 0
    assert result.n_parameters == 10
    logits = result.membership["intercept"] + frame[["GPA"]].to_numpy() @ result.membership["coefficients"].T
    assert_allclose(result.weights, special.softmax(logits, 1).mean(0))
