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
    """Yields each text's position, and its hidden states from token number len(prefix) on."""
    for texts in _passes(prefix, token_ids, budget):
        hidden = _forward(model, prefix, texts)[len(prefix) :].cpu()
        for text, states in zip(texts, hidden.split([len(text.own) for text in texts]), strict=True):
            yield text.position, states[len(prefix) - text.shared :]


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
def _forward(model: Any, prefix: list[int], texts: Sequence[_Text]) -> torch.Tensor:
    parts = [_Text(-1, 0, prefix), *texts]
    tokens = [
        (token, part.shared + offset, part.position, part.shared)
        for part in parts
        for offset, token in enumerate(part.own)
    ]
    ids, positions, owner, shared = torch.tensor(tokens, device=model.device).unbind(dim=1)
    index = torch.arange(len(ids), device=model.device)
    sees = ((owner[:, None] == owner) & (index <= index[:, None])) | (index < shared[:, None])
    mask = torch.zeros_like(sees, dtype=model.dtype).masked_fill_(~sees, torch.finfo(model.dtype).min)
    output = model(input_ids=ids[None], position_ids=positions[None], attention_mask=mask[None, None], use_cache=False)
    hidden: torch.Tensor = output.last_hidden_state[0]
    return hidden
