"""Qwen3's embedding of a caption for Z-Image: an inner hidden state of the whole chat, template included."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import ZImagePipeline

from latentprep.encoders.parts.shared_prefix import TOKENS_PER_PASS, whole
from latentprep.encoders.parts.transformers_models import OneByOne, TextEncoder, load_language_model
from latentprep.encoders.qwen import chat_tokenizer
from latentprep.encoders.running import Encoder


class Qwen3Encoder(TextEncoder):
    def __init__(
        self,
        checkpoint: Path,
        dtype: torch.dtype,
        device: torch.device,
        *,
        unused_blocks: int,
        thinking: bool,
        max_tokens: int,
    ) -> None:
        model = load_language_model(checkpoint / "text_encoder", dtype, device, unused_blocks)
        super().__init__(model, TOKENS_PER_PASS)
        self._tokenizer, self._thinking, self._max_tokens = chat_tokenizer(checkpoint), thinking, max_tokens
        before_the_caption, _, _ = _chat(self._tokenizer, "\0", thinking).partition("\0")
        self._prefix = self._tokenizer(before_the_caption).input_ids

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        chats = [_chat(self._tokenizer, caption, self._thinking) for caption in captions]
        token_ids = self._tokenizer(chats, truncation=True, max_length=self._max_tokens).input_ids
        return whole(self.model, self._prefix, token_ids, self.tokens_per_pass)


def count_tokens(checkpoint: Path, captions: Sequence[str], *, thinking: bool, **_: Any) -> Iterator[int]:
    tokenizer = chat_tokenizer(checkpoint)
    return (len(tokenizer(_chat(tokenizer, caption, thinking), verbose=False).input_ids) for caption in captions)


def _chat(tokenizer: Any, caption: str, thinking: bool) -> str:
    turns = [{"role": "user", "content": caption}]
    return str(
        tokenizer.apply_chat_template(turns, add_generation_prompt=True, enable_thinking=thinking, tokenize=False)
    )


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_language_model(checkpoint / "text_encoder", dtype, device)
    pipeline = ZImagePipeline(None, None, model, chat_tokenizer(checkpoint), None)
    return OneByOne(model, lambda caption: pipeline._encode_prompt(caption, device)[0])
