"""A decoded frame -> the upright RGB picture of a bucket's size."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray

from latentprep.media.container import Display
from latentprep.media.tone_mapping import Transfer, to_sdr
from latentprep.media.windows import cover, margin

# FFmpeg's bicubic filter widens as it shrinks, so it does not alias. The flags give the same bytes on every processor.
_SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.BITEXACT
_UNTAGGED = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
_HDR: dict[int, Transfer] = {ColorTrc.SMPTE2084: "pq", ColorTrc.ARIB_STD_B67: "hlg"}


class Fitter:
    """Scales to cover width x height, and crops the centre."""

    def __init__(self, display: Display, width: int, height: int) -> None:
        self._display, self._scaler, self._packer = display, VideoReformatter(), VideoReformatter()
        across, down = cover(display.width, display.height, width, height)
        self._stored_size = (down, across) if display.transpose else (across, down)
        top, left = margin(down, height), margin(across, width)
        self._crop = np.s_[top : top + height, left : left + width]

    def __call__(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        display, transfer = self._display, _HDR.get(frame.color_trc)
        assumed = Colorspace.BT2020 if transfer else display.untagged_matrix
        # Scaling to planes and then packing them is twice as fast as one step. The decoder has the other threads.
        planes = self._scaler.reformat(
            frame,
            *self._stored_size,
            format="gbrp16le" if transfer else "gbrp",
            src_colorspace=assumed if frame.colorspace == _UNTAGGED else None,
            src_color_range=frame.color_range,
            dst_color_range=ColorRange.JPEG,
            interpolation=_SCALING,
            threads=1,
        )
        packed = self._packer.reformat(planes, format="rgb48le" if transfer else "rgb24", threads=1)
        picture: NDArray[Any] = packed.to_ndarray()
        if display.transpose:
            picture = picture.swapaxes(0, 1)
        picture = picture[:: -1 if display.flip_rows else 1, :: -1 if display.flip_columns else 1][self._crop]
        return to_sdr(picture, transfer) if transfer else picture
