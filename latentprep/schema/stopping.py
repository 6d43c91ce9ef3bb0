"""Ends a process's work in good order when it is told to stop.

The main thread is interrupted by an exception, so that it releases what it holds on its way out. It then waits for its
other threads, which would hold it up for minutes if they sat out a hanging decoder or an outage. So they ask here.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_is_stoppable, _asked = threading.Event(), threading.Event()


class Stopped(KeyboardInterrupt):
    """A kind of Ctrl-C, since libraries know to let that through, and to cancel their own work."""


def pause(seconds: float) -> None:
    """Sleeps, unless the process is told to stop."""
    if _asked.wait(seconds):
        raise Stopped


def check() -> None:
    if _asked.is_set():
        raise Stopped


def ask() -> None:
    """Tells every thread to stop. Call it in a signal handler, where it interrupts the main thread too."""
    if _is_stoppable.is_set() and not _asked.is_set():  # a second signal must not cut the tidying short
        _asked.set()
        raise Stopped


@contextmanager
def stoppable() -> Iterator[None]:
    """The work that `ask` stops."""
    _is_stoppable.set()
    try:
        yield
    finally:
        _is_stoppable.clear()
        _asked.clear()


@contextmanager
def on_signals() -> Iterator[list[int]]:
    """Stops the work inside on Ctrl-C, SIGTERM or a closed terminal. It gives the list of the signals that came."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C ends the process at once
        ask()

    numbers = (
        (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    )
    # One that is ignored stays so, as under nohup.
    before = {n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        with stoppable():
            yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
