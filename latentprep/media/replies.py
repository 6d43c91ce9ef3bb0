"""The pipe from a decoding process, with a clock that runs only while that process keeps its reader waiting.

A timer on the wall's clock would also count a Ctrl-Z, a sleeping laptop, a frozen container and a busy reader, and so
blame a good file. This one waits in short ticks, and a tick counts for no more than its length, however long it took.
"""

import os
import select
import time
from contextlib import suppress
from io import RawIOBase
from typing import Any

from latentprep.schema import stopping

_TICK = 0.05  # seconds


class OutOfTime(Exception):
    pass


class Replies(RawIOBase):
    def __init__(self, pipe: int, pid: int) -> None:
        self.seconds_left = float("inf")
        self._pipe, self._pid, self._poll = pipe, pid, select.poll()
        self._poll.register(pipe, select.POLLIN)
        os.set_blocking(pipe, False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            with suppress(BlockingIOError):
                return os.readv(self._pipe, [buffer])
            stopping.check()
            if self.seconds_left <= 0:
                raise OutOfTime
            tick, began = min(_TICK, self.seconds_left), time.monotonic()
            if self._poll.poll(1000 * tick) or not self._writer_is_paused():
                self.seconds_left -= min(time.monotonic() - began, tick)

    def _writer_is_paused(self) -> bool:
        with suppress(AttributeError, ChildProcessError):  # macOS has no waitid, and the process may have ended
            return os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False
