"""The information criterion of each candidate of a `Selection`."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxem.api.candidates import format_candidate, format_model_name, group_by_model
from jaxem.api.selection import Selection
from jaxem.plot.style import add_legend, add_outside_legend, ensure_axes, escape_mathtext, set_integer_ticks
from jaxem.results.result import Result

# A color for each of the 14 covariance structures. The three lengths are coprime, so further models differ too.
_COLORS = (
    *("tab:blue", "tab:orange", "tab:green", "tab:red", "tab:purple", "tab:brown", "tab:pink"),
    *("tab:gray", "tab:olive", "tab:cyan", "navy", "darkgoldenrod", "teal", "darkmagenta"),
)
_MARKERS = "osD^vP<>*hd"
_LINE_STYLES = ("-", "--", ":")
_NEUTRAL_COLOR = "0.25"
_EXCLUSION_HEIGHT = 0.97  # in axes coordinates, since the criterion of a degenerate fit is meaningless
_CROSSES_PER_ROW = 5
_CROSS_SPACING = 0.15  # in units of k
_CROSS_ROW_HEIGHT = 0.025  # in axes coordinates
_MAX_CROSS_ROWS = 8  # further crosses are drawn over the first


def _select_style(model_index: int, model_count: int) -> dict[str, Any]:
    if model_count == 1:
        return {"color": _NEUTRAL_COLOR, "marker": "o"}
    cycles = {"color": _COLORS, "marker": _MARKERS, "linestyle": _LINE_STYLES}
    style = {name: cycle[model_index % len(cycle)] for name, cycle in cycles.items()}
    return style | {"markersize": 4.5, "linewidth": 1.2}


def _plot_model(ax: Axes, fits: Mapping[int, Result], criterion_name: str, **style: Any) -> Line2D:
    """An excluded fit leaves a gap in the line."""
    counts = sorted(fits)
    values = [getattr(fits[k], criterion_name) if fits[k].converged else np.nan for k in counts]
    return ax.plot(counts, values, **style)[0]


def _mark_exclusions(ax: Axes, fits_by_model: Mapping[Hashable, Mapping[int, Result]]) -> bool:
    """Draw the crosses of each k side by side, in the colors of their models. Return whether there are any."""
    colors_by_k: dict[int, list[str]] = {}
    for index, fits in enumerate(fits_by_model.values()):
        for k in (k for k, fit in fits.items() if not fit.converged):
            colors_by_k.setdefault(k, []).append(_select_style(index, len(fits_by_model))["color"])
    row_count = 0
    for k, colors in colors_by_k.items():
        for row_index, row in enumerate(itertools.batched(colors, _CROSSES_PER_ROW)):
            y = _EXCLUSION_HEIGHT - _CROSS_ROW_HEIGHT * (row_index % _MAX_CROSS_ROWS)
            row_count = min(max(row_count, row_index + 1), _MAX_CROSS_ROWS)
            for index, color in enumerate(row):
                x = k + _CROSS_SPACING * (index - (len(row) - 1) / 2)
                ax.plot(x, y, "x", color=color, markersize=4.5, transform=ax.get_xaxis_transform())
    if row_count:  # keep the lines below the crosses
        bottom, top = ax.get_ylim()
        ax.set_ylim(top=bottom + (top - bottom) / (1 - _CROSS_ROW_HEIGHT * row_count))
    return bool(row_count)


def criterion(selection: Selection, *, ax: Axes | None = None) -> Axes:
    """Plot the criterion against k, with a line for each model. A cross at the top marks an excluded fit.

    Parameters
    ----------
    selection : Selection
        The result of `select`, without groups.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import jaxem
    >>> selection = jaxem.select(jaxem.Mixture(jaxem.Poisson(), k=2), [0, 1, 2, 1, 19, 20, 21, 20], k=[1, 2])
    >>> jaxem.plot.criterion(selection).get_ylabel()
    'BIC (lower is better)'
    """
    best = selection.best
    ax = ensure_axes(ax)
    fits_by_model = group_by_model(selection.results)
    handles = []
    for index, (name, fits) in enumerate(fits_by_model.items()):
        line = _plot_model(ax, fits, selection.criterion, **_select_style(index, len(fits_by_model)))
        if name is not None:
            line.set_label(escape_mathtext(format_model_name(name)))
            handles.append(line)
    best_key = next(key for key, fit in selection.results.items() if fit is best)
    label = escape_mathtext(f"best: {format_candidate(best_key)}")
    best_value = getattr(best, selection.criterion)
    handles += ax.plot(best.k, best_value, "o", color="black", markersize=14, fillstyle="none", label=label)
    if _mark_exclusions(ax, fits_by_model):
        handles.append(Line2D([], [], color=_NEUTRAL_COLOR, marker="x", linestyle="none", label="excluded"))
    ax.set(xlabel="components, k", ylabel=f"{selection.criterion.upper()} (lower is better)")
    set_integer_ticks(ax.xaxis)
    if len(fits_by_model) > 1:
        add_outside_legend(ax, handles)
    else:
        add_legend(ax, handles=handles)
    return ax
