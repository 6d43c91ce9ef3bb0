"""diffusers' own code as encoders."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLHunyuanVideo15, HunyuanVideo15Pipeline
from numpy.typing import NDArray
from transformers import AutoModel, T5EncoderModel

from latentprep.recipes.hunyuan_video_15.qwen import prefix_of
from latentprep.recipes.spec import Encoder
from latentprep.recipes.text_models import load_model, load_tokenizer


class Vae:
    """Untiled, unless the caller turns tiling on."""

    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        model = AutoencoderKLHunyuanVideo15.from_pretrained(checkpoint / "vae", torch_dtype=dtype, use_safetensors=True)
        del model.decoder
        self.model, self.dtype, self.device = model.to(device), dtype, device

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self._encode, clips))

    @torch.no_grad()
    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        pixels = (torch.from_numpy(frames).to(self.device).permute(3, 0, 1, 2)[None] / 127.5 - 1).to(self.dtype)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            latent: torch.Tensor = self.model.encode(pixels.contiguous()).latent_dist.mode()[0].cpu()
        return latent


def decoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Callable[[torch.Tensor], NDArray[np.uint8]]:
    """For looking at a latent. Tiled, since a whole clip would not fit in memory."""
    model = AutoencoderKLHunyuanVideo15.from_pretrained(checkpoint / "vae", torch_dtype=dtype, use_safetensors=True)
    del model.encoder
    model.to(device).enable_tiling()

    @torch.no_grad()
    def decode(latent: torch.Tensor) -> NDArray[np.uint8]:
        pixels = model.decode(latent[None].to(device, dtype)).sample[0].permute(1, 2, 3, 0).float()
        frames: NDArray[np.uint8] = ((pixels + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy()
        return frames

    return decode


def qwen(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(AutoModel, checkpoint / "text_encoder", dtype, device)
    tokenizer = load_tokenizer(checkpoint / "tokenizer")
    crop = len(prefix_of(tokenizer))  # diffusers fixes it at the real tokenizer's 108
    return each_text(
        lambda text: HunyuanVideo15Pipeline._get_mllm_prompt_embeds(model, tokenizer, text, device, crop_start=crop)
    )


def byt5(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
    tokenizer = load_tokenizer(checkpoint / "tokenizer_2")
    # The pipeline takes a caption. A glyph text, taken as one, gives itself.
    return each_text(lambda text: HunyuanVideo15Pipeline._get_byt5_prompt_embeds(tokenizer, model, text, device))


def each_text(embed: Any) -> Encoder:
    @torch.no_grad()
    def unpadded(text: str) -> torch.Tensor:
        embeddings, mask = embed(text)
        kept: torch.Tensor = embeddings[mask.bool()].cpu()
        return kept

    return lambda texts: enumerate(map(unpadded, texts))


def trial_glyph_texts(long: bool, device: torch.device) -> list[str]:
    return ['Text "OPEN". ', 'Text "早上好". Text "Platform 9". ', *([f'Text "{"long " * 80}". '] if long else [])]
