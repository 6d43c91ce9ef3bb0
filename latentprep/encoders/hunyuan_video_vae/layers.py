"""The layers that only HunyuanVideo's VAE has, for a clip that arrives in chunks of [T, H, W, C]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.causal.convolution import CausalConv, Network, Past, normalize
from latentprep.encoders.causal.layers import Pointwise


class Downsample:
    """Folds 2x2 pixels, and perhaps two frames, into channels."""

    def __init__(self, network: Network, name: str, halves_time: bool) -> None:
        self.conv, self.halves_time = CausalConv(network, f"{name}.conv"), halves_time

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        channels = len(self.conv.bias)
        # The shortcut is averaged before it is folded, which gives the same groups and moves fewer values.
        if self.halves_time and self.conv not in past:  # the first frame has no partner, so it fills both halves
            return _fold(self.conv(x, past), 1).repeat(1, 1, 1, 2) + _fold(_average_groups(x, 2 * channels), 1)
        return _fold(self.conv(x, past, residual=_average_groups(x, channels)), 2 if self.halves_time else 1)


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

    def __init__(self, network: Network, name: str) -> None:
        self.query, self.key, self.value, self.out = (
            Pointwise(network.weights, f"{name}.{part}") for part in ("to_q", "to_k", "to_v", "proj_out")
        )
        self.norm = network.norm(f"{name}.norm", self.query.channels_in)

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        tokens = normalize(x, self.norm).to(x.dtype).flatten(1, 2)  # [T, H * W, C]
        queries, keys, values = self.query(tokens), self.key(tokens), self.value(tokens)
        if (earlier := past.get(self)) is None:  # each is a first frame
            past[self] = keys, values
            alone = F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None])
            return x + self.out(alone.reshape(x.shape))
        past[self] = keys, values = torch.cat([earlier[0], keys]), torch.cat([earlier[1], values])
        attended = [
            F.scaled_dot_product_attention(_one_head(query), _one_head(keys[:seen]), _one_head(values[:seen]))
            for seen, query in enumerate(queries, start=len(keys) - len(queries) + 1)
        ]
        return x + self.out(torch.cat(attended).reshape(x.shape))


def _one_head(tokens: Tensor) -> Tensor:
    return tokens.reshape(1, 1, -1, tokens.shape[-1])


class Head:
    """The posterior's mean, which is the first half of the output channels."""

    def __init__(self, network: Network) -> None:
        self.conv = CausalConv(network, "conv_out", norm="norm_out")

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        moments = self.conv(x, past, residual=_average_groups(x, len(self.conv.bias)))
        return moments.chunk(2, dim=-1)[0]
