"""A causal language model on many texts that start alike.

One pass holds the prefix once, and then each text's own tokens, with no padding. A mask lets a token see only the
prefix and its own text, and each text's positions go on from the prefix. So every token gets what it would get alone.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

# Attention grows with the square of this, and the prefix's share with its inverse. Each costs about 5% here.
TOKENS_PER_PASS = 2048


class _Text(NamedTuple):
    position: int  # among the inputs
    shared: int  # how many of the prefix's tokens it starts with: its first character may merge with the last
    own: list[int]


def after_prefix(
    model: Any, prefix: list[int], token_ids: Sequence[list[int]], budget: int
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields each text's position, and its last hidden states from token number len(prefix) on."""
    return ((position, states[len(prefix) :]) for position, states in whole(model, prefix, token_ids, budget))


def whole(
    model: Any, prefix: list[int], token_ids: Sequence[list[int]], budget: int
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields each text's position, and the last hidden states of all its tokens."""
    for texts in _passes(prefix, token_ids, budget):
        hidden = _forward(model, prefix, texts).last_hidden_state[0].cpu()
        first, *own = hidden.split([len(prefix), *(len(text.own) for text in texts)])
        for text, states in zip(texts, own, strict=True):
            yield text.position, torch.cat([first[: text.shared], states])


def every_layer(model: Any, token_ids: Sequence[list[int]], budget: int) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields each text's position, and all its hidden states as [tokens, width, layers], on the model's device."""
    for texts in _passes([], token_ids, budget):
        layers, start = _forward(model, [], texts, output_hidden_states=True).hidden_states, 0
        for text in texts:
            yield text.position, torch.stack([layer[0, start : start + len(text.own)] for layer in layers], dim=2)
            start += len(text.own)
        del layers  # before the next pass makes its own


def _passes(prefix: list[int], token_ids: Sequence[list[int]], budget: int) -> Iterator[list[_Text]]:
    texts: list[_Text] = []
    used = len(prefix)
    for position, ids in enumerate(token_ids):
        shared = next((i for i, (a, b) in enumerate(zip(prefix, ids, strict=False)) if a != b), len(prefix))
        if texts and used + len(ids) - shared > budget:
            yield texts
            texts, used = [], len(prefix)
        texts.append(_Text(position, shared, ids[shared:]))
        used += len(ids) - shared
    if texts:
        yield texts


@torch.inference_mode()
def _forward(model: Any, prefix: list[int], texts: Sequence[_Text], **options: Any) -> Any:
    parts = [_Text(-1, 0, prefix), *texts]
    tokens = [
        (token, part.shared + offset, part.position, part.shared)
        for part in parts
        for offset, token in enumerate(part.own)
    ]
    ids, positions, owner, shared = torch.tensor(tokens, device=model.device).unbind(dim=1)
    index = torch.arange(len(ids), device=model.device)
    sees = ((owner[:, None] == owner) & (index <= index[:, None])) | (index < shared[:, None])
    masks = {"full_attention": _mask(sees, model.dtype)}
    if "sliding_attention" in (getattr(model.config, "layer_types", None) or ()):
        is_near = positions[:, None] - positions < model.config.sliding_window
        masks["sliding_attention"] = _mask(sees & is_near, model.dtype)
    mask = masks if len(masks) > 1 else masks["full_attention"]  # only a model with both kinds takes a mapping
    return model(input_ids=ids[None], position_ids=positions[None], attention_mask=mask, use_cache=False, **options)


def _mask(sees: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)[None, None]
