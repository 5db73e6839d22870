"""Each limit of docs/scale.md from both sides, in a process whose memory is capped.

A call at a limit is traced, which passes every check, since running it can take minutes.
"""

import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxem
from jaxem import Data, Mixture
from jaxem.api.replicates import prepare_replicates, prepare_simulation
from tests.common import run_python

MAX_ADDRESS_SPACE_BYTES = 8 * 2**30
NORMAL_MODEL = Mixture(jaxem.Normal(), 1)


def sample_table(row_count, column_count):
    return np.random.default_rng(0).normal(size=(row_count, column_count))


def trace_fit(model, data, **options):
    return jax.eval_shape(lambda: jaxem.fit(model, data, **options))


def use_components(count):
    trace_fit(Mixture(jaxem.Poisson(), count), np.arange(9), init={"rate": np.ones(count)})


def use_levels(count):
    trace_fit(Mixture(jaxem.Categorical(), 1), np.arange(count))


def use_covariance_columns(count):
    trace_fit(Mixture(jaxem.MultivariateNormal(), 1), sample_table(3, count), init={"loc": np.zeros((1, count))})


def use_covariates(count):
    model = Mixture(jaxem.Regression(jaxem.Poisson()), 1)
    trace_fit(model, Data([1, 2, 3], x=sample_table(3, count)), init={"intercept": [0]})


def use_parameter_values(count):
    column_count = -(-count // 4000)
    trace_fit(Mixture(jaxem.Poisson(), 4000), np.ones((2, column_count)), init={"rate": np.ones((4000, column_count))})


def use_membership_values(count):
    model = Mixture(jaxem.Poisson(), 3, weights=jaxem.LogisticWeights())
    trace_fit(model, Data([1, 2, 3], membership_x=sample_table(3, -(-count // 2) - 1)), init={"rate": [1, 2, 3]})


def use_covariance_prior(count):
    model = Mixture(jaxem.MultivariateNormal(covariance=dist.InverseWishart(count + 2.0, np.eye(count))), 1)
    trace_fit(model, sample_table(3, count), init={"loc": np.zeros((1, count))})


def use_shared_coefficients(count):
    model = Mixture(jaxem.Regression(jaxem.Poisson(), coefficients=jaxem.Shared()), 16)
    trace_fit(model, Data([1, 2, 3], x=sample_table(3, -(-count // 16) - 1)), init={"intercept": np.zeros(16)})


def use_standard_errors(count):
    model = Mixture(jaxem.Poisson(), 1)
    y = np.ones((2, count))
    jax.eval_shape(lambda: jaxem.fit(model, y, init={"rate": y[:1]}).standard_errors(y))


def use_history(count):
    """Each entry counts its 900 coordinates, and 100 values besides."""
    trace_fit(Mixture(jaxem.Poisson(), 1), np.ones((2, 899)), history=True, max_iter=-(-count // 1000) - 1)


def use_simulated_values(count):
    data = Data([0.0, 1.0], sample_weight=[count // 2 + 1, count - count // 2 + 1])
    prepare_simulation(prepare_replicates("bootstrap", "result", jaxem.fit(NORMAL_MODEL, data, n_starts=1), data))


LIMITS = {
    use_components: (4096, "components"),
    use_levels: (4096, "levels"),
    use_covariance_columns: (1024, "columns of a full covariance"),
    use_covariates: (1024, "terms in x"),
    use_parameter_values: (20_000_000, "parameter values"),
    use_membership_values: (1032, "in the mixing weights"),
    use_covariance_prior: (32, "Newton steps"),
    use_shared_coefficients: (8192, "tied by sharing"),
    use_standard_errors: (8192, "parameters in one Hessian"),
    use_history: (100_000_000, "values of history"),
    use_simulated_values: (20_000_000, "values that sample_weight repeats"),
}


def check_limits():
    for use_size, (limit, description) in LIMITS.items():
        use_size(limit)
        with pytest.raises(ValueError, match=f"{description}.* exceed the limit"):
            use_size(limit + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")
def test_limits_hold_from_both_sides():
    code = f"""
import resource
resource.setrlimit(resource.RLIMIT_AS, ({MAX_ADDRESS_SPACE_BYTES},) * 2)
import {__name__} as module
module.check_limits()
"""
    run_python("-c", code, JAX_PLATFORMS="cpu", MALLOC_ARENA_MAX="2")
