"""The kernels that the tiled schedule launches, counted on the default device. Their latency bounds a GPU's speed."""

import functools
import pathlib
import tempfile

import jax

import jaxem
from benchmarks import workloads
from benchmarks.harness import print_note

CONTROL_FLOW_PREFIXES = ("while", "cond", "call")


def count_launches(function):
    """Count the kernels of the second call, in JAX's profile of it."""
    jax.block_until_ready(function())
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            jax.block_until_ready(function())
        profile = jax.profiler.ProfileData.from_file(str(next(pathlib.Path(directory).rglob("*.xplane.pb"))))
    events = (event for plane in profile.planes for line in plane.lines for event in line.events)
    return sum("hlo_op" in dict(event.stats) and not event.name.startswith(CONTROL_FLOW_PREFIXES) for event in events)


def benchmark_launches():
    jax.config.update("jax_enable_x64", True)
    heads, trials, _ = workloads.sample_coin_datasets(512, 64)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, 0, None))
    def fit_batch(heads, trials, options):
        data = jaxem.Data(heads, trials=trials)
        return jaxem.fit(workloads.BINOMIAL_MIXTURE, data, schedule="tiles", **options).log_likelihood

    def count_fit_launches(tol, max_iter, n_starts):
        options = {"tol": tol, "max_iter": max_iter} | ({"n_starts": n_starts} if n_starts else {})
        return count_launches(lambda: fit_batch(heads, trials, options))

    iteration_launches = (count_fit_launches(0.0, 144, 1) - count_fit_launches(0.0, 24, 1)) / 120
    text = f"{iteration_launches:.0f} an iteration; {count_fit_launches(1e-8, 5000, None):,} for the default search"
    print_note("Kernel launches in tiles, 512 two-coin datasets of 64 rows", text)
