"""The causal 3x3x3 convolution, with the norm and SiLU before it and the residual after it, on [T, H, W, C]."""

from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.parts.fusing import Fuser
from latentprep.encoders.parts.weights import Weights
from latentprep.encoders.parts.winograd import conv2d, conv3d, from_kernels, from_tiles, to_kernels, to_tiles

# What each layer needs from earlier chunks. It belongs to one clip: the layers themselves hold only weights.
Past = MutableMapping[object, Any]


def gain_of(weights: Weights, norm: str) -> Tensor:
    """What a norm multiplies by, after scaling each position's channels to length 1."""
    gamma = weights.take(f"{norm}.gamma").flatten()
    gain: Tensor = gamma * len(gamma) ** 0.5
    return gain


class CausalConv:
    """Padded by replication: one pixel at each side, two frames in front.

    The first chunk is the first frame alone. Every other has an even length, but for the clip's last.
    """

    def __init__(self, weights: Weights, fuse: Fuser, name: str, norm: str | None = None) -> None:
        self.kernels = to_kernels(weights.take(f"{name}.conv.weight"), weights.dtype)
        self.bias = weights.take(f"{name}.conv.bias")
        self.gain = gain_of(weights, norm) if norm else None
        self.fuse = fuse

    def __call__(self, x: Tensor, past: Past, residual: Tensor | None = None) -> Tensor:
        frames, earlier = len(x), past.get(self)
        x = self.fuse(activate_and_pad, _even(x), self.gain)
        past[self] = x if len(x) == 2 else x[-2:].clone()  # a view would keep the whole chunk alive
        if earlier is None:  # the first frame follows copies of itself, so every term but m1 is zero
            first: Tensor = self.fuse(add_bias, conv2d(x[:1], self.kernels[1]), self.bias, residual)
            return first
        if self.fuse.plain_convolution:
            x = torch.cat([earlier, x[:frames]])
            plain: Tensor = self.fuse(add_bias, conv3d(x, from_kernels(self.kernels)), self.bias, residual)
            return plain
        tiles = self.fuse(to_tiles, earlier, x)
        products = [conv2d(tiles.pop(0), kernel) for kernel in self.kernels]
        result: Tensor = self.fuse(from_tiles, products, self.bias, None if residual is None else _even(residual))
        return result[:frames]


def normalize(x: Tensor, gain: Tensor) -> Tensor:
    """Scales each position's channels to length 1, times `gain`. It uses float32, since squares overflow float16."""
    x = x.float()
    return x * x.square().sum(dim=-1, keepdim=True).clamp_min(1e-24).rsqrt() * gain


def activate_and_pad(x: Tensor, gain: Tensor | None) -> Tensor:
    padded = F.pad(x, (0, 0, 1, 1, 1, 1), "replicate")
    return padded if gain is None else F.silu(normalize(padded, gain)).to(x.dtype)


def add_bias(x: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    return (x + bias if residual is None else x + bias + residual).to(x.dtype)


def _even(x: Tensor) -> Tensor:
    """Pads to an even number of frames. No output depends on a later frame, so any will do."""
    return torch.cat([x, x[-1:]]) if len(x) % 2 else x
