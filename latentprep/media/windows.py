"""Which frames of a file a sample takes, and which size they get.

Output frame k is the frame on screen k / fps seconds after the window's start.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from latentprep.schema.errors import Rejected

# Matroska and WebM round timestamps to milliseconds, so a frame may be stamped this much after it is due.
_ROUNDING = 0.001

# At this rate no time passes between frames, so each is the window's first.
FROZEN = math.inf

# How a still image gets its size: as a video's frame does, by Lanczos and then a centre crop, or stretched bilinearly.
Fit = Literal["", "lanczos", "stretch"]
Size = tuple[int, int]  # width, height


class Window(NamedTuple):
    start: float  # seconds after the file's first frame
    num_frames: int
    fps: float
    width: int
    height: int
    fit: Fit = ""
    crop: str = ""  # the pixels that bars take of the picture as it is shown: "left,top,right,bottom"


class SoundWindow(NamedTuple):
    start: float
    length: int  # samples
    rate: int
    channels: int


class Excerpt(NamedTuple):
    """The part of a source file that an encoder is given."""

    file_name: str
    file_sha256: str
    window: Window | SoundWindow
    treatments: str = ""  # see treatments.py


def inside_bars(crop: str, width: float, height: float) -> tuple[int, int, float, float]:
    """Gives the left, top, width and height of what a window's crop leaves of a picture."""
    left, top, right, bottom = map(int, crop.split(",")) if crop else (0, 0, 0, 0)
    return left, top, width - left - right, height - top - bottom


def sample_time(index: int, fps: float) -> float:
    return index / fps + _ROUNDING


def consecutive(lengths: Sequence[int], fps: float, duration: float) -> Iterator[tuple[int, int]]:
    """Yields each window's first frame and length: the longest while it fits, and then at most one shorter."""
    first = 0
    while fitting := [count for count in lengths if sample_time(first + count - 1, fps) < duration]:
        yield first, max(fitting)
        if max(fitting) < max(lengths):
            return
        first += max(fitting)


def too_short(num_frames: int, fps: float, duration: float, source_fps: float) -> Rejected:
    return Rejected(
        "too_short",
        f"{max(duration, 0):.2f} s long at {source_fps:.4g} fps, but {num_frames} frames at {fps:g} fps need "
        f"{num_frames / fps:.2f} s. Add a shorter length to video.frames.",
    )


def nearest_size(sizes: Sequence[tuple[int, int]], width: int, height: int) -> tuple[int, int]:
    """Picks the size with the nearest height-to-width ratio, as Tencent's code does. Among equals, the first wins."""
    return min(sizes, key=lambda size: abs(size[1] / size[0] - height / width))


def aspect_buckets(base: int, cell: int = 16, max_aspect: int = 4) -> tuple[Size, ...]:
    """Lists, from wide to tall, the sizes in whole cells that cannot grow on both sides within base squared."""
    cells = (base // cell) ** 2
    return tuple(
        (across * cell, down * cell)
        for across in range(cells, 0, -1)
        for down in range(max(1, cells // (across + 1)), cells // across + 1)
        if max(across, down) <= max_aspect * min(across, down)
    )


def margin(covering: int, side: int) -> int:
    """What a centre crop leaves out in front. Rounded as FFmpeg's crop filter does."""
    return round((covering - side) / 2)


def cover(source_width: float, source_height: float, width: int, height: int) -> tuple[int, int]:
    """The smallest size of the source's shape that covers width x height."""
    scale = max(width / source_width, height / source_height)
    return max(width, round(source_width * scale)), max(height, round(source_height * scale))
