"""Measurement of time and memory, and the rows of the output table."""

import os
import resource
import time
import warnings
from typing import NamedTuple

TABLE_HEADER = (
    "| Job | jaxem, first call | later | Peer | Its first call | later | Ratio, first | Ratio, later | Answers |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|---|"
)
SAME_ANSWER_ATOL = 0.01  # of the log-likelihood
warnings.simplefilter("ignore")


class Timing(NamedTuple):
    output: object
    first_seconds: float
    best_seconds: float

    def extrapolate(self, factor):
        return Timing(self.output, factor * self.first_seconds, factor * self.best_seconds)


def measure_time(function, budget_seconds=2.0, min_repeats=1):
    """Time the first call, and the fastest of the repeats that start within `budget_seconds`."""
    import jax

    durations = []
    while len(durations) <= min_repeats or sum(durations[1:]) < budget_seconds:
        start_time = time.perf_counter()
        output = jax.block_until_ready(function())
        durations.append(time.perf_counter() - start_time)
    return Timing(output, durations[0], min(durations[1:] or durations))


def measure_once(function):
    return measure_time(function, 0, 0)


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def format_duration(seconds):
    return f"{float(f'{seconds:.3g}'):g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def measure_in_processes(function, jobs):
    """Time `function` on each of `jobs`, with a process on each core. Starting the processes is not counted."""
    from joblib import Parallel, delayed

    with Parallel(-1) as parallel:
        parallel(delayed(function)(job) for job in jobs[: 2 * os.cpu_count()])
        return measure_once(lambda: parallel(delayed(function)(job) for job in jobs))


def measure_cheapest_setting(settings, measure_setting, log_likelihood):
    """Return the first of the peer's settings that reaches `log_likelihood`, and its timing; or else the first.

    `measure_setting` returns a timing whose output is a log-likelihood.
    """
    timings = {}
    for name, setting in settings.items():
        timings[name] = measure_setting(setting)
        if timings[name].output > log_likelihood - SAME_ANSWER_ATOL:
            return name, timings[name]
    return next(iter(timings.items()))


def format_ratio(ratio):
    return f"{float(f'{ratio:.2g}'):g}"


def print_row(title, timing, peer_name, peer_timing, comparison):
    cells = [
        title,
        *map(format_duration, timing[1:]),
        peer_name,
        *map(format_duration, peer_timing[1:]),
        *(format_ratio(peer / own) for peer, own in zip(peer_timing[1:], timing[1:], strict=True)),
        comparison,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_note(title, text):
    print(f"| {title} |{' |' * 7} {text} |", flush=True)


def assert_log_likelihood_not_lower(actual, reference, tolerance=1e-3):
    """Fail the benchmark if jaxem's log-likelihood is below the peer's; otherwise describe the difference."""
    assert actual >= reference - tolerance, f"jaxem's log-likelihood {actual} is below the peer's {reference}"
    return "same likelihood" if actual - reference <= tolerance else f"likelihood {actual - reference:.3g} higher"
