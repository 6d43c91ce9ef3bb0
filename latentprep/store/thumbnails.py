"""Small pictures of what the VAE was given, so that a page never has to open a video."""

from io import BytesIO
from typing import TYPE_CHECKING

from latentprep.schema.errors import Missing
from latentprep.store.backend import Backend
from latentprep.store.records import FORMAT

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FOLDER = "thumbnails/"
_FRAME = (192, 160)  # the most pixels that one frame takes
_GAP = 3


def key_of(feature: str) -> str:
    """Names a thumbnail by the feature's input alone, since other weights are given the same pixels."""
    return f"{FOLDER}{feature.partition('/')[2]}.jpg"


def write(store: Backend, feature: str, frames: "NDArray[np.uint8]") -> None:
    """Stores the first, middle and last of [T, H, W, 3], side by side."""
    from PIL import Image

    shown = sorted({0, len(frames) // 2, len(frames) - 1})
    pictures = [Image.fromarray(frames[index]) for index in shown]
    for picture in pictures:
        picture.thumbnail(_FRAME)
    width, height = pictures[0].size
    strip, jpeg = Image.new("RGB", (len(pictures) * (width + _GAP) - _GAP, height), "gray"), BytesIO()
    for index, picture in enumerate(pictures):
        strip.paste(picture, (index * (width + _GAP), 0))
    strip.save(jpeg, "JPEG", quality=80, comment=f"latentprep.format {FORMAT}")
    store.write(key_of(feature), jpeg.getvalue())


def read(store: Backend, feature: str) -> bytes | None:
    try:
        return store.read(key_of(feature))
    except Missing:
        return None
