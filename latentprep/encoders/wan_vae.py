"""Wan's VAE encoder: diffusers' own layers with a faster convolution, and the clip sent to the device in chunks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import patchify
from numpy.typing import NDArray
from PIL import Image

from latentprep.encoders.parts.diffusers_vae import load_vae, to_pixels
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser
from latentprep.encoders.parts.memory import KeptOnCpu
from latentprep.encoders.parts.winograd import conv2d, from_tiles, to_kernels, to_tiles
from latentprep.encoders.running import Encoder


class WanVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._model = load_vae(AutoencoderKLWan, checkpoint, dtype, device, without="decoder")
        widest = self._model.config.base_dim * max(self._model.config.dim_mult)
        self.fuse = Fuser(enabled=device.type == "cuda" and widest >= WORTH_COMPILING, device=device)
        for name, layer in list(self._model.encoder.named_modules()):
            if getattr(layer, "kernel_size", None) == (3, 3, 3):
                self._model.encoder.set_submodule(name, _CausalConv(layer, self.fuse))

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self._encode, clips))

    def back_off(self) -> bool:
        """Turns to the plain convolution, and keeps the layers' past frames in main memory."""
        return self.fuse.save_memory()

    @torch.inference_mode()
    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, [C, (T - 1) / 4 + 1, H / 8, W / 8].

        The 5B model's VAE first folds 2x2 pixels into channels, so its latent's sides are half of those.
        """
        model = self._model
        past = KeptOnCpu(model.device) if self.fuse.saves_memory else defaultdict[int, Any](lambda: None)
        chunks = (patchify(chunk, model.config.patch_size or 1) for chunk in self._chunks(frames))
        moments = [model.quant_conv(model.encoder(chunk, feat_cache=past, feat_idx=[0])) for chunk in chunks]
        return torch.cat(moments, dim=2)[0].chunk(2)[0].contiguous().cpu()

    def _chunks(self, frames: NDArray[np.uint8]) -> Iterator[torch.Tensor]:
        """Gives the first frame, and then four at a time."""
        return (to_pixels(chunk, self._model) for chunk in np.split(frames, range(1, len(frames), 4)))


class WanCondition(WanVae):
    """What image to video is conditioned on: the latent of a clip's first frame followed by grey, normalised.

    The grey frames' latents depend on the picture too, so this cannot be cut from the clip's own latent.
    """

    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        config = self._model.config
        mean, std = (torch.tensor(values).view(-1, 1, 1, 1) for values in (config.latents_mean, config.latents_std))
        return ((super()._encode(frames).float() - mean) / std).to(self._model.dtype)

    def _chunks(self, frames: NDArray[np.uint8]) -> Iterator[torch.Tensor]:
        first = to_pixels(frames[:1], self._model)
        grey = first.new_zeros(1, 3, 4, *first.shape[3:])  # 127.5, which uint8 cannot hold
        return chain([first], repeat(grey, len(frames) // 4))


def condition_reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_vae(AutoencoderKLWan, checkpoint, dtype, device, without="decoder")
    pipeline = diffusers.WanImageToVideoPipeline(None, None, model, None)

    @torch.no_grad()
    def encode(frames: NDArray[np.uint8]) -> torch.Tensor:
        count, height, width, _ = frames.shape
        image = pipeline.video_processor.preprocess(Image.fromarray(frames[0]), height, width).to(device)
        channels = model.config.z_dim
        _, condition = pipeline.prepare_latents(image, 1, channels, height, width, count, torch.float32, device)
        latent: torch.Tensor = condition[0, -channels:].cpu()  # the mask comes first
        return latent

    return lambda inputs: enumerate(map(encode, inputs))


class _CausalConv(torch.nn.Module):
    """In the place of diffusers' own, which pads with zeros."""

    def __init__(self, plain: Any, fuse: Fuser) -> None:
        super().__init__()
        self.plain, self.kernels = plain, to_kernels(plain.weight.data, plain.weight.dtype)
        self.fuse = fuse

    def forward(self, x: torch.Tensor, earlier: torch.Tensor | None = None) -> torch.Tensor:
        """Convolves x, which is [1, C, T, H, W] and follows up to two `earlier` frames."""
        if earlier is None or x.shape[2] % 2 or self.fuse.plain_convolution:
            single: torch.Tensor = self.plain(x, earlier)
            return single
        earlier, x = (frames[0].permute(1, 2, 3, 0).contiguous() for frames in (earlier, x))
        if len(earlier) == 1:
            earlier = torch.cat([torch.zeros_like(earlier), earlier])
        tiles = self.fuse(to_tiles, earlier, x)
        products = [conv2d(tiles.pop(0), kernel, padding=1) for kernel in self.kernels]
        result: torch.Tensor = self.fuse(from_tiles, products, self.plain.bias.data, None)
        return result.permute(3, 0, 1, 2)[None]
