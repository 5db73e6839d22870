import numpy as np
import pytest
from scipy import special, stats

from jaxem import Data, fit
from tests.common import NORMAL_MIXTURE, get_second_component_mask, maximize_objective, sample_two_normals


def test_known_labels_are_kept_and_set_component_order():
    y = sample_two_normals(150)
    labels = np.where(np.arange(150) < 20, ~get_second_component_mask(150), -1)
    data = Data(y, labels=labels)
    result = fit(NORMAL_MIXTURE, data)

    def compute_objective(point):
        joint = stats.norm.logpdf(y[:, None], point[1:3], point[3:]) + np.log([point[0], 1 - point[0]])
        return joint[np.arange(20), labels[:20]].sum() + special.logsumexp(joint[20:], 1).sum()

    _, maximum = maximize_objective(compute_objective, [0.5, 4, 0, 1, 1])
    assert result.log_likelihood == pytest.approx(maximum, abs=1e-7)
    assert result.params["loc"][0] > 3
    assert (result.predict(data)[:20] == labels[:20]).all()
