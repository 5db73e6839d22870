import pytest

from jaxem.execution.threads import map_in_threads
from tests.common import run_python


def test_interrupt_cancels_pending_jobs():
    started_jobs = []

    def run_job(job):
        started_jobs.append(job)
        if job == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(run_job, range(1000), thread_count=2))
    assert len(started_jobs) < 20


def test_progress_bars_leave_multiprocessing_unconfigured():
    code = """
import multiprocessing
from jaxem import tuning
from jaxem.execution.progress import track_progress
tuning.PROGRESS_DELAY_SECONDS = 0
with track_progress(True, 1, "group") as progress:
    progress.update()
print(multiprocessing.get_start_method(allow_none=True))
"""
    assert run_python("-c", code).strip() == "None"
