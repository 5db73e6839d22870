"""The tables of a selection among several models."""

import numpy as np
import pytest

import jaxem
from jaxem.data.keys import GroupKeys
from jaxem.numerics.pytree import broadcast_tree, replace
from tests.selections import ROW_COUNT, STRUCTURES, build_candidate, build_selection


def test_summary_shows_best_three_and_grid():
    ranking, grid = (part.splitlines() for part in str(build_selection()).split("\n\n"))
    assert ranking[0] == "Selection by BIC: VVV, k = 3"
    assert [(cells[0], cells[1], cells[4]) for cells in map(str.split, ranking[2:])] == [
        ("VVV", "3", "2300.00"),
        ("EVV", "3", "2310.00"),
        ("VEV", "3", "2320.00"),
    ]
    rows = grid[2:16]
    assert tuple(row.split()[0] for row in rows) == STRUCTURES
    assert " ".join(rows[-1].split()) == "VVV 2400.0 2350.0 2300.0* 2350.0 2400.0 (M) (D) (D) (D)"
    assert max(map(len, rows)) <= 88
    assert "(M) is MAX_ITER, (D) is DEGENERATE" in grid[0]


def test_notes_on_many_exclusions_are_short():
    notes = str(build_selection()).splitlines()[-3:]
    assert notes[0] == "40 of 126 candidates are excluded from the comparison."
    assert notes[2].startswith("DEGENERATE (EVI, k = 7; EVI, k = 8; EVI, k = 9; VVI, k = 7; and 26 more)")


def test_ranking_breaks_ties_as_best_does_and_omits_exclusions():
    excluded = build_candidate(1, 0, jaxem.Status.DEGENERATE)
    results = {(0, 12): build_candidate(12, 50), (1, 1): excluded, (1, 2): build_candidate(2, 50)}
    ranking = str(jaxem.Selection(results, "bic")).split("\n\n")[0].splitlines()
    assert ranking[0] == "Selection by BIC: model 1, k = 2"
    assert [row.split()[:2] for row in ranking[2:]] == [["1", "2"], ["0", "12"]]


def test_grid_continues_below_for_many_k():
    results = {(name, k): build_candidate(k, 100 + k) for name in "ab" for k in range(1, 12)}
    assert str(jaxem.Selection(results, "bic")).split()[-6:] == ["a", "110.0", "111.0", "b", "110.0", "111.0"]


def test_grid_counts_groups():
    keys = GroupKeys(np.array(["x", "y", "z"]))
    results = {
        (name, k): replace(broadcast_tree(build_candidate(k, bic + k), (3,)), keys=keys)
        for name, bic in (("a", 20), ("b", 10))
        for k in (1, 2)
    }
    assert str(jaxem.Selection(results, "bic")).split()[-6:] == ["a", "0", "0", "b", "3", "0"]


def test_html_escapes_names():
    html = build_selection(["<b>", "a&b"])._repr_html_()
    assert html.count("<table>") == 2
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


@pytest.mark.parametrize(("criterion", "extra_penalty"), [("caic", 1), ("sabic", np.log((1 + 2 / ROW_COUNT) / 24))])
def test_frame_has_criterion_in_use(criterion, extra_penalty):
    frame = build_selection(criterion=criterion).to_frame()
    assert frame[criterion].tolist() == pytest.approx((frame["bic"] + frame["k"] * extra_penalty).tolist())
    assert {"model", "aic", "bic", "icl", "entropy", "status", "identified", "best"} < set(frame)
