"""HunyuanImage-3's VAE encoder, on one image.

The model is a video VAE. It is given four copies of the image, which become two frames and then one. Its zero padding
in time makes the frames differ, so none can be left out. But no product with that padding need be computed, and two
neighbouring frames can share one. So a 3D convolution takes 8, 3 or 1 2D ones, in place of 12, 6 or 3.

Activations are [frames, height, width, channels].
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.hunyuan_image_3.files import INDEX, VAE_PREFIX, vae_shards
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser
from latentprep.encoders.parts.weights import Weights, read_prefixed
from latentprep.encoders.parts.winograd import conv3d

GROUPS = 32
LEVELS = 5
TIME_FACTORS = (1, 1, 2, 2)  # of each level's downsampler
Layer = Callable[[Tensor], Tensor]


def read_weights(checkpoint: Path) -> dict[str, Tensor]:
    return read_prefixed([checkpoint / shard for shard in vae_shards(checkpoint / INDEX)], VAE_PREFIX)


class ImageVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device = dtype, device
        tensors = read_weights(checkpoint)
        self.fuse = Fuser(enabled=len(tensors.get("conv_in.bias", ())) >= WORTH_COMPILING, device=device)
        weights = Weights(tensors, VAE_PREFIX, dtype, device)
        self._layers, frames = [_first(weights)], 4
        for level in range(LEVELS):
            block = 0
            while weights.has(name := f"down.{level}.block.{block}"):
                self._layers.append(_block(weights, self.fuse, name, frames))
                block += 1
            if level < len(TIME_FACTORS):
                conv = Conv(weights, self.fuse, f"down.{level}.downsample.conv", frames)
                self._layers.append(_downsample(conv, TIME_FACTORS[level]))
                frames //= TIME_FACTORS[level]
        self._layers += [
            _block(weights, self.fuse, "mid.block_1", 1),
            _attention(weights, "mid.attn_1"),
            _block(weights, self.fuse, "mid.block_2", 1),
            _head(weights, self.fuse),
        ]
        weights.require_all_taken()

    def __call__(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        for position, frames in enumerate(images):
            yield position, self.encode(torch.from_numpy(frames[0]).to(self._device).permute(2, 0, 1) / 127.5 - 1)

    def back_off(self) -> bool:
        """Turns to the plain convolution, and to norms that work in parts. Tiles would change the norms."""
        return self.fuse.save_memory()

    @torch.inference_mode()
    def encode(self, image: Tensor) -> Tensor:
        """[3, H, W] in [-1, 1] -> mean and log-variance, unscaled, [2, C, H / 16, W / 16]."""
        x = image.to(self._device, self._dtype).permute(1, 2, 0)[None].contiguous()
        for layer in self._layers:
            x = layer(x)
        mean, logvar = x[0].permute(2, 0, 1).chunk(2)
        return torch.stack([mean, logvar.clamp(-30, 20)]).contiguous().cpu()


class Conv:
    """3x3x3 with zero padding, over 4, 2 or 1 frames.

    With the kernel's slices (p, q, r), the frames a and b give qa + rb and pa + qb. That is m + (r - q)b and
    m + (p - q)a, where m = q(a + b). Four frames are two such pairs, and what the middle two give each other.
    """

    def __init__(self, weights: Weights, fuse: Fuser, name: str, frames: int) -> None:
        p, q, r = weights.take(f"{name}.weight").unbind(2)
        kernels = {1: [q], 2: [q, r - q, p - q], 4: [q, r - q, p - q, r, p]}[frames]
        self._kernels = [_kernel(kernel, weights.dtype) for kernel in kernels]
        self._bias, self._fuse = weights.take(f"{name}.bias").to(weights.dtype), fuse

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:
            return _conv2d(x, self._kernels[0], self._bias)
        return self._fuse.convolve(x, len(self._bias), partial(self._in_parts, x), partial(self._plain, x))

    def _plain(self, x: Tensor) -> Tensor:
        q, r_less_q, p_less_q = self._kernels[:3]
        return conv3d(x, torch.stack([p_less_q + q, q, r_less_q + q], dim=2), self._bias, padding=(1, 1, 1))

    def _in_parts(self, x: Tensor) -> Tensor:
        a, b = x[0::2], x[1::2]
        shared = _conv2d(a + b, self._kernels[0], self._bias)
        y: Tensor = self._fuse(_interleave, shared, _conv2d(b, self._kernels[1]), _conv2d(a, self._kernels[2]))
        if len(x) == 4:
            y[1:2] += _conv2d(x[2:3], self._kernels[3])
            y[2:3] += _conv2d(x[1:2], self._kernels[4])
        return y


def _interleave(shared: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([shared + first, shared + second], dim=1).flatten(0, 1)


def _kernel(kernel: Tensor, dtype: torch.dtype) -> Tensor:
    return kernel.to(dtype).contiguous(memory_format=torch.channels_last)


def _conv2d(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.conv2d(x.contiguous().permute(0, 3, 1, 2), kernel, bias, padding=1).permute(0, 2, 3, 1)


def _first(weights: Weights) -> Layer:
    """On equal frames, a kernel's slices can be summed, and the middle two outputs are the same."""
    p, q, r = weights.take("conv_in.weight").unbind(2)
    kernels = [_kernel(kernel, weights.dtype) for kernel in (q + r, p + q + r, p + q)]
    bias = weights.take("conv_in.bias").to(weights.dtype)

    def layer(image: Tensor) -> Tensor:
        first, middle, last = (_conv2d(image, kernel, bias) for kernel in kernels)
        return torch.cat([first, middle, middle, last])

    return layer


