"""A scatter plot of the response against one covariate, with the mean of each component."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from jaxem.data.container import Data, get_metadata, replace_metadata
from jaxem.data.encoding import EncodedData, find_table_columns
from jaxem.data.fields import PER_ELEMENT_FIELDS
from jaxem.data.schema import ColumnEncoding
from jaxem.numerics.arrays import HostArray
from jaxem.plot.components import get_sizes, simplify_result
from jaxem.plot.style import (
    color,
    escape_mathtext,
    format_column_label,
    format_component_label,
    scatter_rows,
    set_named_ticks,
)
from jaxem.results.result import Result

_GRID_SIZE = 100  # enough for an inverse link to look smooth


def _select_covariate(encoding: ColumnEncoding, name: Hashable | None) -> int:
    """Return the index in `encoding` of the covariate `name`; by default, of the first numeric one if there is one."""
    if name is None:
        return encoding.levels.index(None) if None in encoding.levels else 0
    if name not in encoding.names:
        raise ValueError(f"there is no covariate {name!r}; the fit has {list(encoding.names)}")
    return encoding.names.index(name)


def _list_size_fields(data: Data) -> list[str]:
    return [name for name in PER_ELEMENT_FIELDS if name in data.get_fields()]


def _build_covariate_grid(covariates: HostArray, column: int, is_categorical: bool) -> HostArray:
    """Vary one column over its range. The others are at their lower medians, which are valid levels too."""
    values = covariates[:, column]
    points = np.unique(values) if is_categorical else np.linspace(values.min(), values.max(), _GRID_SIZE)
    grid = np.tile(np.quantile(covariates, 0.5, axis=0, method="lower"), (len(points), 1))
    grid[:, column] = points
    return grid


def _predict_component_means(result: Result, data: Data, grid: HostArray) -> HostArray:
    """Return the means of the first response for one trial or unit exposure, shape (k, grid size)."""
    unit_sizes = dict.fromkeys(_list_size_fields(data), 1)
    grid_data = Data(x=grid if np.ndim(data.get_fields()["x"]) > 1 else grid[:, 0], **unit_sizes)
    grid_data = replace_metadata(grid_data, "x", get_metadata(data, "x"))
    means = simplify_result(result).predict_mean(grid_data, by_component=True)
    return np.reshape(means, (len(grid), result.k, -1))[:, :, 0].T


def plot_regression(
    ax: Axes, result: Result, data: Data, rows: EncodedData, labels: HostArray, covariate: Hashable | None
) -> None:
    """`data` and `rows` hold the same rows; `data` has the covariates before their expansion to indicators."""
    encoding = result.schema.x
    index = _select_covariate(encoding, covariate)
    column = find_table_columns(data, result.schema, "x")[index]
    covariates = np.asarray(data.x, float).reshape(rows.row_count, -1)
    with np.errstate(invalid="ignore"):  # a row of 0 trials has no ratio
        scatter_rows(ax, covariates[:, column], np.asarray(rows.y[0]) / get_sizes(rows, 0), labels)
    grid = _build_covariate_grid(covariates, column, is_categorical=bool(encoding.levels[index]))
    for i, means in enumerate(_predict_component_means(result, data, grid)):
        ax.plot(grid[:, column], means, color=color(i), linewidth=2, label=format_component_label(result, i))
    metadata = get_metadata(data, "x").get_column(column)
    if metadata.is_coded and metadata.levels:
        set_named_ticks(ax.xaxis, metadata.levels)
    ax.set(
        xlabel=escape_mathtext(encoding.names[index] if encoding.is_named else f"x{index}"),
        ylabel=" / ".join([format_column_label(result, 0), *_list_size_fields(data)]),
    )
