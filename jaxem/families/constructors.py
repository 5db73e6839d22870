"""Calling the constructor of a NumPyro distribution, and recovering its arguments from an instance."""

__lazy_modules__ = ["numpyro"]

import inspect
from collections.abc import Iterator, Mapping

from numpyro import distributions as dist

MISSING = object()

# A constructor takes exactly one of these, and derives the others.
_ALTERNATIVE_ARGUMENTS = frozenset(
    {
        *("covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix", "scale_tril"),
        *("correlation_matrix", "correlation_cholesky"),
        *("covariance_row", "covariance_rfft"),
        *("correlation", "weighted_correlation"),
    }
)


def list_arguments(distribution_class: type) -> list[inspect.Parameter]:
    """Return the constructor's arguments, besides `validate_args`."""
    _self, *arguments = inspect.signature(distribution_class.__init__).parameters.values()  # type: ignore[misc]
    return [argument for argument in arguments if argument.name != "validate_args"]


def construct_distribution(distribution_class: type, arguments: Mapping[str, object]) -> "dist.Distribution":
    """Call the constructor, with validation off if it has that option."""
    parameters = inspect.signature(distribution_class.__init__).parameters.values()  # type: ignore[misc]
    has_option = any(each.name == "validate_args" or each.kind is each.VAR_KEYWORD for each in parameters)
    return distribution_class(**arguments, **({"validate_args": False} if has_option else {}))


def _list_derived_arguments(distribution: "dist.Distribution") -> list[str]:
    """Return the optional arguments that the instance computed from another one, and that must not be passed."""
    cls = type(distribution)
    optional = [argument.name for argument in list_arguments(cls) if argument.default is None]
    alternatives = [name for name in optional if name in _ALTERNATIVE_ARGUMENTS]
    if not alternatives:
        return [name for name in optional if isinstance(getattr(cls, name, None), dist.util.lazy_property)]
    # The source argument is stored first, by a Wishart in its base. Derived ones may have been rounded to float32.
    stored = [*getattr(getattr(distribution, "base_dist", None), "__dict__", ()), *vars(distribution)]
    source_names = (name for name in stored if name in alternatives and getattr(distribution, name) is not None)
    source_name = next(source_names, alternatives[-1])
    return [name for name in alternatives if name != source_name]


def _read_attribute(distribution: "dist.Distribution", name: str) -> object:
    value = getattr(distribution, name, MISSING)
    # `mask`, for example, names a method, so its argument is kept as `_mask`.
    return getattr(distribution, f"_{name}", MISSING) if value is MISSING or inspect.ismethod(value) else value


def read_arguments(distribution: "dist.Distribution") -> Iterator[tuple[str, object]]:
    """Yield the arguments that reconstruct `distribution`. One that it does not keep has the value `MISSING`."""
    derived = _list_derived_arguments(distribution)
    for argument in list_arguments(type(distribution)):
        if argument.name not in derived:
            value = _read_attribute(distribution, argument.name)
            if not (value is None and argument.default is None):
                yield argument.name, value
