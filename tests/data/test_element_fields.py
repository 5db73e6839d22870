"""`trials` and `exposure` with a column for each column of `y`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem import Data, Mixture

SIZES = pd.DataFrame({"a": [20] * 30, "b": [400] * 30})
COUNTS = pd.DataFrame(np.random.default_rng(0).binomial(SIZES, [0.3, 0.04]), columns=["a", "b"])
RATIOS = (COUNTS.sum() / SIZES.sum()).to_numpy()
REVERSED = ["b", "a"]
pytestmark = pytest.mark.parametrize(
    ("family", "field", "parameter"), [(jaxem.Binomial(), "trials", "probs"), (jaxem.Poisson(), "exposure", "rate")]
)


def test_field_follows_columns_in_list_of_datasets(family, field, parameter):
    datasets = [
        Data(COUNTS, **{field: SIZES[REVERSED]}),
        Data(COUNTS[REVERSED], **{field: SIZES}),
        Data(COUNTS[REVERSED], **{field: SIZES[REVERSED].to_numpy()}),
        Data(COUNTS[REVERSED], **{field: SIZES.assign(unused=1)}),
        Data(COUNTS, **{field: 400}),
    ]
    fits = jaxem.fit_many(Mixture(family, 1), datasets)
    assert_allclose(fits.params[parameter][:, 0], [RATIOS] * 4 + [COUNTS.mean() / 400], rtol=1e-6)


def test_field_follows_columns_in_predictions(family, field, parameter):
    result = jaxem.fit(Mixture(family, 1), Data(COUNTS, **{field: SIZES}))
    for y in (None, COUNTS[REVERSED], COUNTS.assign(unused=0)):
        sizes = SIZES[REVERSED] if y is None or y.shape[1] == 2 else SIZES.assign(unused=1)
        assert_allclose(result.predict_mean(Data(y, **{field: sizes})), SIZES * RATIOS, rtol=1e-6)
    assert_allclose(result.sample(30, **{field: SIZES[REVERSED]})[0].mean(0), COUNTS.mean(), rtol=0.25)
    with pytest.raises(ValueError, match="order of y is ambiguous"):
        result.log_prob(Data(COUNTS.to_numpy(), **{field: SIZES[REVERSED]}))
    with pytest.raises(ValueError, match="neither by name nor by position"):
        Data(COUNTS, **{field: SIZES.set_axis(["b", "c"], axis=1)})
