"""LTX-2's video VAE: diffusers' own layers, given a few frames at a time.

Only its convolutions look along time, and only back. So each remembers the last frames that it was given, and the
result is that of the whole clip, with activations that do not grow with the clip's length.
"""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLLTX2Video
from diffusers.models.autoencoders.autoencoder_kl_ltx2 import LTX2VideoCausalConv3d, LTX2VideoDownsampler3d
from numpy.typing import NDArray
from torch import Tensor

from latentprep.encoders.parts import diffusers_vae
from latentprep.encoders.parts.memory import KeptOnCpu
from latentprep.encoders.shapes import ltx_shape
from latentprep.encoders.trial import trial_clip
from latentprep.schema.errors import SettingsError

_STEPS_PER_CHUNK = 4  # of the latent
_TILE_STRIDE = 14  # of the latent: diffusers' own, for tiles of 16

reference = partial(diffusers_vae.Vae, AutoencoderKLLTX2Video)


class LtxVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._model = diffusers_vae.load_vae(AutoencoderKLLTX2Video, checkpoint, dtype, device, without="decoder")
        if not self._model.config.encoder_causal:
            raise SettingsError(f"{checkpoint / 'vae'} looks ahead in time, which no released LTX-2 does.")
        self._steps, self._saves_memory = _STEPS_PER_CHUNK, False
        self._past: MutableMapping[Any, Any] = {}  # by layer
        for layer in self._model.encoder.modules():
            if isinstance(layer, LTX2VideoCausalConv3d):
                layer.forward = partial(self._convolve, layer)
            elif isinstance(layer, LTX2VideoDownsampler3d):
                layer.forward = partial(self._downsample, layer)

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        return enumerate(map(self._encode, clips))

    def back_off(self) -> bool:
        """Halves the chunk. The last step keeps the layers' past frames in main memory."""
        if self._steps > 1:
            self._steps //= 2
            return True
        was_saving, self._saves_memory = self._saves_memory, True
        return not was_saving

    @torch.inference_mode()
    def _encode(self, frames: NDArray[np.uint8]) -> Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, [C, (T - 1) / 8 + 1, H / 32, W / 32]."""
        model, length = self._model, self._steps * ltx_shape(self._model.config).time
        self._past = KeptOnCpu(model.device) if self._saves_memory else {}
        try:
            chunks = np.split(frames, range(1 + length, len(frames), length))
            moments = [model.encoder(diffusers_vae.to_pixels(chunk, model)) for chunk in chunks]
        finally:
            self._past = {}
        return torch.cat(moments, dim=2)[0, : model.config.latent_channels].contiguous().cpu()

    def _convolve(self, layer: Any, x: Tensor, causal: bool = True) -> Tensor:
        """x is [1, C, T, H, W]. Before a clip's first frame stand copies of it."""
        earlier = self._past[layer] if layer in self._past else x[:, :, :1].repeat(1, 1, layer.kernel_size[0] - 1, 1, 1)
        x = torch.cat([earlier, x], dim=2)
        result: Tensor = layer.conv(x)
        self._past[layer] = x[:, :, result.shape[2] * layer.conv.stride[0] :].clone()
        return result

    def _downsample(self, layer: Any, x: Tensor, causal: bool = True) -> Tensor:
        """Folds blocks of pixels into channels. A clip's first frame is doubled to fill its block."""
        if layer.conv not in self._past:
            x = torch.cat([x[:, :, : layer.stride[0] - 1], x], dim=2)
        shortcut: Tensor = _folded(x, layer.stride).unflatten(1, (-1, layer.group_size)).mean(dim=2)
        return _folded(layer.conv(x), layer.stride) + shortcut


def _folded(x: Tensor, block: Sequence[int]) -> Tensor:
    """[1, C, T, H, W] -> [1, C t h w, T / t, H / h, W / w], for a block of (t, h, w)."""
    t, h, w = block
    split = x.unflatten(4, (-1, w)).unflatten(3, (-1, h)).unflatten(2, (-1, t))
    folded: Tensor = split.permute(0, 1, 3, 5, 7, 2, 4, 6).flatten(1, 4)
    return folded


def decoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], NDArray[np.uint8]]:
    """Gives a function from a latent to its frames. It decodes in tiles, since a whole clip may not fit in memory."""
    model = diffusers_vae.load_vae(AutoencoderKLLTX2Video, checkpoint, dtype, device, without="encoder")
    model.spatial_compression_ratio = space = ltx_shape(model.config).space
    # A decoder that is told how much noise its latent has is told of none.
    timestep = torch.zeros(1, dtype=dtype, device=device) if model.config.timestep_conditioning else None

    @torch.no_grad()
    def decode(latent: Tensor) -> NDArray[np.uint8]:
        down, across = (space * _tile_stride(side) for side in latent.shape[2:])
        model.enable_tiling(tile_sample_stride_height=down, tile_sample_stride_width=across)
        return diffusers_vae.to_frames(model.decode(latent[None].to(device, dtype), timestep).sample[0])

    return decode


def _tile_stride(side: int) -> int:
    """The decoder pads by reflection, so the last tile must have two rows or more. 480 pixels would leave it one."""
    return next((stride for stride in range(_TILE_STRIDE, 1, -1) if side % stride != 1), _TILE_STRIDE)


def trial_clips(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    """It is longer than a chunk, so that what the layers remember counts."""
    width, height = (64, 32) if not long else (384, 256) if device.type == "cuda" else (128, 96)
    return [trial_clip(width, height, 41)]
