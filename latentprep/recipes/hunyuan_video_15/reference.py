"""diffusers' own code as encoders, and inputs to compare ours with it on."""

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

_CAPTIONS = [
    'A neon sign reads "OPEN" above a wet street at night, and a tram passes from left to right.',
    "\n一只兔子在草地上伸懒腰, 字幕写着“早上好”。",
    "",
    "The camera follows a cyclist through a market, past stalls of fruit and cloth. " * 12,
]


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


def trial_captions(long: bool, device: torch.device) -> list[str]:
    return _CAPTIONS if long else _CAPTIONS[:2]


def trial_glyph_texts(long: bool, device: torch.device) -> list[str]:
    return ['Text "OPEN". ', 'Text "早上好". Text "Platform 9". ', *([f'Text "{"long " * 80}". '] if long else [])]


def trial_clips(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    """The long one is as large as diffusers' float32 can take in about 20 GB, or in a minute on a CPU."""
    width, height = (64, 48) if not long else (640, 352) if device.type == "cuda" else (128, 96)
    return [trial_clip(width, height, 21)]


def trial_clip(width: int, height: int, num_frames: int) -> NDArray[np.uint8]:
    """Moving colour with grain, beside full-contrast noise, and cuts to white and black: what overflows float16."""
    draw = np.random.default_rng(0)
    time, row, column = (axis[..., None].astype(np.float32) for axis in np.ogrid[:num_frames, :height, :width])
    waves = np.sin((column + 3 * time) / np.array([11, 23, 47], np.float32)) * np.cos(
        (row - time) / np.array([31, 13, 7], np.float32)
    )
    clip: NDArray[np.uint8] = (120 + 120 * waves).astype(np.uint8) + draw.integers(0, 16, waves.shape, np.uint8)
    clip[:, :, : width // 4] = 255 * draw.integers(0, 2, (num_frames, height, width // 4, 3), np.uint8)
    clip[6::16], clip[7::16] = 255, 0
    return clip
