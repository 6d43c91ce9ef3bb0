"""HunyuanVideo 1.5's VAE encoder, run a few frames at a time over diffusers' weights.

The VAE is strictly causal, so this gives the whole-clip result with no tiling and no attention mask, and its
activations do not grow with the clip's length.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from latentprep.encoders.files import Config
from latentprep.encoders.hunyuan_video_vae.convolution import CausalConv, Past
from latentprep.encoders.hunyuan_video_vae.layers import Attention, Downsample, Head, Layer, Resnet
from latentprep.encoders.parts.fusing import WORTH_COMPILING, Fuser
from latentprep.encoders.parts.memory import KeptOnCpu, free_memory
from latentprep.encoders.parts.weights import Weights, read_prefixed, weight_files
from latentprep.encoders.single_files.loading import single_file_in

_CHUNKS = (16, 8, 4, 2)  # frames; the convolutions work on pairs
# Longer chunks only spread the cost of a call, which is negligible past this many values in an activation.
_VALUES_PER_CHUNK = {"cpu": 2**24, "cuda": 2**29}
# Memory in frames of the first activation: for each frame of a chunk, and for what all layers remember.
_PER_FRAME, _REMEMBERED = 10, 24


class StreamingVae:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        config = json.loads((checkpoint / "vae" / "config.json").read_bytes())
        self.dtype, self.device, self.channels = dtype, device, config["block_out_channels"][0]
        self.fuse = Fuser(enabled=self.channels >= WORTH_COMPILING, device=device)
        self.longest_chunk = self._last_chunk = _CHUNKS[0]
        if (single_file := single_file_in(checkpoint / "vae", torch.float32)) is None:
            tensors = read_prefixed(weight_files(checkpoint / "vae"), "encoder.")
        else:
            tensors = {name.removeprefix("encoder."): weight for name, weight in single_file.items()}
        weights = Weights(tensors, "encoder.", dtype, device)
        self.stages = _stages(config, weights, self.fuse)
        weights.require_all_taken()

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        for position, frames in enumerate(clips):
            _, height, width, _ = frames.shape
            self._last_chunk = self.chunk_for(width, height)
            yield position, self.encode(frames, self._last_chunk)

    def back_off(self) -> bool:
        """Halves the chunk. The last step is the plain convolution, with the layers' past in main memory."""
        if self._last_chunk > _CHUNKS[-1]:
            self.longest_chunk = self._last_chunk = self._last_chunk // 2
            return True
        return self.fuse.save_memory()

    def chunk_for(self, width: int, height: int) -> int:
        values = width * height * self.channels
        affordable = (free_memory(self.device) / (values * self.dtype.itemsize) - _REMEMBERED) / _PER_FRAME
        limit = min(self.longest_chunk, affordable, _VALUES_PER_CHUNK[self.device.type] / values)
        return next((chunk for chunk in _CHUNKS if chunk <= limit), _CHUNKS[-1])

    @torch.inference_mode()
    def encode(self, frames: NDArray[np.uint8], chunk: int) -> Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, [C, (T - 1) / 4 + 1, H / 16, W / 16]."""
        stream: Iterator[Tensor] = map(
            self._to_device, torch.from_numpy(frames).tensor_split([*range(1, len(frames), chunk)])
        )
        for layers in self.stages:
            stream = _through(layers, _regroup(stream, chunk), KeptOnCpu(self.device) if self.fuse.saves_memory else {})
        return torch.cat(list(stream)).permute(3, 0, 1, 2).contiguous().cpu()

    def _to_device(self, pixels: Tensor) -> Tensor:
        if self.device.type == "cuda":  # a copy from ordinary memory would wait for all queued work
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        return (pixels.float() / 127.5 - 1).to(self.dtype)


def _through(layers: Sequence[Layer], chunks: Iterable[Tensor], past: Past) -> Iterator[Tensor]:
    for x in chunks:
        for layer in layers:
            x = layer(x, past)
        yield x


def _regroup(chunks: Iterator[Tensor], length: int) -> Iterator[Tensor]:
    """Yields the first frame alone, and then chunks of `length` again, after a stage has halved them."""
    yield next(chunks)
    waiting: list[Tensor] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= length:
            yield torch.cat(waiting) if len(waiting) > 1 else chunk
            waiting = []
    if waiting:
        yield torch.cat(waiting)


def _stages(config: Config, weights: Weights, fuse: Fuser) -> list[list[Layer]]:
    """The layers, cut after each one that halves the number of frames."""
    spatial = int(math.log2(config["spatial_compression_ratio"]))
    first_temporal = spatial - int(math.log2(config["temporal_compression_ratio"]))
    stages: list[list[Layer]] = [[CausalConv(weights, fuse, "conv_in")]]
    for block in range(len(config["block_out_channels"])):
        name = f"down_blocks.{block}"
        stages[-1] += [Resnet(weights, fuse, f"{name}.resnets.{i}") for i in range(config["layers_per_block"])]
        if block < spatial:
            stages[-1].append(Downsample(weights, fuse, f"{name}.downsamplers.0", temporal=block >= first_temporal))
        if first_temporal <= block < spatial:
            stages.append([])
    stages[-1] += [
        Resnet(weights, fuse, "mid_block.resnets.0"),
        Attention(weights, "mid_block.attentions.0"),
        Resnet(weights, fuse, "mid_block.resnets.1"),
        Head(weights, fuse),
    ]
    return stages
