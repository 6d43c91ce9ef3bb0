"""The causal 3x3x3 convolution, with the norm and SiLU before it and the residual after it, on [T, H, W, C]."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.parts import winograd
from latentprep.encoders.parts.fusing import Fuser
from latentprep.encoders.parts.weights import Weights

# What each layer needs from earlier chunks. It belongs to one clip: the layers themselves hold only weights.
# To a layer that has no past, every frame is a clip's first. So the first chunk is one frame, or a batch of stills.
Past = MutableMapping[object, Any]


class Norm(NamedTuple):
    """Divides each position's channels by their length, and multiplies them by `gain`."""

    gain: Tensor
    floor: Tensor  # is added to the length's square


@dataclass(frozen=True)
class Network:
    """What the layers of one VAE are built from."""

    weights: Weights
    fuse: Fuser
    before_the_clip: Literal["zeros", "copies"]  # of the first frame
    sides: str = "zeros"  # how a frame is padded: with zeros, or by a mode of F.pad
    kernel_suffix: str = ""  # what stands between a convolution's name and ".weight"
    # If this is set, the norms have no weights. They divide by the root of the mean square plus this.
    mean_square_floor: float | None = None

    def norm(self, name: str, channels: int) -> Norm:
        if self.mean_square_floor is None:
            gamma, floor = self.weights.take(f"{name}.gamma").flatten(), 1e-24
        else:
            gamma, floor = torch.ones(channels, device=self.weights.device), self.mean_square_floor * channels
        return Norm(gamma * channels**0.5, gamma.new_full((1,), floor))


class CausalConv:
    reach = 2  # how many frames back an output looks

    def __init__(self, network: Network, name: str, norm: str | None = None) -> None:
        weights, self._network, self._fuse = network.weights, network, network.fuse
        kernel = weights.take(f"{name}{network.kernel_suffix}.weight")
        self.bias = weights.take(f"{name}{network.kernel_suffix}.bias")
        self._norm = network.norm(norm, kernel.shape[1]) if norm else None
        self._tile = winograd.tile_for(weights.dtype, weights.device)
        self._kernels = winograd.to_kernels(kernel, self._tile, weights.dtype)
        self._padding = 1 if network.sides == "zeros" else 0  # what is left for the convolution to pad

    def __call__(self, x: Tensor, past: Past, residual: Tensor | None = None) -> Tensor:
        x, earlier = self._fuse(activate_and_pad, x, self._norm, self._network.sides), past.get(self)
        if earlier is None:
            past[self] = x
            return self._first(x, residual)
        if len(earlier) == 1:
            follows_zeros = self._network.before_the_clip == "zeros"
            earlier = torch.cat([torch.zeros_like(earlier) if follows_zeros else earlier, earlier])
        # It is a copy, since a view would keep the whole chunk alive.
        past[self] = torch.cat([earlier[len(x) :], x[-2:]])
        tiled, plain = (partial(way, earlier, x, residual) for way in (self._tiled, self._plain))
        # Half a tile saves nothing, and with three channels the mixing would cost more than the convolution.
        if len(x) <= self._tile // 2 or x.shape[-1] <= 3:
            return plain()
        return self._fuse.convolve(x, len(self.bias), tiled, plain)

    def _first(self, x: Tensor, residual: Tensor | None) -> Tensor:
        """After zeros, a frame meets only the kernel's last slice. After copies of itself, it meets the slices' sum."""
        kernel = self._kernels[-1 if self._network.before_the_clip == "zeros" else 1]
        result: Tensor = self._fuse(add_bias, winograd.conv2d(x, kernel, self._padding), self.bias, residual)
        return result

    def _plain(self, earlier: Tensor, x: Tensor, residual: Tensor | None) -> Tensor:
        kernel, padding = winograd.from_kernels(self._kernels), (0, self._padding, self._padding)
        x = winograd.conv3d(torch.cat([earlier, x]), kernel, None, padding)
        result: Tensor = self._fuse(add_bias, x, self.bias, residual)
        return result

    def _tiled(self, earlier: Tensor, x: Tensor, residual: Tensor | None) -> Tensor:
        to_tiles = winograd.to_tiles_of_2 if self._tile == 2 else winograd.to_tiles_of_4
        mixes = self._fuse(to_tiles, earlier, self._whole_tiles(x))
        products = [winograd.conv2d(mixes.pop(0), kernel, self._padding) for kernel in self._kernels]
        residual = None if residual is None else self._whole_tiles(residual)
        result: Tensor = self._fuse(winograd.from_tiles, products, self.bias, residual)
        return result[: len(x)]

    def _whole_tiles(self, x: Tensor) -> Tensor:
        """Pads a clip's last chunk. No output depends on a later frame, so any will do."""
        missing = -len(x) % self._tile
        return torch.cat([x, *[x[-1:]] * missing]) if missing else x


def normalize(x: Tensor, norm: Norm) -> Tensor:
    """It computes in float32, since squares overflow float16."""
    x = x.float()
    return x * (x.square().sum(dim=-1, keepdim=True) + norm.floor).rsqrt() * norm.gain


def activate_and_pad(x: Tensor, norm: Norm | None, sides: str) -> Tensor:
    padded = x if sides == "zeros" else F.pad(x, (0, 0, 1, 1, 1, 1), sides)
    return padded if norm is None else F.silu(normalize(padded, norm)).to(x.dtype)


def add_bias(x: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    return (x + bias if residual is None else x + bias + residual).to(x.dtype)
