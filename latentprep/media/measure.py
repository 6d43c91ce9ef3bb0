"""A clip's size and real length, from its packets and its first frame."""

from pathlib import Path
from typing import NamedTuple

from av.video.stream import VideoStream

from latentprep.errors import Rejected
from latentprep.media.container import Display, open_video


class Measures(NamedTuple):
    width: int
    height: int
    duration: float
    fps: float


def measure(path: Path) -> Measures:
    """Headers lie about length, so this counts the packets that a decoder would show."""
    with open_video(path) as (container, stream):
        size = path.stat().st_size
        if any(entry.pos + entry.size > size for entry in stream.index_entries):
            raise Rejected("unreadable", "The file is cut off: it ends before its last frames. Copy it again.")
        display, spans = None, []
        for packet in container.demux(stream):
            if display is None and (frames := packet.decode()):
                display = Display.of(stream, frames[0])
            time = packet.pts if packet.pts is not None else packet.dts
            if packet.size and time is not None and not packet.is_discard:
                spans.append((time, packet.duration))
        if display is None or not spans:
            raise Rejected("unreadable", "No frame of it can be decoded. Copy or export it again.")
        (first, _), (last, last_duration) = min(spans, key=_time), max(spans, key=_time)
        duration = seconds(stream, last - first) + time_on_screen(stream, last_duration)
        return Measures(round(display.width), round(display.height), duration, len(spans) / duration)


def _time(span: tuple[int, int | None]) -> int:
    return span[0]


def seconds(stream: VideoStream, ticks: int) -> float:
    return float(ticks * (stream.time_base or 0))


def time_on_screen(stream: VideoStream, duration: int | None) -> float:
    """For the last frame, which has no successor to end it."""
    return seconds(stream, duration or 0) or float(1 / (stream.guessed_rate or 25))
