"""The VAE of Z-Image, which is Stable Diffusion's network. A still goes in, and comes out, as a clip of one frame."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL
from diffusers.image_processor import VaeImageProcessor
from numpy.typing import NDArray
from PIL import Image

from latentprep.encoders.parts.diffusers_vae import load_vae, to_frames, to_pixels
from latentprep.encoders.parts.transformers_models import InBatches, OneByOne
from latentprep.encoders.running import Encoder

# In a batch. Past this a GPU is busy enough, and a CPU only loses its caches.
_PIXELS = {"cuda": 2**22, "cpu": 2**16}


def image_vae(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    """uint8 [1, H, W, 3] -> the posterior's mean, unscaled, [C, 1, H / 8, W / 8]."""
    model = load_vae(AutoencoderKL, checkpoint, dtype, device, without="decoder")

    def encode(stills: NDArray[np.uint8]) -> torch.Tensor:
        means: torch.Tensor = model.encode(to_pixels(stills, model)[0].transpose(0, 1)).latent_dist.mode()
        return means.unsqueeze(2).contiguous()

    return InBatches(model, encode, lambda still: max(1, _PIXELS[device.type] // still[..., 0].size))


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    """The picture takes the way that it does in diffusers' image-to-image pipelines."""
    model, processor = load_vae(AutoencoderKL, checkpoint, dtype, device, without="decoder"), VaeImageProcessor()

    def encode(frames: NDArray[np.uint8]) -> torch.Tensor:
        pixels = processor.preprocess(Image.fromarray(frames[0])).to(device, dtype)
        mean: torch.Tensor = model.encode(pixels).latent_dist.mode()
        return mean[0].unsqueeze(1)

    return OneByOne(model, encode)


def decoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Callable[[torch.Tensor], NDArray[np.uint8]]:
    model = load_vae(AutoencoderKL, checkpoint, dtype, device, without="encoder")

    @torch.no_grad()
    def decode(latent: torch.Tensor) -> NDArray[np.uint8]:
        return to_frames(model.decode(latent.transpose(0, 1).to(device, dtype)).sample.transpose(0, 1))

    return decode
