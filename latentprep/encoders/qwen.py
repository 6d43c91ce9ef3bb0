"""Qwen2.5-VL's embedding of a caption for HunyuanVideo 1.5."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import diffusers
import torch

from latentprep.encoders.catalog import HUNYUAN_VIDEO_PROMPT
from latentprep.encoders.parts.shared_prefix import TOKENS_PER_PASS, after_prefix
from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.encoders.parts.transformers_models import TextEncoder, each_text, load_language_model
from latentprep.encoders.running import Encoder
from latentprep.schema.errors import SettingsError

# What Qwen's chat template gives for turns of plain text.
CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class QwenEncoder(TextEncoder):
    """The embedding is the output of the last block before the unused ones, with no final norm."""

    def __init__(
        self,
        checkpoint: Path,
        dtype: torch.dtype,
        device: torch.device,
        *,
        system_prompt: str,
        unused_blocks: int,
        max_tokens: int,
    ) -> None:
        model = load_language_model(checkpoint / "text_encoder", dtype, device, unused_blocks)
        super().__init__(model, TOKENS_PER_PASS)
        self.tokenizer = chat_tokenizer(checkpoint)
        self.prefix = prefix_of(self.tokenizer, system_prompt)
        self._system_prompt, self._max_tokens = system_prompt, max_tokens

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        chats = [chat(self.tokenizer, self._system_prompt, caption or " ") for caption in captions]
        limit = len(self.prefix) + self._max_tokens
        token_ids = self.tokenizer(chats, add_special_tokens=False, truncation=True, max_length=limit).input_ids
        return after_prefix(self.model, self.prefix, token_ids, self.tokens_per_pass)


def count_tokens(checkpoint: Path, captions: Sequence[str], *, system_prompt: str, **_: Any) -> Iterator[int]:
    tokenizer = chat_tokenizer(checkpoint)
    cropped = len(prefix_of(tokenizer, system_prompt))
    for caption in captions:
        text = chat(tokenizer, system_prompt, caption)
        yield len(tokenizer(text, add_special_tokens=False, verbose=False).input_ids) - cropped


def chat_tokenizer(checkpoint: Path) -> Any:
    """The checkpoint's tokenizer. It gets Qwen's chat template if it has none, as when it is only a tokenizer.json."""
    tokenizer = load_tokenizer(checkpoint / "tokenizer")
    if tokenizer.chat_template is None:
        if not {"<|im_start|>", "<|im_end|>"} <= tokenizer.get_added_vocab().keys():
            raise SettingsError(f"{checkpoint / 'tokenizer'} has neither a chat template nor Qwen's <|im_start|>.")
        tokenizer.chat_template = CHATML
    return tokenizer


def prefix_of(tokenizer: Any, system_prompt: str) -> list[int]:
    """The tokens before the caption. The reference crops this many, even if a newline merges with the last."""
    before, _, _ = chat(tokenizer, system_prompt, "\0").partition("\0")
    return list(tokenizer(before, add_special_tokens=False).input_ids)


def chat(tokenizer: Any, system_prompt: str, caption: str) -> str:
    turns = [{"role": "system", "content": system_prompt}, {"role": "user", "content": caption}]
    return str(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_language_model(checkpoint / "text_encoder", dtype, device)
    tokenizer = chat_tokenizer(checkpoint)
    crop = len(prefix_of(tokenizer, HUNYUAN_VIDEO_PROMPT))  # diffusers fixes it at the real tokenizer's 108
    embed = diffusers.HunyuanVideo15Pipeline._get_mllm_prompt_embeds
    return each_text(model, lambda text: embed(model, tokenizer, text, device, crop_start=crop))
