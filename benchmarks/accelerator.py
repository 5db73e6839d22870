"""The default device, meant to be a GPU: jaxem against the textbook `vmap`, PyTorch, and the roofline bound."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np

import jaxem
from benchmarks import workloads
from benchmarks.harness import assert_log_likelihood_not_lower, measure_once, measure_time, print_note, print_row
from benchmarks.large import GAUSSIAN_SHAPES, count_iteration_flops, measure_iteration
from jaxem import tuning
from tests.reference import REFERENCE_CASES, load_mitochondria

# Lower it to try the suite on a CPU.
SIZE_FACTOR = float(os.environ.get("JAXEM_BENCHMARK_SCALE", 1))


def _convert_to_tensors(*arrays):
    import torch

    return [torch.as_tensor(array, device="cuda" if torch.cuda.is_available() else "cpu") for array in arrays]


def _fit_coins_with_torch(heads, trials, start):
    import torch

    heads, trials, params = _convert_to_tensors(heads[:, None], trials[:, None], start)
    previous_objective = -torch.inf
    for iteration in range(workloads.MAX_ITERATIONS):
        weights = torch.stack([params[:, :1], 1 - params[:, :1]], 1)
        probs = params[:, 1:, None]
        log_joint = weights.log() + heads * probs.log() + (trials - heads) * (-probs).log1p()
        responsibilities = log_joint.softmax(1)
        objective = log_joint.logsumexp(1).sum(1)
        probs = (responsibilities * heads).sum(2) / (responsibilities * trials).sum(2)
        params = torch.cat([responsibilities[:, 0].mean(1, keepdim=True), probs], 1)
        # Each convergence test synchronizes with the device.
        if iteration % 20 == 0 and not (objective - previous_objective > workloads.MIN_OBJECTIVE_GAIN).any():
            break
        previous_objective = objective
    return params.cpu().numpy()


def _fit_gaussians_with_torch(y, means, iteration_count):
    import torch

    y, means = _convert_to_tensors(y, means)
    covariance = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
    weight_sums = torch.ones_like(means[:, :1])
    for _ in range(iteration_count):
        log_probs = torch.distributions.MultivariateNormal(means, covariance).log_prob(y[:, None]).T
        responsibilities = (log_probs + weight_sums.log()).softmax(0)
        weight_sums = responsibilities.sum(1, keepdim=True)
        means = responsibilities @ y / weight_sums
        residuals = y - means[:, None]
        covariance = (residuals * responsibilities[..., None]).mT @ residuals / weight_sums[..., None]
    return means.cpu().numpy()


def _measure_throughput(dtype):
    """Return the device's bytes per second and floating-point operations per second."""
    vector = jnp.ones(int(2**27 * SIZE_FACTOR), dtype)
    matrix = jnp.ones((2048, 2048), dtype)
    sum_vector = jax.jit(jnp.sum)
    square_matrix = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    bandwidth = vector.nbytes / measure_time(lambda: sum_vector(vector), 0.5).best_seconds
    flop_rate = 2 * 2048**3 / measure_time(lambda: square_matrix(matrix), 0.5).best_seconds
    return bandwidth, flop_rate


def _benchmark_tile_sizes():
    inputs = workloads.sample_coin_datasets(int(2048 * SIZE_FACTOR))
    device_inputs = jax.device_put(inputs)
    fit_textbook = jax.jit(jax.vmap(workloads.fit_coins_with_textbook_em))
    peer_timings = {
        "textbook `vmap`": measure_time(lambda: fit_textbook(*device_inputs)),
        "PyTorch": measure_once(lambda: _fit_coins_with_torch(*inputs)),
    }

    def sum_log_likelihoods(timing):
        return workloads.compute_coin_log_likelihoods(*inputs[:2], timing.output).sum()

    default_elements = tuning.TILE_ELEMENTS
    for tile_elements in (default_elements // 16, default_elements // 4, default_elements):
        tuning.TILE_ELEMENTS = tile_elements
        jax.clear_caches()
        fit_batch = jax.jit(jax.vmap(functools.partial(workloads.fit_coins_with_jaxem, schedule="tiles")))
        timing = measure_time(functools.partial(fit_batch, *device_inputs))
        for peer_name, peer_timing in peer_timings.items():
            comparison = assert_log_likelihood_not_lower(sum_log_likelihoods(timing), sum_log_likelihoods(peer_timing))
            title = f"Two-coin fits, tiles of {tile_elements:,} elements"
            print_row(title, timing, peer_name, peer_timing, comparison)


def _benchmark_gaussian_iteration(shape, dtype, bandwidth, flop_rate):
    shape = shape._replace(row_count=int(shape.row_count * SIZE_FACTOR))
    y, centers = shape.sample_rows(dtype)
    model = jaxem.Mixture(jaxem.MultivariateNormal(), shape.k)
    init = {"loc": centers + 0.5, "covariance": np.eye(shape.column_count)}

    @jax.jit
    def fit_means(y, iteration_count):
        return jaxem.fit(model, y, init=init, accelerate=False, tol=0, max_iter=iteration_count).params["loc"]

    timing = measure_iteration(functools.partial(fit_means, jax.device_put(y)), 2, 42)
    peer_timing = measure_iteration(functools.partial(_fit_gaussians_with_torch, y, init["loc"]), 2, 42)
    np.testing.assert_allclose(timing.output, peer_timing.output, atol=0.02)
    roofline_seconds = max(y.nbytes / bandwidth, count_iteration_flops(shape) / flop_rate)
    comparison = f"{timing.best_seconds / roofline_seconds:.1f} times the roofline bound"
    print_row(f"One Gaussian iteration, {shape}, {y.dtype}", timing, "PyTorch", peer_timing, comparison)


def _benchmark_mitochondria():
    reads, maxima = load_mitochondria()
    timing = measure_time(lambda: workloads.fit_variants(reads))
    optimal_count = (maxima - timing.output.log_likelihood < 1e-3).sum()
    print_note("510 mitochondrial variants", f"{timing.best_seconds:.3f} s; {optimal_count} at the best known optimum")


def _benchmark_groups():
    y = workloads.sample_two_normals(int(1e6 * SIZE_FACTOR))
    timing = measure_once(lambda: jaxem.fit_many(workloads.NORMAL_MIXTURE, y, progress=False))
    print_note(
        f"{len(y):,} groups of 87",
        f"{timing.best_seconds:.1f} s with compilation; {timing.output.converged.mean():.2%} converged",
    )


def benchmark_accelerator():
    jax.config.update("jax_enable_x64", True)
    print_note("Device", jax.devices()[0].device_kind)
    _benchmark_tile_sizes()
    for dtype in (np.float64, np.float32):
        throughput = _measure_throughput(dtype)
        for shape in GAUSSIAN_SHAPES[:3]:
            _benchmark_gaussian_iteration(shape, dtype, *throughput)
    if REFERENCE_CASES:
        _benchmark_mitochondria()
    _benchmark_groups()
