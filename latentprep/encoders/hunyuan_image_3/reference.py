"""The VAE encoder in its plain form, with 3D convolutions over four copies of the image.

No library has this model, and the checkpoint's own code is never run. Tests hold this one to that code's outputs.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.hunyuan_image_3.vae import GROUPS, LEVELS, TIME_FACTORS, read_weights


class PlainVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device = dtype, device
        self._weights = {name: weight.to(device, dtype) for name, weight in read_weights(checkpoint).items()}

    def __call__(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        return enumerate(self.encode(torch.from_numpy(frames[0]).permute(2, 0, 1) / 127.5 - 1) for frames in images)

    @torch.inference_mode()
    def encode(self, image: Tensor) -> Tensor:
        """[3, H, W] in [-1, 1] -> mean and log-variance, [2, C, H / 16, W / 16]."""
        x = self._conv("conv_in", image.to(self._device, self._dtype)[None, :, None].repeat(1, 1, 4, 1, 1))
        for level in range(LEVELS):
            blocks = {name.split(".")[3] for name in self._weights if name.startswith(f"down.{level}.block.")}
            for block in range(len(blocks)):
                x = self._block(f"down.{level}.block.{block}", x)
            if level < len(TIME_FACTORS):
                y = _fold(self._conv(f"down.{level}.downsample.conv", x), TIME_FACTORS[level])
                x = y + _average(_fold(x, TIME_FACTORS[level]), y)
        x = self._block("mid.block_2", self._attention("mid.attn_1", self._block("mid.block_1", x)))
        y = self._conv("conv_out", F.silu(self._norm("norm_out", x)))
        mean, logvar = (y + _average(x, y))[0, :, 0].chunk(2)
        return torch.stack([mean, logvar.clamp(-30, 20)]).cpu()

    def _conv(self, name: str, x: Tensor) -> Tensor:
        return F.conv3d(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], padding="same")

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.group_norm(x, GROUPS, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], 1e-6)

    def _block(self, name: str, x: Tensor) -> Tensor:
        y = self._conv(f"{name}.conv1", F.silu(self._norm(f"{name}.norm1", x)))
        return x + self._conv(f"{name}.conv2", F.silu(self._norm(f"{name}.norm2", y)))

    def _attention(self, name: str, x: Tensor) -> Tensor:
        normed = self._norm(f"{name}.norm", x)
        q, k, v = (self._conv(f"{name}.{part}", normed).flatten(2).mT[None].contiguous() for part in "qkv")
        return x + self._conv(f"{name}.proj_out", F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape))


def _fold(x: Tensor, frames: int) -> Tensor:
    _, channels, time, height, width = x.shape
    cells = x.reshape(channels, time // frames, frames, height // 2, 2, width // 2, 2)
    return cells.permute(2, 4, 6, 0, 1, 3, 5).flatten(0, 3)[None]


def _average(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(1, like.shape[1], -1, *x.shape[2:]).mean(2)
