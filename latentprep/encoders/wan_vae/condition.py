"""What Wan's image to video is conditioned on: the latent of a clip's first frame followed by grey, normalised.

The grey frames' latents depend on the picture too, so this cannot be cut from the clip's own latent. In the real model
the picture reaches 112 frames ahead, which is past the end of most clips. But that reach is built up layer by layer,
and the first layers, which do most of the work, have little of it. Once a layer is out of the picture's reach, all its
further frames are equal, and it is not run again.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from latentprep.encoders.causal.convolution import Past
from latentprep.encoders.causal.layers import halves_time
from latentprep.encoders.files import read_json
from latentprep.encoders.parts.diffusers_vae import load_vae
from latentprep.encoders.running import Encoder
from latentprep.encoders.wan_vae.streaming import WanVae
from latentprep.schema.errors import SettingsError


class WanCondition(WanVae):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        config = read_json(path := checkpoint / "vae" / "config.json")
        if not (config.get("latents_mean") and config.get("latents_std")):
            raise SettingsError(
                f"{path} lacks latents_mean or latents_std, which normalise the condition. Copy it again."
            )
        self._mean, self._std = (torch.tensor(config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
        super().__init__(checkpoint, dtype, device)

    def __call__(self, inputs: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, Tensor]]:
        for position, latent in super().__call__(inputs):
            yield position, ((latent.float() - self._mean) / self._std).to(self.dtype)

    @torch.inference_mode()
    def encode(self, frames: NDArray[np.uint8], chunk: int) -> Tensor:
        first = self._to_device(torch.from_numpy(frames[:1]))
        grey = first.new_zeros(1, 1, 1, 1).expand(len(frames) - 1, *first.shape[1:])  # 127.5, which uint8 cannot hold
        return self._stream(list(settling(self.layers)), chain([first], grey.split(chunk)), chunk)


class Settling:
    """A layer whose outputs are all equal from the frame `settled` on. It repeats that frame, and computes no more."""

    def __init__(self, layer: Any, input_settled: int) -> None:
        self._layer, self.halves_time = layer, halves_time(layer)
        self._stride = 2 if self.halves_time else 1
        self.settled = math.ceil((input_settled + layer.reach) / self._stride)

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        given, last = past.get(self) or (0, None)  # `last` is the settled frame, once it has been computed
        count, unknown = math.ceil(len(x) / self._stride), self.settled + 1 - given
        if last is not None:
            repeated: Tensor = last.expand(count, -1, -1, -1)
            return repeated
        computed: Tensor = self._layer(x[: unknown * self._stride], past)
        past[self] = given + len(computed), (computed[-1:].clone() if len(computed) == unknown else None)
        return torch.cat([computed, *[computed[-1:]] * (count - len(computed))]) if len(computed) < count else computed


def settling(layers: Sequence[Any]) -> Iterator[Settling]:
    settled = 1  # the first grey frame
    for layer in layers:
        yield (wrapped := Settling(layer, settled))
        settled = wrapped.settled


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_vae(diffusers.AutoencoderKLWan, checkpoint, dtype, device, without="decoder")
    pipeline = diffusers.WanImageToVideoPipeline(None, None, model, None)

    @torch.no_grad()
    def encode(frames: NDArray[np.uint8]) -> Tensor:
        count, height, width, _ = frames.shape
        image = pipeline.video_processor.preprocess(Image.fromarray(frames[0]), height, width).to(device)
        channels = model.config.z_dim
        _, condition = pipeline.prepare_latents(image, 1, channels, height, width, count, torch.float32, device)
        latent: Tensor = condition[0, -channels:].cpu()  # the mask comes first
        return latent

    return lambda inputs: enumerate(map(encode, inputs))
