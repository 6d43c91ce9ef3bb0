"""A video's time as its packets give it, with the jumps in their timestamps closed.

Measuring and playing both go by this, so they agree. A step back is always a jump. A long step forward may be a jump,
or a frame that stays on screen, as in a screen recording. `_longest_hold` tells the two apart.
"""

from array import array
from collections import deque
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray

from latentprep.media.container import has_only_decoding_times, no_frames, open_video, seconds, time_on_screen
from latentprep.media.frames import MOST_REORDERED, Packet

# In seconds. No step between these two is a jump, in any file.
STEP_BACK, STEP_FORWARD = 0.1, 1.0

# Broadcasts and live streams, whose clocks restart and whose files are joined end to end.
_STREAMED = ("mpegts", "mpeg", "flv", "ogg")
_STREAMED_HOLD, _HOLD = 10.0, 30 * 3600.0  # seconds: the ffmpeg command's limits for those, and for other containers
_STEADY_HOLD = 60.0
_SLICES = {"h264": "1-5", "hevc": "0-31"}  # the types of the units that hold pictures
_TAIL = 16  # the packets at the end that are checked for slices


class Repairs(NamedTuple):
    """Each array has an entry for each packet that is to be decoded, in the file's order."""

    shifts: NDArray[np.int64]  # to add to its timestamp
    times: NDArray[np.int64]  # after that
    keys: NDArray[np.bool_]

    @property
    def moves_frames(self) -> bool:
        return bool(self.shifts.any())

    @property
    def distinct_shifts(self) -> list[int]:
        return sorted({0, *np.unique(self.shifts).tolist()})


class Timeline:
    """It is given every packet of a stream in turn. Times are in the stream's ticks."""

    def __init__(self, stream: VideoStream) -> None:
        self._stream, self._by_dts = stream, has_only_decoding_times(stream)
        self._rows = array("q")
        self._tail = deque["Packet[VideoStream]"](maxlen=_TAIL)
        self.starts_with_key_frame = self.ends_with_key_frame = False

    def add(self, packet: "Packet[VideoStream]") -> None:
        if not packet.size:
            return
        pts, is_key = packet.pts, packet.is_keyframe
        time = packet.dts if pts is None or self._by_dts else pts
        self.starts_with_key_frame |= is_key and not self._rows
        self.ends_with_key_frame = is_key
        is_shown = time is not None and not packet.is_discard
        self._rows.extend((time or 0, pts or 0, packet.duration or 0, is_key, is_shown, pts is not None))
        self._tail.append(packet)

    def length_from(self, first_pts: int | None) -> tuple[float, int]:
        """Gives the seconds and the number of frames from the first one that a decoder gives, to the end."""
        times, pts, durations, keys, shown, has_pts = self._columns
        if not shown.any():
            raise no_frames()
        times = self.repairs.times if self.repairs else times
        first = np.flatnonzero(shown & (keys if first_pts is None else has_pts & (pts == first_pts)))
        start = times[first[0]] if len(first) else times[shown == 1].min()
        counted = np.flatnonzero(shown & (times >= start))
        last = counted[times[counted].argmax()]
        duration = seconds(self._stream, int(times[last] - start)) + time_on_screen(self._stream, int(durations[last]))
        return duration, len(counted)

    @cached_property
    def repairs(self) -> Repairs | None:
        """It is None if the packets can be decoded as they are."""
        times, _, _, keys, shown, has_pts = self._columns
        shifts, stamped = np.zeros_like(times), np.flatnonzero(shown & has_pts)
        if len(stamped) > 2 and not self._by_dts:
            # A packet with no timestamp of its own moves with the one before it.
            before = np.maximum(stamped.searchsorted(np.arange(len(times)), side="right") - 1, 0)
            shifts = _shifts(self._stream, times[stamped], keys[stamped] == 1)[before]
        return Repairs(shifts, times + shifts, keys == 1) if shifts.any() or self._empty_at_end else None

    @cached_property
    def _columns(self) -> NDArray[np.int64]:
        rows = np.array(self._rows, np.int64).reshape(-1, 6)
        return rows[: len(rows) - self._empty_at_end].T

    @cached_property
    def _empty_at_end(self) -> int:
        """Counts the last packets that hold no picture, such as a recorder's closing marks and padding."""
        count = 0
        if types := _SLICES.get(self._stream.codec_context.codec.canonical_name):
            with suppress(av.FFmpegError):  # a packet that the filter cannot read is left to the decoder
                slices = av.BitStreamFilterContext(f"filter_units=pass_types={types}", self._stream)
                while count < len(self._tail) and not slices.filter(Packet(bytes(self._tail[-1 - count]))):
                    count += 1
        return count


