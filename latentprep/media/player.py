"""Which frame of a video is on screen at a given time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import av

from latentprep.media.container import Display, has_only_decoding_times, no_frames, open_video, seconds, time_on_screen
from latentprep.schema.errors import Rejected

_WORTH_SEEKING = 10  # seconds ahead
# Each works on a frame. With more than there are cores, some have work while a picture is being scaled.
_THREADS = min(4 + (os.cpu_count() or 1), 12)


class _Frame(NamedTuple):
    picture: av.VideoFrame
    ticks: int
    damaged: bool  # it, or one that it may refer to


class Player:
    """Times are in seconds after the first frame. Asked in order, it decodes each frame once and holds two."""

    _shown: _Frame
    _next: _Frame | None

    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, ExitStack()

    def __enter__(self) -> "Player":
        with self._opened:
            self._rewind()
            self._opened = self._opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def frame_at(self, time: float) -> av.VideoFrame | None:
        """Gives the frame that is on screen at `time`, or None after the end."""
        if time < self._time_of(self._shown) or (self._next and time > self._time_of(self._next) + _WORTH_SEEKING):
            self._seek(time)
        while self._next and self._time_of(self._next) <= time:
            self._shown, self._next = self._next, next(self._frames, None)
        if self._next is None and time >= self.end:
            return None
        if self._shown.damaged:
            raise Rejected("unreadable", f"Its video is damaged at {self._time_of(self._shown):.2f} s. Copy it again.")
        return self._shown.picture

    @property
    def end(self) -> float:
        """When the video ends. It is known only once frame_at has given None."""
        return self._time_of(self._shown) + time_on_screen(self._stream, self._shown.picture.duration)

    def _time_of(self, frame: _Frame) -> float:
        return seconds(self._stream, frame.ticks - self._origin)

    def _rewind(self) -> None:
        self._opened.close()
        self._container, self._stream = self._opened.enter_context(open_video(self._path))
        self._stream.thread_type, self._stream.thread_count = "AUTO", _THREADS
        self._frames = self._decode()
        if (first := next(self._frames, None)) is None:
            raise no_frames()
        self._origin, self.display = first.ticks, Display.of(self._stream, first.picture)
        self.rate = float(self._stream.guessed_rate or 0)
        self._shown, self._next = first, next(self._frames, None)

    def _seek(self, time: float) -> None:
        """Goes to a key frame before `time`. Some containers overshoot, so each landing is checked."""
        margin = 1
        with suppress(av.FFmpegError):  # it has no index, or is damaged there
            while margin < time:
                self._container.seek(
                    self._origin + int((time - margin) / seconds(self._stream, 1)), stream=self._stream
                )
                self._frames = self._decode()
                key = next((f for f in self._frames if f.picture.key_frame or self._time_of(f) > time), None)
                if key and self._stamp(key.picture) is not None and self._time_of(key) <= time:
                    self._shown, self._next = key, next(self._frames, None)
                    return
                margin *= 4
        self._rewind()

    def _stamp(self, picture: av.VideoFrame) -> int | None:
        return picture.dts if has_only_decoding_times(self._container) else picture.best_effort_timestamp

    def _decode(self) -> Iterator[_Frame]:
        due, damaged = 0, False
        for picture in self._container.decode(self._stream):
            ticks = due if (stamp := self._stamp(picture)) is None else stamp
            due, damaged = ticks + picture.duration, picture.is_corrupt or (damaged and not picture.key_frame)
            yield _Frame(picture, ticks, damaged)
