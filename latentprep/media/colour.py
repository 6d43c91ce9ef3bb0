"""What a picture's colour tags mean, and the conversion of wide primaries to BT.709's.

The numbers are the code points of ITU-T H.273, which video, AVIF and PNG's cICP chunk all use.
"""

from functools import cache
from typing import NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

from latentprep.media.tone_mapping import Transfer, to_sdr

UNTAGGED = 2

_HDR: dict[int, Transfer] = {ColorTrc.SMPTE2084: "pq", ColorTrc.ARIB_STD_B67: "hlg"}
_GAMMAS: dict[int, float] = {ColorTrc.GAMMA22: 2.2, ColorTrc.GAMMA28: 2.8, ColorTrc.LINEAR: 1, ColorTrc.SMPTE428: 2.6}
_VIDEO_GAMMA = 2.4  # of ITU-R BT.1886's display

# The chromaticities (x, y) of red, green, blue and white.
_D65, _P3 = (0.3127, 0.3290), ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_BT709 = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65)
_WIDE: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    ColorPrimaries.SMPTE431: (*_P3, (0.314, 0.351)),
    ColorPrimaries.SMPTE432: (*_P3, _D65),
}
# From XYZ to the responses in which one white is scaled to another.
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])

# The matrices that FFmpeg's scaler has, and those of Dolby's that no other matrix comes near.
_KNOWN_MATRICES = (0, 1, UNTAGGED, 4, 5, 6, 7, 9, 14, 15)
_YCGCO, _BT2020, _BT2020_CONSTANT = 8, 9, 10


class Colours(NamedTuple):
    primaries: int = UNTAGGED
    transfer: int = UNTAGGED

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        return cls(frame.color_primaries, frame.color_trc)

    @property
    def hdr(self) -> Transfer | None:
        return _HDR.get(self.transfer)

    @property
    def has_own_primaries(self) -> bool:
        """Whether they are wider than BT.709's. For HDR, BT.2020's are taken for granted."""
        return self.primaries in _WIDE and not (self.hdr and self.primaries == ColorPrimaries.BT2020)

    @property
    def need_converting(self) -> bool:
        return bool(self.hdr) or self.has_own_primaries

    def to_bt709(self, signal: NDArray[np.uint16], srgb: bool = False) -> NDArray[np.uint8]:
        """Converts full-range 16-bit RGB. SDR comes out with video's gamma, or with sRGB's curve if that is asked."""
        if self.hdr:
            return to_sdr(signal, self.hdr, *([_matrix(self.primaries)] if self.has_own_primaries else []))
        light = np.clip(_to_light(self.transfer)[signal] @ _matrix(self.primaries).T, 0, 1)
        shown = light ** (1 / _VIDEO_GAMMA)
        if srgb and self.transfer == ColorTrc.IEC61966_2_1:
            shown = np.where(light < 0.0031308, 12.92 * light, 1.055 * shown - 0.055)
        picture: NDArray[np.uint8] = (255 * shown + 0.5).astype(np.uint8)
        return picture


def mend_matrix(frame: av.VideoFrame) -> None:
    """Replaces a matrix tag that is reserved or implausible, since the scaler would refuse the whole frame."""
    if frame.colorspace in _KNOWN_MATRICES:
        return
    is_subsampled = frame.format.chroma_width(2) == 1
    if frame.colorspace != _YCGCO or is_subsampled:  # true YCgCo is lossless RGB, and stays refused
        frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT else UNTAGGED


@cache
def _to_light(transfer: int) -> NDArray[np.float32]:
    """Gives the light that a display emits for each 16-bit value."""
    signal = np.linspace(0, 1, 2**16, dtype=np.float32)
    if transfer == ColorTrc.IEC61966_2_1:
        return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return signal ** _GAMMAS.get(transfer, _VIDEO_GAMMA)


@cache
def _matrix(primaries: int) -> NDArray[np.float32]:
    """Gives the matrix from linear light in these primaries to BT.709's, which takes white to white."""
    source, target = _BRADFORD @ _to_xyz(_WIDE[primaries]), _BRADFORD @ _to_xyz(_BT709)
    adapted = source * (target.sum(axis=1) / source.sum(axis=1))[:, None]
    return np.linalg.solve(target, adapted).astype(np.float32)


def _to_xyz(chromaticities: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in chromaticities]).T
    matrix: NDArray[np.float64] = xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
    return matrix
