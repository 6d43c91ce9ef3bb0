"""A clip's frames, exactly as the VAE is given them."""

import os
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from latentprep.errors import Rejected, SettingsError
from latentprep.media.container import Display, open_video
from latentprep.media.geometry import cover
from latentprep.media.measure import seconds, time_on_screen
from latentprep.media.timing import sample_time, too_short

# FFmpeg's bicubic filter widens as it shrinks, so it does not alias. The flags give the same bytes on every processor.
_SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.BITEXACT
_UNTAGGED = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED


def read_clip(
    path: str | os.PathLike[str], *, width: int, height: int, num_frames: int, fps: float
) -> NDArray[np.uint8]:
    """The first `num_frames` at `fps`, upright, scaled to cover and centre-cropped: RGB [T, H, W, 3].

    Raises a LatentprepError if the file is unreadable or too short. No frame is ever repeated to make up the length.
    """
    if min(width, height, num_frames, fps) <= 0:
        raise SettingsError("width, height, num_frames and fps must be positive.")
    clip = np.empty((num_frames, height, width, 3), np.uint8)
    scaler, filled = VideoReformatter(), 0
    with open_video(Path(path)) as (container, stream):
        display, end, seen = None, 0.0, 0
        for frame, end in _frames_until(container, stream):
            display, seen, start = display or Display.of(stream, frame), seen + 1, filled
            while filled < num_frames and sample_time(filled, fps) < end:
                filled += 1
            if filled > start:  # frames that are skipped are never converted
                clip[start:filled] = _fit(scaler, frame, display, width, height)
            if filled == num_frames:
                return clip
    raise too_short(num_frames, fps, end, seen / end if end else 0)


def _frames_until(container: InputContainer, stream: VideoStream) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame, with the time at which it leaves the screen, in seconds after the first appears."""
    stream.thread_type = "AUTO"
    shown, shown_at, origin = None, 0, None
    for frame in container.decode(stream):
        time = frame.best_effort_timestamp
        if time is None:
            time = shown_at + (shown.duration if shown else 0)
        if origin is None:
            origin = time
        if shown is not None:
            yield shown, seconds(stream, time - origin)
        if frame.is_corrupt:
            raise Rejected(
                "unreadable", f"Its video is damaged at {seconds(stream, time - origin):.2f} s. Copy it again."
            )
        shown, shown_at = frame, time
    if shown is not None and origin is not None:
        yield shown, seconds(stream, shown_at - origin) + time_on_screen(stream, shown.duration)


def _fit(
    scaler: VideoReformatter, frame: av.VideoFrame, display: Display, width: int, height: int
) -> NDArray[np.generic]:
    across, down = cover(display.width, display.height, width, height)
    matrix = None
    if frame.colorspace == _UNTAGGED:  # players take untagged HD for BT.709, where FFmpeg alone would use BT.601
        matrix = Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601
    picture = scaler.reformat(
        frame,
        *((down, across) if display.transpose else (across, down)),
        format="rgb24",
        src_colorspace=matrix,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        interpolation=_SCALING,
    ).to_ndarray()
    if display.transpose:
        picture = picture.swapaxes(0, 1)
    picture = picture[:: -1 if display.flip_rows else 1, :: -1 if display.flip_columns else 1]
    top, left = (down - height) // 2, (across - width) // 2
    return picture[top : top + height, left : left + width]
