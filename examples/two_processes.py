"""One fit with its rows sharded over two processes, then many fits with their groups sharded in the same way.

On a cluster, start one process on each machine, and give `jax.distributed.initialize` the first one's address.
"""

import socket
import subprocess
import sys

import jax
import numpy as np

import jaxem


def fit_rows_and_groups(y, mesh=None):
    model = jaxem.Mixture(jaxem.Normal(), k=2)
    return {"rows": jaxem.fit(model, y, mesh=mesh), "groups": jaxem.fit_many(model, y.reshape(10, -1), mesh=mesh)}


def run_worker(address, rank):
    jax.config.update("jax_platforms", "cpu")
    # By default JAX would listen on every interface, and probe for a cluster.
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000) + 4 * (rng.random(2000) < 0.4)

    distributed_results = fit_rows_and_groups(y, jax.make_mesh((jax.device_count(),), ("devices",)))
    if rank == 0:
        local_results = fit_rows_and_groups(y)
        print(distributed_results["rows"])
        for name, result in distributed_results.items():
            difference = np.abs(result.params["loc"] - local_results[name].params["loc"]).max()
            print(f"Sharding {name}: largest difference from one process {difference:.1e}")
    jax.distributed.shutdown()


def launch_workers():
    """Start two workers that meet at a free local port, and return the worst exit status."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, str(rank)]) for rank in range(2)]
    return max(abs(worker.wait()) for worker in workers)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_worker(sys.argv[1], int(sys.argv[2]))
    else:
        sys.exit(launch_workers())
