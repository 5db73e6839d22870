"""Compiled calls in threads. A small call uses one core, and none can be interrupted, so the caller only waits."""

import collections
import contextvars
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import jax

from jaxem.device import get_cpu_count
from jaxem.execution.context import enter_direct_context, select_direct_device
from jaxem.execution.progress import wait_for_result


def _submit_job[*Args, R](pool: Executor, function: Callable[[*Args], R], *args: *Args) -> Future[R]:
    device = select_direct_device()

    def run_job() -> R:
        with jax.default_device(device), enter_direct_context():
            return function(*args)

    return pool.submit(contextvars.copy_context().run, run_job)


def start_thread[*Args, R](function: Callable[[*Args], R], *args: *Args) -> Future[R]:
    """Call `function` in a new thread, in the context of a direct call."""
    pool = ThreadPoolExecutor(1)
    future = _submit_job(pool, function, *args)
    pool.shutdown(wait=False)
    return future


def map_in_threads[Job, Output](
    function: Callable[[Job], Output],
    jobs: Iterable[Job],
    thread_count: int | None = None,
    max_pending: int | None = None,
) -> Generator[Output]:
    """Yield the outputs in order, with few jobs in flight, or up to `max_pending` if their times differ widely."""
    thread_count = thread_count or get_cpu_count()
    pool = ThreadPoolExecutor(thread_count)
    pending: collections.deque[Future[Output]] = collections.deque()
    try:
        for job in jobs:
            pending.append(_submit_job(pool, function, job))
            if len(pending) > (max_pending or 2 * thread_count):
                yield wait_for_result(pending.popleft())
        while pending:
            yield wait_for_result(pending.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # on Ctrl-C, the running jobs finish unobserved
