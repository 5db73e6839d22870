"""Different families for different columns."""

from collections.abc import Hashable, Mapping

from jaxem.data.scalars import to_python_scalar
from jaxem.families.base import Family
from jaxem.numerics.pytree import pytree, static_field


def validate_family(value: object, location: str) -> None:
    if isinstance(value, type) and issubclass(value, Family):
        raise TypeError(f"{location} is the class {value.__name__}; call it: {value.__name__}()")
    if not isinstance(value, Family):
        raise TypeError(f"{location} must be a jaxem family, such as Normal() or Custom(dist.Gumbel); got {value!r}")


def list_key_columns(key: Hashable) -> tuple[Hashable, ...]:
    return key if isinstance(key, tuple) else (key,)


@pytree
class Independent:
    """Columns that are independent given the component, each with its own family.

    Parameters
    ----------
    families : dict
        From a column name, or a column index where the data have no names, to a family. A tuple of columns assigns
        them all to one family, and appears as "a,b" in `result.params`; an index beside it appears as text too.
        Columns that no key names are not used.

    Examples
    --------
    >>> import jaxem
    >>> family = jaxem.Independent({"age": jaxem.Normal(), ("plan", "region"): jaxem.Categorical()})
    >>> family.columns
    ['age', 'plan', 'region']
    """

    families: tuple[Family, ...]
    keys: tuple[Hashable, ...] = static_field()

    def __init__(self, families: Mapping[Hashable, Family]) -> None:
        if not isinstance(families, Mapping) or not families:
            raise TypeError("Independent takes a nonempty dict from column names to families")
        for key, family in families.items():
            validate_family(family, f"the family of column {key!r}")
        keys = tuple(map(to_python_scalar, families))
        if any(isinstance(key, str | tuple) for key in keys):  # JAX cannot sort the integers of a dict among strings
            keys = tuple(key if isinstance(key, str) else list_key_columns(key) for key in keys)
        vars(self).update(families=tuple(families.values()), keys=keys)
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"a column appears twice in Independent: {list(self.keys)}")

    @property
    def columns(self) -> list[Hashable]:
        """The columns that the keys name, in order."""
        return [name for key in self.keys for name in list_key_columns(key)]

    def __repr__(self) -> str:
        return f"Independent({dict(zip(self.keys, self.families, strict=True))})"
