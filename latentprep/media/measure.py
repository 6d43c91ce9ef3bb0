"""A file's size as it is shown, and its real length."""

from pathlib import Path
from typing import NamedTuple

from latentprep.errors import Rejected
from latentprep.media.container import (
    Display,
    ffmpeg_errors,
    has_only_decoding_times,
    no_frames,
    open_video,
    seconds,
    time_on_screen,
)
from latentprep.media.declared_size import declared_size
from latentprep.media.stills import is_still, still_size


class Measures(NamedTuple):
    width: int
    height: int
    duration: float  # 0 for a still image
    fps: float


def measure(path: Path) -> Measures:
    """Headers lie about length, so this counts the packets that a decoder would show."""
    if is_still(path):
        return Measures(*still_size(path), 0.0, 0.0)
    with ffmpeg_errors(), open_video(path) as (container, stream):
        size = path.stat().st_size
        if declared_size(path) > size or any(entry.pos + entry.size > size for entry in stream.index_entries):
            raise Rejected("unreadable", "The file is cut off: it is shorter than its header says. Copy it again.")
        display, spans = None, []
        for packet in container.demux(stream):
            if display is None and (frames := packet.decode()):
                display = Display.of(stream, frames[0])
            time = packet.dts if packet.pts is None or has_only_decoding_times(container) else packet.pts
            if packet.size and time is not None and not packet.is_discard:
                spans.append((time, packet.duration))
        if display is None or not spans:
            raise no_frames()
        (first, _), (last, last_duration) = min(spans, key=_time), max(spans, key=_time)
        duration = seconds(stream, last - first) + time_on_screen(stream, last_duration)
        return Measures(round(display.width), round(display.height), duration, len(spans) / duration)


def _time(span: tuple[int, int | None]) -> int:
    return span[0]
