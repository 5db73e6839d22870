"""EM's estimates against the posterior of a `CrossCheck`."""

import numpy as np
from matplotlib.axes import Axes

from jaxem.api.cross_check.report import CrossCheck
from jaxem.plot.style import add_legend, color, ensure_axes, escape_mathtext, set_named_ticks
from jaxem.results.elements import ParameterElement, get_element

_BIN_COUNT = 40  # about 100 draws for each bin, at the default number of draws
_HISTOGRAM_QUANTILES = (0.001, 0.999)  # a heavy tail must not set the range
_MAX_ELEMENTS = 40  # more tick labels would overlap
# A distant estimate, such as a limit at infinity, would compress the rest of the plot.
_MAX_DISTANCE_IN_RANGES = 3
_MAX_Z_SCORE = 6


def _plot_parameter(ax: Axes, check: CrossCheck, parameter: str) -> None:
    """Draw a histogram of the draws of each element of `parameter`, with a line at its estimate."""
    indices = [i for i, element in enumerate(check.elements) if parameter in (element.site, element.name)]
    if not indices:
        raise ValueError(f"there is no free parameter {parameter!r}; the check has {list(check.samples)}")
    for i in indices:
        is_first = i == indices[0]
        element_color = color(check.elements[i].component)
        draws = get_element(check.samples, check.elements[i]).ravel()
        lower, upper = np.quantile(draws, _HISTOGRAM_QUANTILES)
        label = "NUTS posterior" if is_first else None
        ax.hist(draws, _BIN_COUNT, range=(lower, upper), density=True, color=element_color, alpha=0.4, label=label)
        if abs(check.estimate[i] - (lower + upper) / 2) <= _MAX_DISTANCE_IN_RANGES * (upper - lower):
            ax.axvline(check.estimate[i], color=element_color, linewidth=2, label="EM estimate" if is_first else None)
    ax.set(xlabel=escape_mathtext(parameter), ylabel="posterior density")
    add_legend(ax)


def _format_element_label(element: ParameterElement) -> str:
    return element.name if element.component is None else f"{element.name}, {element.component}"


def _plot_z_scores(ax: Axes, check: CrossCheck) -> None:
    """Draw each element's 95% interval and estimate, standardized by its posterior mean and sd."""
    summary = check.posterior
    elements = check.elements[:_MAX_ELEMENTS]
    for i, element in enumerate(elements):
        bounds = (np.array([summary.lower[i], summary.upper[i]]) - summary.mean[i]) / summary.sd[i]
        z_score = np.clip((check.estimate[i] - summary.mean[i]) / summary.sd[i], -_MAX_Z_SCORE, _MAX_Z_SCORE)
        element_color = color(element.component)
        ax.plot(bounds, [i, i], color=element_color, linewidth=6, alpha=0.35, label=None if i else "NUTS, 95%")
        ax.plot(z_score, i, "o", color=element_color, label=None if i else "EM")
    set_named_ticks(ax.yaxis, list(map(_format_element_label, elements)))
    truncation_note = f" (first {len(elements)} of {len(check.elements)})" * (len(elements) < len(check.elements))
    ax.set(
        xlabel="posterior standard deviations from the posterior mean",
        ylabel=f"parameter, component{truncation_note}",
        ylim=(len(elements) - 0.5, -1.5),  # downward, with an empty row for the legend
    )
    add_legend(ax, column_count=2)


def posterior(check: CrossCheck, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot EM's estimates against the posterior.

    Parameters
    ----------
    check : CrossCheck
        The result of `cross_check` for a single fit.
    parameter : str, optional
        A key of `check.samples`, or a name in its table, to show as histograms in its own units. By default every
        value is shown on one standardized axis.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20] * 4
    >>> check = jaxem.cross_check(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y, progress=False)
    >>> jaxem.plot.posterior(check, "rate").get_title()
    'EM against NUTS: agree'
    """
    if not isinstance(check, CrossCheck):
        raise TypeError("posterior takes the cross-check of one fit; pick one from a batch with check.group(key)")
    ax = ensure_axes(ax)
    if parameter is None:
        _plot_z_scores(ax, check)
    else:
        _plot_parameter(ax, check, parameter)
    ax.set_title(f"EM against NUTS: {check.verdict}")
    return ax
