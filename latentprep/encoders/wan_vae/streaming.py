"""Wan's VAE encoder over diffusers' weights: its own layers, and their order. `causal/` runs them.

Activations are [T, H, W, C]. A layer's `reach` is how many of its input's frames back an output looks.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from latentprep.encoders.causal.convolution import CausalConv, Network, Past, normalize
from latentprep.encoders.causal.layers import Layer, Pointwise, Resnet, Stem, folded, group_means, numbered
from latentprep.encoders.causal.streaming import CausalVae, encoder_weights
from latentprep.encoders.files import read_json
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser
from latentprep.encoders.parts.winograd import conv2d


class WanVae(CausalVae):
    remembered = 20

    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        config = read_json(checkpoint / "vae" / "config.json")
        channels, patch = config.get("base_dim", 96), config.get("patch_size") or 1  # diffusers' defaults
        fuse = Fuser(enabled=channels >= WORTH_COMPILING, device=device)
        network = Network(encoder_weights(checkpoint / "vae", dtype, device), fuse, before_the_clip="zeros")
        super().__init__(network, list(_layers(network, patch)), width=channels / patch**2)


def _layers(network: Network, patch: int) -> Iterator[Layer]:
    weights = network.weights
    yield Stem(network, patch)  # only the 5B model has patches of more than one pixel
    for name in numbered(weights, "down_blocks"):
        if weights.has(f"{name}.resnets"):
            yield _LevelWithShortcut(network, name)
        elif weights.has(f"{name}.resample"):
            yield _Downsample(network, name)
        else:
            yield Resnet(network, name)
    yield Resnet(network, "mid_block.resnets.0")
    yield _Attention(network, "mid_block.attentions.0")
    yield Resnet(network, "mid_block.resnets.1")
    yield _Head(network)


class _Downsample:
    """Halves the sides. If it has a convolution along time, every two frames after the first also become one."""

    def __init__(self, network: Network, name: str) -> None:
        weights, dtype = network.weights, network.weights.dtype
        self._kernel = weights.take(f"{name}.resample.1.weight").to(dtype, memory_format=torch.channels_last)
        self._bias = weights.take(f"{name}.resample.1.bias").to(dtype)
        self.halves_time = weights.has(f"{name}.time_conv")
        self._along_time = Pointwise(weights, f"{name}.time_conv") if self.halves_time else None
        self.reach = 2 if self.halves_time else 0

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        x = conv2d(F.pad(x, (0, 0, 0, 1, 0, 1)), self._kernel, stride=2).add_(self._bias)
        if self._along_time is None:
            return x
        earlier, past[self] = past.get(self), x[-1:].clone()
        if earlier is None:
            return x
        threes = torch.cat([earlier, x]).unfold(0, size=3, step=2)  # [T / 2, H, W, C, 3]
        return self._along_time(threes.flatten(3))


class _LevelWithShortcut:
    """In the 5B model's VAE, the input of all that happens at one size is averaged down, and added to its result."""

    def __init__(self, network: Network, name: str) -> None:
        self._layers: list[Resnet | _Downsample] = [
            Resnet(network, each) for each in numbered(network.weights, f"{name}.resnets")
        ]
        self._side, self.halves_time = 1, False
        if network.weights.has(f"{name}.downsampler"):
            self._layers.append(downsample := _Downsample(network, f"{name}.downsampler"))
            self._side, self.halves_time = 2, downsample.halves_time
        self.reach = sum(layer.reach for layer in self._layers)

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        shortcut = x
        if self.halves_time and self._layers[-1] not in past:  # a first frame is paired with zeros
            shortcut = torch.stack([torch.zeros_like(x), x], dim=1).flatten(0, 1)
        for layer in self._layers:
            x = layer(x, past)
        return x + group_means(folded(shortcut, 2 if self.halves_time else 1, self._side), x.shape[-1])


class _Attention:
    """A frame attends only to itself."""

    reach = 0

    def __init__(self, network: Network, name: str) -> None:
        self._inputs, self._out = (Pointwise(network.weights, f"{name}.{part}") for part in ("to_qkv", "proj"))
        self._norm = network.norm(f"{name}.norm", self._inputs.channels_in)

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        tokens = normalize(x, self._norm).to(x.dtype).flatten(1, 2)[:, None]  # [T, one head, H * W, C]
        queries, keys, values = self._inputs(tokens).chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(queries, keys, values)
        return x + self._out(attended).reshape(x.shape)


class _Head:
    """The posterior's mean, which is the first half of the output channels."""

    reach = CausalConv.reach

    def __init__(self, network: Network) -> None:
        self._conv = CausalConv(network, "conv_out", norm="norm_out")
        self._to_moments = Pointwise(network.weights, "quant_conv")

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        return self._to_moments(self._conv(x, past)).chunk(2, dim=-1)[0]
