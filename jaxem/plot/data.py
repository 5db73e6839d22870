"""A fit over its data: the choice of the plot."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxem.data.container import DataLike, convert_to_data, select_rows
from jaxem.data.encoding import EncodedData, encode_data
from jaxem.families.bernoulli import Bernoulli
from jaxem.families.multinomial import Multinomial
from jaxem.plot.ellipses import plot_ellipses
from jaxem.plot.histogram import plot_histogram
from jaxem.plot.profiles import plot_profiles
from jaxem.plot.regression import plot_regression
from jaxem.plot.style import add_legend, ensure_axes, validate_single_fit
from jaxem.results.result import Result


def _list_default_columns(result: Result) -> list[int]:
    """Return the first two columns that are not the items of a latent class model."""
    item_columns = {
        column
        for block in result.layout.family_blocks
        if block.family.is_categorical or isinstance(block.family, Bernoulli | Multinomial)
        for column in block.columns
    }
    return [column for column in range(len(result.columns)) if column not in item_columns][:2]


def _parse_columns(result: Result, columns: Sequence[Hashable] | Hashable) -> list[int]:
    names = list(columns) if isinstance(columns, list | tuple) else [columns]
    if len(names) not in (1, 2) or any(name not in result.columns for name in names):
        raise ValueError(f"columns must be one or two of {list(result.columns)}, not {columns!r}")
    return [result.columns.index(name) for name in names]


def _add_multinomial_trials(result: Result, rows: EncodedData) -> EncodedData:
    """Give rows without trials the totals of their counts, which sampling from a `Multinomial` needs."""
    blocks = [block for block in result.layout.family_blocks if isinstance(block.family, Multinomial)]
    if "trials" in rows.fields or not blocks:
        return rows
    return rows.replace_fields(trials=rows.y[np.array(blocks[0].columns)].sum(0, keepdims=True))


def fit(
    result: Result,
    data: DataLike,
    *,
    columns: Sequence[Hashable] | Hashable | None = None,
    covariate: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a fit over its data.

    One column gives a histogram, two give a scatter plot with 95% ellipses, categorical items give each class's
    profile, and a regression gives each component's mean.

    Parameters
    ----------
    result : Result
        A single fit.
    data : Data or array-like of shape (n,) or (n, d)
        The rows to show.
    columns : hashable or list of one or two of them, optional
        The columns to show, out of `result.columns`. By default they are the first two that are not categorical.
    covariate : hashable, optional
        For a regression, the covariate on the horizontal axis; by default the first numeric one. The others are held
        at their medians.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import jaxem
    >>> y = [0, 1, 2, 1, 19, 20, 21, 20]
    >>> ax = jaxem.plot.fit(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), y), y)
    >>> [line.get_label() for line in ax.lines]
    ['component 0 (50%)', 'component 1 (50%)', 'mixture']
    """
    validate_single_fit(result)
    data = convert_to_data(data)
    column_indices = _list_default_columns(result) if columns is None else _parse_columns(result, columns)
    labels = np.asarray(result.predict(data))
    rows = encode_data(data, result.schema, np.dtype(float))
    is_active = np.asarray(rows.get_active_row_mask())
    labels = labels[is_active]
    rows = _add_multinomial_trials(result, rows.select_rows(is_active))
    ax = ensure_axes(ax)
    if data.x is not None:
        plot_regression(ax, result, select_rows(data, is_active), rows, labels, covariate)
    elif not column_indices:
        plot_profiles(ax, result)
    elif len(column_indices) == 1:
        plot_histogram(ax, result, rows, column_indices[0])
    else:
        plot_ellipses(ax, result, rows, labels, column_indices)
    add_legend(ax)
    return ax
