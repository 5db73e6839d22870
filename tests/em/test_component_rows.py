import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxem import Data, Mixture, MultivariateNormal, tuning
from jaxem.data.encoding import encode_data
from jaxem.em.component_rows import summarize_components
from jaxem.em.spacing import measure_spacings
from jaxem.model.params import ByBlock
from jaxem.model.problem import build_problem
from jaxem.model.schema_inference import infer_schema


@pytest.mark.parametrize("max_unblocked_elements", [0, np.inf])
def test_summary_matches_numpy(rng, monkeypatch, x64, max_unblocked_elements):
    monkeypatch.setattr(tuning, "MAX_UNBLOCKED_ELEMENTS", max_unblocked_elements)
    loc = np.array([[0.0, 0, 0], [2, 1, 0]])
    y = rng.normal(0.3 + loc[rng.integers(0, 2, 2500)])
    log_joint = np.array([stats.multivariate_normal(mean).logpdf(y) for mean in loc])
    responsibilities = special.softmax(log_joint, 0)
    sizes = responsibilities.sum(1)
    model = Mixture(MultivariateNormal(), 2)
    schema = infer_schema(model, Data(y))
    params = ByBlock(({"loc": loc, "covariance": np.stack([np.eye(3)] * 2)},), {"weights": np.full((1, 2), 0.5)})

    @jax.jit
    def summarize(rows, params):
        problem = build_problem(model, schema, rows)
        spacings = measure_spacings(problem)
        return summarize_components(problem, spacings, params, sizes, problem.weight_unit)[0], spacings[0].gaps

    summary, gaps = summarize(encode_data(Data(y), schema, np.dtype(float)), params)
    shares = responsibilities / sizes[:, None]
    assert_allclose(summary.size[:, 0], sizes)
    assert_allclose(summary.mean_margin[:, 0], (shares * np.maximum(log_joint - log_joint[::-1], 0)).sum(1))
    assert_allclose(summary.mean_log_gap, shares @ np.log(gaps).T)
    assert_allclose(summary.moments, [shares @ y, shares @ y**2 - (shares @ y) ** 2])
