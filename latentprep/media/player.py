"""Which frame of a video is on screen at a given time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

from latentprep.media.container import Display, has_only_decoding_times, no_frames, open_video, seconds, time_on_screen
from latentprep.media.filters import deinterlaced
from latentprep.media.frames import Losses, Packet, alpha_decoder, first_frame, frames_of
from latentprep.media.timeline import STEP_BACK, STEP_FORWARD, Repairs, index_shows_no_jump, repairs_of
from latentprep.schema.errors import Rejected

_WORTH_SEEKING = 10  # seconds ahead
# Each works on a frame. With more than there are cores, some have work while a picture is being scaled.
_THREADS = min(4 + (os.cpu_count() or 1), 12)


class _Frame(NamedTuple):
    picture: av.VideoFrame
    ticks: int
    highest: int  # of the ticks so far. Where they are in stored order, the last frame's are not the highest
    damaged: bool  # it, or one that it may refer to
    lost_from: int | None  # the time of the first of the frames just before it that could not be decoded


class _NeedsRepairs(Exception):
    pass


class Player:
    """Times are in seconds after the first frame. Asked in order, it decodes each frame once and holds three.

    It trusts the timestamps until it has a reason not to, and only then reads the file's packets to check them.
    """

    _before: _Frame | None
    _shown: _Frame
    _next: _Frame | None

    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, ExitStack()
        self._repairs: Repairs | None = None
        self._is_checked = False
        self._progressive: tuple[_Frame, av.VideoFrame] | None = None
        with ExitStack() as on_error:
            on_error.callback(self.close)
            try:
                self._rewind()
            except _NeedsRepairs:
                self._rewind()
            on_error.pop_all()

    def close(self) -> None:
        self._opened.close()

    def frame_at(self, time: float) -> av.VideoFrame | None:
        """Gives the frame that is on screen at `time`, or None after the end."""
        self._go_to(time, _WORTH_SEEKING)
        if self._next is None and time >= self.end:
            return None
        lost_from = self._next.lost_from if self._next else None
        if self._shown.damaged or (lost_from is not None and time >= seconds(self._stream, lost_from - self._origin)):
            raise Rejected("unreadable", f"Its video is damaged at {self._time_of(self._shown):.2f} s. Copy it again.")
        if not self._shown.picture.interlaced_frame:
            return self._shown.picture
        if self._progressive is None or self._progressive[0] is not self._shown:
            before, after = (each.picture if each else None for each in (self._before, self._next))
            self._progressive = self._shown, deinterlaced(before, self._shown.picture, after)
        return self._progressive[1]

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Plays a newly opened file to its end. Frames come as they are decoded, even if damaged or interlaced."""
        try:
            self._check()
        except _NeedsRepairs:
            self._rewind()
        for frame in chain(filter(None, [self._shown, self._next]), self._frames):
            yield self._time_of(frame), frame.picture

    @property
    def end(self) -> float:
        """When the video ends. It is known only once frame_at has given None."""
        last = seconds(self._stream, self._shown.highest - self._origin)
        return last + time_on_screen(self._stream, self._shown.picture.duration)

    def end_near(self, expected: float) -> float:
        """Decodes only the last frames, to find when the video really ends."""
        self._go_to(expected, 0)
        return expected if self._next else self.end

    def _go_to(self, time: float, worth_seeking: float) -> None:
        try:
            if time < self._time_of(self._shown) or (self._next and time > self._time_of(self._next) + worth_seeking):
                self._seek(time)
            while self._next and self._time_of(self._next) <= time:
                self._before, self._shown, self._next = self._shown, self._next, next(self._frames, None)
            if self._next is None and time >= self.end:  # an empty last packet can cost the frames before it
                self._check()
        except _NeedsRepairs:
            self._rewind()
            self._go_to(time, worth_seeking)

    def _check(self) -> None:
        """Raises _NeedsRepairs, once, if the file's packets cannot be decoded as they are."""
        if not self._is_checked:
            self._is_checked, self._repairs = True, repairs_of(self._path)
            if self._repairs:
                raise _NeedsRepairs

    def _time_of(self, frame: _Frame) -> float:
        return seconds(self._stream, frame.ticks - self._origin)

    def _open(self) -> None:
        self._opened.close()
        self._container, self._stream = self._opened.enter_context(open_video(self._path))
        self._stream.thread_type, self._stream.thread_count = "AUTO", _THREADS

    def _rewind(self) -> None:
        self._open()
        self._frames = self._decode()
        if (first := next(self._frames, None)) is None:
            raise no_frames()
        self._origin, self.rate = first.ticks, float(self._stream.guessed_rate or 0)
        described = first.picture
        if alpha_decoder(self._stream):  # only the stream's own decoder passes on the header's rotation
            with open_video(self._path) as (container, stream):
                described = first_frame(container.demux(stream))
        self.display = Display.of(self._stream, described)
        self._before, self._shown, self._next = None, first, next(self._frames, None)

    def _seek(self, time: float) -> None:
        """Goes to a key frame before `time`. Some containers overshoot, so each landing is checked."""
        if not self._is_checked and not index_shows_no_jump(self._stream):
            self._check()
        margin = 1
        with suppress(av.FFmpegError):  # it has no index, or is damaged there
            while margin < time:
                self._frames = self._decode_near(self._origin + int((time - margin) / seconds(self._stream, 1)))
                key = next((f for f in self._frames if f.picture.key_frame or self._time_of(f) > time), None)
                if key and self._stamp(key.picture) is not None and self._time_of(key) <= time:
                    self._before, self._shown, self._next = None, key, next(self._frames, None)
                    # An interlaced frame needs the one before it.
                    if not key.picture.interlaced_frame or (self._next and self._time_of(self._next) <= time):
                        return
                margin *= 4
        self._rewind()

    def _decode_near(self, ticks: int) -> Iterator[_Frame]:
        if self._repairs is None:
            self._container.seek(ticks, stream=self._stream)
            return self._decode()
        # The file's own index goes by the faulty timestamps, so packets are counted from the start instead.
        self._open()
        return self._decode(int(np.flatnonzero(self._repairs.keys & (self._repairs.times <= ticks)).max(initial=0)))

    def _stamp(self, picture: av.VideoFrame) -> int | None:
        return picture.dts if has_only_decoding_times(self._stream) else picture.best_effort_timestamp

    def _decode(self, skipped: int = 0) -> Iterator[_Frame]:
        tick, losses = seconds(self._stream, 1), Losses(self._stream)
        packets = self._container.demux(self._stream)
        if self._repairs:
            packets = _repaired(packets, self._repairs, skipped)
        due, damaged, last, highest = 0, False, None, 0
        try:
            for picture, missed in losses.marked(frames_of(map(losses.expect, packets), alpha_decoder(self._stream))):
                ticks = due if (stamp := self._stamp(picture)) is None else stamp
                if last is not None and not -STEP_BACK <= (ticks - last) * tick <= STEP_FORWARD:
                    self._check()
                lost = [each for each in missed if last is not None and each > last]
                due, damaged = ticks + picture.duration, picture.is_corrupt or (damaged and not picture.key_frame)
                last, highest = ticks, ticks if last is None else max(highest, ticks)
                # One may be a frame's second field.
                yield _Frame(picture, ticks, highest, damaged, lost[0] if len(lost) > 1 else None)
        except av.InvalidDataError:
            self._check()
            raise


def _repaired(
    packets: Iterator["Packet[VideoStream]"], repairs: Repairs, skipped: int
) -> Iterator["Packet[VideoStream]"]:
    shifts, moves_frames = iter(repairs.shifts[skipped:].tolist()), repairs.moves_frames
    for packet in islice(packets, skipped, None):
        if not packet.size:  # it ends the stream
            yield packet
        elif (shift := next(shifts, None)) is not None:
            if moves_frames:
                packet.pts, packet.dts = None if packet.pts is None else packet.pts + shift, None
            yield packet
