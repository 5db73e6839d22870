"""The progress of a direct call: its bar, and its cancellation in the threads that work for it."""

__lazy_modules__ = ["tqdm"]

import contextlib
import contextvars
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, wait

import tqdm

from jaxem import tuning


@functools.cache
def _get_bar_class() -> "type[tqdm.tqdm]":
    """Return a subclass with a thread lock. Creating tqdm's own lock fixes the start method of `multiprocessing`."""
    bar_class: type[tqdm.tqdm] = type("ProgressBar", (tqdm.tqdm,), {})
    bar_class.set_lock(threading.RLock())
    return bar_class


class Progress:
    """A count of finished work. Its bar appears only once the whole call has taken long."""

    def __init__(self, is_enabled: bool, total: int | None, unit: str, outer: "Progress | None") -> None:
        self._is_enabled = is_enabled
        self.total = total
        self._unit = unit
        self._outer = outer
        self._start_time: float = outer._start_time if outer else time.monotonic()
        self.is_visible: bool = outer.is_visible if outer else is_enabled
        self._count = 0
        self._activity = ""
        self._bar: tqdm.tqdm | None = None
        self._lock = threading.Lock()
        self.is_finished = False

    def update(self, count: int = 1, activity: str | None = None) -> None:
        """Add to the count. In a thread that has outlived its call, as after Ctrl-C, raise `CancelledError`."""
        if self.is_finished:
            raise CancelledError
        if not self._is_enabled:
            return self._outer.update(0, activity) if self._outer else None
        with self._lock:
            self._count += count
            self._activity = self._activity if activity is None else activity
            elapsed = time.monotonic() - self._start_time
            if elapsed < tuning.PROGRESS_DELAY_SECONDS or self.is_finished:
                return
            if self._bar is None:
                # The delay only keeps the constructor from printing a clock that has not been set back yet.
                self._bar = _get_bar_class()(
                    total=self.total, unit=self._unit, miniters=0, smoothing=0, leave=False, delay=elapsed
                )
                self._bar.start_t -= elapsed
                self._bar.last_print_t = self._bar.delay = 0  # so that the next update prints
            self._bar.set_description_str(f"jaxem {self._activity}".strip(), refresh=False)
            self._bar.bar_format = None if self._count else "{desc} [{elapsed}]"
            self._bar.update(self._count - self._bar.n)

    def hide_bar(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None


_CURRENT: contextvars.ContextVar[Progress | None] = contextvars.ContextVar("jaxem_progress", default=None)


@contextlib.contextmanager
def track_progress(is_enabled: bool, total: int | None = None, unit: str = " iterations") -> Iterator[Progress]:
    """Count the work of a block. Its bar replaces that of an enclosing block, which remains if it is not enabled.

    If the outermost block is not enabled, no bar appears.
    """
    outer = _CURRENT.get()
    is_enabled = bool(is_enabled) and (outer is None or outer.is_visible)
    if outer and is_enabled:
        outer.hide_bar()
    progress = Progress(is_enabled, total, unit, outer)
    token = _CURRENT.set(progress)
    try:
        yield progress
    finally:
        progress.is_finished = True
        progress.hide_bar()
        _CURRENT.reset(token)


def report_iterations(count: int = 0) -> None:
    """Advance the clock of the current bar, and its count unless that is of something else."""
    if progress := _CURRENT.get():
        progress.update(count if progress.total is None else 0)


def wait_for_result[R](future: Future[R], activity: str | None = None) -> R:
    """Wait in short intervals, between which Python handles Ctrl-C and the bar advances its clock."""
    with track_progress(_CURRENT.get() is None) as progress:
        progress.update(0, activity)
        while not wait([future], tuning.PROGRESS_INTERVAL_SECONDS).done:
            progress.update(0, activity)
        progress.update(0, activity and "")
    return future.result()
