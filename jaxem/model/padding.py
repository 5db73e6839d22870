"""Models with spare components, so that one compiled program serves every k up to a maximum."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.pytree import pytree


@pytree
class PaddedMixture(Mixture):
    """A mixture of which only the first `active_k` components exist. The others are spare: no row belongs to them.

    Attributes
    ----------
    active_k, active_parameter_count
        The components and the degrees of freedom of the model that it stands for. Both are traced.
    """

    active_k: AnyArray
    active_parameter_count: AnyArray


def mask_spare(values: AnyArray, active_count: Array | int | None, fill: ArrayLike = 0, axis: int = 0) -> Array:
    """Replace the entries of `axis` from `active_count` on. Unless that is traced, there are none."""
    if active_count is None or isinstance(active_count, int):
        return values  # type: ignore[return-value]
    indices = np.arange(values.shape[axis], dtype=np.int32).reshape((-1,) + (1,) * (values.ndim - axis - 1))
    return jnp.where(indices < active_count, values, jnp.asarray(fill, values.dtype))
