import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import Data, Mixture
from jaxem.api.outcome_table import is_outcome_table
from jaxem.api.replicates import prepare_replicates, prepare_simulation, simulate_rows
from jaxem.numerics.pytree import index_tree

TOTAL = 10**9
NAN = np.nan


def compute_item_probability(y, fields):
    by_class = np.where(np.isnan(y), 1, stats.bernoulli.pmf(np.nan_to_num(y), [[0.2, 0.4], [0.9, 0.5]])).prod(1) / 2
    return by_class.sum() if fields["labels"] < 0 else by_class[int(fields["labels"])]


# The model, rows that are each their own stratum, and the probability of an outcome within its stratum.
CASES = {
    "trials": (
        Mixture(jaxem.Binomial(probs=[0.3]), 1),
        {"y": [1, 5], "trials": [3, 9]},
        lambda y, fields: stats.binom.pmf(y, fields["trials"], 0.3).prod(),
    ),
    "long tail": (
        Mixture(jaxem.NegativeBinomial([2.0], [0.5]), 1),
        {"y": [0, 1], "exposure": [1, 3]},
        lambda y, fields: stats.nbinom.pmf(y, 0.5, 0.5 / (0.5 + 2 * fields["exposure"])).prod(),
    ),
    "row totals": (
        Mixture(jaxem.Multinomial([[0.2, 0.3, 0.5]]), 1),
        {"y": [[1, 0, 1], [2, 2, 1]]},
        lambda y, fields: stats.multinomial.pmf(y, y.sum(), [0.2, 0.3, 0.5]),
    ),
    "missing items and labels": (
        Mixture(jaxem.Bernoulli([[0.2, 0.4], [0.9, 0.5]]), 2, weights=[0.5, 0.5]),
        {"y": [[0, 1], [NAN, 1], [1, 1]], "labels": [-1, -1, 0]},
        compute_item_probability,
    ),
}


@pytest.mark.parametrize(("model", "fields", "compute_probability"), CASES.values(), ids=CASES)
def test_simulated_counts_follow_model(model, fields, compute_probability):
    data = Data(**fields, sample_weight=TOTAL)
    inputs = prepare_simulation(prepare_replicates("test", "result", jaxem.fit(model, data, n_starts=1), data))
    assert is_outcome_table(inputs.rows)
    with jax.enable_x64(True):
        rows = simulate_rows(jax.random.key(0), inputs.result.schema, index_tree(inputs.fitted, 0), inputs.rows)
    outcomes = [rows.select_rows(index) for index in range(rows.row_count)]
    expected = TOTAL * np.array([compute_probability(outcome.y, outcome.fields) for outcome in outcomes])
    counts = np.asarray(rows.sample_weight)
    assert counts.sum() == TOTAL * len(data.y)
    assert_allclose(expected.sum(), counts.sum(), rtol=1e-9)
    is_common = expected > 20
    statistic = ((counts - expected) ** 2 / expected)[is_common].sum()
    assert 1e-3 < stats.chi2.sf(statistic, is_common.sum() - len(data.y)) < 1 - 1e-3


def test_likelihood_ratios_of_large_table_are_chi_squared(rng):
    data = Data(np.arange(8), trials=7, sample_weight=rng.multinomial(TOTAL, stats.binom.pmf(np.arange(8), 7, 0.4)))
    null, alternative = (Mixture(jaxem.Binomial(probs), 1) for probs in ([0.4], None))
    assert stats.kstest(jaxem.bootstrap_lrt(null, alternative, data).replicates, stats.chi2(1).cdf).pvalue > 1e-3
