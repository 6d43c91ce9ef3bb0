"""LTX-2's video VAE over diffusers' weights: its own layers, and their order. `causal/` runs them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLLTX2Video
from numpy.typing import NDArray
from torch import Tensor

from latentprep.encoders.causal.convolution import CausalConv, Network, Past
from latentprep.encoders.causal.layers import Layer, Resnet, Stem, folded, group_means, numbered
from latentprep.encoders.causal.streaming import CausalVae, encoder_weights
from latentprep.encoders.files import Config, read_json
from latentprep.encoders.parts import diffusers_vae
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser
from latentprep.encoders.shapes import ltx_shape
from latentprep.encoders.trial import trial_clip
from latentprep.schema.errors import SettingsError

# The frames, and the pixels along each side, that a downsampler folds into channels.
_CELLS = {"spatial": (1, 2), "temporal": (2, 1), "spatiotemporal": (2, 2)}
_TILE_STRIDE = 14  # of the latent: diffusers' own, for tiles of 16

reference = partial(diffusers_vae.Vae, AutoencoderKLLTX2Video)


class LtxVae(CausalVae):
    longest_chunk = 32
    remembered = 64

    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        folder = checkpoint / "vae"
        config = read_json(folder / "config.json")
        if not config.get("encoder_causal", True):
            raise SettingsError(f"{folder} looks ahead in time, which no released LTX-2 does.")
        if config["patch_size_t"] != 1 or set(config["downsample_type"]) - _CELLS.keys():
            raise SettingsError(f"{folder} has a patch_size_t or a downsample_type that no released LTX-2 has.")
        channels = config["latent_channels"]  # the first layers have as many
        network = Network(
            encoder_weights(folder, dtype, device),
            Fuser(enabled=channels >= WORTH_COMPILING, device=device),
            before_the_clip="copies",
            sides=config.get("encoder_spatial_padding_mode", "zeros"),
            kernel_suffix=".conv",
            mean_square_floor=1e-8,
        )
        super().__init__(network, list(_layers(config, network)), width=channels / config["patch_size"] ** 2)


def _layers(config: Config, network: Network) -> Iterator[Layer]:
    weights = network.weights
    yield Stem(network, config["patch_size"])
    for block, kind in zip(numbered(weights, "down_blocks"), config["downsample_type"], strict=False):
        yield from (Resnet(network, name) for name in numbered(weights, f"{block}.resnets"))
        if weights.has(f"{block}.downsamplers"):
            yield _Downsample(network, f"{block}.downsamplers.0", *_CELLS[kind])
    yield from (Resnet(network, name) for name in numbered(weights, "mid_block.resnets"))
    last = CausalConv(network, "conv_out", norm="norm_out")
    yield lambda x, past: last(x, past)[..., :-1]  # the last channel is the log-variance of all the others


class _Downsample:
    """Folds cells of pixels into channels. A clip's first frame is repeated to fill its cell."""

    def __init__(self, network: Network, name: str, frames: int, side: int) -> None:
        self._conv, self._frames, self._side = CausalConv(network, f"{name}.conv"), frames, side
        self.halves_time = frames == 2

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        is_first = self._conv not in past
        result, shortcut = (self._fold(each, is_first) for each in (self._conv(x, past), x))
        return result + group_means(shortcut, result.shape[-1])

    def _fold(self, x: Tensor, is_first: bool) -> Tensor:
        return folded(x.repeat_interleave(self._frames, dim=0) if is_first else x, self._frames, self._side)


def decoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], NDArray[np.uint8]]:
    """Gives a function from a latent to its frames. It decodes in tiles, since a whole clip may not fit in memory."""
    model = diffusers_vae.load_vae(AutoencoderKLLTX2Video, checkpoint, dtype, device, without="encoder")
    model.spatial_compression_ratio = space = ltx_shape(model.config).space
    # A decoder that is told how much noise its latent has is told of none.
    timestep = torch.zeros(1, dtype=dtype, device=device) if model.config.timestep_conditioning else None

    @torch.no_grad()
    def decode(latent: Tensor) -> NDArray[np.uint8]:
        down, across = (space * _tile_stride(side) for side in latent.shape[2:])
        model.enable_tiling(tile_sample_stride_height=down, tile_sample_stride_width=across)
        return diffusers_vae.to_frames(model.decode(latent[None].to(device, dtype), timestep).sample[0])

    return decode


def _tile_stride(side: int) -> int:
    """The decoder pads by reflection, so the last tile must have two rows or more. 480 pixels would leave it one."""
    return next((stride for stride in range(_TILE_STRIDE, 1, -1) if side % stride != 1), _TILE_STRIDE)


def trial_clips(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    """It is longer than a chunk, so that what the layers remember counts."""
    width, height = (64, 32) if not long else (384, 256) if device.type == "cuda" else (128, 96)
    return [trial_clip(width, height, 41)]
