"""diffusers' own code as encoders."""

from functools import partial
from pathlib import Path

import torch
from diffusers import AutoencoderKLHunyuanVideo15, HunyuanVideo15Pipeline
from transformers import AutoModel, T5EncoderModel

from latentprep.recipes import diffusers_vae
from latentprep.recipes.hunyuan_video_15.qwen import chat_tokenizer, prefix_of
from latentprep.recipes.spec import Encoder
from latentprep.recipes.tokenizing import load_tokenizer
from latentprep.recipes.transformers_models import each_text, load_model

vae = partial(diffusers_vae.Vae, AutoencoderKLHunyuanVideo15)
decoder = partial(diffusers_vae.decoder, AutoencoderKLHunyuanVideo15)


def qwen(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(AutoModel, checkpoint / "text_encoder", dtype, device)
    tokenizer = chat_tokenizer(checkpoint)
    crop = len(prefix_of(tokenizer))  # diffusers fixes it at the real tokenizer's 108
    return each_text(
        model,
        lambda text: HunyuanVideo15Pipeline._get_mllm_prompt_embeds(model, tokenizer, text, device, crop_start=crop),
    )


def byt5(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
    tokenizer = load_tokenizer(checkpoint / "tokenizer_2")
    # The pipeline takes a caption. A glyph text, taken as one, gives itself.
    return each_text(model, lambda text: HunyuanVideo15Pipeline._get_byt5_prompt_embeds(tokenizer, model, text, device))


def trial_glyph_texts(long: bool, device: torch.device) -> list[str]:
    return ['Text "OPEN". ', 'Text "早上好". Text "Platform 9". ', *([f'Text "{"long " * 80}". '] if long else [])]
