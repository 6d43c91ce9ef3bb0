"""A file's size as it is shown, its real length, and the treatments that its frames need."""

from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import av

from latentprep.media.animation import Animation
from latentprep.media.container import ffmpeg_errors, open_video
from latentprep.media.image_files import kind_of
from latentprep.media.player import Player
from latentprep.media.stills import load_still
from latentprep.media.survey import Survey
from latentprep.media.timeline import Timeline
from latentprep.media.treatments import joined
from latentprep.schema.errors import Rejected

# In these, each packet after the first picture gives one, or Timeline can tell without decoding that it does not.
_PREDICTABLE = ("h264", "hevc", "vp9", "av1")


class Measures(NamedTuple):
    width: int
    height: int
    duration: float  # 0 for a still image
    fps: float
    treatments: str = ""
    has_sound: bool = False


def measure(path: Path) -> Measures:
    """Headers lie about length, so this counts the packets that a decoder would show."""
    kind = kind_of(path)
    if kind == "still":
        image, treatments = load_still(path)  # it is decoded, since a damaged image has a sound header
        return Measures(*image.size, 0.0, 0.0, joined(treatments))
    if kind == "animation":
        with closing(Animation(path)) as animation:
            size = animation.size
            animation.frame_at(float("inf"))
            return Measures(*size, animation.end, animation.rate)
    with ffmpeg_errors():
        return _measure_video(path)


def _measure_video(path: Path) -> Measures:
    with open_video(path) as (container, stream):
        size = path.stat().st_size
        if declared_size(path) > size or any(entry.pos + entry.size > size for entry in stream.index_entries):
            raise Rejected("unreadable", "The file is cut off: it is shorter than its header says. Copy it again.")
        timeline, survey = Timeline(stream), Survey(stream)
        for packet in container.demux(stream):
            timeline.add(packet)
            survey.add(packet)
        display, first_pts = survey.finish()
        duration, count = timeline.length_from(first_pts)
        is_predictable = stream.codec_context.codec.canonical_name in _PREDICTABLE and timeline.starts_with_key_frame
        treatments, has_sound = survey.treatments, bool(container.streams.audio)
        if timeline.repairs and timeline.repairs.moves_frames:
            treatments.add("time")
    fps = count / duration
    if not is_predictable and not timeline.ends_with_key_frame:
        # Damage there costs only the windows that it touches.
        with suppress(Rejected, av.InvalidDataError), closing(Player(path)) as player:
            duration = min(duration, player.end_near(duration))
    return Measures(round(display.width), round(display.height), duration, fps, joined(treatments), has_sound)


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
