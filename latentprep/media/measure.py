"""A file's size as it is shown, and its real length."""

from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from latentprep.media.container import (
    Display,
    ffmpeg_errors,
    has_only_decoding_times,
    no_frames,
    open_video,
    seconds,
    time_on_screen,
)
from latentprep.media.stills import is_still, still_size
from latentprep.schema.errors import Rejected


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
        (first, _), (last, last_duration) = min(spans, key=itemgetter(0)), max(spans, key=itemgetter(0))
        duration = seconds(stream, last - first) + time_on_screen(stream, last_duration)
        return Measures(round(display.width), round(display.height), duration, len(spans) / duration)


_EBML, _SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")


def declared_size(path: Path) -> int:
    """The bytes that a header promises, since FFmpeg silently reads a cut-off MKV, WebM or AVI as a shorter clip.

    It is 0 for other containers, and for a recording that was written as a stream.
    """
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"RIFF"):
        # Its own 8 bytes are not added, since a writer may have counted them already.
        return 0 if head[4:8] == b"\xff" * 4 else int.from_bytes(head[4:8], "little")
    if head.startswith(_EBML) and head.startswith(_SEGMENT, segment := _element_end(head, 0)):
        return _element_end(head, segment)
    return 0


def _element_end(head: bytes, start: int) -> int:
    """After a 4-byte id comes a size. Its first 1 bit marks its width, and all ones mean that it is unknown."""
    field = head[start + 4 : start + 12].ljust(8, b"\0")
    width = 9 - field[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(field[:width]) & unknown
    return 0 if size == unknown else start + 4 + width + size
