"""The attributes of a `Result`, on which its operations work."""

from collections.abc import Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.data.keys import GroupKeys
from jaxem.data.scalars import list_scalars
from jaxem.data.schema import Schema
from jaxem.latent.base import NamedValues
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.named_params import Sites, flatten_params
from jaxem.model.params import ComponentParams, NamedParams
from jaxem.numerics.arrays import AnyArray, HostArray, Namespace, Shape
from jaxem.numerics.pytree import index_tree, pytree, replace, static_field
from jaxem.status import Status

_MAX_NAMED_GROUPS = 3  # in one message


@pytree
class ResultBase:
    """See `Result`."""

    model: Mixture
    weights: AnyArray
    params: ComponentParams
    membership: NamedValues | None
    log_likelihood: AnyArray
    objective: AnyArray
    entropy: AnyArray
    log_certainty: AnyArray
    n_observations: AnyArray
    n_parameters: AnyArray
    status: AnyArray | Status
    identified: AnyArray
    on_boundary: AnyArray
    n_iter: AnyArray
    n_starts: AnyArray
    n_starts_at_best: AnyArray
    history: dict[str, Any] | None
    schema: Schema = static_field()
    keys: GroupKeys | None = static_field(default=None)

    @property
    def k(self) -> int:
        """The number of components."""
        return self.model.k

    @property
    def batch_shape(self) -> Shape:
        """The leading axes of a batch; empty for a single fit."""
        return tuple(np.shape(self.log_likelihood))

    @property
    def converged(self) -> AnyArray:
        """Whether `status` is `CONVERGED`."""
        converged: AnyArray = (np.int32(self.status) if isinstance(self.status, int) else self.status) == int(
            Status.CONVERGED
        )
        return converged

    @property
    def aic(self) -> AnyArray:
        """2 n_parameters - 2 log_likelihood; NaN if `n_observations` is NaN."""
        xp = self._namespace
        penalty = xp.where(xp.isnan(self.n_observations), np.nan, self._float_parameter_count)
        aic: AnyArray = 2 * (penalty - self.log_likelihood)
        return aic

    @property
    def bic(self) -> AnyArray:
        """n_parameters log(n_observations) - 2 log_likelihood."""
        xp = self._namespace
        bic: AnyArray = self._float_parameter_count * xp.log(self.n_observations) - 2 * self.log_likelihood
        return bic

    @property
    def sabic(self) -> AnyArray:
        """The sample-size adjusted BIC: n_parameters log((n_observations + 2) / 24) - 2 log_likelihood."""
        penalty = self._float_parameter_count * self._namespace.log((self.n_observations + 2) / 24)
        sabic: AnyArray = penalty - 2 * self.log_likelihood
        return sabic

    @property
    def caic(self) -> AnyArray:
        """The consistent AIC: n_parameters (log(n_observations) + 1) - 2 log_likelihood."""
        return self.bic + self._float_parameter_count

    @property
    def icl(self) -> AnyArray:
        """BIC minus twice the summed log probability of each row's most probable component."""
        return self.bic - 2 * self.log_certainty

    @property
    def _namespace(self) -> Namespace:
        return jnp if isinstance(self.n_observations, jax.Array) else np

    @property
    def _float_parameter_count(self) -> AnyArray:
        return self.n_parameters.astype(self.log_likelihood.dtype)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names of the columns of `y`, or their indices if it had none."""
        return self.schema.y.names

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the regression coefficients."""
        return self.schema.x.terms

    @property
    def levels(self) -> dict[Hashable, list[Hashable]]:
        """The levels of each categorical column."""
        y = self.schema.y
        return {name: list(levels) for name, levels in zip(y.names, y.levels, strict=True) if levels is not None}

    @property
    def groups(self) -> HostArray | None:
        """The sorted keys of a result from `fit_many`, or the columns of one from `fit_columns`; otherwise None."""
        return None if self.keys is None else self.keys.values

    @property
    def named_params(self) -> NamedParams:
        return NamedParams(self.weights, self.params, self.membership)

    @property
    def sites(self) -> Sites:
        """The weights and all parameters by flat name: `weights`, `loc`, `age.loc`, `0.rate`."""
        return flatten_params(self.layout, self.named_params)

    @property
    def layout(self) -> ParameterLayout:
        """The structure of the model. For a batch, its settings are those of the first fit."""
        first_index = (0,) * len(self.batch_shape)
        return ParameterLayout(index_tree(self.model, first_index) if first_index else self.model, self.schema)

    def __getitem__(self, index: int | slice | AnyArray | tuple[int | slice, ...]) -> Self:
        """Select fits of a batch by index."""
        if not self.batch_shape:
            raise TypeError("this result is a single fit, and cannot be indexed")
        if isinstance(index, int | np.integer) and not -self.batch_shape[0] <= index < self.batch_shape[0]:
            raise IndexError(f"there is no fit {index} in a batch of {self.batch_shape[0]}")
        selected = index_tree(self, index)
        keys = self.keys.select_keys(index) if self.keys is not None and selected.batch_shape else None
        return convert_status(replace(selected, keys=keys))

    def group(self, key: Hashable) -> Self:
        """Return one group's fit from a result of `fit_many` or `fit_columns`.

        Parameters
        ----------
        key : hashable
            One of `groups`.

        Examples
        --------
        >>> import jaxem
        >>> fits = jaxem.fit_many(jaxem.Mixture(jaxem.Poisson(), k=1), [1, 3, 8, 10], by=["a", "a", "b", "b"])
        >>> fits.group("b").params["rate"].round(3).tolist()
        [9.0]
        """
        if self.keys is None:
            raise TypeError("only a result from fit_many or fit_columns has groups")
        return self[self.keys.get_index(key)]


def convert_status[R: ResultBase](result: R) -> R:
    """Give a single fit on the host a `Status` member in place of an integer."""
    return replace(result, status=Status(int(result.status))) if isinstance(result.status, np.integer) else result


def get_status(result: ResultBase) -> Status:
    """Return the status of a single fit."""
    return Status(int(result.status))


def format_group_names(result: ResultBase, indices: HostArray) -> str:
    """List the first keys of the fits at `indices` of the flattened batch, or those indices if it has no groups."""
    first_indices = indices[:_MAX_NAMED_GROUPS]
    names = first_indices if result.groups is None else result.groups[first_indices]
    return ", ".join([*map(repr, list_scalars(names)), *["..."] * (len(indices) > _MAX_NAMED_GROUPS)])
