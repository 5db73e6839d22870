"""Mixing weights that are the same for every row."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from jaxem.families.domains import SIMPLEX
from jaxem.families.parameters import Parameter, Params
from jaxem.families.protocols import RatioUpdate
from jaxem.families.settings import SettingLike, Shared, is_fixed
from jaxem.families.view import BlockData, DataScaling
from jaxem.latent.base import LatentModel, NamedValues
from jaxem.numerics.arrays import AnyArray
from jaxem.numerics.special import compute_safe_log


class ConstantWeights(LatentModel):
    """P(component j) = weights[j]. The M-step is weights[j] = sum_i r_ij / sum_ij r_ij."""

    parameters = {"weights": Parameter(SIMPLEX, ("component",), closed=True)}

    def __init__(self, weights: SettingLike = None) -> None:
        super().__init__(weights=weights)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return dist.Dirichlet(jnp.ones(1, scaling.mean.dtype))

    def compute_log_odds(self, params: Params, view: BlockData) -> Array:
        return compute_safe_log(params["weights"].T)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> Array:
        return responsibilities.sum(1)[None]

    def update(self, params: Params, statistics: Array, update_ratio: RatioUpdate, scaling: DataScaling) -> Params:
        return {"weights": update_ratio("weights", statistics, statistics.sum(1, keepdims=True))}

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        return {"weights": responsibilities.sum(1)[None] / responsibilities.sum()}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        # The Fisher information of the square root of a probability is 4.
        return {"weights": jnp.asarray(0.5, scaling.mean.dtype)}

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return 2 * k

    def permute_components(self, params: Params, order: Array) -> Params:
        return {"weights": params["weights"][:, order]}

    def scale_weights(self, params: Params, factors: Array) -> Params:
        return {"weights": params["weights"] * factors}

    def to_named_values(self, params: Params) -> NamedValues:
        return {"weights": params["weights"][0]}

    def from_named_values(
        self, weights: AnyArray | None, membership: NamedValues | None, term_count: int
    ) -> NamedValues:
        return {} if weights is None else {"weights": weights}

    def adapt_to_component_count(self, k: int) -> SettingLike:
        weights = self.settings["weights"]
        return Shared() if is_fixed(weights) and len(weights) != k and np.ptp(weights) == 0 else weights

    def get_argument(self) -> SettingLike:
        return self.settings["weights"]
