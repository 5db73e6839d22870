"""The convergence of a fit's objective."""

import numpy as np
from matplotlib.axes import Axes

from jaxem.plot.style import ensure_axes, set_integer_ticks, validate_single_fit
from jaxem.results.result import Result


def convergence(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the final objective minus the objective at each iteration, on a log scale.

    Parameters
    ----------
    result : Result
        A single fit, made with `history=True`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import jaxem
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), [0, 1, 2, 1, 19, 20, 21, 20], history=True)
    >>> jaxem.plot.convergence(result).get_xlabel()
    'iteration'
    """
    validate_single_fit(result)
    if result.history is None:
        raise ValueError("this result has no history; fit it with history=True")
    objectives = np.asarray(result.history["objective"])[: int(result.n_iter) + 1]
    differences = objectives[-1] - objectives[:-1]
    ax = ensure_axes(ax)
    ax.semilogy(np.where(differences > 0, differences, np.nan), "o-", color="black", markersize=3)
    ax.set(xlabel="iteration", ylabel="final objective minus objective")
    set_integer_ticks(ax.xaxis)
    return ax
