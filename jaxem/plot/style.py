"""The colors, labels and axes that all plots have in common."""

from collections.abc import Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator

from jaxem.numerics.arrays import HostArray
from jaxem.results.base import ResultBase

_MAX_SCATTER_POINTS = 20_000  # more are slow to draw, and only overlap
_MAX_LEGEND_ROWS = 18  # fit the height of a default figure
_MAX_LEGEND_FRACTION = 0.5  # of the width of the axes


def color(component: int | None) -> str:
    """Return the color that a component has in every plot.

    Parameters
    ----------
    component : int or None
        The index of the component. None, and the -1 that `predict` gives a row without a component, are black.

    Returns
    -------
    str
        A matplotlib color, from the current property cycle.

    Examples
    --------
    >>> import jaxem
    >>> jaxem.plot.color(1), jaxem.plot.color(None)
    ('C1', 'black')
    """
    return "black" if component is None or component < 0 else f"C{component}"


def escape_mathtext(text: object) -> str:
    return str(text).replace("$", r"\$")


def format_component_label(result: ResultBase, component: int) -> str:
    return f"component {component} ({result.weights[component]:.0%})"


def format_column_label(result: ResultBase, column: int) -> str:
    if result.schema.y.is_named:
        return escape_mathtext(result.columns[column])
    return "y" if len(result.columns) == 1 else f"column {column}"


def validate_single_fit(result: ResultBase) -> None:
    if result.batch_shape:
        raise ValueError("a plot shows one fit; pick one from the batch with result.group(key) or result[i]")


def ensure_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def set_integer_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(integer=True))


def set_named_ticks(axis: Axis, names: Sequence[object]) -> None:
    """Label the positions 0, 1, ... with `names`."""
    axis.set_ticks(range(len(names)), list(map(escape_mathtext, names)))


def add_legend(ax: Axes, column_count: int = 1, **options: Any) -> Legend:
    return ax.legend(frameon=False, fontsize="small", ncols=column_count, **options)


def add_outside_legend(ax: Axes, handles: Sequence[Artist]) -> None:
    """Put the legend to the right of the axes, where it covers no data."""
    column_count = -(-len(handles) // _MAX_LEGEND_ROWS)
    legend = add_legend(ax, column_count, handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_layout_engine() is None:  # nothing else would keep it inside the figure
        fraction = min(legend.get_window_extent().width / ax.get_window_extent().width, _MAX_LEGEND_FRACTION)
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom, width * (1 - fraction), height))
        ax.set_in_layout(True)  # `set_position` excludes the axes from a later `tight_layout`


def scatter_rows(ax: Axes, x: HostArray, y: HostArray, labels: HostArray) -> None:
    """Draw rows in the colors of their components; of many rows, evenly spaced ones."""
    shown = slice(None, None, -(-len(labels) // _MAX_SCATTER_POINTS))
    ax.scatter(x[shown], y[shown], s=10, c=list(map(color, labels[shown])), alpha=0.45, linewidths=0)
