"""ByT5's embedding of a caption's quoted text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import diffusers
import torch
from transformers import T5EncoderModel

from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.encoders.parts.transformers_models import (
    TOKEN_BUDGET,
    TextEncoder,
    each_text,
    last_hidden_states,
    load_model,
)
from latentprep.encoders.running import Encoder


class ByT5Encoder(TextEncoder):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device, *, max_tokens: int) -> None:
        super().__init__(load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device), TOKEN_BUDGET)
        self._max_tokens = max_tokens
        self.tokenizer = load_tokenizer(checkpoint / "tokenizer_2")

    def __call__(self, glyph_texts: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer(list(glyph_texts), truncation=True, max_length=self._max_tokens).input_ids
        return last_hidden_states(self.model, token_ids, self.tokens_per_pass)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
    tokenizer, embed = (
        load_tokenizer(checkpoint / "tokenizer_2"),
        diffusers.HunyuanVideo15Pipeline._get_byt5_prompt_embeds,
    )
    # The pipeline takes a caption. A glyph text, taken as one, gives itself.
    return each_text(model, lambda text: embed(tokenizer, model, text, device))


def trial_glyph_texts(long: bool, device: torch.device) -> list[str]:
    return ['Text "OPEN". ', 'Text "早上好". Text "Platform 9". ', *([f'Text "{"long " * 80}". '] if long else [])]
