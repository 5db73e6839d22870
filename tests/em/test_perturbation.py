import numpy as np
import pytest

import jaxem

ITEM_PROBS = np.array([[0.9, 0.85, 0.8, 0.9, 0.3], [0.2, 0.8, 0.3, 0.7, 0.9], [0.1, 0.15, 0.2, 0.1, 0.4]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("item_count", "is_identified"), [(4, False), (5, True)])
def test_identification_of_three_classes_does_not_depend_on_seed(item_count, is_identified, dtype):
    """Four binary items leave three classes a ridge of one dimension (Goodman 1974), and five identify them."""
    rng = np.random.default_rng(0)
    y = (rng.random((2000, item_count)) < ITEM_PROBS[rng.integers(0, 3, 2000), :item_count]).astype(dtype)
    fits = [jaxem.fit(jaxem.Mixture(jaxem.Bernoulli(), 3), y, seed=seed) for seed in range(40)]
    assert [bool(fit.identified) for fit in fits] == [is_identified] * 40
