import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxem import Data, fit
from tests.common import BINOMIAL_MIXTURE, POISSON_MIXTURE, assert_same_fit


def test_sample_weights_equal_repeated_rows(rng):
    y = rng.poisson(np.repeat([2, 9], 15))
    values, counts = np.unique(y, return_counts=True)
    for repeated, weighted in ((y, Data(values, sample_weight=counts)), (np.tile(y, 3), Data(y, sample_weight=3))):
        actual = fit(POISSON_MIXTURE, weighted)
        expected = fit(POISSON_MIXTURE, repeated)
        assert_same_fit(actual, expected)
        assert actual.bic == pytest.approx(expected.bic)
        assert_allclose(actual.standard_errors(weighted)["rate"], expected.standard_errors(repeated)["rate"], rtol=1e-6)


def test_rows_of_zero_weight_may_hold_invalid_values(rng):
    y = rng.poisson(np.repeat([2, 9], 10))
    padded = Data(np.r_[-3.5, y, np.inf, 1e30], sample_weight=np.r_[0, np.ones(20), 0, 0])
    actual = fit(POISSON_MIXTURE, padded)
    expected = fit(POISSON_MIXTURE, y)
    assert_same_fit(actual, expected, 1e-9)
    assert actual.n_starts == expected.n_starts
    assert_allclose(actual.log_prob(padded)[:-1], np.r_[0, expected.log_prob(y), 0], atol=1e-12)


def test_rows_of_zero_trials_do_not_affect_fit(rng):
    heads = rng.binomial(20, np.repeat([0.2, 0.7], 20))
    padded = Data(np.r_[heads, [0] * 9], trials=np.r_[[20] * 40, [0] * 9])
    assert_same_fit(fit(BINOMIAL_MIXTURE, padded), fit(BINOMIAL_MIXTURE, Data(heads, trials=20)))


def test_deduplicated_rows_equal_frequency_table(rng):
    heads = rng.binomial(20, np.repeat([0.2, 0.6], 500_000))
    values, counts = np.unique(heads, return_counts=True)
    expected = fit(BINOMIAL_MIXTURE, Data(values, trials=20, sample_weight=counts))
    assert_same_fit(fit(BINOMIAL_MIXTURE, Data(heads, trials=20)), expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "one entry for each row"),
        ([1, -1, 1], "row 1.*negative"),
        ([0, 0, 0], "all zero"),
        ([1, 1, np.nan], "row 2.*NaN"),
    ],
)
def test_invalid_sample_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        fit(POISSON_MIXTURE, Data([1, 2, 3], sample_weight=weights))
