"""ByT5's embedding of a caption's quoted text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import T5EncoderModel

from latentprep.recipes.hunyuan_video_15.extract_quotes import BYT5_MAX_TOKENS
from latentprep.recipes.transformers_models import last_hidden_states, load_model, load_tokenizer


class ByT5Encoder:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.model = load_model(T5EncoderModel, checkpoint / "text_encoder_2", dtype, device)
        self.tokenizer = load_tokenizer(checkpoint / "tokenizer_2")

    def __call__(self, glyph_texts: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer(list(glyph_texts), truncation=True, max_length=BYT5_MAX_TOKENS).input_ids
        return last_hidden_states(self.model, token_ids)
