"""UMT5's embedding of a caption."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import ftfy  # noqa: F401 (without it, diffusers would quietly leave out a part of the cleaning)
import torch
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from transformers import UMT5EncoderModel

from latentprep.recipes.transformers_models import last_hidden_states, load_model, load_tokenizer
from latentprep.recipes.wan_21 import MAX_TOKENS


class Umt5Encoder:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.model = load_model(UMT5EncoderModel, checkpoint / "text_encoder", dtype, device)
        self.tokenizer = load_tokenizer(checkpoint / "tokenizer")

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer([*map(prompt_clean, captions)], truncation=True, max_length=MAX_TOKENS).input_ids
        return last_hidden_states(self.model, token_ids)


def count_tokens(checkpoint: Path, captions: Sequence[str]) -> Iterator[int]:
    tokenizer = load_tokenizer(checkpoint / "tokenizer")
    return (len(tokenizer(prompt_clean(caption), verbose=False).input_ids) for caption in captions)
