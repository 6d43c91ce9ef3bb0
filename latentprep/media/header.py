"""What a container's header says about a stream, where FFmpeg reads it but passes it on to no frame.

PyAV has no attribute for a stream's side data. So it is taken from FFmpeg's own description of the file, which is the
text that `ffprobe` prints.
"""

import re
import threading
from typing import NamedTuple, Self

import av
import av.logging
from av.video.reformatter import ColorTrc
from av.video.stream import VideoStream

from latentprep.schema.errors import Rejected

_STREAM = re.compile(r"^ +Stream #0:(\d+)", re.MULTILINE)
_CROP = re.compile(r"^ +Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)$", re.MULTILINE | re.IGNORECASE)
_DOLBY_VISION = re.compile(r"^ +DOVI configuration record: .*?profile: (\d+),.*compatibility id: (\d+)", re.MULTILINE)
_LOG_LEVEL = threading.Lock()  # the level belongs to the whole process


class Crop(NamedTuple):
    """The stored pixels to hide on each side."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def applies_to(self, frame: av.VideoFrame) -> bool:
        """Whether it hides something. One that would leave no picture is a fault in the header, and is ignored."""
        return any(self) and self.left + self.right + 1 < frame.width and self.top + self.bottom + 1 < frame.height


class Header(NamedTuple):
    crop: Crop
    codec_tag: str
    dolby_vision: tuple[int, ...]  # its profile and compatibility id, or empty

    @classmethod
    def of(cls, stream: VideoStream) -> Self:
        _, *parts = _STREAM.split(_description(stream))
        own = "".join(text for index, text in zip(parts[::2], parts[1::2], strict=True) if int(index) == stream.index)
        return cls(Crop(*_numbers(_CROP, own)), stream.codec_context.codec_tag, _numbers(_DOLBY_VISION, own))

    def require_usual_colours(self, frame: av.VideoFrame | None = None) -> None:
        if self._is_dolby_vision_only(frame):  # not YCbCr: it would come out green and purple
            raise Rejected("hdr", "It is Dolby Vision with no HDR10 or HLG base. Export it as one of those, or as SDR.")

    def _is_dolby_vision_only(self, frame: av.VideoFrame | None) -> bool:
        """Whether the video is in Dolby's own colour space, with no base that other players can show."""
        if self.dolby_vision:
            profile, compatibility = self.dolby_vision
            return profile == 5 or (profile in (10, 20) and compatibility == 0)
        if self.codec_tag in ("dvh1", "dvhe"):
            return True
        # Remuxing can lose the record. A base that others can show always says which transfer it has.
        return frame is not None and frame.color_trc == ColorTrc.UNSPECIFIED and "DOVI_METADATA" in frame.side_data


def _description(stream: VideoStream) -> str:
    """FFmpeg writes it to its log, which PyAV keeps switched off."""
    with _LOG_LEVEL:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            return str(stream.container.dumps_format())  # type: ignore[attr-defined]
        finally:
            av.logging.set_level(level)


def _numbers(pattern: re.Pattern[str], text: str) -> tuple[int, ...]:
    return tuple(map(int, found.groups())) if (found := pattern.search(text)) else ()
