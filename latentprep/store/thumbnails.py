"""Small pictures of what the VAE was given, so that a page never has to open a video.

A thumbnail is a JPEG of up to three frames side by side. A second JPEG with more frames, the film, may follow it in the
same file. Any other reader of JPEG stops at the end of the first.
"""

import re
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from latentprep.schema.errors import Missing
from latentprep.store.backend import Backend
from latentprep.store.records import FORMAT

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FOLDER = "thumbnails/"
_FRAME = (192, 160)  # the most pixels that one frame takes
_GAP = 3
_FILM_STEP, _FILM_FRAMES = 4, 24  # a film has every fourth frame, or this many of a longer clip
_SMALLEST_FILM = 104  # pixels on a frame's longer side
_START, _END = b"\xff\xd8", b"\xff\xd9"  # the markers round a JPEG


class Thumbnail(NamedTuple):
    strip: bytes
    film: bytes  # the strip again, if there is no other
    film_frames: int | None  # None if the file is from a release that did not say. It then has up to three


def key_of(feature: str) -> str:
    """Names a thumbnail by the feature's input alone, since other weights are given the same pixels."""
    return f"{FOLDER}{feature.partition('/')[2]}.jpg"


def write(store: Backend, feature: str, frames: "NDArray[np.uint8]") -> None:
    """Stores the first, middle and last of [T, H, W, 3], and after them a film if the clip is long enough for one."""
    strip = _side_by_side(frames, sorted({0, len(frames) // 2, len(frames) - 1}), _FRAME, quality=80)
    count = min(len(frames) // _FILM_STEP + 1, _FILM_FRAMES)
    evenly = [round(number * (len(frames) - 1) / (count - 1)) for number in range(count)] if count > 3 else []
    side = min(max(max(frames.shape[1:3]) // 4, _SMALLEST_FILM), max(_FRAME))  # so it stays a small share of a row
    film = _side_by_side(frames, evenly, (side, side), quality=60) if evenly else b""
    store.write(key_of(feature), strip + film)


def _side_by_side(frames: "NDArray[np.uint8]", shown: list[int], most: tuple[int, int], quality: int) -> bytes:
    from PIL import Image

    pictures = [Image.fromarray(frames[index]) for index in shown]
    for picture in pictures:
        picture.thumbnail(most)
    width, height = pictures[0].size
    strip, jpeg = Image.new("RGB", (len(pictures) * (width + _GAP) - _GAP, height), "gray"), BytesIO()
    for index, picture in enumerate(pictures):
        strip.paste(picture, (index * (width + _GAP), 0))
    strip.save(
        jpeg, "JPEG", quality=quality, optimize=True, comment=f"latentprep.format {FORMAT} frames {len(pictures)}"
    )
    return jpeg.getvalue()


def read(store: Backend, feature: str) -> Thumbnail | None:
    try:
        data = store.read(key_of(feature))
    except Missing:
        return None
    strip, end, rest = data.partition(_END + _START)
    film = _START + rest if end else data
    frames = re.search(rb"latentprep\.format \d+ frames (\d+)", film)
    return Thumbnail(strip + _END if end else data, film, int(frames[1]) if frames else None)
