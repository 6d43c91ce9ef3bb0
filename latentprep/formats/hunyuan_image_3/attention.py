"""What each token sees, and where it is. Padding is plain text that comes last, as in the model's own code."""

from collections.abc import Sequence

import torch
from torch import Tensor

from latentprep.formats.hunyuan_image_3.schema import IMAGES, Span, of_kind


def joint_spans(spans: list[Span]) -> list[tuple[int, int]]:
    """Gives the span of each condition image, from its first VAE token to its last ViT slot."""
    pairs = zip(of_kind(spans, "cond_vae"), of_kind(spans, "cond_vit"), strict=True)
    return [(vae.start, vit.stop) for vae, vit in pairs]


def gen_spans(spans: list[Span]) -> list[tuple[int, int]]:
    return [(span.start, span.stop) for span in of_kind(spans, "gen_image")]


def attention_mask(rows: Sequence[list[Span]], length: int) -> Tensor:
    """bool [rows, 1, length, length]: causal, and full within each image."""
    mask = torch.ones(len(rows), 1, length, length, dtype=torch.bool).tril_()
    for one, spans in zip(mask, rows, strict=True):
        for start, stop in joint_spans(spans) + gen_spans(spans):
            one[0, start:stop, start:stop] = True
    return mask


def positions(spans: list[Span], length: int) -> Tensor:
    """[length, 2] of (y, x). Text lies on the diagonal, and an image is centred on the stretch that it takes."""
    found = torch.arange(length)[:, None].repeat(1, 2)
    for kind, start, _, height, width in spans:
        if kind in IMAGES:
            cells = height * width
            corner = torch.tensor([start + (cells - height) // 2, start + (cells - width) // 2])
            found[start : start + cells] = corner + torch.cartesian_prod(torch.arange(height), torch.arange(width))
    return found


def rope(places: Tensor, dim: int, theta: float) -> Tensor:
    """[length, 2] -> cos and sin, float32 [2, length, dim]. The frequencies go to y and x in turns."""
    frequencies = 1 / theta ** (torch.arange(0, dim, 2, dtype=torch.float32) / dim)
    angles = places.repeat(1, dim // 4) * frequencies
    return torch.stack([angles.cos(), angles.sin()]).repeat(1, 1, 2)
