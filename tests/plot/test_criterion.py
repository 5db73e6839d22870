"""`plot.criterion` with several models."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

from jaxem import plot
from tests.selections import STRUCTURES, build_selection


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_each_structure_has_own_color():
    lines = plot.criterion(build_selection()).lines
    assert len({to_hex(line.get_color()) for line in lines[:14]}) == 14
    assert_allclose(lines[13].get_ydata(), [2400, 2350, 2300, 2350, 2400, *[np.nan] * 4])
    assert_allclose(lines[14].get_xydata(), [[3, 2300]])
    assert sum(line.get_marker() == "x" for line in lines) == 40


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legend_is_beside_axes_and_inside_figure(layout):
    figure, ax = pyplot.subplots(layout=layout)
    legend = plot.criterion(build_selection(), ax=ax).get_legend()
    figure.canvas.draw()
    assert [text.get_text() for text in legend.get_texts()] == [*STRUCTURES, "best: VVV, k = 3", "excluded"]
    box = legend.get_window_extent()
    assert ax.get_window_extent().x1 <= box.x0 < box.x1 <= figure.bbox.x1
    assert box.y0 >= 0


def test_names_stay_text():
    ax = plot.criterion(build_selection(["_hidden", r"$\unknown$"]))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["_hidden", r"\$\unknown\$"]
