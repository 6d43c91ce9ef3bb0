"""HunyuanVideo 1.5's VAE encoder over diffusers' weights: which layers follow each other. `causal/` runs them."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch

from latentprep.encoders.causal.convolution import CausalConv, Network
from latentprep.encoders.causal.layers import Layer, Resnet
from latentprep.encoders.causal.streaming import CausalVae, encoder_weights
from latentprep.encoders.files import Config, read_json
from latentprep.encoders.hunyuan_video_vae.layers import Attention, Downsample, Head
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser


class StreamingVae(CausalVae):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        config = read_json(checkpoint / "vae" / "config.json")
        weights, width = encoder_weights(checkpoint / "vae", dtype, device), config["block_out_channels"][0]
        fuse = Fuser(enabled=width >= WORTH_COMPILING, device=device)
        network = Network(weights, fuse, before_the_clip="copies", sides="replicate", kernel_suffix=".conv")
        super().__init__(network, list(_layers(config, network)), width)


def _layers(config: Config, network: Network) -> Iterator[Layer]:
    spatial = int(math.log2(config["spatial_compression_ratio"]))
    first_temporal = spatial - int(math.log2(config["temporal_compression_ratio"]))
    yield CausalConv(network, "conv_in")
    for block in range(len(config["block_out_channels"])):
        name = f"down_blocks.{block}"
        yield from (Resnet(network, f"{name}.resnets.{i}") for i in range(config["layers_per_block"]))
        if block < spatial:
            yield Downsample(network, f"{name}.downsamplers.0", halves_time=block >= first_temporal)
    yield Resnet(network, "mid_block.resnets.0")
    yield Attention(network, "mid_block.attentions.0")
    yield Resnet(network, "mid_block.resnets.1")
    yield Head(network)
