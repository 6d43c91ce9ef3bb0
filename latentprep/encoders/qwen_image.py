"""Qwen2.5-VL's embedding of a caption for Qwen-Image: the last hidden state, without the template's first tokens."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import QwenImagePipeline

from latentprep.encoders.parts.shared_prefix import TOKENS_PER_PASS, after_prefix
from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.encoders.parts.transformers_models import TextEncoder, each_text, load_language_model
from latentprep.encoders.running import Encoder
from latentprep.schema.errors import SettingsError


class TemplatedQwen(TextEncoder):
    def __init__(
        self,
        checkpoint: Path,
        dtype: torch.dtype,
        device: torch.device,
        *,
        template: str,
        dropped: int,
        max_tokens: int,
    ) -> None:
        self._tokenizer, self._template = load_tokenizer(checkpoint / "tokenizer"), template
        self._limit, bare = dropped + max_tokens, self._tokenizer(template.format("")).input_ids
        if len(bare) <= dropped:
            raise SettingsError(
                f"{checkpoint / 'tokenizer'} is not Qwen's: it makes only {len(bare)} tokens of the template, "
                f"and the model drops the first {dropped}."
            )
        self._prefix = bare[:dropped]
        super().__init__(load_language_model(checkpoint / "text_encoder", dtype, device), TOKENS_PER_PASS)

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        texts = [self._template.format(caption) for caption in captions]
        token_ids = self._tokenizer(texts, truncation=True, max_length=self._limit).input_ids
        return after_prefix(self.model, self._prefix, token_ids, self.tokens_per_pass)


def count_tokens(checkpoint: Path, captions: Sequence[str], *, template: str, dropped: int, **_: Any) -> Iterator[int]:
    tokenizer = load_tokenizer(checkpoint / "tokenizer")
    return (len(tokenizer(template.format(caption), verbose=False).input_ids) - dropped for caption in captions)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_language_model(checkpoint / "text_encoder", dtype, device)
    pipeline = QwenImagePipeline(None, None, model, load_tokenizer(checkpoint / "tokenizer"), None)
    return each_text(model, lambda caption: pipeline._get_qwen_prompt_embeds(caption, device))
