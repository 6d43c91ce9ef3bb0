"""Wan's VAE encoder: diffusers' own layers, channels-last, with the clip sent to the device a chunk at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from numpy.typing import NDArray

from latentprep.errors import SettingsError
from latentprep.recipes.diffusers_vae import load_vae, to_pixels


class WanVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._model = load_vae(AutoencoderKLWan, checkpoint, dtype, device, without="decoder")
        if self._model.config.patch_size:
            raise SettingsError(f"{checkpoint / 'vae'} is Wan 2.2's VAE, and this recipe is for Wan 2.1's.")
        for weight in self._model.parameters():
            if weight.ndim == 5:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last_3d)

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self._encode, clips))

    @torch.inference_mode()
    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, [C, (T - 1) / 4 + 1, H / 8, W / 8]."""
        model, past = self._model, defaultdict[int, torch.Tensor | None](lambda: None)
        chunks = (to_pixels(chunk, model) for chunk in np.split(frames, range(1, len(frames), 4)))
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            moments = [model.quant_conv(model.encoder(chunk, feat_cache=past, feat_idx=[0])) for chunk in chunks]
        return torch.cat(moments, dim=2)[0].chunk(2)[0].contiguous().cpu()
