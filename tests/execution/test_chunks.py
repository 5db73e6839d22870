import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest

from jaxem import Bernoulli, Data, Mixture, MultivariateNormal, Stream, fit, tuning
from tests.common import NORMAL_MIXTURE, assert_same_fit, sample_two_normals

Y = sample_two_normals(3000)
INIT = {"loc": [1.0, 2.0], "scale": [2.0, 2.0]}


def test_stream_sources_match_fit_in_memory(tmp_path):
    pyarrow.dataset.write_dataset(pa.table({"y": Y}), tmp_path, format="parquet", max_rows_per_group=700)
    expected = fit(NORMAL_MIXTURE, Y, init=INIT)
    for source in (
        pyarrow.dataset.dataset(tmp_path),
        lambda: iter(np.array_split(Y, 7)),
        Stream(range(3), lambda i: Y[i::3]),
    ):
        assert_same_fit(fit(NORMAL_MIXTURE, source, init=INIT), expected)
    assert_same_fit(fit(NORMAL_MIXTURE, [Data(Y[:10]), Data(Y[10:])]), expected)


def test_memory_map_matches_fit_in_memory(tmp_path):
    np.save(tmp_path / "y.npy", np.tile(Y, 700))
    actual = fit(NORMAL_MIXTURE, np.load(tmp_path / "y.npy", mmap_mode="r"), init=INIT)
    expected = fit(NORMAL_MIXTURE, Y, init=INIT)
    assert actual.log_likelihood == pytest.approx(700 * expected.log_likelihood, rel=1e-10)
    np.testing.assert_allclose(actual.params["loc"], expected.params["loc"], atol=1e-6)
    assert (actual.predict(np.tile(Y, 100)) == np.tile(expected.predict(Y), 100)).all()


def test_batch_without_sample_weight_has_weight_one():
    batches = [Data(Y[:2000]), Data(Y[2000:], sample_weight=np.full(1000, 2.0))]
    assert_same_fit(fit(NORMAL_MIXTURE, batches, init=INIT), fit(NORMAL_MIXTURE, np.r_[Y, Y[2000:]], init=INIT))


@pytest.mark.parametrize(("item_count", "is_identified"), [(4, False), (5, True)])
def test_large_stream_is_read_again_only_to_confirm_a_ridge(rng, item_count, is_identified):
    """Four binary items leave three classes a ridge (Goodman 1974), and five identify them."""
    probs = np.array([[0.9, 0.85, 0.8, 0.9, 0.3], [0.2, 0.8, 0.3, 0.7, 0.9], [0.1, 0.15, 0.2, 0.1, 0.4]])
    y = rng.random((150_000, item_count)) < probs[rng.integers(0, 3, 150_000), :item_count]
    passes = []
    result = fit(Mixture(Bernoulli(), 3), lambda: passes.append(None) or [y], progress=False)
    assert result.identified == is_identified
    assert (len(passes) <= result.n_iter + 3) == is_identified  # the schema, the validation and the final statistics


@pytest.mark.parametrize(("distance", "is_faster"), [(2.5, True), (1, False)])
def test_sample_saves_passes_over_long_stream(rng, monkeypatch, distance, is_faster):
    """Where components overlap too much for the sample, the run is as it would be without it."""
    monkeypatch.setattr(tuning, "CHUNK_ELEMENTS", 2**15)
    centers = distance * np.eye(4)
    y = rng.normal(centers[rng.integers(0, 4, 300_000)])
    model = Mixture(MultivariateNormal(), 4)
    init = {"loc": centers + 0.05, "covariance": np.eye(4)}
    result = fit(model, y, init=init, progress=False)
    monkeypatch.setattr(tuning, "MIN_PRECONDITIONED_ROW_RATIO", np.inf)
    expected = fit(model, y, init=init, progress=False)
    assert_same_fit(result, expected, rtol=1e-4)
    assert result.converged
    assert result.n_iter < 0.7 * expected.n_iter if is_faster else result.n_iter == expected.n_iter


def test_iterator_is_rejected():
    with pytest.raises(ValueError, match="only once"):
        fit(NORMAL_MIXTURE, (batch for batch in [Y]))


def test_changing_stream_is_rejected(rng):
    with pytest.raises(ValueError, match="changed between"):
        fit(NORMAL_MIXTURE, lambda: [Y + rng.normal()], init=INIT)


def test_invalid_row_is_numbered_across_batches():
    with pytest.raises(ValueError, match="row 3001"):
        fit(NORMAL_MIXTURE, lambda: [Y, np.array([0, np.inf])])
