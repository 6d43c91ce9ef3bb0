"""Inputs to compare encoders with their references on."""

import numpy as np
import torch
from numpy.typing import NDArray

from latentprep.recipes.memory import free_memory

_LARGE_GPU = 22e9  # free bytes
_CAPTIONS = [
    'A neon sign reads "OPEN" above a wet street at night, and a tram passes from left to right.',
    "\n一只兔子在草地上伸懒腰, 字幕写着“早上好”。",
    "",
    "The camera follows a cyclist through a market, past stalls of fruit and cloth. " * 12,
]


def trial_captions(long: bool, device: torch.device) -> list[str]:
    return _CAPTIONS if long else _CAPTIONS[:2]


def trial_clips(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    """The long one is as large as diffusers' float32 can take in the GPU's memory, or in a minute on a CPU."""
    on_gpu = (640, 352) if free_memory(device) >= _LARGE_GPU else (256, 144)
    width, height = (64, 48) if not long else on_gpu if device.type == "cuda" else (128, 96)
    return [trial_clip(width, height, 21)]


def trial_clip(width: int, height: int, num_frames: int) -> NDArray[np.uint8]:
    """Moving colour with grain, beside full-contrast noise, and cuts to white and black: what overflows float16."""
    draw = np.random.default_rng(0)
    time, row, column = (axis[..., None].astype(np.float32) for axis in np.ogrid[:num_frames, :height, :width])
    waves = np.sin((column + 3 * time) / np.array([11, 23, 47], np.float32)) * np.cos(
        (row - time) / np.array([31, 13, 7], np.float32)
    )
    clip: NDArray[np.uint8] = (120 + 120 * waves).astype(np.uint8) + draw.integers(0, 16, waves.shape, np.uint8)
    clip[:, :, : width // 4] = 255 * draw.integers(0, 2, (num_frames, height, width // 4, 3), np.uint8)
    clip[6::16], clip[7::16] = 255, 0
    return clip


def trial_images(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    on_gpu = (1024, 1024) if free_memory(device) >= _LARGE_GPU else (512, 512)
    width, height = (64, 48) if not long else on_gpu if device.type == "cuda" else (256, 192)
    return [trial_clip(width, height, 1)]
