"""Loading diffusers' VAEs, and running them as it does."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKLHunyuanVideo15, AutoencoderKLQwenImage, AutoencoderKLWan
from diffusers.utils import logging
from numpy.typing import NDArray

from latentprep.encoders.single_files.loading import single_file_in
from latentprep.schema.errors import SettingsError


def load_vae(
    model_class: Any, checkpoint: Path, dtype: torch.dtype, device: torch.device, without: str, subfolder: str = "vae"
) -> Any:
    """Loads half of a VAE. `without` is "encoder" or "decoder", whichever is not needed."""
    folder = checkpoint / subfolder
    logging.set_verbosity_error()  # its report would list every missing weight
    if (single_file := single_file_in(folder, dtype, without)) is not None:
        with init_empty_weights():
            model = model_class.from_config(model_class.load_config(folder)).eval()
        for name in (without, {"encoder": "quant_conv", "decoder": "post_quant_conv"}[without]):
            setattr(model, name, None)
        # Copied, since the tensors are mapped from a file that may be replaced.
        model.load_state_dict({name: weight.to(dtype, copy=True) for name, weight in single_file.items()}, assign=True)
    else:
        model, loading = model_class.from_pretrained(
            folder, torch_dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(without)):
            raise SettingsError(f"{folder}: {len(missing)} weights are missing, such as {missing[0]}.")
    setattr(model, without, torch.nn.Identity())
    return model.to(device)


def to_pixels(frames: NDArray[np.uint8], model: Any) -> torch.Tensor:
    """[T, H, W, 3] -> [1, 3, T, H, W] in [-1, 1], channels-last, where the model is."""
    return (torch.from_numpy(frames).to(model.device)[None].permute(0, 4, 1, 2, 3) / 127.5 - 1).to(model.dtype)


def to_frames(pixels: torch.Tensor) -> NDArray[np.uint8]:
    """[3, T, H, W] in [-1, 1] -> [T, H, W, 3]."""
    return ((pixels.permute(1, 2, 3, 0).float() + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy()


class Vae:
    """Untiled, unless the caller turns tiling on."""

    def __init__(self, model_class: Any, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.model = load_vae(model_class, checkpoint, dtype, device, without="decoder")

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self._encode, clips))

    @torch.no_grad()
    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        pixels = to_pixels(frames, self.model).contiguous()
        latent: torch.Tensor = self.model.encode(pixels).latent_dist.mode()[0].cpu()
        return latent


def decoder(
    model_class: Any, checkpoint: Path, dtype: torch.dtype, device: torch.device
) -> Callable[[torch.Tensor], NDArray[np.uint8]]:
    """Gives a function from a latent to its frames. It decodes in tiles, since a whole clip may not fit in memory."""
    model = load_vae(model_class, checkpoint, dtype, device, without="encoder")
    model.enable_tiling()

    @torch.no_grad()
    def decode(latent: torch.Tensor) -> NDArray[np.uint8]:
        return to_frames(model.decode(latent[None].to(device, dtype)).sample[0])

    return decode


hunyuan_video_reference = partial(Vae, AutoencoderKLHunyuanVideo15)
hunyuan_video_decoder = partial(decoder, AutoencoderKLHunyuanVideo15)
wan_reference = partial(Vae, AutoencoderKLWan)
qwen_image_reference = partial(Vae, AutoencoderKLQwenImage)
wan_decoder = partial(decoder, AutoencoderKLWan)
