"""LTX-2's audio latent: stereo sound at 16 kHz, as a log-mel spectrogram, through the audio VAE.

diffusers has the VAE but nothing that makes its input, so the spectrogram follows Lightricks' trainer.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLLTX2Audio
from numpy.typing import NDArray
from transformers import audio_utils

from latentprep.encoders.parts.diffusers_vae import load_vae
from latentprep.encoders.parts.transformers_models import OneByOne
from latentprep.encoders.running import Encoder
from latentprep.encoders.shapes import LTX_SOUND

Sound = NDArray[np.float32]

_RATE, _HOP, _BINS = LTX_SOUND["sample_rate"], LTX_SOUND["mel_hop_length"], LTX_SOUND["mel_bins"]
_WINDOW, _FLOOR = 1024, 1e-5


def log_mel(sound: Sound) -> torch.Tensor:
    """[channels, samples] -> [channels, samples // 160 + 1, 64], of magnitudes, in windows centred on every hop.

    It is in float64, since the logarithm magnifies float32's rounding in the bins beside a loud tone.
    """
    # numpy reflects as often as it takes, where torch refuses a sound that is shorter than half a window.
    padded = torch.from_numpy(np.pad(sound, [(0, 0), (_WINDOW // 2,) * 2], mode="reflect")).double()
    windows = padded.unfold(1, _WINDOW, _HOP) * torch.hann_window(_WINDOW, dtype=torch.float64)
    mel: torch.Tensor = torch.fft.rfft(windows).abs() @ torch.from_numpy(_mel_filters())
    return mel.clamp(min=_FLOOR).log().float()


@cache
def _mel_filters() -> NDArray[np.float64]:
    """[frequencies, bins]: triangles of equal area, evenly spaced on Slaney's scale.

    That scale has 15 steps up to 1 kHz, and from there 27 for each factor of 6.4.
    """
    mels = np.linspace(0, 15 + 27 * np.log(_RATE / 2 / 1000) / np.log(6.4), _BINS + 2)
    hertz = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / _RATE)
    corners = zip(hertz, hertz[1:], hertz[2:], strict=False)
    return np.stack([np.interp(frequencies, [a, b, c], [0, 2 / (c - a), 0]) for a, b, c in corners], axis=1)


def _log_mel_by_transformers(sound: Sound) -> torch.Tensor:
    filters = audio_utils.mel_filter_bank(_WINDOW // 2 + 1, _BINS, 0, _RATE / 2, _RATE, "slaney", "slaney")
    window = audio_utils.window_function(_WINDOW, "hann")
    options = {"power": 1.0, "mel_filters": filters, "mel_floor": _FLOOR, "log_mel": "log"}
    channels = [audio_utils.spectrogram(channel, window, _WINDOW, _HOP, **options).T for channel in sound]
    return torch.from_numpy(np.stack(channels))


def _encoder(
    mel: Callable[[Sound], torch.Tensor], checkpoint: Path, dtype: torch.dtype, device: torch.device
) -> Encoder:
    """float32 [2, samples] -> the posterior's mean, unscaled, [8, samples // 640 + 1, 16]."""
    model = load_vae(AutoencoderKLLTX2Audio, checkpoint, dtype, device, without="decoder", subfolder="audio_vae")
    return OneByOne(model, lambda sound: model.encode(mel(sound)[None].to(device, dtype)).latent_dist.mode()[0])


audio_vae = partial(_encoder, log_mel)
reference = partial(_encoder, _log_mel_by_transformers)


def trial_sounds(long: bool, device: torch.device) -> list[Sound]:
    """A rising tone on the left, and on the right noise that stops halfway."""
    time = np.arange(_RATE * 5 if long else _RATE // 2) / _RATE
    noise = np.random.default_rng(0).uniform(-1, 1, len(time)) * (time < time[-1] / 2)
    return [np.stack([np.sin(2 * np.pi * (200 + 700 * time) * time) / 2, noise]).astype(np.float32)]
