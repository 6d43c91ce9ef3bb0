"""ByT5's embedding of a caption's quoted text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import T5EncoderModel

from latentprep.recipes.hunyuan_video_15.extract_quotes import BYT5_MAX_TOKENS
from latentprep.recipes.tokenizing import load_tokenizer
from latentprep.recipes.transformers_models import TOKEN_BUDGET, TextEncoder, last_hidden_states, load_model


class ByT5Encoder(TextEncoder):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device), TOKEN_BUDGET)
        self.tokenizer = load_tokenizer(checkpoint / "tokenizer_2")

    def __call__(self, glyph_texts: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer(list(glyph_texts), truncation=True, max_length=BYT5_MAX_TOKENS).input_ids
        return last_hidden_states(self.model, token_ids, self.tokens_per_pass)
