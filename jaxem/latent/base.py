"""The interface of a model for the mixing weights."""

from jax import Array

from jaxem.families.parameters import Parameterized, Params
from jaxem.families.settings import SettingLike
from jaxem.families.view import BlockData
from jaxem.numerics.arrays import AnyArray

type NamedValues = dict[str, AnyArray]


class LatentModel(Parameterized):
    """A model of P(component | covariates), with its own M-step.

    Its parameters form one block for all components, so they have a leading axis of length 1. Users see them as
    `weights`, shape (k,), and, if the weights depend on covariates, as the dict `membership`.

    Attributes
    ----------
    has_membership
        Whether `membership` holds the parameters, so that `weights` is only their average over rows.
    """

    has_membership: bool = False

    @property
    def is_symmetric(self) -> bool:
        """Whether the components' own settings decide which of them are exchangeable."""
        return True

    def compute_log_odds(self, params: Params, view: BlockData) -> Array:
        """Return log P(component | covariates), shape (k, n) or (k, 1). With `has_membership` it is unnormalized."""
        raise NotImplementedError

    def permute_components(self, params: Params, order: Array) -> Params:
        """Return the parameters after component `order[i]` has become component i."""
        raise NotImplementedError

    def scale_weights(self, params: Params, factors: Array) -> Params:
        """Return the parameters after each component's weight has been multiplied by one of the (k,) `factors`."""
        raise NotImplementedError

    def to_named_values(self, params: Params) -> NamedValues:
        """Return each parameter as users see it."""
        raise NotImplementedError

    def from_named_values(
        self, weights: AnyArray | None, membership: NamedValues | None, term_count: int
    ) -> NamedValues:
        """Return the parameters, without the leading axis, from `membership` or else from `weights`."""
        raise NotImplementedError

    def adapt_to_component_count(self, k: int) -> "SettingLike | LatentModel":
        """Return the `weights` argument of the same `Mixture` with `k` components."""
        return self

    def get_argument(self) -> "SettingLike | LatentModel":
        """Return the `weights` argument of `Mixture` that gives this model."""
        return self
