"""A mixture as an ordinary NumPyro model."""

__lazy_modules__ = ["numpyro", "jaxem.bayesian.likelihood", "jaxem.bayesian.priors"]

from typing import Protocol

import jax.numpy as jnp
import numpy as np
import numpyro

from jaxem.bayesian.likelihood import MarginalMixture
from jaxem.bayesian.priors import sample_parameters
from jaxem.data.container import DataLike, convert_to_data, get_working_dtype
from jaxem.data.encoding import encode_data
from jaxem.model.mixture import Mixture, validate_model
from jaxem.model.problem import build_problem
from jaxem.model.schema_inference import infer_schema
from jaxem.model.validation import validate_nonempty, validate_values
from jaxem.model.violations import is_valid_dataset
from jaxem.numerics.arrays import contains_tracer
from jaxem.numerics.dtypes import cast_tree


class ModelFunction(Protocol):
    def __call__(self, data: DataLike, observed: bool = True) -> None: ...


def numpyro_model(model: Mixture) -> ModelFunction:
    """Return the same model as a NumPyro model function, with the components summed out.

    Parameters
    ----------
    model : Mixture
        Parameters without a prior get a weak one that scales with the data.

    Returns
    -------
    callable
        `function(data, observed=True)`. Its sites are `weights`, the parameters that are not fixed (`loc`, `age.loc`,
        `0.rate`), and `y`, of shape (n,) or (n, d). With `observed=False` it samples `y`, for `Predictive`. The
        log-density of each row of `y` is multiplied by its `sample_weight`.

    Examples
    --------
    >>> import jaxem
    >>> from numpyro import handlers
    >>> function = jaxem.numpyro_model(jaxem.Mixture(jaxem.Poisson(), k=2))
    >>> sorted(handlers.trace(handlers.seed(function, 0)).get_trace([0, 1, 20]))
    ['rate', 'weights', 'y']
    """
    validate_model(model)

    def run_model(data: DataLike, observed: bool = True) -> None:
        data = convert_to_data(data)
        schema = infer_schema(model, data)
        dtype = get_working_dtype(data, is_traced=True)
        is_traced = contains_tracer(data)
        rows = encode_data(data, schema, dtype, jnp if is_traced else np)
        if not is_traced:
            validate_values(model, schema, rows, data)
            validate_nonempty(rows)
        rows = rows.map_fields(jnp.asarray)
        problem = build_problem(cast_tree(model, dtype, is_traced=True), schema, rows)
        params = sample_parameters(problem.layout, problem.scalings)
        unit_weight = problem.units.unit_weight
        if is_traced:
            unit_weight = jnp.where(is_valid_dataset(problem.model, schema, rows, jnp), unit_weight, jnp.nan)
        distribution = MarginalMixture(problem.model, schema, rows, params, problem.scalings, unit_weight)
        numpyro.sample("y", distribution, obs=distribution.convert_to_value(rows.y) if observed else None)

    return run_model
