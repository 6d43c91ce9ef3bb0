"""Changes a sound's rate with the filter that audio models' training data went through: torchaudio's default.

That is a sinc under a Hann window, with six zero crossings on each side, cut off at 0.99 of the lower Nyquist rate.
FFmpeg's filter is sharper, and would give a model other values in its highest bins than it was trained on.
"""

import math

import numpy as np
from numpy.typing import NDArray

_CROSSINGS, _ROLL_OFF = 6, 0.99
_SAMPLES_AT_ONCE = 8192


def resampled(sound: NDArray[np.float32], rate: int, new_rate: int, length: int) -> NDArray[np.float32]:
    """[channels, samples] -> [channels, length], with no delay. Beyond both ends of the sound is silence."""
    if rate == new_rate:
        return sound[:, :length]
    gain = _ROLL_OFF * min(rate, new_rate) / rate  # zero crossings for each sample of the input
    reach = math.ceil(_CROSSINGS / gain)
    taps, padded = np.arange(-reach, reach + 1), np.pad(sound, [(0, 0), (reach, reach + 1)])
    result = np.empty((len(sound), length), np.float32)
    for first in range(0, length, _SAMPLES_AT_ONCE):
        whole, part = np.divmod(np.arange(first, min(first + _SAMPLES_AT_ONCE, length)) * rate, new_rate)
        parts, which = np.unique(part, return_inverse=True)  # few, for the usual rates
        distance = np.clip((taps - parts[:, None] / new_rate) * gain, -_CROSSINGS, _CROSSINGS)
        kernels = gain * np.sinc(distance) * np.cos(distance * np.pi / (2 * _CROSSINGS)) ** 2
        result[:, first : first + len(whole)] = (padded[:, whole[:, None] + taps + reach] * kernels[which]).sum(axis=2)
    return result
