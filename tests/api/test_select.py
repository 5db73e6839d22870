import numpy as np
import pytest
from scipy import stats

import jaxem
from jaxem import FitWarning, Status, select
from tests.common import (
    BINOMIAL_MIXTURE,
    NORMAL_MIXTURE,
    POISSON_MIXTURE,
    convert_reads,
    sample_grouped_reads,
    sample_two_normals,
    sample_two_poissons,
)

Y = sample_two_poissons()
TIED_Y = np.r_[np.zeros(20), np.linspace(9, 11, 20)]  # the first start for k = 2 gives the ties their own component


def test_criteria_match_their_definitions():
    selection = select(POISSON_MIXTURE, Y, k=[1, 2])
    assert selection.best_k == 2
    assert selection.best is selection.results[2]
    frame = selection.to_frame()
    responsibilities = selection.best.responsibilities(Y)
    assert frame["entropy"][1] == pytest.approx(1 - stats.entropy(responsibilities, axis=1).mean() / np.log(2))
    assert frame["icl"][1] == pytest.approx(frame["bic"][1] - 2 * np.log(responsibilities.max(1)).sum())
    assert frame["aic"][0] == pytest.approx(2 - 2 * stats.poisson.logpmf(Y, Y.mean()).sum())


def test_tie_between_named_models_selects_first():
    selection = select({"a": POISSON_MIXTURE, "b": POISSON_MIXTURE}, Y, k=[1, 2], criterion="aic")
    assert selection.best is selection.results["a", 2]


def test_unconverged_fit_is_not_selected():
    with pytest.warns(FitWarning, match=r"MAX_ITER \(k = 2\).*increase max_iter"):
        selection = select(POISSON_MIXTURE, Y, k=[1, 2], max_iter=2)
    assert selection.best_k == 1
    assert "MAX_ITER" in repr(selection)


def test_excluded_degenerate_fit_is_reported_and_predicts():
    with pytest.warns(FitWarning) as records:
        selection = select(NORMAL_MIXTURE, TIED_Y, k=[1, 2], n_starts=1)
    (record,) = records
    message = str(record.message)
    assert record.filename == __file__
    for expected in ("1 of 2 candidates", "DEGENERATE (k = 2)", "floor", "Shared()", "selection.results", "predict"):
        assert expected in message
    assert selection.summary().endswith(message)
    assert selection.best_k == 1
    assert selection.results[2].status == Status.DEGENERATE
    assert selection.results[2].predict(TIED_Y).tolist() == [0] * 20 + [1] * 20


def test_no_comparable_candidate_raises():
    with pytest.raises(ValueError, match="no candidate converged"):
        select(NORMAL_MIXTURE, TIED_Y, k=2, n_starts=1)


def test_one_warning_counts_the_groups_with_exclusions():
    y = np.r_[TIED_Y, 2 * TIED_Y, sample_two_normals(40, separation=10), np.full(40, np.inf)]
    with pytest.warns(FitWarning) as records:
        selection = select({"normal": NORMAL_MIXTURE}, y, k=[1, 2], by=np.repeat(list("abcd"), 40), n_starts=1)
    (record,) = records
    for expected in (
        "In 3 of 4 groups",
        "DEGENERATE (normal, k = 2 in 2 of 4 groups: 'a', 'b')",
        "INVALID_DATA (normal, k = 1 in 1 of 4 groups: 'd'; normal, k = 2 in 1 of 4 groups: 'd')",
        "1 of 4 groups have no converged fit",
    ):
        assert expected in str(record.message)
        assert expected in selection.summary()
    assert "row 120" in str(record.message)
    assert selection.best_k.tolist() == [1, 1, 2, 0]


def test_selection_for_each_group():
    reads = sample_grouped_reads()
    data = convert_reads(reads)
    selection = select(BINOMIAL_MIXTURE, data, k=[1, 2], by=reads["variant"])
    assert selection.best_k.tolist() == [2, 1, 2]
    assert selection.group("b").k == 1
    assert (selection.predict(data, by=reads["variant"]) == reads["component"]).all()
    assert selection.to_frame()["best"].sum() == 3
    assert "3 groups" in repr(selection)


@pytest.mark.parametrize("by", [None, [0, 0, 1, 1]])
def test_models_of_different_columns_are_refused(by):
    models = [jaxem.Mixture(jaxem.Normal(), 1), jaxem.Mixture(jaxem.Independent({"height": jaxem.Normal()}), 1)]
    with pytest.raises(ValueError, match=r"only some of the models read the columns \['width'\]"):
        jaxem.select(models, {"height": [1, 2, 4, 8], "width": [1, 3, 2, 7]}, by=by)
