"""Ctrl-C, progress bars, and the pauses of a search that allow both."""

import os
import signal
import threading

import jax
import numpy as np
import pytest

import jaxem
from jaxem import tuning
from tests.common import POISSON_MIXTURE, sample_two_poissons

Y = sample_two_poissons()
WIDE_Y = np.random.default_rng(0).normal(np.repeat([0, 2, 4], 1400)[:, None], size=(4200, 24))
LONG_OPTIONS = {"tol": 0, "max_iter": 10**7, "n_starts": 1}


def fit_in_threads(**options):
    """Its long call has many short starts, of which several run at once."""
    if "n_starts" in options:
        options |= {"n_starts": 10**6, "max_iter": 5}
    return jaxem.fit(jaxem.Mixture(jaxem.Normal(), 3), WIDE_Y, **options)


CALLS = {
    "fit": lambda **options: jaxem.fit(POISSON_MIXTURE, Y, **options),
    "select": lambda **options: jaxem.select(POISSON_MIXTURE, Y, k=[1, 2], **options),
    "stream": lambda **options: jaxem.fit(POISSON_MIXTURE, jaxem.Stream(lambda: [Y[:70], Y[70:]]), **options),
    "threads": fit_in_threads,
}


@pytest.fixture
def interrupt_handler():
    """A process that a shell starts in the background inherits a handler that ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("name", CALLS)
def test_interrupt_stops_call_and_its_threads(name, interrupt_handler):
    CALLS[name]()
    threads = set(threading.enumerate())
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        CALLS[name](**LONG_OPTIONS)
    for thread in set(threading.enumerate()) - threads:
        if not thread.daemon:
            thread.join(20)
            assert not thread.is_alive()
    CALLS[name]()


def test_pauses_do_not_change_fit(monkeypatch):
    expected = jaxem.fit(POISSON_MIXTURE, Y, n_starts=20)
    monkeypatch.setattr(tuning, "MAX_CALL_ITERATIONS", 1)
    jax.tree.map(np.testing.assert_array_equal, jaxem.fit(POISSON_MIXTURE, Y, n_starts=20), expected)


@pytest.mark.parametrize("name", CALLS)
def test_progress_appears_only_after_delay_and_if_enabled(name, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "PROGRESS_DELAY_SECONDS", 1e6)
    CALLS[name]()
    monkeypatch.setattr(tuning, "PROGRESS_DELAY_SECONDS", 0)
    CALLS[name](progress=False)
    assert capsys.readouterr().err == ""
    CALLS[name]()
    assert "jaxem" in capsys.readouterr().err
