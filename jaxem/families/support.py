"""The sets of values that a family can model. Its discreteness, value checks and padding value follow from them."""

import dataclasses
import math

from jaxem.data.fields import Violations
from jaxem.numerics.arrays import AnyArray, Namespace

__all__ = ["COUNTS", "NONNEGATIVE_REALS", "OPEN_UNIT_INTERVAL", "POSITIVE_REALS", "REALS", "Support", "Violations"]


@dataclasses.dataclass(frozen=True)
class Support:
    """An interval of real numbers or of integers.

    Parameters
    ----------
    lower, upper
        The bounds.
    is_open
        Whether the bounds are excluded.
    is_discrete
        Whether only integers are included.
    bounds_message
        The reason given for a value outside the bounds. By default it states the interval.

    Examples
    --------
    >>> from jaxem.families.support import Support
    >>> Support(lower=1, is_discrete=True).contains_zero
    False
    """

    lower: float = -math.inf
    upper: float = math.inf
    is_open: bool = False
    is_discrete: bool = False
    bounds_message: str | None = None

    @property
    def contains_zero(self) -> bool:
        return self.lower < 0 < self.upper if self.is_open else self.lower <= 0 <= self.upper

    @property
    def interior_value(self) -> float:
        """A value in the support, near 1."""
        margin = min((self.upper - self.lower) / 2, 1) if self.is_open else 0
        return float(min(max(1, self.lower + margin), self.upper - margin))

    def find_violations(self, y: AnyArray, xp: Namespace) -> Violations:
        """Yield masks of the finite values of `y` that lie outside the support."""
        brackets = "()" if self.is_open else "[]"
        message = self.bounds_message or f"values must lie in {brackets[0]}{self.lower:g}, {self.upper:g}{brackets[1]}"
        if math.isfinite(self.lower):
            yield (y <= self.lower if self.is_open else y < self.lower), message
        if math.isfinite(self.upper):
            yield (y >= self.upper if self.is_open else y > self.upper), message
        if self.is_discrete:
            yield xp.floor(y) != y, "values must be integers"


REALS = Support()
NONNEGATIVE_REALS = Support(lower=0, bounds_message="values cannot be negative")
POSITIVE_REALS = Support(lower=0, is_open=True, bounds_message="values must be positive")
OPEN_UNIT_INTERVAL = Support(0, 1, is_open=True, bounds_message="values must lie strictly between 0 and 1")
COUNTS = Support(lower=0, is_discrete=True, bounds_message="a count cannot be negative")
