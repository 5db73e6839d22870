import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import jaxem
from jaxem import plot
from tests.common import BINOMIAL_MIXTURE, load_saxony
from tests.saved_models import FIXTURE_DIRECTORY, MODEL_CASES

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    figure, axes = pyplot.subplots()
    yield axes
    figure.canvas.draw()
    assert axes.get_xlabel()
    assert axes.get_ylabel()
    pyplot.close(figure)


def load_saved_fit(name):
    return jaxem.load(FIXTURE_DIRECTORY / "version1" / f"{name}.jaxem"), MODEL_CASES[name].data


def test_histogram_shows_observed_and_expected_counts(ax):
    result, data = load_saved_fit("binomial")
    assert plot.fit(result, data, ax=ax) is ax
    grid, expected_counts = ax.lines[1].get_data()
    assert_allclose(expected_counts, 24 * 0.5 * stats.binom.pmf(grid, 20, result.params["probs"][1]))
    assert ax.lines[1].get_color() == plot.color(1)
    assert sum(bar.get_height() for bar in ax.patches) == 24


def test_ellipses_are_centered_on_means(ax):
    result, data = load_saved_fit("tied")
    plot.fit(result, data, ax=ax)
    assert_allclose([patch.center for patch in ax.patches], result.params["loc"], atol=0.02)


def test_profiles_show_probabilities(ax):
    result, data = load_saved_fit("multinomial")
    assert_allclose([line.get_ydata() for line in plot.fit(result, data, ax=ax).lines], result.params["probs"])


def test_histogram_of_multinomial_column_is_binomial(ax):
    result, data = load_saved_fit("multinomial")
    grid, expected_counts = plot.fit(result, data, columns=0, ax=ax).lines[-1].get_data()
    width = grid[1] - grid[0]
    cumulative = stats.binom.cdf(
        np.r_[grid - width / 2, grid[-1] + width / 2][:, None], 20, result.params["probs"][:, 0]
    )
    assert_allclose(expected_counts, 24 * np.diff(cumulative @ result.weights), atol=0.15)


def test_regression_lines_have_fitted_slopes(ax):
    result, data = load_saved_fit("experts")
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in plot.fit(result, data, ax=ax).lines]
    assert_allclose(slopes, result.params["coefficients"][:, -1])


def test_column_names_are_not_parsed_as_mathtext(ax):
    data = {r"$\broken{$": [1, 2, 4]}
    result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 1), data)
    assert plot.fit(result, data, ax=ax).get_xlabel() == r"\$\broken{\$"


def test_convergence_has_point_for_each_iteration(ax):
    result, _ = load_saved_fit("poisson_history")
    assert len(plot.convergence(result, ax=ax).lines[0].get_xdata()) == result.n_iter


def test_criterion_shows_bic(ax):
    selection = jaxem.select(BINOMIAL_MIXTURE, load_saxony(), k=[1, 2])
    assert_allclose(plot.criterion(selection, ax=ax).lines[0].get_ydata(), selection.to_frame()["bic"])


def test_posterior_labels_parameters(ax):
    data = load_saxony()
    check = jaxem.cross_check(jaxem.fit(BINOMIAL_MIXTURE, data), data)
    assert plot.posterior(check, ax=ax).get_yticklabels()[-1].get_text() == "probs, 1"
    ax.clear()
    estimates = [line.get_xdata()[0] for line in plot.posterior(check, "probs", ax=ax).lines]
    assert_allclose(estimates, check.result.params["probs"])
