"""UMT5's embedding of a caption."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ftfy  # noqa: F401 (without it, diffusers would quietly leave out a part of the cleaning)
import torch
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from transformers import UMT5EncoderModel

from latentprep.errors import SettingsError
from latentprep.recipes.tokenizing import TOKENIZER_FILE, load_tokenizer
from latentprep.recipes.transformers_models import TOKEN_BUDGET, TextEncoder, last_hidden_states, load_model
from latentprep.recipes.wan_21 import MAX_TOKENS


class Umt5Encoder(TextEncoder):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(load_model(UMT5EncoderModel, checkpoint / "text_encoder", dtype, device), TOKEN_BUDGET)
        self.tokenizer = umt5_tokenizer(checkpoint)

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer([*map(prompt_clean, captions)], truncation=True, max_length=MAX_TOKENS).input_ids
        return last_hidden_states(self.model, token_ids, self.tokens_per_pass)


def umt5_tokenizer(checkpoint: Path) -> Any:
    """From spiece.model alone, transformers would build a tokenizer that turns rare characters into `<s>`."""
    folder = checkpoint / "tokenizer"
    if not (folder / TOKENIZER_FILE).exists():
        raise SettingsError(f"{folder} has no vocabulary that can be used. Copy it again, with {TOKENIZER_FILE}.")
    return load_tokenizer(folder)


def count_tokens(checkpoint: Path, captions: Sequence[str]) -> Iterator[int]:
    tokenizer = umt5_tokenizer(checkpoint)
    return (len(tokenizer(prompt_clean(caption), verbose=False).input_ids) for caption in captions)
