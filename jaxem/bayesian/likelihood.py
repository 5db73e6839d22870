"""The mixture as a NumPyro distribution, with densities from NumPyro's own distributions."""

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist

from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.families.view import DataScaling
from jaxem.model.mixture import Mixture
from jaxem.model.params import BlockParams, ByBlock
from jaxem.model.posterior import Density, compute_posterior
from jaxem.model.problem import build_problem
from jaxem.model.simulation import sample_rows
from jaxem.numerics.arrays import AnyArray, Shape


class MarginalMixture(dist.Distribution):  # type: ignore[misc]
    """The rows of a mixture with their components summed out. Values are (n,) or (n, d), with codes for levels.

    `unit_weight` multiplies the log-densities. It is not the site's `scale`, which `numpyro.infer.log_likelihood`
    ignores and which ArviZ needs to be static.
    """

    pytree_data_fields = ("model", "rows", "params", "scalings", "unit_weight")
    pytree_aux_fields = ("schema",)

    def __init__(
        self,
        model: Mixture,
        schema: Schema,
        rows: EncodedData,
        params: BlockParams,
        scalings: ByBlock[DataScaling],
        unit_weight: Array,
    ) -> None:
        self.model = model
        self.schema = schema
        self.rows = rows
        self.params = params
        self.scalings = scalings
        self.unit_weight = unit_weight
        column_count, row_count = rows.y.shape
        super().__init__((row_count,), (column_count,) if column_count > 1 else (), validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.independent(dist.constraints.real, len(self.event_shape))

    def convert_to_value(self, y: AnyArray) -> AnyArray:
        """Convert an encoded `y` to a value of this distribution."""
        return y.T.reshape(self.shape())

    def log_prob(self, value: Array) -> Array:
        """Return the weighted log-density of each row, or of a subject at its first row; 0 at its other rows."""

        def compute_dataset(value: Array) -> Array:
            y = jnp.asarray(value, self.rows.dtype).reshape(self.rows.y.shape[::-1]).T
            problem = build_problem(self.model, self.schema, self.rows.replace_fields(y=y), self.scalings)
            posterior = compute_posterior(problem.layout, problem.data, self.params, Density.REFERENCE)
            return self.unit_weight * posterior.get_unit_log_density(problem.units.unit_weight)

        log_prob: Array = jnp.vectorize(compute_dataset, signature="(n,d)->(n)" if self.event_shape else "(n)->(n)")(
            value
        )
        return log_prob

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        problem = build_problem(self.model, self.schema, self.rows, self.scalings)
        keys = jax.random.split(key, sample_shape).reshape(-1, *key.shape) if sample_shape else key[None]
        values = jax.vmap(lambda key: self.convert_to_value(sample_rows(key, problem, self.params)[0]))(keys)
        return jnp.reshape(values, self.shape(sample_shape))
