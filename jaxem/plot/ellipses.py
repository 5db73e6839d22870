"""A scatter plot of two columns, with an ellipse for each component."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from jaxem.data.encoding import EncodedData
from jaxem.numerics.arrays import HostArray
from jaxem.plot.components import sample_mixture
from jaxem.plot.style import color, format_column_label, format_component_label, scatter_rows
from jaxem.results.result import Result

_MAHALANOBIS_RADIUS = 2.448  # encloses 95% of a bivariate normal distribution
_MIN_SAMPLE_SIZE = 3  # for a nonsingular covariance of two columns


class _ComponentShape(NamedTuple):
    component: int
    center: HostArray  # (2,)
    matrix: HostArray  # (2, 2)


def _iterate_scale_matrices(result: Result, columns: list[int]) -> Iterator[_ComponentShape]:
    locations = np.asarray(result.sites["loc"])
    matrices = np.asarray(result.sites["scale_matrix"])
    for i in range(result.k):
        yield _ComponentShape(i, locations[i, columns], matrices[i][np.ix_(columns, columns)])


def _iterate_sample_covariances(result: Result, rows: EncodedData, columns: list[int]) -> Iterator[_ComponentShape]:
    sample = sample_mixture(result, rows)
    for i in range(result.k):
        y = sample.y[columns][:, sample.labels == i]
        if y.shape[1] >= _MIN_SAMPLE_SIZE:
            yield _ComponentShape(i, y.mean(1), np.cov(y))


def _draw_ellipse(ax: Axes, shape: _ComponentShape, label: str) -> None:
    variances, directions = np.linalg.eigh(shape.matrix)
    width, height = 2 * _MAHALANOBIS_RADIUS * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    x, y = shape.center
    line_color = color(shape.component)
    ax.add_patch(Ellipse((x, y), width, height, angle=angle, fill=False, color=line_color, linewidth=2))
    ax.plot(x, y, "+", color=line_color, markersize=10, markeredgewidth=2, label=label)


def plot_ellipses(ax: Axes, result: Result, rows: EncodedData, labels: HostArray, columns: list[int]) -> None:
    x, y = np.asarray(rows.y)[columns]
    scatter_rows(ax, x, y, labels)
    if "scale_matrix" in result.sites:  # the covariance of a t distribution may not exist
        shapes = _iterate_scale_matrices(result, columns)
    else:
        shapes = _iterate_sample_covariances(result, rows, columns)
    for shape in shapes:
        _draw_ellipse(ax, shape, format_component_label(result, shape.component))
    ax.set(xlabel=format_column_label(result, columns[0]), ylabel=format_column_label(result, columns[1]))
