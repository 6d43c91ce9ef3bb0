"""Runs a causal VAE's encoder a few frames at a time.

No output depends on a later frame, and each layer remembers the earlier ones that it needs. So this gives the
whole-clip result with no tiling and no attention mask, and its activations do not grow with the clip's length.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from latentprep.encoders.causal.convolution import Network, Past
from latentprep.encoders.causal.layers import Layer, halves_time
from latentprep.encoders.files import DIFFUSERS_WEIGHTS
from latentprep.encoders.parts.batching import batches_of_one_size
from latentprep.encoders.parts.memory import KeptOnCpu, free_memory
from latentprep.encoders.parts.weights import Weights, read_prefixed, weight_files
from latentprep.encoders.parts.winograd import tile_for
from latentprep.encoders.single_files.loading import single_file_in

_CHUNKS = (32, 16, 8, 4, 2)  # frames; layers that halve time work on pairs
# Longer chunks only spread the cost of a call, which is negligible past this many values in an activation.
_VALUES_PER_CHUNK = {"cpu": 2**23, "cuda": 2**29}
# Memory in frames of the first activation, for each frame of a chunk.
_PER_FRAME = 10


def encoder_weights(folder: Path, dtype: torch.dtype, device: torch.device) -> Weights:
    """Reads the encoding half of a VAE, from diffusers' folder or from the single file that stands in for it."""
    if (tensors := single_file_in(folder, torch.float32)) is None:
        # Another file beside diffusers' own, such as an older copy, may have weights of the same names.
        files = [
            path for path in weight_files(folder) if re.fullmatch(rf"{DIFFUSERS_WEIGHTS}(-\d+-of-\d+)?", path.stem)
        ]
        tensors = read_prefixed(files, "encoder.")
        tensors |= {f"quant_conv.{name}": weight for name, weight in read_prefixed(files, "quant_conv.").items()}
    unprefixed = {name.removeprefix("encoder."): weight for name, weight in tensors.items()}
    return Weights(unprefixed, "encoder.", dtype, device)


class CausalVae:
    """The base of such encoders. `width` is the values in the first activation, for each pixel of a frame."""

    longest_chunk = 16
    remembered = 24  # what all the layers keep of earlier chunks, in frames of the first activation

    def __init__(self, network: Network, layers: Sequence[Layer], width: float) -> None:
        network.weights.require_all_taken()
        self.dtype, self.device, self.fuse = network.weights.dtype, network.weights.device, network.fuse
        self.layers, self.width = list(layers), width
        self._tile, self._last_chunk = tile_for(self.dtype, self.device), self.longest_chunk

    def __call__(self, inputs: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        for positions in batches_of_one_size(inputs, self._plan_batch):
            batch = [inputs[position] for position in positions]
            latents = self._encode_stills(batch) if len(batch[0]) == 1 else [self.encode(batch[0], self._last_chunk)]
            yield from zip(positions, latents, strict=True)

    def _plan_batch(self, clip: NDArray[np.uint8]) -> int:
        """Chooses the chunk for a clip of this size, and gives how many such clips go through at once."""
        frames, height, width, _ = clip.shape
        self._last_chunk = self.chunk_for(width, height)
        return self._last_chunk // _CHUNKS[-1] if frames == 1 else 1  # so that backing off ends at one still

    def back_off(self) -> bool:
        """Halves the chunk. The last step is the plain convolution, with the layers' past in main memory."""
        if self._last_chunk > _CHUNKS[-1]:
            self.longest_chunk = self._last_chunk = self._last_chunk // 2
            return True
        return self.fuse.save_memory()

    def chunk_for(self, width: int, height: int) -> int:
        values = width * height * self.width
        affordable = (free_memory(self.device) / (values * self.dtype.itemsize) - self.remembered) / _PER_FRAME
        worthwhile = max(_VALUES_PER_CHUNK[self.device.type] / values, self._tile)
        return next((n for n in _CHUNKS if n <= min(self.longest_chunk, affordable, worthwhile)), _CHUNKS[-1])

    @torch.inference_mode()
    def encode(self, frames: NDArray[np.uint8], chunk: int) -> Tensor:
        """uint8 [T, H, W, 3] -> the posterior's mean, unscaled, as [C, T, H, W] of the latent."""
        parts = torch.from_numpy(frames).tensor_split([*range(1, len(frames), chunk)])
        return self._stream(self.layers, map(self._to_device, parts), chunk)

    @torch.inference_mode()
    def _encode_stills(self, stills: Sequence[NDArray[np.uint8]]) -> list[Tensor]:
        """Each is a clip's first frame, which takes only 2D convolutions, and nothing need be remembered."""
        x = self._to_device(torch.from_numpy(np.concatenate(stills)))
        for layer in self.layers:
            x = layer(x, {})
        return [_as_latent(latent) for latent in x.cpu().split(1)]

    def _stream(self, layers: Sequence[Layer], chunks: Iterator[Tensor], length: int) -> Tensor:
        past: Past = KeptOnCpu(self.device) if self.fuse.saves_memory else {}
        for stage in _stages(layers):
            chunks = _through(stage, _regroup(chunks, length), past)
        return _as_latent(torch.cat(list(chunks)))

    def _to_device(self, pixels: Tensor) -> Tensor:
        if self.device.type == "cuda":  # a copy from ordinary memory would wait for all queued work
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        return (pixels.float() / 127.5 - 1).to(self.dtype)


def _as_latent(x: Tensor) -> Tensor:
    return x.permute(3, 0, 1, 2).contiguous().cpu()


def _stages(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The layers, cut after each one that halves the number of frames."""
    stages: list[list[Layer]] = [[]]
    for layer in layers:
        stages[-1].append(layer)
        if halves_time(layer):
            stages.append([])
    return stages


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
