"""A decoded frame -> the upright RGB picture of a bucket's size."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from latentprep.media.colour import UNTAGGED, Colours
from latentprep.media.container import Display
from latentprep.media.filters import cropped
from latentprep.media.windows import cover, inside_bars, margin

# FFmpeg's bicubic filter widens as it shrinks, so it does not alias. The flags give the same bytes on every processor.
_SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.BITEXACT


class Fitter:
    """Scales each frame, by its own shape, to cover width x height, and crops the centre. Bars are left out first."""

    def __init__(self, display: Display, width: int, height: int, crop: str = "") -> None:
        self._display, self._width, self._height, self._crop = display, width, height, crop
        self._scaler, self._packer = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        display, colours = self._display, Colours.of(frame)
        across, down, left, top = self._placed(*display.size_of(frame))
        frame = cropped(frame, display.crop)
        frame = over_white(frame, display) or frame
        deep = colours.need_converting
        # Scaling to planes and then packing them is twice as fast as one step. The decoder has the other threads.
        size = (down, across) if display.transpose else (across, down)
        planes = to_rgb(frame, "gbrp16le" if deep else "gbrp", display.untagged_matrix, self._scaler, size)
        packed = self._packer.reformat(planes, format="rgb48le" if deep else "rgb24", threads=1)
        picture: NDArray[Any] = packed.to_ndarray()
        if display.transpose:
            picture = picture.swapaxes(0, 1)
        picture = picture[:: -1 if display.flip_rows else 1, :: -1 if display.flip_columns else 1]
        picture = picture[top : top + self._height, left : left + self._width]
        return colours.to_bt709(picture) if deep else picture

    def _placed(self, shown_width: float, shown_height: float) -> tuple[int, int, int, int]:
        """Gives the size that the whole frame is scaled to, and where in that the bucket's picture begins."""
        is_first_shape = (shown_width, shown_height) == (self._display.width, self._display.height)
        left, top, width, height = inside_bars(self._crop if is_first_shape else "", shown_width, shown_height)
        inner_across, inner_down = cover(width, height, self._width, self._height)
        across, down = round(inner_across * shown_width / width), round(inner_down * shown_height / height)
        left = min(round(left * across / shown_width) + margin(inner_across, self._width), across - self._width)
        top = min(round(top * down / shown_height) + margin(inner_down, self._height), down - self._height)
        return across, down, left, top


def to_rgb(
    frame: av.VideoFrame,
    pixel_format: str,
    untagged_matrix: Colorspace,
    scaler: VideoReformatter | None = None,
    size: tuple[int, int] | tuple[None, None] = (None, None),
) -> av.VideoFrame:
    """Converts a frame to a full-range RGB format, by its own matrix and range."""
    assumed = Colorspace.BT2020 if Colours.of(frame).hdr else untagged_matrix
    return (scaler or VideoReformatter()).reformat(
        frame,
        width=size[0],
        height=size[1],
        format=pixel_format,
        src_colorspace=assumed if frame.colorspace == UNTAGGED else None,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        interpolation=_SCALING,
        threads=1,
    )


def has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def over_white(frame: av.VideoFrame, display: Display) -> av.VideoFrame | None:
    """Lays a frame over white, before any scaling can blend hidden colours in. Gives None if that changes nothing."""
    if not has_alpha(frame):
        return None
    deep = frame.format.components[0].bits > 8
    pixels: NDArray[Any] = to_rgb(frame, "rgba64le" if deep else "rgba", display.untagged_matrix).to_ndarray()
    white, colour, alpha = np.iinfo(pixels.dtype).max, pixels[..., :3], pixels[..., 3]
    # Widening 10 or 12 bits to 16 leaves opaque a little short of the top.
    see_through = alpha < white - (white >> 9)
    if not (colour[see_through] != white).any() or (display.may_have_unused_alpha and not alpha.any()):
        return None
    shown = white - (white - colour) * (alpha[..., None] / np.float32(white))
    return av.VideoFrame.from_ndarray((shown + 0.5).astype(pixels.dtype), "rgb48le" if deep else "rgb24")
