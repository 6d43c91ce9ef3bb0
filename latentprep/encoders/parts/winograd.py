"""A causal 3x3x3 convolution by Winograd's F(2, 3) along time: two frames out of four 2D convolutions, in place of six.

Activations are [T, H, W, C]. With frames a, b, c, d and the kernel's slices g0, g1, g2:

    m0 = (a - c) * g0    m1 = (b + c) / 2 * (g0 + g1 + g2)    the output at c = m0 + m1 + m2
    m3 = (b - d) * g2    m2 = (c - b) / 2 * (g0 - g1 + g2)    the output at d = m1 - m2 - m3

The pointwise steps before and after the convolutions compute in float32, and each compiles to one kernel.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def to_kernels(weight: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Splits a 3D kernel into the 2D kernels of m0 to m3."""
    g0, g1, g2 = weight.float().unbind(dim=2)
    return [g.to(dtype).contiguous(memory_format=torch.channels_last) for g in (g0, g0 + g1 + g2, g0 - g1 + g2, g2)]


def from_kernels(kernels: list[Tensor]) -> Tensor:
    """The 3D kernel that `to_kernels` was given, to within a rounding."""
    g0, plus, minus, g2 = kernels
    return torch.stack([g0, ((plus.float() - minus.float()) / 2).to(g0.dtype), g2], dim=2)


def to_tiles(earlier: Tensor, x: Tensor) -> list[Tensor]:
    """The inputs of m0 to m3, for each pair of frames in `x`. `earlier` is the two frames before."""
    before = earlier if len(x) == 2 else torch.cat([earlier, x[:-2]])
    a, b, c, d = (frames.float() for frames in (before[0::2], before[1::2], x[0::2], x[1::2]))
    return [tile.to(x.dtype) for tile in (a - c, (b + c) / 2, (c - b) / 2, b - d)]


def from_tiles(products: list[Tensor], bias: Tensor, residual: Tensor | None) -> Tensor:
    m0, m1, m2, m3 = (product.float() for product in products)
    outputs = [m0 + m1 + m2 + bias, m1 - m2 - m3 + bias]
    if residual is not None:
        outputs = [output + residual[position::2] for position, output in enumerate(outputs)]
    return torch.stack([output.to(products[0].dtype) for output in outputs], dim=1).flatten(0, 1)


def conv2d(x: Tensor, kernel: Tensor, padding: int = 0) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), kernel, padding=padding).permute(0, 2, 3, 1)


def conv3d(x: Tensor, kernel: Tensor, bias: Tensor | None = None, padding: int = 0) -> Tensor:
    """The plain convolution, in the same layout."""
    return F.conv3d(x[None].permute(0, 4, 1, 2, 3), kernel, bias, padding=padding)[0].permute(1, 2, 3, 0).contiguous()
