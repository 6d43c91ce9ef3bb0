"""Layers that several causal VAEs have, for a clip that arrives in chunks of [T, H, W, C]. None changes its input."""

from collections.abc import Callable, Iterator
from itertools import count, takewhile

from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.causal.convolution import CausalConv, Network, Past
from latentprep.encoders.parts.weights import Weights

# One that gives a frame for every two, after the first, says so with the attribute `halves_time`.
Layer = Callable[[Tensor, Past], Tensor]


def halves_time(layer: Layer) -> bool:
    return bool(getattr(layer, "halves_time", False))


def numbered(weights: Weights, name: str) -> Iterator[str]:
    """Yields the names of the layers in a list, for as far as the checkpoint has them."""
    return takewhile(weights.has, (f"{name}.{number}" for number in count()))


class Pointwise:
    """A 1x1x1 convolution."""

    def __init__(self, weights: Weights, name: str) -> None:
        self._weight = weights.take(f"{name}.weight").flatten(1).to(weights.dtype)
        self._bias = weights.take(f"{name}.bias").to(weights.dtype)
        self.channels_in = self._weight.shape[1]

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self._weight, self._bias)


class Resnet:
    reach = 2 * CausalConv.reach

    def __init__(self, network: Network, name: str) -> None:
        self._first = CausalConv(network, f"{name}.conv1", norm=f"{name}.norm1")
        self._second = CausalConv(network, f"{name}.conv2", norm=f"{name}.norm2")
        shortcut = f"{name}.conv_shortcut"
        self._shortcut = Pointwise(network.weights, shortcut) if network.weights.has(shortcut) else None

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        return self._second(self._first(x, past), past, residual=self._shortcut(x) if self._shortcut else x)


class Stem:
    """The first convolution, before which each square patch of pixels is folded into channels."""

    reach = CausalConv.reach

    def __init__(self, network: Network, patch: int) -> None:
        self._conv, self._patch = CausalConv(network, "conv_in"), patch

    def __call__(self, pixels: Tensor, past: Past) -> Tensor:
        return self._conv(_patches(pixels, self._patch), past)


def _patches(pixels: Tensor, side: int) -> Tensor:
    """[T, H, W, 3] -> [T, H / side, W / side, 3 * side * side], by colour, then column, then row."""
    count, height, width, colours = pixels.shape
    cells = pixels.reshape(count, height // side, side, width // side, side, colours)
    return cells.permute(0, 1, 3, 5, 4, 2).flatten(3)


def folded(x: Tensor, frames: int, side: int) -> Tensor:
    """Makes channels of each cell of `frames` x `side` x `side`, with the old channel varying slowest."""
    count, height, width, channels = x.shape
    cells = x.reshape(count // frames, frames, height // side, side, width // side, side, channels)
    return cells.permute(0, 2, 4, 6, 1, 3, 5).flatten(3)


def group_means(x: Tensor, channels: int) -> Tensor:
    """Averages neighbouring channels, so that this many are left."""
    return x.reshape(*x.shape[:-1], channels, -1).mean(dim=-1)
