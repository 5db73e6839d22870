import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxem
from tests.common import POISSON_MIXTURE, compute_numerical_errors, maximize_objective

SUBJECT_COUNT = 30


def test_rows_of_subject_share_component(rng):
    subject = rng.permutation(np.arange(150) % SUBJECT_COUNT)
    subject_masks = [subject == i for i in range(SUBJECT_COUNT)]
    data = jaxem.Data(rng.poisson(np.where(subject < 12, 2, 5)), subject=[f"s{i}" for i in subject])
    result = jaxem.fit(POISSON_MIXTURE, data)

    def compute_objective(point):
        subject_log_probs = [stats.poisson.logpmf(data.y[mask, None], point[1:]).sum(0) for mask in subject_masks]
        return special.logsumexp(subject_log_probs, 1, [point[0], 1 - point[0]]).sum()

    point, maximum = maximize_objective(compute_objective, [0.4, 2, 5])
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-7)
    assert result.log_prob(data).sum() == pytest.approx(maximum, abs=1e-7)
    assert result.bic == pytest.approx(3 * np.log(SUBJECT_COUNT) - 2 * maximum)
    labels = result.predict(data)
    assert all(len(set(labels[mask])) == 1 for mask in subject_masks)

    expected_errors = compute_numerical_errors(compute_objective, point)
    assert_allclose(result.standard_errors(data)["rate"], expected_errors[1:], rtol=1e-3)
    bootstrap_errors = jaxem.bootstrap(result, data, n_replicates=300).standard_errors
    assert_allclose(bootstrap_errors["weights"], expected_errors[0], rtol=0.3)
