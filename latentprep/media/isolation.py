"""Decoding in a child process, so that a file which hangs or crashes its decoder costs only itself."""

import atexit
import fcntl
import json
import math
import os
import signal
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from latentprep.media.measure import Measures
from latentprep.media.replies import OutOfTime, Replies
from latentprep.media.windows import SoundWindow, Window
from latentprep.schema.errors import PassingFault, Rejected

COMMAND = [sys.executable, "-P", "-m", "latentprep.media.child"]
_BYTES_PER_DEADLINE = 1e9  # measuring reads the whole file
# What a faulty decoder brings on itself. Any other signal was sent to it, and says nothing about the file.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)


class _Died(Exception):
    pass


class _Child:
    def __init__(self) -> None:
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        # In a session of its own, where Ctrl-C cannot pass for a crash.
        self.process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[lifeline],
            start_new_session=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        os.close(lifeline)
        pipe = cast(BufferedReader, self.process.stdout).fileno()
        with suppress(AttributeError, PermissionError):  # only on Linux, and within a quota
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._clock = Replies(pipe, self.process.pid)
        self._replies = BufferedReader(self._clock)
        try:
            self.ask({"lifeline": lifeline}, math.inf)
        except _Died as died:
            raise PassingFault(f"The decoding process ended as it started, with status {died}.") from None

    def ask(self, request: dict[str, Any], seconds: float, frames: NDArray[Any] | None = None) -> Any:
        """The process is ended unless it answers."""
        assert self.process.stdin is not None
        self._clock.seconds_left = seconds
        try:
            with suppress(BrokenPipeError):
                self.process.stdin.write(json.dumps(request).encode() + b"\n")
                self.process.stdin.flush()
            places = iter(() if frames is None else frames)
            while (line := self._replies.readline()) == b"\n":
                self._replies.readinto(next(places).data)
            if not line:
                raise _Died(self.process.wait())
        except BaseException:
            self.end()
            raise
        return json.loads(line)

    def end(self) -> None:
        with suppress(BrokenPipeError), self._lifeline, self.process:
            self.process.kill()


# Starting a child takes longer than most files do, so they are used again.
_idle: list[_Child] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def end_idle_children() -> None:
    while _idle:
        _idle.pop().end()


class IsolatedFile:
    def __init__(self, path: Path, name: str, timeout: float) -> None:
        self._path, self._name, self._timeout = path, name, timeout
        self._child: _Child | None = None

    def measure(self) -> Measures:
        seconds = self._timeout * max(1, self._path.stat().st_size / _BYTES_PER_DEADLINE)
        return Measures(*self._ask({"measure": str(self._path)}, seconds)["measures"])

    def watch(self) -> bytes:
        """Gives the file's Signals, as they are stored."""
        return b64decode(self._ask({"watch": str(self._path)}, self._timeout)["signals"])

    def read(self, window: Window | SoundWindow) -> NDArray[Any]:
        if isinstance(window, SoundWindow):
            sound = np.empty((window.channels, window.length), np.float32)
            self._ask({"listen": str(self._path), "window": window}, self._timeout, sound)
            return sound
        frames = np.empty((window.num_frames, window.height, window.width, 3), np.uint8)
        self._ask({"read": str(self._path), "window": window}, self._timeout, frames)
        return frames

    def release(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(_Died, OutOfTime):
                child.ask({}, self._timeout)  # closes the file
                _idle.append(child)

    def _ask(
        self, request: dict[str, Any], seconds: float, frames: NDArray[Any] | None = None, again: bool = False
    ) -> Any:
        child, self._child = self._child or (_Child() if again else _idle_or_new()), None
        try:
            reply = child.ask(request, seconds, frames)
        except OutOfTime:
            if not again:  # a disk that stalled, or a busy machine, may be to blame
                return self._ask(request, seconds, frames, again=True)
            detail = f"Decoding took over {seconds:g} s, twice. Encode it again, or raise decode_timeout."
            raise Rejected("timeout", detail) from None
        except _Died as died:
            (status,) = died.args
            if not again:  # an earlier file, or the machine, may be to blame
                return self._ask(request, seconds, frames, again=True)
            if status < 0 and -status not in _CRASHES:
                raise PassingFault(
                    f"{self._name}: its decoder was killed twice, by signal {-status}. Is memory short?"
                ) from None
            raise Rejected("crashed", f"It crashed the decoder twice (status {status}). Encode it again.") from None
        self._child = child
        if "fault" in reply:
            raise PassingFault(f"{self._name} could not be read: {reply['fault']}.")
        if "rejected" in reply:
            raise Rejected(*reply["rejected"])
        return reply


def _idle_or_new() -> _Child:
    try:
        return _idle.pop()
    except IndexError:
        return _Child()


@contextmanager
def isolated(path: Path, name: str, timeout: float) -> Iterator[IsolatedFile]:
    file = IsolatedFile(path, name, timeout)
    try:
        yield file
    finally:
        file.release()
