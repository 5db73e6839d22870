"""The time to a first answer: each measurement starts a new process, without JAX's disk cache."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.harness import Timing, assert_log_likelihood_not_lower, format_duration, print_note, print_row
from tests.common import ROOT_DIRECTORY
from tests.family_cases import FAMILY_CASES

ROUND_COUNT = 3
FAITHFUL_PATH = str(ROOT_DIRECTORY / "examples" / "data" / "faithful.csv")
FAITHFUL_CODE = f"y = np.loadtxt({FAITHFUL_PATH!r}, delimiter=',', skiprows=1)\n"
JAXEM_FIT_CODE = "import jaxem\nrun = lambda: jaxem.fit(jaxem.Mixture(jaxem.MultivariateNormal(), 2), y).log_likelihood"
SKLEARN_CODE = "from sklearn.mixture import GaussianMixture\n"
SKLEARN_FIT_CODE = SKLEARN_CODE + "run = lambda: GaussianMixture(2).fit(y).score(y) * len(y)"
JAXEM_GRID_CODE = """import jaxem
model = jaxem.Mixture(jaxem.MultivariateNormal())
run = lambda: jaxem.select(model, y, k=range(1, 10), covariance_type="all").best.bic
"""
SKLEARN_GRID_CODE = f"""{SKLEARN_CODE}
grid = [(k, name) for k in range(1, 10) for name in ("full", "tied", "diag", "spherical")]
run = lambda: min(GaussianMixture(k, covariance_type=name, n_init=10, random_state=0).fit(y).bic(y) for k, name in grid)
"""
# For each kind of model, the code of `family` and of `data`, with 500 rows from three components.
SELECTION_CASES = {
    "latent classes": (
        "jaxem.Categorical()",
        "(rng.random((500, 8)) < rng.choice([0.15, 0.85], (3, 8))[labels]).astype(int)",
    ),
    "counts": ("jaxem.Poisson()", "rng.poisson(np.array([1, 8, 25])[labels])"),
    "regressions": (
        "jaxem.Regression(jaxem.Normal())",
        "jaxem.Data(rng.normal(np.array([-2, 0, 3])[labels] * (x[:, 0] + 1) + x[:, 1]), x=x)",
    ),
}
TIMING_CODE = """
first_output = float(run())
print(json.dumps([first_output, time.time()]), flush=True)
if {repeat}:
    start_time = time.perf_counter()
    run()
    print(time.perf_counter() - start_time)
"""


def _time_process(code, repeat=False, **environment):
    """Time a process up to the first result of the `run` that `code` defines, and with `repeat` a second call."""
    header = "import json, time, warnings\nimport numpy as np\nwarnings.simplefilter('ignore')\n"
    start_time = time.time()
    process = subprocess.run(
        [sys.executable, "-c", header + code + TIMING_CODE.format(repeat=repeat)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    first_line, *other_lines = process.stdout.splitlines()
    output, end_time = json.loads(first_line)
    first_seconds = end_time - start_time
    return Timing(output, first_seconds, float(other_lines[0]) if repeat else first_seconds)


def _time_alternately(*jobs):
    """Return the best times of each job over rounds in which all of them run."""
    rounds = [[job() for job in jobs] for _ in range(ROUND_COUNT)]
    return [
        Timing(runs[0].output, min(run.first_seconds for run in runs), min(run.best_seconds for run in runs))
        for runs in zip(*rounds, strict=True)
    ]


def benchmark_first_fit():
    with tempfile.TemporaryDirectory() as cache_directory:
        cache = {"JAX_COMPILATION_CACHE_DIR": cache_directory, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        peer_timing, *timings = _time_alternately(
            lambda: _time_process(FAITHFUL_CODE + SKLEARN_FIT_CODE),
            lambda: _time_process(FAITHFUL_CODE + JAXEM_FIT_CODE),
            lambda: _time_process(FAITHFUL_CODE + JAXEM_FIT_CODE, **cache),
        )
    for timing, suffix in zip(timings, ("", ", with JAX's cache"), strict=True):
        comparison = assert_log_likelihood_not_lower(timing.output, peer_timing.output)
        print_row(f"Old Faithful{suffix}", timing, "scikit-learn", peer_timing, comparison)


def benchmark_first_grid():
    from sklearn.datasets import load_iris

    for name, code in {"Old Faithful": FAITHFUL_CODE, "iris": f"y = np.array({load_iris().data.tolist()})\n"}.items():
        timing, peer_timing = _time_alternately(
            lambda code=code: _time_process(code + JAXEM_GRID_CODE, repeat=True),
            lambda code=code: _time_process(code + SKLEARN_GRID_CODE, repeat=True),
        )
        assert timing.output <= peer_timing.output + 1e-3
        comparison = f"BIC {timing.output:.2f} against {peer_timing.output:.2f}"
        title, peer_name = f"{name}, 14 structures, k = 1 to 9", "scikit-learn, 4 types, 10 starts"
        print_row(title, timing, peer_name, peer_timing, comparison)


def benchmark_first_selections():
    setup = "import jaxem\nrng = np.random.default_rng(0)\n"
    setup += "labels, x = rng.integers(0, 3, 500), rng.normal(size=(500, 2))\n"
    for name, (family, data) in SELECTION_CASES.items():
        code = f"{setup}model, data = jaxem.Mixture({family}, 3), {data}\n"
        timing, fit_timing = _time_alternately(
            lambda code=code: _time_process(code + "run = lambda: jaxem.select(model, data).results[3].log_likelihood"),
            lambda code=code: _time_process(code + "run = lambda: jaxem.fit(model, data).log_likelihood"),
        )
        comparison = assert_log_likelihood_not_lower(timing.output, fit_timing.output)
        print_row(f"`select`, {name}, k = 1 to 6", timing, "`fit`, k = 3", fit_timing, comparison)


def benchmark_first_families():
    """The data come from a file, so that the process imports only what the family needs."""
    seconds = {"Old Faithful": _time_process(FAITHFUL_CODE + JAXEM_FIT_CODE).first_seconds}
    with tempfile.NamedTemporaryFile() as file:
        code = f"""import jaxem, pickle
family, y, fields = pickle.load(open({file.name!r}, "rb"))
run = lambda: jaxem.fit(jaxem.Mixture(family, 2), jaxem.Data(y, **fields)).log_likelihood
"""
        for name, case in FAMILY_CASES.items():
            file.seek(0)
            pickle.dump((case.family, case.sample_values(np.random.default_rng(7)), case.data_fields), file)
            file.flush()
            seconds[name] = _time_process(code).first_seconds
    ratios = ", ".join(f"{name} {value / seconds['Old Faithful']:.2f}" for name, value in seconds.items())
    print_note("A first fit of 500 rows, over Old Faithful's " + format_duration(seconds["Old Faithful"]), ratios)
