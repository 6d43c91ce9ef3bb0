"""UMT5's embedding of a caption."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ftfy  # noqa: F401 (without it, diffusers would quietly leave out a part of the cleaning)
import torch
from diffusers.pipelines.wan.pipeline_wan import WanPipeline, prompt_clean
from transformers import UMT5EncoderModel

from latentprep.encoders.parts.tokenizing import TOKENIZER_FILE, load_tokenizer
from latentprep.encoders.parts.transformers_models import PaddedTextEncoder, each_text, load_model
from latentprep.encoders.running import Encoder
from latentprep.schema.errors import SettingsError


class Umt5Encoder(PaddedTextEncoder):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device, *, max_tokens: int) -> None:
        model = load_model(UMT5EncoderModel, checkpoint / "text_encoder", dtype, device)
        super().__init__(model, umt5_tokenizer(checkpoint), max_tokens)

    def __call__(self, inputs: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        return super().__call__([prompt_clean(caption) for caption in inputs])


def umt5_tokenizer(checkpoint: Path) -> Any:
    """From spiece.model alone, transformers would build a tokenizer that turns rare characters into `<s>`."""
    folder = checkpoint / "tokenizer"
    if not (folder / TOKENIZER_FILE).exists():
        raise SettingsError(f"{folder} has no vocabulary that can be used. Copy it again, with {TOKENIZER_FILE}.")
    return load_tokenizer(folder)


def count_tokens(checkpoint: Path, captions: Sequence[str], **_: Any) -> Iterator[int]:
    tokenizer = umt5_tokenizer(checkpoint)
    return (len(tokenizer(prompt_clean(caption), verbose=False).input_ids) for caption in captions)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(UMT5EncoderModel, checkpoint / "text_encoder", dtype, device)
    pipeline = WanPipeline(umt5_tokenizer(checkpoint), model, vae=None, scheduler=None)

    def embed(caption: str) -> tuple[torch.Tensor, torch.Tensor]:
        padded = pipeline._get_t5_prompt_embeds(caption, max_sequence_length=512, device=device)
        return padded, padded.any(dim=2)  # it pads with zeros, and gives no mask

    return each_text(model, embed)
