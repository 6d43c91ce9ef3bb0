"""Ends a process's work in good order when it is told to stop.

The main thread is interrupted by an exception, so that it releases what it holds on its way out. It then waits for its
other threads, which would hold it up for minutes if they sat out a hanging decoder or an outage. So they ask here.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_STOP = 20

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
def on_signals(before_giving_up: Callable[[int], None] = lambda _: None) -> Iterator[list[int]]:
    """Stops the work inside on Ctrl-C, SIGTERM or a closed terminal. It gives the list of the signals that came.

    If the work does not stop in time, `before_giving_up` is called with the signal, and the process ends at once.
    """
    received: list[int] = []

    def give_up() -> None:
        try:
            before_giving_up(received[0])
        finally:
            os._exit(128 + received[0])

    # For a request to a server that hangs, which cannot be interrupted.
    last_resort = threading.Timer(_SECONDS_TO_STOP, give_up)

    def stop(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C ends the process at once
        if len(received) == 1:
            last_resort.start()
        ask()

    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    # A signal that is ignored stays so, as under nohup.
    numbers = [number for number in _SIGNALS if is_main_thread and signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        with stoppable():
            yield received
    finally:
        last_resort.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
