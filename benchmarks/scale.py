"""Time and memory at ten times the sizes of the speed suite."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jaxem
from benchmarks.harness import format_duration, get_peak_gigabytes, measure_once, measure_time, print_note
from benchmarks.workloads import NORMAL_MIXTURE, sample_gaussian_clusters, sample_two_normals

GAUSSIAN_MIXTURE = jaxem.Mixture(jaxem.MultivariateNormal(), 32)


def _run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure_groups(group_count):
    y = sample_two_normals(group_count)
    return measure_once(lambda: jaxem.fit_many(NORMAL_MIXTURE, y, progress=False)).best_seconds, get_peak_gigabytes()


def benchmark_million_groups():
    small_seconds, _ = _run_in_subprocess(_measure_groups, 100_000)
    seconds, peak_gigabytes = _run_in_subprocess(_measure_groups, 1_000_000)
    print_note(
        "A million groups of 87",
        f"{seconds:.0f} s, {seconds / small_seconds:.1f} times as long as 100,000; "
        f"peak {peak_gigabytes:.1f} GB on 0.7 GB of data",
    )


def _measure_in_memory(row_count, output_path):
    """Fit from a start and from default starts, and save the rows at `output_path`."""
    y, centers = sample_gaussian_clusters(row_count, 8, 32)
    init = {"loc": centers + 0.3, "covariance": np.eye(8)}
    init_timing = measure_time(lambda: jaxem.fit(GAUSSIAN_MIXTURE, y, init=init, progress=False), 0)
    default_timing = measure_once(lambda: jaxem.fit(GAUSSIAN_MIXTURE, y, progress=False))
    assert default_timing.output.log_likelihood > init_timing.output.log_likelihood - 1e-2
    np.save(output_path, y)
    return init_timing, default_timing.best_seconds, get_peak_gigabytes(), init


def _measure_stream(path, init):
    def read_batches():
        with open(path, "rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            while len(batch := np.fromfile(file, count=8 * 65_536)):
                yield batch.reshape(-1, 8)

    timing = measure_once(lambda: jaxem.fit(GAUSSIAN_MIXTURE, read_batches, init=init, progress=False))
    return timing, get_peak_gigabytes()


def benchmark_ten_million_rows():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "y.npy"
        small_timing, *_ = _run_in_subprocess(_measure_in_memory, 1_000_000, path)
        timing, default_seconds, peak_gigabytes, init = _run_in_subprocess(_measure_in_memory, 10_000_000, path)
        stream_timing, stream_peak_gigabytes = _run_in_subprocess(_measure_stream, path, init)
    print_note(
        "10 million x 8, k=32, in memory",
        f"from a start {timing.best_seconds:.1f} s, {timing.best_seconds / small_timing.best_seconds:.1f} times "
        f"1 million; default {default_seconds:.0f} s; peak {peak_gigabytes:.2f} GB on 0.64 GB of data",
    )
    difference = np.abs(stream_timing.output.params["loc"] - timing.output.params["loc"]).max()
    print_note(
        "The same, streamed from disk",
        f"{stream_timing.best_seconds:.0f} s with compilation; peak {stream_peak_gigabytes:.2f} GB; "
        f"means differ by {difference:.0e}",
    )


def _describe_memory():
    map_count = Path("/proc/self/maps").read_text().count("\n")
    return f"{get_peak_gigabytes():.2f} GB and {map_count:,} memory maps"


def _run_repeatedly(title, run, count, checkpoint):
    """Report the memory after `checkpoint` calls and after all."""
    start_time = time.perf_counter()
    notes = []
    for index in range(count):
        run(index)
        if index + 1 in (checkpoint, count):
            notes.append(f"after {index + 1:,}: {_describe_memory()}")
    print_note(title, f"{format_duration(time.perf_counter() - start_time)}; {'; '.join(notes)}")


def benchmark_many_names():
    rng = np.random.default_rng(0)
    model = jaxem.Mixture(jaxem.Normal(), 2)

    def fit_column(index):
        y = rng.normal(np.repeat([0, 5], 50))
        assert jaxem.fit(model, {f"gene {index}": y}, progress=False).columns == (f"gene {index}",)

    _run_repeatedly("2,000 differently named columns", fit_column, 2000, 200)


def benchmark_many_models():
    """Each number of columns is another model, with programs of its own."""
    rng = np.random.default_rng(0)

    def fit_model(index):
        y = rng.poisson(3, (30, index + 1))
        result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 1), y, init={"rate": 1.0}, progress=False)
        assert np.allclose(result.params["rate"], y.mean(0))

    _run_repeatedly("500 different models", fit_model, 500, 100)
