"""Opening a video file, and the way its frames are meant to be shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorTrc
from av.video.stream import VideoStream

from latentprep.errors import Rejected

MAX_PIXELS = 8192 * 4320

# Containers only. A playlist that poses as a clip would otherwise make FFmpeg open the files that it names.
_FORMATS = "mov,matroska,avi,gif,mpegts,mpeg,flv,ogg,asf,mxf"


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The file and its largest video stream. FFmpeg's errors within the context become rejections."""
    if path.stat().st_size == 0:
        raise Rejected("unreadable", "The file is empty. Copy it again.")
    try:
        # A file object, so that no part of the name is taken for a protocol.
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options={"format_whitelist": _FORMATS}, metadata_errors="ignore") as container,
        ):
            streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
            if not streams:
                raise Rejected("unreadable", "The file has no video stream. Remove it from the source.")
            if not (decodable := [stream for stream in streams if stream.codec_context]):
                raise Rejected("unreadable", "FFmpeg has no decoder for its video. Encode it again as H.264.")
            stream = max(decodable, key=lambda stream: stream.width * stream.height)
            if stream.width * stream.height > MAX_PIXELS:
                raise Rejected("too_large", f"{stream.width}x{stream.height} is more than 8192x4320. Scale it down.")
            yield container, stream
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise  # no fault of the file's
        detail = f"FFmpeg cannot read it as video ({error.strerror}). Copy or export it again."
        raise Rejected("unreadable", detail) from error


@dataclass(frozen=True)
class Display:
    """How a stored frame becomes the picture that a player shows: transpose first, then flip."""

    width: float
    height: float
    transpose: bool
    flip_rows: bool
    flip_columns: bool

    @classmethod
    def of(cls, stream: VideoStream, frame: av.VideoFrame) -> Self:
        if frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            raise Rejected("hdr", "It is HDR (PQ or HLG), and would look washed out. Convert it to SDR first.")
        a, b, c, d = 1, 0, 0, 1
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        width = frame.width * float(stream.sample_aspect_ratio or 1)
        if abs(b) > abs(a):
            return cls(frame.height, width, transpose=True, flip_rows=b < 0, flip_columns=c < 0)
        return cls(width, frame.height, transpose=False, flip_rows=d < 0, flip_columns=a < 0)
