"""A histogram of one column, under the counts that each component expects."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxem.data.encoding import EncodedData
from jaxem.families.multinomial import Multinomial
from jaxem.numerics.arrays import HostArray
from jaxem.plot.components import compute_weighted_densities, get_size_field, get_sizes, sample_mixture
from jaxem.plot.style import color, format_column_label, format_component_label, set_integer_ticks, set_named_ticks
from jaxem.results.result import Result

_MIN_BINS = 12  # fewer would hide the modes
_MAX_BINS = 80  # more would be only a few pixels wide
_GRID_SIZE = 400  # about one point for each pixel
_BAR_COLOR = "0.82"


class _Histogram(NamedTuple):
    """The values to bin, and each component's probability of a bin at the points of `grid`, shape (k, grid size)."""

    values: HostArray
    edges: HostArray
    grid: HostArray
    probabilities: HostArray


def _compute_bin_count(rows: EncodedData) -> int:
    """Apply Rice's rule, 2 n^(1/3)."""
    return int(np.clip(2 * rows.sample_weight.sum() ** (1 / 3), _MIN_BINS, _MAX_BINS))


def _bin_continuous_values(result: Result, rows: EncodedData, column: int) -> _Histogram:
    y = np.asarray(rows.y[column])
    edges = np.histogram_bin_edges(y, _compute_bin_count(rows))
    grid = np.linspace(y.min(), y.max(), _GRID_SIZE)
    return _Histogram(y, edges, grid, compute_weighted_densities(result, rows, column, grid) * (edges[1] - edges[0]))


def _bin_each_integer(result: Result, rows: EncodedData, column: int) -> _Histogram:
    y = np.asarray(rows.y[column])
    edges = np.arange(y.min() - 0.5, y.max() + 1)
    grid = np.arange(y.min(), y.max() + 1)
    return _Histogram(y, edges, grid, compute_weighted_densities(result, rows, column, grid))


def _bin_by_simulation(result: Result, rows: EncodedData, column: int, as_ratio: bool) -> _Histogram:
    """Bin counts over a wide range or, with `as_ratio`, counts divided by their trials or exposures."""
    y = np.asarray(rows.y[column])
    sample = sample_mixture(result, rows)
    sampled_y = sample.y[column]
    if as_ratio:
        sizes = get_sizes(rows, column)
        y = y / sizes
        sampled_y = sampled_y / sizes[sample.source_rows]
        edges = np.histogram_bin_edges(y, _compute_bin_count(rows))
    else:  # every bin holds the same number of integers
        width = max(np.ceil(np.ptp(y) / _compute_bin_count(rows)), 1)
        edges = np.arange(y.min() - 0.5, y.max() + width, width)
    counts = np.array([np.histogram(sampled_y[sample.labels == i], edges)[0] for i in range(result.k)])
    return _Histogram(y, edges, (edges[1:] + edges[:-1]) / 2, counts / len(sampled_y))


def _draw_histogram(ax: Axes, result: Result, histogram: _Histogram, row_weight: HostArray, marker: str | None) -> None:
    ax.hist(histogram.values, histogram.edges.tolist(), weights=row_weight, color=_BAR_COLOR, rwidth=0.9, label="data")
    expected_counts = row_weight.sum() * histogram.probabilities
    for i, counts in enumerate(expected_counts):
        label = format_component_label(result, i)
        ax.plot(histogram.grid, counts, color=color(i), marker=marker, markersize=3, label=label)
    ax.plot(histogram.grid, expected_counts.sum(0), color="black", linestyle="--", linewidth=1, label="mixture")


def plot_histogram(ax: Axes, result: Result, rows: EncodedData, column: int) -> None:
    families = [block.family for block in result.layout.family_blocks if column in block.columns]
    is_discrete = all(family.discrete for family in families)
    has_marginal_density = not any(isinstance(family, Multinomial) for family in families)
    is_observed = np.isfinite(np.asarray(rows.y)[column]) & (get_sizes(rows, column) > 0 if is_discrete else True)
    rows = rows.select_rows(is_observed)
    label = format_column_label(result, column)
    if not is_discrete:
        histogram = _bin_continuous_values(result, rows, column)
    elif np.ptp(get_sizes(rows, column)) > 0:
        histogram = _bin_by_simulation(result, rows, column, as_ratio=True)
        label = f"{label} / {get_size_field(rows)}"
    elif np.ptp(rows.y[column]) >= _MAX_BINS or not has_marginal_density:
        histogram = _bin_by_simulation(result, rows, column, as_ratio=False)
    else:
        histogram = _bin_each_integer(result, rows, column)
        set_integer_ticks(ax.xaxis)
    _draw_histogram(ax, result, histogram, np.asarray(rows.sample_weight), marker="o" if is_discrete else None)
    if levels := result.schema.y.levels[column]:
        set_named_ticks(ax.xaxis, levels)
    ax.set(xlabel=label, ylabel="rows")
