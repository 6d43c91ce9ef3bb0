"""The causal 3x3x3 convolution, with the norm and SiLU before it and the residual after it.

Activations are [T, H, W, C]. Along time it is Winograd's F(2, 3): two frames out of four 2D convolutions, in place of
six. With frames a, b, c, d and the kernel's slices g0, g1, g2:

    m0 = (a - c) * g0    m1 = (b + c) / 2 * (g0 + g1 + g2)    the output at c = m0 + m1 + m2
    m3 = (b - d) * g2    m2 = (c - b) / 2 * (g0 - g1 + g2)    the output at d = m1 - m2 - m3

Each pointwise step between the convolutions computes in float32, and compiles to one kernel.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.recipes.fusing import Fuser
from latentprep.recipes.weights import Weights

# What each layer needs from earlier chunks. It belongs to one clip: the layers themselves hold only weights.
Past = dict[object, Any]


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
        g0, g1, g2 = weights.take(f"{name}.conv.weight").unbind(dim=2)
        kernels = (g0, g0 + g1 + g2, g0 - g1 + g2, g2)
        self.kernels = [kernel.to(weights.dtype).contiguous(memory_format=torch.channels_last) for kernel in kernels]
        self.bias = weights.take(f"{name}.conv.bias")
        self.gain = gain_of(weights, norm) if norm else None
        self.fuse = fuse

    def __call__(self, x: Tensor, past: Past, residual: Tensor | None = None) -> Tensor:
        frames, earlier = len(x), past.get(self)
        x = self.fuse(activate_and_pad, _even(x), self.gain)
        past[self] = x if len(x) == 2 else x[-2:].clone()  # a view would keep the whole chunk alive
        if earlier is None:  # the first frame follows copies of itself, so every term but m1 is zero
            first: Tensor = self.fuse(add_bias, _conv2d(x[:1], self.kernels[1]), self.bias, residual)
            return first
        tiles = self.fuse(to_tiles, earlier, x)
        products = [_conv2d(tiles.pop(0), kernel) for kernel in self.kernels]
        result: Tensor = self.fuse(from_tiles, products, self.bias, None if residual is None else _even(residual))
        return result[:frames]


def normalize(x: Tensor, gain: Tensor) -> Tensor:
    """Each position's channels to length 1, times `gain`. In float32, since squares overflow float16."""
    x = x.float()
    return x * x.square().sum(dim=-1, keepdim=True).clamp_min(1e-24).rsqrt() * gain


def activate_and_pad(x: Tensor, gain: Tensor | None) -> Tensor:
    padded = F.pad(x, (0, 0, 1, 1, 1, 1), "replicate")
    return padded if gain is None else F.silu(normalize(padded, gain)).to(x.dtype)


def to_tiles(earlier: Tensor, x: Tensor) -> list[Tensor]:
    """The inputs of m0 to m3, for each pair of frames in `x`. `earlier` is the two frames before."""
    before = earlier if len(x) == 2 else torch.cat([earlier, x[:-2]])
    a, b, c, d = (frames.float() for frames in (before[0::2], before[1::2], x[0::2], x[1::2]))
    return [tile.to(x.dtype) for tile in (a - c, (b + c) / 2, (c - b) / 2, b - d)]


def add_bias(x: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    return (x + bias if residual is None else x + bias + residual).to(x.dtype)


def from_tiles(products: list[Tensor], bias: Tensor, residual: Tensor | None) -> Tensor:
    m0, m1, m2, m3 = (product.float() for product in products)
    outputs = [m0 + m1 + m2 + bias, m1 - m2 - m3 + bias]
    if residual is not None:
        outputs = [output + residual[position::2] for position, output in enumerate(outputs)]
    return torch.stack([output.to(products[0].dtype) for output in outputs], dim=1).flatten(0, 1)


def _conv2d(x: Tensor, kernel: Tensor) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), kernel).permute(0, 2, 3, 1)


def _even(x: Tensor) -> Tensor:
    """No output depends on a later frame, so any will do to fill a pair."""
    return torch.cat([x, x[-1:]]) if len(x) % 2 else x
