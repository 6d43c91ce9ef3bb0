"""HunyuanVideo 1.5's VAE encoder, run a few frames at a time over diffusers' weights.

The VAE is strictly causal, so this gives the whole-clip result with no tiling and no attention mask, and its
activations do not grow with the clip's length.
"""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open

from latentprep.errors import SettingsError
from latentprep.recipes.hunyuan_video_15.vae_layers import (
    Attention,
    CausalConv,
    Downsample,
    Head,
    Layer,
    Past,
    Resnet,
    Weights,
)
from latentprep.recipes.spec import Config


class StreamingVae:
    def __init__(self, config: Config, weights: Weights, latent_frames_per_chunk: int = 1) -> None:
        self.dtype, self.device = weights.dtype, weights.device
        self.chunk = latent_frames_per_chunk * config["temporal_compression_ratio"]
        self.layers = list(_layers(config, weights))
        if weights.unused:
            raise SettingsError(f"The checkpoint's vae has an unknown weight, encoder.{min(weights.unused)}.")

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self.encode, clips))

    @torch.inference_mode()
    def encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, [C, (T - 1) / 4 + 1, H / 16, W / 16]."""
        past: Past = {}
        latents = []
        # cuDNN would otherwise compute float32 convolutions with 10-bit mantissas.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for chunk in torch.from_numpy(frames).tensor_split(list(range(1, len(frames), self.chunk))):
                x = (chunk.to(self.device).float() / 127.5 - 1).to(self.dtype)
                for layer in self.layers:
                    x = layer(x, past)
                latents.append(x)
        return torch.cat(latents).permute(3, 0, 1, 2).contiguous().cpu()


def _layers(config: Config, weights: Weights) -> Iterator[Layer]:
    spatial = int(math.log2(config["spatial_compression_ratio"]))
    temporal = int(math.log2(config["temporal_compression_ratio"]))
    yield CausalConv(weights, "conv_in")
    for block in range(len(config["block_out_channels"])):
        for index in range(config["layers_per_block"]):
            yield Resnet(weights, f"down_blocks.{block}.resnets.{index}")
        if block < spatial:
            yield Downsample(weights, f"down_blocks.{block}.downsamplers.0", temporal=block >= spatial - temporal)
    yield Resnet(weights, "mid_block.resnets.0")
    yield Attention(weights, "mid_block.attentions.0")
    yield Resnet(weights, "mid_block.resnets.1")
    yield Head(weights)


def load(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> StreamingVae:
    """Reads only the encoder: the decoder is two thirds of the file."""
    tensors: dict[str, torch.Tensor] = {}
    for path in sorted((checkpoint / "vae").glob("*.safetensors")):
        if len(path.suffixes) == 1:  # not a variant such as .fp16.safetensors
            with safe_open(path, framework="pt") as file:
                names = [name for name in file.keys() if name.startswith("encoder.")]  # noqa: SIM118 (not a dict)
                tensors |= {name.removeprefix("encoder."): file.get_tensor(name) for name in names}
    config = json.loads((checkpoint / "vae" / "config.json").read_bytes())
    return StreamingVae(config, Weights(tensors, dtype, device))