def _norm(x: Tensor, gain: Tensor, bias: Tensor, groups: int = GROUPS) -> Tensor:
    """Group norm over all frames, in float32. PyTorch's own would copy x to channels-first, or lose precision."""

    def by_group(values: Tensor) -> Tensor:
        means = values.flatten(0, 1).mean(1).mean(0).view(groups, -1)
        return means.mean(1, keepdim=True).expand_as(means).flatten()

    centred = x.float() - by_group(x.float())
    return centred * (gain * (by_group(centred.square()) + 1e-6).rsqrt()) + bias


def _norm_silu(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.silu(_norm(x, gain, bias)).to(x.dtype)


def _norm_silu_in_parts(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """Takes an eighth of the groups at a time. Uncompiled, each step of the norm makes a float32 copy of its input."""
    result, parts = torch.empty_like(x), 8
    chunks = (tensor.chunk(parts, dim=-1) for tensor in (result, x, gain, bias))
    for target, part, its_gain, its_bias in zip(*chunks, strict=True):
        target.copy_(F.silu(_norm(part, its_gain, its_bias, GROUPS // parts)))
    return result


def _activated(weights: Weights, fuse: Fuser, norm: str, conv: str, frames: int) -> Layer:
    gain, bias, convolve = (
        weights.take(f"{norm}.weight"),
        weights.take(f"{norm}.bias"),
        Conv(weights, fuse, conv, frames),
    )

    def activate(x: Tensor) -> Tensor:
        return _norm_silu_in_parts(x, gain, bias) if fuse.saves_memory else fuse(_norm_silu, x, gain, bias)

    return lambda x: convolve(activate(x))


def _block(weights: Weights, fuse: Fuser, name: str, frames: int) -> Layer:
    first, second = (_activated(weights, fuse, f"{name}.norm{n}", f"{name}.conv{n}", frames) for n in (1, 2))
    return lambda x: second(first(x)).add_(x)


def _downsample(conv: Conv, frames: int) -> Layer:
    def fold(x: Tensor) -> Tensor:
        """Each cell of `frames` x 2 x 2 becomes channels."""
        time, height, width, channels = x.shape
        cells = x.reshape(time // frames, frames, height // 2, 2, width // 2, 2, channels)
        return cells.permute(0, 2, 4, 1, 3, 5, 6).flatten(3)

    return lambda x: _with_shortcut(fold(conv(x)), fold(x))


def _with_shortcut(y: Tensor, x: Tensor) -> Tensor:
    return y + x.reshape(*y.shape, -1).mean(4)


def _attention(weights: Weights, name: str) -> Layer:
    def linear(part: str) -> Layer:
        weight, bias = (weights.take(f"{name}.{part}.{kind}").to(weights.dtype) for kind in ("weight", "bias"))
        return lambda x: F.linear(x, weight.flatten(1), bias)

    gain, bias = weights.take(f"{name}.norm.weight"), weights.take(f"{name}.norm.bias")
    query, key, value, project = map(linear, ("q", "k", "v", "proj_out"))

    def layer(x: Tensor) -> Tensor:
        normed = _norm(x, gain, bias).to(x.dtype).flatten(1, 2)[None]
        return x + project(F.scaled_dot_product_attention(query(normed), key(normed), value(normed))).view_as(x)

    return layer


def _head(weights: Weights, fuse: Fuser) -> Layer:
    last = _activated(weights, fuse, "norm_out", "conv_out", 1)
    return lambda x: _with_shortcut(last(x), x)
