"""LTX-2's embeddings of a caption, from before the connectors: all of Gemma's hidden states, normalised and projected.

That is the stage which Lightricks' trainer caches. It is 49 times as small as the hidden states, and unlike the
connectors' output it can be stored without padding.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
from tokenizers.processors import TemplateProcessing
from torch import Tensor
from torch.nn import functional

from latentprep.encoders.files import read_json
from latentprep.encoders.parts.shared_prefix import TOKENS_PER_PASS, every_layer
from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.encoders.parts.transformers_models import OneByOne, TextEncoder, load_language_model
from latentprep.encoders.parts.weights import read_prefixed, weight_files
from latentprep.encoders.running import Encoder
from latentprep.schema.errors import SettingsError

_MODALITIES = ("video", "audio")
_EPSILON = 1e-6


class GemmaEncoder(TextEncoder):
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device, *, max_tokens: int) -> None:
        folder = checkpoint / "connectors"
        self._is_shared = not read_json(folder / "config.json").get("per_modality_projections")
        layers = ["text_proj_in"] if self._is_shared else [f"{modality}_text_proj_in" for modality in _MODALITIES]
        # First, so that Gemma is fitted into the memory that they leave.
        self._projections = [_linear(folder, layer, dtype, device) for layer in layers]
        super().__init__(load_language_model(checkpoint / "text_encoder", dtype, device), TOKENS_PER_PASS)
        self._tokenizer, self._max_tokens = gemma_tokenizer(checkpoint), max_tokens
        given = self.model.config.hidden_size * (self.model.config.num_hidden_layers + 1)
        if (taken := self._projections[0]["weight"].shape[1]) != given:
            raise SettingsError(f"{folder} takes {taken:,} values for each token, but text_encoder gives {given:,}.")

    def __call__(self, captions: Sequence[str]) -> Iterator[tuple[int, dict[str, Tensor]]]:
        stripped = [caption.strip() for caption in captions]
        token_ids = self._tokenizer(stripped, truncation=True, max_length=self._max_tokens).input_ids
        # The model's own code pads on the left. Rotary positions count only as differences, so no padding will do.
        for position, states in every_layer(self.model, token_ids, self.tokens_per_pass):
            yield position, self._project(states)

    @torch.inference_mode()
    def _project(self, states: Tensor) -> dict[str, Tensor]:
        """Takes one caption's [tokens, width, layers]."""
        dtype, width, states = states.dtype, states.shape[1], states.float()
        if self._is_shared:  # 2.0 centres each layer over the whole caption, and divides it by its range
            spread = states.amax((0, 1)) - states.amin((0, 1))
            normalised = [8 * (states - states.mean((0, 1))) / (spread + _EPSILON)]
        else:  # later ones divide each token's state by its root mean square
            states = states * torch.rsqrt(states.square().mean(1, keepdim=True) + _EPSILON)
            normalised = [states * math.sqrt(len(layer["weight"]) / width) for layer in self._projections]
        projected = [
            functional.linear(each.flatten(1).to(dtype), **layer).cpu()
            for each, layer in zip(normalised, self._projections, strict=True)
        ]
        return _by_column(projected[0], projected[-1])


def _linear(folder: Path, layer: str, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    """Reads a layer's weight, and its bias if it has one. The connectors themselves are not read."""
    weights = read_prefixed(weight_files(folder), f"{layer}.")
    if "weight" not in weights or weights.keys() - {"weight", "bias"}:
        raise SettingsError(f"{folder} has no plain {layer}.weight, which its config.json calls for.")
    return {name: weight.to(device, dtype) for name, weight in weights.items()}


def _by_column(*embeddings: Tensor) -> dict[str, Tensor]:
    return {f"{modality}_text_embedding": each for modality, each in zip(_MODALITIES, embeddings, strict=True)}


def gemma_tokenizer(checkpoint: Path) -> Any:
    """Every caption starts with BOS, as in Lightricks' code. Gemma 4's tokenizer does not add it by itself."""
    tokenizer = load_tokenizer(checkpoint / "tokenizer")
    if tokenizer.bos_token is None:
        if not tokenizer("").input_ids:
            raise SettingsError(f"{checkpoint / 'tokenizer'} names no bos_token. Copy it again, with its config.")
    elif tokenizer("").input_ids[:1] != [tokenizer.bos_token_id]:
        bos = (tokenizer.bos_token, tokenizer.bos_token_id)
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(f"{bos[0]} $A", special_tokens=[bos])
    return tokenizer


def count_tokens(checkpoint: Path, captions: Sequence[str], **_: Any) -> Iterator[int]:
    tokenizer = gemma_tokenizer(checkpoint)
    return (len(tokenizer(caption.strip(), verbose=False).input_ids) for caption in captions)


class _Unchanged(torch.nn.Module):
    """In a connector's place, it makes LTX2TextConnectors give what the connector would be given."""

    def forward(self, embedding: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return embedding, torch.zeros_like(mask)


def connectors_class() -> Any:
    """Earlier releases of diffusers have it only among the pipelines, where later ones warn of its use."""
    return getattr(diffusers, "LTX2TextConnectors", None) or resolve_name("diffusers.pipelines.ltx2:LTX2TextConnectors")


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    connectors = connectors_class().from_pretrained(checkpoint / "connectors", torch_dtype=dtype, use_safetensors=True)
    connectors.video_connector = connectors.audio_connector = _Unchanged()
    connectors.to(device)
    model = load_language_model(checkpoint / "text_encoder", dtype, device)
    pipeline = SimpleNamespace(text_encoder=model, tokenizer=gemma_tokenizer(checkpoint))

    def embed(caption: str) -> dict[str, Tensor]:
        states, mask = diffusers.LTX2Pipeline._get_gemma_prompt_embeds(pipeline, caption, device=device)
        video, audio, _ = connectors(states, mask)
        return _by_column(*(embedding.cpu()[mask.cpu().bool()] for embedding in (video, audio)))

    return OneByOne(model, embed)
