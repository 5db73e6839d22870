"""Plots on matplotlib. Each function draws on `ax`, or on new axes, and returns them."""

from jaxem.extras import require_extra

with require_extra("plot"):
    from jaxem.plot.cross_check import posterior
    from jaxem.plot.data import fit
    from jaxem.plot.history import convergence
    from jaxem.plot.selection import criterion
    from jaxem.plot.style import color

__all__ = ["color", "convergence", "criterion", "fit", "posterior"]
