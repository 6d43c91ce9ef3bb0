"""The VAE encoder's layers, for a clip that arrives in chunks.

Activations are [T, H, W, C], so channels are last in memory. The first chunk is the first frame alone. Whatever a
layer needs from earlier chunks it keeps in `past`, which belongs to one clip: the layers themselves hold only weights.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.errors import SettingsError

Past = dict[object, Any]
Layer = Callable[[Tensor, Past], Tensor]


class Weights:
    """Hands out each of the encoder's weights once, by diffusers' name for it."""

    def __init__(self, tensors: dict[str, Tensor], dtype: torch.dtype, device: torch.device) -> None:
        self.unused = tensors
        self.dtype, self.device = dtype, device

    def has(self, layer: str) -> bool:
        return any(name.startswith(f"{layer}.") for name in self.unused)

    def take(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        if name not in self.unused:
            raise SettingsError(f"The checkpoint's vae has no weight encoder.{name}. Is it HunyuanVideo 1.5's?")
        return self.unused.pop(name).to(self.device, dtype or self.dtype, copy=True)


class CausalConv:
    """3x3x3, padded by replication: one pixel at each side, two frames in front."""

    def __init__(self, weights: Weights, name: str) -> None:
        kernel = weights.take(f"{name}.conv.weight", torch.float32)
        self.kernel = kernel.to(weights.dtype, memory_format=torch.channels_last_3d)
        # The first frame sees three copies of itself, which is a 2D convolution with the kernel summed over time.
        self.first_kernel = kernel.sum(dim=2).to(weights.dtype, memory_format=torch.channels_last)
        self.bias = weights.take(f"{name}.conv.bias")

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        if self not in past:
            padded = _pad(x, front=0)
            past[self] = padded.expand(2, -1, -1, -1)
            return F.conv2d(padded.permute(0, 3, 1, 2), self.first_kernel, self.bias).permute(0, 2, 3, 1)
        padded = _pad(x, front=2)
        padded[:2] = past[self]
        past[self] = padded[-2:].clone()
        return _conv3d(padded[None].permute(0, 4, 1, 2, 3), self.kernel, self.bias)[0].permute(1, 2, 3, 0)


def _conv3d(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # Given one small chunk, PyTorch would pass over oneDNN for a far slower kernel.
        return torch.mkldnn_convolution(x, kernel, bias, padding=[0] * 3, stride=[1] * 3, dilation=[1] * 3, groups=1)
    return F.conv3d(x, kernel, bias)


def _pad(x: Tensor, front: int) -> Tensor:
    """Repeat the border pixels, and leave room for `front` frames, in one copy."""
    frames, height, width, channels = x.shape
    padded = x.new_empty(front + frames, height + 2, width + 2, channels)
    new = padded[front:]
    new[:, 1:-1, 1:-1] = x
    new[:, 1:-1, 0], new[:, 1:-1, -1] = x[:, :, 0], x[:, :, -1]
    new[:, 0], new[:, -1] = new[:, 1], new[:, -2]
    return padded


class Pointwise:
    """A 1x1x1 convolution."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.weight = weights.take(f"{name}.weight").flatten(1)
        self.bias = weights.take(f"{name}.bias")

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Norm:
    """Scales each position's channels to unit RMS. In float32, since squares overflow float16."""

    def __init__(self, weights: Weights, name: str) -> None:
        gamma = weights.take(f"{name}.gamma", torch.float32).flatten()
        self.gain = gamma * len(gamma) ** 0.5

    def __call__(self, x: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32).clamp_min(1e-12)
        return torch.div(x, length).mul_(self.gain).to(x.dtype)


class Resnet:
    def __init__(self, weights: Weights, name: str) -> None:
        self.norm1, self.conv1 = Norm(weights, f"{name}.norm1"), CausalConv(weights, f"{name}.conv1")
        self.norm2, self.conv2 = Norm(weights, f"{name}.norm2"), CausalConv(weights, f"{name}.conv2")
        shortcut = f"{name}.conv_shortcut"
        self.shortcut = Pointwise(weights, shortcut) if weights.has(shortcut) else None

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x), inplace=True), past)
        h = self.conv2(F.silu(self.norm2(h), inplace=True), past)
        return h.add_(self.shortcut(x) if self.shortcut else x)


class Downsample:
    """Folds 2x2 pixels, and if `temporal` two frames, into channels."""

    def __init__(self, weights: Weights, name: str, temporal: bool) -> None:
        self.conv = CausalConv(weights, f"{name}.conv")
        self.temporal = temporal

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        first = self.conv not in past
        frames = 2 if self.temporal and not first else 1
        h = _fold(self.conv(x, past), frames)
        if self.temporal and first:  # it has no partner, so it fills both halves of the channels
            h = h.repeat(1, 1, 1, 2)
        return h + _average_groups(_fold(x, frames), h.shape[-1])


def _fold(x: Tensor, frames: int) -> Tensor:
    """[T, H, W, C] -> [T / frames, H / 2, W / 2, frames * 4 * C], with C varying fastest."""
    t, h, w, c = x.shape
    cells = x.reshape(t // frames, frames, h // 2, 2, w // 2, 2, c)
    return cells.permute(0, 2, 4, 1, 3, 5, 6).flatten(3)


def _average_groups(x: Tensor, channels: int) -> Tensor:
    return x.reshape(*x.shape[:-1], channels, -1).mean(dim=-1)


class Attention:
    """A frame attends to itself and to earlier frames. Only their keys exist yet, so no mask is needed."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.norm = Norm(weights, f"{name}.norm")
        self.query, self.key, self.value, self.out = (
            Pointwise(weights, f"{name}.{part}") for part in ("to_q", "to_k", "to_v", "proj_out")
        )

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        tokens = self.norm(x).flatten(1, 2)  # [T, H * W, C]
        queries, keys, values = self.query(tokens), self.key(tokens), self.value(tokens)
        if self in past:
            keys, values = torch.cat([past[self][0], keys]), torch.cat([past[self][1], values])
        past[self] = keys, values
        attended = [
            F.scaled_dot_product_attention(_one_head(query), _one_head(keys[:seen]), _one_head(values[:seen]))
            for seen, query in enumerate(queries, start=len(keys) - len(queries) + 1)
        ]
        return x + self.out(torch.cat(attended).reshape(x.shape))


def _one_head(tokens: Tensor) -> Tensor:
    return tokens.reshape(1, 1, -1, tokens.shape[-1])


class Head:
    """The posterior's mean, which is the first half of the output channels."""

    def __init__(self, weights: Weights) -> None:
        self.norm, self.conv = Norm(weights, "norm_out"), CausalConv(weights, "conv_out")

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        moments = self.conv(F.silu(self.norm(x), inplace=True), past)
        moments += _average_groups(x, moments.shape[-1])
        return moments.chunk(2, dim=-1)[0]
