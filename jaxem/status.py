"""How a fit terminated."""

import enum


class Status(enum.IntEnum):
    """The reason that EM terminated.

    Attributes
    ----------
    CONVERGED
        The estimated distance to the fixed point is below `tol`.
    MAX_ITER
        The iteration limit was reached first.
    DEGENERATE
        A component collapsed onto tied or isolated rows and has the floor as its scale, or `init`
        left a component empty.
    NONFINITE
        Fixed values, priors or `init` give some row a density of zero, or the data overflow the dtype.
    INVALID_DATA
        Under `jit`, `vmap` or `fit_many`: a value is outside the support, or no row is observed.

    Examples
    --------
    >>> import jaxem
    >>> jaxem.Status(1).name
    'MAX_ITER'
    """

    CONVERGED = 0
    MAX_ITER = 1
    DEGENERATE = 2
    NONFINITE = 3
    INVALID_DATA = 4

    @property
    def advice(self) -> str:
        """The cause of this status, and the remedies."""
        return _ADVICE[self]


COLLAPSE_ADVICE = (
    "The fit can predict, but its log-likelihood depends on the floor of the collapsed width. For a regular fit, set "
    "those values to NaN or remove their rows, and reduce k by the components that they took. To keep them, fix the "
    "parameter that sets the width (scale, covariance or concentration), make it Shared() if only some components "
    "collapsed, or set reg_covar in a MultivariateNormal"
)

_ADVICE = {
    Status.CONVERGED: "EM converged",
    Status.MAX_ITER: "EM did not converge within max_iter iterations; increase max_iter or pass init=result",
    Status.DEGENERATE: (
        "the fit is degenerate: a component collapsed onto tied or isolated rows, or init left it empty. "
        + COLLAPSE_ADVICE
    ),
    Status.NONFINITE: (
        "the log-likelihood is not finite; check that fixed values, priors and init give every row a positive "
        "density, and that the data are within the floating-point range"
    ),
    Status.INVALID_DATA: (
        "data contain a value outside the family's support, or no observed row with positive weight; "
        "call fit on them directly for the row and value"
    ),
}


class FitWarning(UserWarning):
    """Warns that a direct call returned a fit whose status is not `CONVERGED`, or that `select` excluded one.

    Examples
    --------
    >>> import warnings
    >>> import jaxem
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", jaxem.FitWarning)  # raise instead of returning such a fit
    """
