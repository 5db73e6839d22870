"""`python -m benchmarks [suite or job ...]` times jaxem and its peers, compares their results, and prints ratios."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from typing import NamedTuple

from benchmarks.harness import TABLE_HEADER

# For each suite, the jobs of each module. The job `name` is the module's function `benchmark_<name>`.
SUITES = {
    "speed": {
        "many": ["coins", "mitochondria", "groups", "repeated_counts", "sparse_columns"],
        "large": [
            "gaussian_pass",
            "gaussian_fit",
            "digits",
            "many_components",
            "latent_classes",
            "poisson_regression",
            "merged_rows",
        ],
        "calls": ["faithful", "prediction", "families"],
        "inference": ["nuts", "likelihood_ratio"],
    },
    "startup": {"new_process": ["first_fit", "first_grid", "first_selections", "first_families"]},
    "scale": {"scale": ["million_groups", "ten_million_rows", "many_names", "many_models"]},
    "calibration": {
        "calibration": ["references", "errors", "coverage", "ranks", "verdicts", "null_p_values"],
        "recovery": ["recovery", "null_selection", "rounding", "resampling"],
    },
    "gpu": {"launches": ["launches"], "accelerator": ["accelerator"]},
}
# Page faults of large allocations are slow on some virtual machines, which would overstate the peers' times.
MALLOC_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_MAX_": "0"}


class Job(NamedTuple):
    suite: str
    module: str
    name: str


JOBS = [
    Job(suite, module, name) for suite, modules in SUITES.items() for module, names in modules.items() for name in names
]


def run_job(job):
    """Run `job` in a new process, so that it starts without compiled code and its peak memory is its own."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("OPENBLAS_", "MALLOC_"))}
    if job.suite != "scale":
        environment |= MALLOC_ENVIRONMENT
    code = f"from benchmarks.{job.module} import benchmark_{job.name}; benchmark_{job.name}()"
    return subprocess.run([sys.executable, "-c", code], env=environment).returncode


def main(requested_names):
    valid_names = [*SUITES, *(job.name for job in JOBS)]
    if unknown_names := set(requested_names) - set(valid_names):
        sys.exit(f"unknown suites or jobs: {sorted(unknown_names)}; choose from {valid_names}")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, jax {version('jax')}\n")
    print(TABLE_HEADER, flush=True)
    selected_jobs = [job for job in JOBS if job.suite in requested_names or job.name in requested_names]
    failed_names = [job.name for job in selected_jobs if run_job(job)]
    sys.exit(f"failed: {failed_names}" if failed_names else 0)


main(sys.argv[1:] or ["speed"])
