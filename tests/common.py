"""Models, data and independent reference computations that several test modules use."""

import contextlib
import gc
import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import jaxem

ROOT_DIRECTORY = Path(__file__).parent.parent
BINOMIAL_MIXTURE = jaxem.Mixture(jaxem.Binomial(), 2)
EQUAL_WEIGHT_MIXTURE = jaxem.Mixture(jaxem.Binomial(), 2, weights=[0.5, 0.5])
POISSON_MIXTURE = jaxem.Mixture(jaxem.Poisson(), 2)
NORMAL_MIXTURE = jaxem.Mixture(jaxem.Normal(), 2)
MULTIVARIATE_NORMAL_MIXTURE = jaxem.Mixture(jaxem.MultivariateNormal(), 2)
UNACCELERATED_OPTIONS = {"accelerate": False, "tol": 0}
TWO_COIN_HEADS = np.array([9, 8, 5, 4, 7])
TWO_COIN_DATA = jaxem.Data(TWO_COIN_HEADS, trials=10)
# Maxima found by direct maximization, without EM.
SAXONY_LOG_LIKELIHOOD = -12492.4062221
LONDON_LOG_LIKELIHOOD = -1989.9458599
FAITHFUL_LOG_LIKELIHOOD = -1130.2639602


def load_table(name):
    return pd.read_csv(ROOT_DIRECTORY / "examples" / "data" / f"{name}.csv")


def load_saxony():
    table = load_table("saxony")
    return jaxem.Data(table["boys"], trials=12, sample_weight=table["count"])


def load_london():
    table = load_table("london_deaths")
    return jaxem.Data(table["deaths"], sample_weight=table["count"])


def get_second_component_mask(row_count):
    return np.arange(row_count) % 5 < 2


def sample_two_normals(row_count=400, separation=4.0, seed=0):
    return np.random.default_rng(seed).normal(size=row_count) + separation * get_second_component_mask(row_count)


def sample_two_poissons():
    return np.random.default_rng(0).poisson(np.repeat([2, 10], 75))


def sample_grouped_reads():
    """Return shuffled read counts of three variants, of which "a" and "c" have two components."""
    rng = np.random.default_rng(0)
    reads = pd.DataFrame({"variant": np.repeat(["c", "a", "b"], [30, 12, 25]), "depth": rng.integers(20, 60, 67)})
    reads["component"] = (reads["variant"] != "b") & (reads.index % 3 == 0)
    reads["alt"] = rng.binomial(reads["depth"], np.where(reads["component"], 0.6, 0.1))
    return reads.sample(frac=1, random_state=0)


def convert_reads(reads):
    return jaxem.Data(reads["alt"], trials=reads["depth"])


def select_rows(data, index):
    """Index the rows of a `Data` whose fields are all arrays."""
    return data.map_fields(lambda values: values[index])


def compute_normal_log_likelihood(y, weights, loc, scale):
    return special.logsumexp(stats.norm.logpdf(np.asarray(y, float)[:, None], loc, scale), 1, weights).sum()


def compute_group_log_likelihood(groups):
    """Return a lower bound on the maximum: each Normal component has the share and the moments of its group."""
    y = np.concatenate(groups)
    moments = ([len(group) / len(y), group.mean(), group.std()] for group in groups)
    return compute_normal_log_likelihood(y, *zip(*moments, strict=True))


def maximize_objective(objective, start):
    """Return the maximizer and the maximum, by SciPy's Nelder-Mead method."""
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 20_000}
    solution = optimize.minimize(lambda point: -objective(point), start, method="Nelder-Mead", options=options)
    return solution.x, -solution.fun


def compute_numerical_errors(objective, point, step=1e-4):
    """Return standard errors from a central-difference Hessian."""

    def differentiate_twice(first, second):
        total = sum(s * t * objective(point + s * first + t * second) for s in (1, -1) for t in (1, -1))
        return total / (4 * step**2)

    offsets = step * np.eye(len(point))
    hessian = np.array([[differentiate_twice(first, second) for first in offsets] for second in offsets])
    return np.sqrt(np.diag(np.linalg.inv(-hessian)))


def record_fit_warnings(function, *args, **kwargs):
    """Return the value of the call and the text of its `FitWarning`s, which is empty if there were none."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", jaxem.FitWarning)
        value = function(*args, **kwargs)
    return value, "\n".join(str(record.message) for record in records if record.category is jaxem.FitWarning)


@contextlib.contextmanager
def record_compilations():
    function_names = []

    def record_event(event, duration, **metadata):
        if event.endswith("backend_compile_duration"):
            function_names.append(metadata["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield function_names
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def count_executables():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def fit_ignoring_warnings(model, data, **options):
    return record_fit_warnings(jaxem.fit, model, data, **options)[0]


def assert_same_fit(actual, expected, rtol=1e-6):
    np.testing.assert_allclose(actual.log_likelihood, expected.log_likelihood, rtol=1e-9)
    for site, values in actual.sites.items():
        np.testing.assert_allclose(values, expected.sites[site], rtol=rtol, atol=rtol / 100, err_msg=site)


def has_finite_estimates(result):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((result.weights, result.params)))


def run_python(*arguments, cwd=ROOT_DIRECTORY, **environment):
    """Run the interpreter in a subprocess and return its standard output."""
    process = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_python_on_four_devices(*arguments):
    """The device count is fixed when JAX initializes, so several devices need a new process."""
    return run_python(*arguments, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
