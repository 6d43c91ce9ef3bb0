"""HDR (PQ or HLG, in BT.2020) to SDR, one pixel at a time, so that a clip cannot flicker."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Transfer = Literal["pq", "hlg"]

# ITU-R BT.2408's reference white, and the display that HLG is rendered for, in cd/m².
_WHITE, _HLG_PEAK = 203, 1000
# Light up to this share of white is kept as it is. All above it is squeezed into the rest.
_KNEE = 0.5
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
# ITU-R BT.2407, for linear light.
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)


def to_sdr(
    signal: NDArray[np.uint16], transfer: Transfer, to_bt709: NDArray[np.float32] = _TO_BT709
) -> NDArray[np.uint8]:
    """Full-range 16-bit RGB -> BT.709, for a display of gamma 2.4. `to_bt709` converts linear light."""
    light = _to_light(transfer)[signal]
    if transfer == "hlg":  # from the scene's light to the display's
        light *= (light @ _LUMINANCE)[..., None] ** 0.2
    light = np.maximum(light @ to_bt709.T, 0)
    # All three channels follow the brightest, which keeps the hue.
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    squeezed = 1 - (1 - _KNEE) ** 2 / (brightest + 1 - 2 * _KNEE)
    light *= (squeezed / brightest)[..., None]
    picture: NDArray[np.uint8] = (255 * light ** (1 / 2.4) + 0.5).astype(np.uint8)
    return picture


@cache
def _to_light(transfer: Transfer) -> NDArray[np.float32]:
    """ITU-R BT.2100's curves for each 16-bit value, scaled so that white will be 1."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == "pq":
        root = signal ** (1 / 78.84375)
        light = 10_000 / _WHITE * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene * (_HLG_PEAK / _WHITE) ** (1 / 1.2)
    table: NDArray[np.float32] = light.astype(np.float32)
    return table