def repairs_of(path: Path) -> Repairs | None:
    """Reads all of a file's packets, and decodes none. The answer is kept for as long as the file is unchanged."""
    stat = path.stat()
    return _repairs_of(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(4)
def _repairs_of(path: Path, _version: tuple[int, ...]) -> Repairs | None:
    with open_video(path) as (container, stream):
        timeline = Timeline(stream)
        for packet in container.demux(stream):
            timeline.add(packet)
        return timeline.repairs


def index_shows_no_jump(stream: VideoStream) -> bool:
    """Whether the file's index rules jumps out, which spares reading its packets.

    Matroska's cannot: it has only key frames, and leaves out those that step back.
    """
    name, entries = stream.container.format.name, stream.index_entries
    if has_only_decoding_times(stream):
        return True
    if "mov" in name and 1 < stream.frames <= len(entries):  # it lists every frame
        first, second, last = (entries[index].timestamp for index in (0, 1, len(entries) - 1))
        if abs(seconds(stream, last - first - (len(entries) - 1) * (second - first))) < STEP_FORWARD:
            return True
        return seconds(stream, np.diff([entry.timestamp for entry in entries]).max()) <= _STEADY_HOLD
    return False


def _shifts(stream: VideoStream, times: NDArray[np.int64], keys: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Gives what to add to each time, so that every stretch between two jumps directly follows the one before it."""
    tick = seconds(stream, 1)
    depth = MOST_REORDERED if stream.codec_context.codec.reorder else 0
    starts = _after_steps_back(times.tolist(), keys.tolist(), depth, tick)
    order = np.concatenate([a + times[a:b].argsort(kind="stable") for a, b in pairwise([0, *starts, len(times)])])
    steps = np.diff(times[order])  # in the order of showing
    jumps = np.zeros(len(steps), bool)
    jumps[[start - 1 for start in starts]] = True
    if not len(ordinary := steps[~jumps & (steps > 0)]):
        return np.zeros_like(times)
    usual = int(np.sort(ordinary)[(len(ordinary) - 1) // 2])
    # One stray timestamp far ahead is a jump there and a jump back.
    jumps[:-1] |= jumps[1:] & (steps[:-1] * tick > max(STEP_FORWARD, 10 * usual * tick))
    jumps |= steps * tick > _longest_hold(stream, steps[~jumps] * tick, usual * tick)
    shifts = np.zeros_like(times)
    shifts[order[1:]] = np.cumsum(np.where(jumps, usual - steps, 0))
    return shifts


def _after_steps_back(times: list[int], keys: list[bool], depth: int, tick: float) -> list[int]:
    """Finds the packets at which time starts again.

    Packets are stored out of order, but a key frame is never shown before an earlier packet, and no packet waits for
    more than `depth` later ones.
    """
    starts, highest = [], 0
    index = 1
    while index < len(times):
        if times[index] >= times[highest]:
            highest = index
        elif times[index] < times[highest] - STEP_BACK / tick and (keys[index] or index - highest > depth):
            # The step back is the longest one since the highest time, unless reordering may explain that one.
            longest = max(range(highest + 1, index + 1), key=lambda each: times[each - 1] - times[each])
            if not keys[index] or times[longest - 1] - times[longest] > STEP_FORWARD / tick:
                index = longest
            starts.append(index)
            highest = index
        index += 1
    return starts


def _longest_hold(stream: VideoStream, steps: NDArray[np.float64], usual: float) -> float:
    """Gives the seconds for which one frame may stay on screen. It is less where the rate is otherwise constant."""
    is_streamed = stream.container.format.name in _STREAMED
    if_steady, otherwise = (STEP_FORWARD, _STREAMED_HOLD) if is_streamed else (_STEADY_HOLD, _HOLD)
    pauses = steps > 4 * usual
    is_steady = pauses.mean() < 0.1 and (steps[pauses] > if_steady).all()
    return max(if_steady if is_steady else otherwise, 10 * usual)
