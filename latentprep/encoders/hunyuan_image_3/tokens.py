"""The two encoders without weights: a turn's token ids, and the patches that the model's own ViT will read."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from latentprep.encoders.hunyuan_image_3.files import PROMPTS, TOKENIZER, system_prompts
from latentprep.encoders.hunyuan_image_3.sizes import CELL
from latentprep.encoders.hunyuan_image_3.template import KINDS, Text, Turn, pieces
from latentprep.encoders.running import Encoder
from latentprep.schema.errors import Rejected, SettingsError


class TokenEncoder:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        # Not through transformers, which needs the checkpoint's own class, and drops that one's pre-tokenizer.
        try:
            tokenizer = Tokenizer.from_file(str(checkpoint / TOKENIZER))
        except Exception as error:  # it raises nothing narrower
            raise SettingsError(f"{checkpoint / TOKENIZER} cannot be read: {error}.") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._ids = lru_cache(256)(lambda text: tokenizer.encode(text, add_special_tokens=False).ids)
        self._presets = system_prompts(checkpoint / PROMPTS) if (checkpoint / PROMPTS).exists() else {}

    def __call__(self, turns: Sequence[str]) -> Iterator[tuple[int, torch.Tensor | Rejected]]:
        return enumerate(self._encode(Turn.model_validate_json(turn)) for turn in turns)

    def _encode(self, turn: Turn) -> torch.Tensor | Rejected:
        """Gives int32 [2, tokens]: each token's id, and the position of its kind in KINDS."""
        turn = turn.model_copy(update={"system_prompt": self._presets.get(turn.system_prompt, turn.system_prompt)})
        ids: list[int] = []
        kinds: list[int] = []
        for piece in pieces(turn):
            ids += self._ids(piece.text) if isinstance(piece, Text) else self._ids(piece.name) * piece.times
            kinds += [KINDS.index(piece.kind)] * (len(ids) - len(kinds))
        if len(ids) > turn.max_length:
            found = f"It takes {len(ids):,} tokens, and the model at most {turn.max_length:,}."
            return Rejected("too_long", f"{found} Shorten its texts, or use fewer condition images.")
        return torch.tensor([ids, kinds], dtype=torch.int32)


def patch_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    return lambda images: enumerate(map(_patches, images))


def _patches(frames: NDArray[np.uint8]) -> torch.Tensor:
    """[1, H, W, 3] -> [H / 16, W / 16, 768]. Within a patch: row, column, channel."""
    rows = frames.shape[1] // CELL
    return torch.from_numpy(frames).reshape(rows, CELL, -1, CELL, 3).transpose(1, 2).flatten(2)
