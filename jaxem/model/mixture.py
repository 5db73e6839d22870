"""`Mixture`: the specification of a model."""

from collections.abc import Sequence

import numpy as np

from jaxem import limits
from jaxem.families.base import Family
from jaxem.families.independent import Independent, validate_family
from jaxem.families.parameters import Parameterized
from jaxem.families.settings import SettingLike, Shared, format_arguments, is_fixed
from jaxem.latent.base import LatentModel
from jaxem.latent.constant import ConstantWeights
from jaxem.numerics.arrays import validate_integer
from jaxem.numerics.pytree import pytree, static_field

type ComponentFamily = Family | Independent


@pytree
class Mixture:
    """A finite mixture model, with density p(y) = sum_j weights[j] p_j(y).

    Parameters
    ----------
    family : family, Independent, or list of them
        One family for all components, or a list with one for each component.
    k : int, optional
        The number of components. It may be omitted with a list, and for `select`, which chooses it.
    weights : array-like of shape (k,), Dirichlet, Shared or LogisticWeights, optional
        Fixed weights, a prior, `Shared()` for equal weights, or weights that depend on covariates. By default the
        weights are free.

    Examples
    --------
    >>> import jaxem
    >>> jaxem.Mixture(jaxem.Normal(), k=2)
    Mixture(Normal(), k=2)
    >>> jaxem.Mixture([jaxem.Poisson(rate=0.0), jaxem.Poisson()]).k
    2
    """

    family: ComponentFamily | tuple[ComponentFamily, ...]
    weights: LatentModel
    k: int = static_field()  # None if it was omitted; `validate_model` rejects that before any code reads it

    def __init__(
        self,
        family: ComponentFamily | Sequence[ComponentFamily],
        k: int | None = None,
        *,
        weights: SettingLike | LatentModel = None,
    ) -> None:
        if isinstance(family, list | tuple):
            if k is not None and k != len(family):
                raise ValueError(f"k is {k}, but the list has {len(family)} families")
            family = tuple(family)
            k = len(family)
        for entry in family if isinstance(family, tuple) else (family,):
            if not isinstance(entry, Independent):
                validate_family(entry, "family")
        if k is not None:
            k = validate_integer(k, "k", 1)
            limits.check_limit(k, limits.MAX_COMPONENTS, "components", "use a smaller k")
        vars(self).update(family=family, weights=_parse_weights(weights, k), k=k)

    @property
    def has_family_list(self) -> bool:
        return isinstance(self.family, tuple)

    @property
    def component_families(self) -> tuple[ComponentFamily, ...]:
        """The entries of the list of families, or the one family."""
        return self.family if isinstance(self.family, tuple) else (self.family,)

    @property
    def families(self) -> list[Family]:
        """Every family, including those inside `Independent`."""
        entries = self.component_families
        return [
            family for entry in entries for family in (entry.families if isinstance(entry, Independent) else [entry])
        ]

    @property
    def factors(self) -> list[Parameterized]:
        """Every family, and the latent model."""
        return [*self.families, self.weights]

    @property
    def required_fields(self) -> frozenset[str]:
        return frozenset(name for factor in self.factors for name in factor.required_fields)

    @property
    def discrete(self) -> bool:
        return all(family.discrete for family in self.families)

    def with_k(self, k: int) -> "Mixture":
        """Return the same model with another number of components. Equal fixed weights stay equal.

        Parameters
        ----------
        k : int
            The number of components.

        Examples
        --------
        >>> import jaxem
        >>> jaxem.Mixture(jaxem.Normal(), k=2).with_k(3)
        Mixture(Normal(), k=3)
        """
        return Mixture(self.family, k, weights=self.weights.adapt_to_component_count(k))

    def __repr__(self) -> str:
        arguments = [
            repr(list(self.component_families) if self.has_family_list else self.family),
            "" if self.has_family_list or self.k is None else f"k={self.k}",
            format_arguments({"weights": self.weights.get_argument()}),
        ]
        return f"Mixture({', '.join(filter(None, arguments))})"


def validate_model(model: object, *, needs_k: bool = True) -> None:
    if not isinstance(model, Mixture):
        raise TypeError(f"model must be a Mixture, such as Mixture(Normal(), k=2); got {type(model).__name__}")
    if needs_k and model.k is None:
        raise ValueError(
            "the model needs k, the number of components: write Mixture(family, k=2), or call select to choose k"
        )


def _parse_weights(weights: SettingLike | LatentModel, k: int | None) -> LatentModel:
    if isinstance(weights, type) and issubclass(weights, LatentModel):
        raise TypeError(f"weights must be an instance, {weights.__name__}(); got the class {weights.__name__}")
    if isinstance(weights, LatentModel):
        if any(isinstance(setting, Shared) for setting in weights.settings.values()):
            raise ValueError(f"the parameters of {type(weights).__name__} cannot be Shared")
        return weights
    if k is None:  # `with_k` parses the setting again
        return ConstantWeights(weights)
    if isinstance(weights, Shared) or (isinstance(weights, int | float) and np.isclose(weights * k, 1)):
        weights = np.full(k, 1 / k)
    latent_model = ConstantWeights(weights)
    setting = latent_model.settings["weights"]
    if is_fixed(setting) and setting.shape != (k,):
        raise ValueError(f"weights must have one entry for each of the {k} components; got shape {setting.shape}")
    return latent_model
