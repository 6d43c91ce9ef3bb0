"""Qwen2.5-VL's embedding of a caption."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel

from latentprep.recipes.hunyuan_video_15 import QWEN_MAX_TOKENS
from latentprep.recipes.text_models import last_hidden_states, load_model, load_tokenizer

# A model input, from Tencent's release. It must stay as it is, down to the nine spaces before each item.
SYSTEM_PROMPT = (" " * 9).join(
    [
        "You are a helpful assistant. Describe the video by detailing the following aspects:",
        "1. The main content and theme of the video.",
        "2. The color, shape, size, texture, quantity, text, and spatial relationships of the objects.",
        "3. Actions, events, behaviors temporal relationships, physical movement changes of the objects.",
        "4. background environment, light, style and atmosphere.",
        "5. camera angles, movements, and transitions used in the video.",
    ]
)
# The embedding is the output of the third block from the end, with no final norm.
_UNUSED_BLOCKS = 2


class QwenEncoder:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        config = AutoConfig.from_pretrained(checkpoint / "text_encoder", trust_remote_code=False)
        config.num_hidden_layers -= _UNUSED_BLOCKS
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:-_UNUSED_BLOCKS]
        self.model = load_model(AutoModel, checkpoint / "text_encoder", dtype, device, config=config)
        self.model.norm = torch.nn.Identity()
        self.tokenizer = load_tokenizer(checkpoint / "tokenizer")
        # Counted once, with no caption. A caption that starts with a newline merges with the prefix's last token,
        # and the reference still crops this many.
        prefix = self._chat("\0").partition("\0")[0]
        self.prefix_length = len(self.tokenizer(prefix, add_special_tokens=False).input_ids)

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        chats = [self._chat(caption or " ") for caption in captions]
        limit = self.prefix_length + QWEN_MAX_TOKENS
        token_ids = self.tokenizer(chats, add_special_tokens=False, truncation=True, max_length=limit).input_ids
        for position, hidden in last_hidden_states(self.model, token_ids, use_cache=False):
            yield position, hidden[self.prefix_length :]

    def _chat(self, caption: str) -> str:
        turns = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": caption}]
        return str(self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
