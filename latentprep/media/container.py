"""Opening a video file, and the way its frames are meant to be shown."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Colorspace
from av.video.stream import VideoStream

from latentprep.media.faults import is_the_machines
from latentprep.media.filters import cropped, pixel_aspect
from latentprep.media.header import Crop, Header
from latentprep.schema.errors import Rejected

MAX_PIXELS = 8192 * 4320

# Containers only. A playlist that poses as a clip would otherwise make FFmpeg open the files that it names.
_FORMATS = "mov,matroska,avi,gif,mpegts,mpeg,flv,ogg,asf,mxf"
_SAME_SHAPE = 0.01  # 854x480 is 16:9 only nearly
# Made for standard definition. Their encoders use BT.601 at any size.
_OLD_CODECS = ("mpeg1video", "mpeg4", "msmpeg4", "mjpeg", "flv", "vp8", "theora")


@contextmanager
def ffmpeg_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if is_the_machines(error):
            raise
        detail = f"FFmpeg cannot read it as video ({error.strerror}). Copy or export it again."
        raise Rejected("unreadable", detail) from error


def no_frames() -> Rejected:
    return Rejected("unreadable", "No frame of it can be decoded. Copy or export it again.")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Opens a file, and gives it with its best video stream."""
    if path.stat().st_size == 0:
        raise Rejected("unreadable", "The file is empty. Copy it again.")
    # A file object, so that no part of the name is taken for a protocol.
    with (
        path.open("rb") as file,
        av.open(file, "r", container_options={"format_whitelist": _FORMATS}, metadata_errors="ignore") as container,
    ):
        if container.metadata.get("major_brand") in ("heic", "heix", "mif1"):  # each stream is one tile of the picture
            raise Rejected("unreadable", "It is a HEIC image. Export it as JPEG.")
        yield container, _best_stream(container)


def _best_stream(container: InputContainer) -> VideoStream:
    """Picks the largest video stream that is more than one picture."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise Rejected("unreadable", "The file has no video stream. Remove it from the source.")
    if not (decodable := [stream for stream in streams if stream.codec_context]):
        raise Rejected("unreadable", "FFmpeg has no decoder for its video. Encode it again as H.264.")
    stream = max(decodable, key=lambda stream: (stream.frames != 1, stream.width * stream.height))
    if stream.width * stream.height > MAX_PIXELS:
        raise Rejected("too_large", f"{stream.width}x{stream.height} is more than 8192x4320. Scale it down.")
    Header.of(stream).require_usual_colours()
    # A later frame may be larger than the header says. The allowance is for the decoder's own padding.
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS * 9 // 8)}
    return stream


def has_only_decoding_times(stream: VideoStream) -> bool:
    """AVI stores no presentation times, and FFmpeg's guesses are out of order where there are B-frames."""
    return stream.container.format.name == "avi"


def seconds(stream: VideoStream, ticks: int) -> float:
    return float(ticks * (stream.time_base or 0))


def time_on_screen(stream: VideoStream, duration: int | None) -> float:
    """How long the last frame is shown, since no successor ends it."""
    return seconds(stream, duration or 0) or float(1 / (stream.guessed_rate or 25))


@dataclass(frozen=True)
class Display:
    """How a stored frame becomes the picture that a player shows: crop first, then transpose, then flip."""

    width: float
    height: float
    transpose: bool
    flip_rows: bool
    flip_columns: bool
    untagged_matrix: Colorspace
    crop: Crop
    stored_size: tuple[int, int]
    # Screen recorders write 32-bit AVI whose fourth byte is always 0. It does not mean that nothing is to be seen.
    may_have_unused_alpha: bool

    @classmethod
    def of(cls, stream: VideoStream, frame: av.VideoFrame) -> Self:
        """Reads it from the header and the first frame. Raises Rejected if their colours cannot be shown."""
        header = Header.of(stream)
        header.require_usual_colours(frame)
        a, b, c, d = 1, 0, 0, 1
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transpose = abs(b) > abs(a)
        width, height = _shown_size(frame, header.crop, float(stream.sample_aspect_ratio or 1), transpose)
        return cls(
            width=width,
            height=height,
            transpose=transpose,
            flip_rows=(b if transpose else d) < 0,
            flip_columns=(c if transpose else a) < 0,
            untagged_matrix=_usual_matrix(stream, frame),
            crop=header.crop,
            stored_size=(frame.width, frame.height),
            may_have_unused_alpha=stream.container.format.name == "avi",
        )

    def size_of(self, frame: av.VideoFrame) -> tuple[float, float]:
        """Gives the shape in which a later frame is shown. Another resolution of the same shape is no change."""
        if (frame.width, frame.height) != self.stored_size:
            width, height = _shown_size(frame, self.crop, pixel_aspect(frame), self.transpose)
            if not math.isclose(width / height, self.width / self.height, rel_tol=_SAME_SHAPE):
                return width, height
        return self.width, self.height


def _shown_size(frame: av.VideoFrame, crop: Crop, aspect: float, transpose: bool) -> tuple[float, float]:
    kept = cropped(frame, crop)
    return (kept.height, kept.width * aspect) if transpose else (kept.width * aspect, kept.height)


def _usual_matrix(stream: VideoStream, frame: av.VideoFrame) -> Colorspace:
    """Chooses the colour matrix of an untagged video as players do. FFmpeg alone would always take BT.601."""
    is_hd = frame.width >= 1280 or frame.height > 576
    return Colorspace.ITU709 if is_hd and not stream.codec_context.name.startswith(_OLD_CODECS) else Colorspace.ITU601
