"""A causal 3x3x3 convolution by Winograd's method along time, which takes fewer 2D convolutions than three a frame.

Activations are [T, H, W, C], and g0, g1 and g2 are the kernel's slices in time. The frames are cut into tiles. Each
tile is mixed with the two frames before it, each mix is convolved with g(p) = g0 + p g1 + p² g2 for one point p, or
with g2, and the products m are mixed into the tile's outputs.

F(2, 3) gives two frames for four convolutions, in place of six. From the frames a, b, c, d:

    m0 = (a - c) * g(0)    m1 = (b + c) / 2 * g(1)     the output at c = m0 + m1 + m2
    m3 = (b - d) * g2      m2 = (c - b) / 2 * g(-1)    the output at d = m1 - m2 - m3

F(4, 3) adds the points 2 and -2, and gives four frames for six, in place of twelve. It magnifies rounding several times
as much, for which only exact float32 has room.

The mixing is done in float32, and each direction compiles to one kernel.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}  # by the frames in a tile


def tile_for(dtype: torch.dtype, device: torch.device) -> int:
    """The most frames in a tile that the arithmetic is precise enough for."""
    is_tf32 = device.type == "cuda" and torch.backends.cudnn.allow_tf32
    return 4 if dtype == torch.float32 and not is_tf32 else 2


def to_kernels(weight: Tensor, tile: int, dtype: torch.dtype) -> list[Tensor]:
    """Splits a 3D kernel into the 2D kernels of the products."""
    g0, g1, g2 = weight.float().unbind(dim=2)
    kernels = [*(g0 + point * g1 + point**2 * g2 for point in _POINTS[tile]), g2]
    return [kernel.to(dtype).contiguous(memory_format=torch.channels_last) for kernel in kernels]


def from_kernels(kernels: list[Tensor]) -> Tensor:
    """The 3D kernel that `to_kernels` was given, to within a rounding."""
    g0, plus, minus, *_, g2 = kernels
    return torch.stack([g0, ((plus.float() - minus.float()) / 2).to(g0.dtype), g2], dim=2)


def to_tiles_of_2(earlier: Tensor, x: Tensor) -> list[Tensor]:
    """The inputs of the products, for each tile of `x`. `earlier` is the two frames before."""
    a, b, c, d = _frames(earlier, x, 2)
    return [mix.to(x.dtype) for mix in (a - c, (b + c) / 2, (c - b) / 2, b - d)]


def to_tiles_of_4(earlier: Tensor, x: Tensor) -> list[Tensor]:
    a, b, c, d, e, f = _frames(earlier, x, 4)
    return [
        a - c + (e - c) / 4,
        (4 * (b + c) - (d + e)) / 6,
        (4 * (c - b) + (d - e)) / 6,
        (2 * (d - b) + (e - c)) / 24,
        (2 * (b - d) + (e - c)) / 24,
        4 * (b - d) + (f - d),
    ]


def _frames(earlier: Tensor, x: Tensor, tile: int) -> list[Tensor]:
    """Gives each tile's two earlier frames and then its own, as one tensor of all the tiles for each place."""
    before = [earlier[:1], earlier[1:]]
    if len(x) > tile:
        before = [torch.cat([frame, x[place:-2:tile]]) for place, frame in enumerate(before, start=tile - 2)]
    return [frames.float() for frames in (*before, *(x[place::tile] for place in range(tile)))]


def from_tiles(products: list[Tensor], bias: Tensor, residual: Tensor | None) -> Tensor:
    m = [product.float() for product in products]
    even, odd = m[1] + m[2] + bias, m[1] - m[2] + bias
    if len(products) == 4:
        outputs = [m[0] + even, odd - m[3]]
    else:
        even_2, odd_2 = m[3] + m[4], m[3] - m[4]
        outputs = [m[0] + even + even_2, odd + 2 * odd_2, even + 4 * even_2, odd + 8 * odd_2 + m[5]]
    if residual is not None:
        outputs = [output + residual[place :: len(outputs)] for place, output in enumerate(outputs)]
    return torch.stack([output.to(products[0].dtype) for output in outputs], dim=1).flatten(0, 1)


def conv2d(x: Tensor, kernel: Tensor, padding: int = 0, stride: int = 1) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), kernel, stride=stride, padding=padding).permute(0, 2, 3, 1)


def conv3d(x: Tensor, kernel: Tensor, bias: Tensor | None, padding: tuple[int, int, int]) -> Tensor:
    """The plain convolution, in the same layout."""
    return F.conv3d(x[None].permute(0, 4, 1, 2, 3), kernel, bias, padding=padding)[0].permute(1, 2, 3, 0).contiguous()
