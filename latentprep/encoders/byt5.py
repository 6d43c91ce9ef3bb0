"""ByT5's embedding of a caption's quoted text."""

from pathlib import Path

import diffusers
import torch
from transformers import T5EncoderModel

from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.encoders.parts.transformers_models import PaddedTextEncoder, each_text, load_model
from latentprep.encoders.running import Encoder


def byt5_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device, *, max_tokens: int) -> Encoder:
    model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
    return PaddedTextEncoder(model, load_tokenizer(checkpoint / "tokenizer_2"), max_tokens)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
    tokenizer = load_tokenizer(checkpoint / "tokenizer_2")
    embed = diffusers.HunyuanVideo15Pipeline._get_byt5_prompt_embeds
    # The pipeline takes a caption. A glyph text, taken as one, gives itself.
    return each_text(model, lambda text: embed(tokenizer, model, text, device))


def trial_glyph_texts(long: bool, device: torch.device) -> list[str]:
    return ['Text "OPEN". ', 'Text "早上好". Text "Platform 9". ', *([f'Text "{"long " * 80}". '] if long else [])]
