"""The VAE encoder's layers, for a clip that arrives in chunks of [T, H, W, C]. None changes its input."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.hunyuan_video_vae.convolution import CausalConv, Past, gain_of, normalize
from latentprep.encoders.parts.fusing import Fuser
from latentprep.encoders.parts.weights import Weights

Layer = Callable[[Tensor, Past], Tensor]


class Pointwise:
    """A 1x1x1 convolution."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.weight = weights.take(f"{name}.weight").flatten(1).to(weights.dtype)
        self.bias = weights.take(f"{name}.bias").to(weights.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Resnet:
    def __init__(self, weights: Weights, fuse: Fuser, name: str) -> None:
        self.conv1 = CausalConv(weights, fuse, f"{name}.conv1", norm=f"{name}.norm1")
        self.conv2 = CausalConv(weights, fuse, f"{name}.conv2", norm=f"{name}.norm2")
        shortcut = f"{name}.conv_shortcut"
        self.shortcut = Pointwise(weights, shortcut) if weights.has(shortcut) else None

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        return self.conv2(self.conv1(x, past), past, residual=self.shortcut(x) if self.shortcut else x)


class Downsample:
    """Folds 2x2 pixels, and if `temporal` two frames, into channels."""

    def __init__(self, weights: Weights, fuse: Fuser, name: str, temporal: bool) -> None:
        self.conv = CausalConv(weights, fuse, f"{name}.conv")
        self.temporal = temporal

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        channels = len(self.conv.bias)
        # The shortcut is averaged before it is folded, which gives the same groups and moves fewer values.
        if self.temporal and self.conv not in past:  # the first frame has no partner, so it fills both halves
            return _fold(self.conv(x, past), 1).repeat(1, 1, 1, 2) + _fold(_average_groups(x, 2 * channels), 1)
        return _fold(self.conv(x, past, residual=_average_groups(x, channels)), 2 if self.temporal else 1)


def _fold(x: Tensor, frames: int) -> Tensor:
    """[T, H, W, C] -> [T / frames, H / 2, W / 2, frames * 4 * C], with C varying fastest."""
    t, h, w, c = x.shape
    cells = x.reshape(t // frames, frames, h // 2, 2, w // 2, 2, c)
    return cells.permute(0, 2, 4, 1, 3, 5, 6).flatten(3)


def _average_groups(x: Tensor, channels: int) -> Tensor:
    """Averages groups of channels by a matrix product, which is ten times as fast as a mean over so short an axis."""
    group = x.shape[-1] // channels
    return F.linear(x, torch.eye(channels, dtype=x.dtype, device=x.device).repeat_interleave(group, dim=1) / group)


class Attention:
    """A frame attends to itself and to earlier frames. Only their keys exist yet, so no mask is needed."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.gain = gain_of(weights, f"{name}.norm")
        self.query, self.key, self.value, self.out = (
            Pointwise(weights, f"{name}.{part}") for part in ("to_q", "to_k", "to_v", "proj_out")
        )

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        tokens = normalize(x, self.gain).to(x.dtype).flatten(1, 2)  # [T, H * W, C]
        queries, keys, values = self.query(tokens), self.key(tokens), self.value(tokens)
        if earlier := past.get(self):
            keys, values = torch.cat([earlier[0], keys]), torch.cat([earlier[1], values])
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

    def __init__(self, weights: Weights, fuse: Fuser) -> None:
        self.conv = CausalConv(weights, fuse, "conv_out", norm="norm_out")

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        moments = self.conv(x, past, residual=_average_groups(x, len(self.conv.bias)))
        return moments.chunk(2, dim=-1)[0]
