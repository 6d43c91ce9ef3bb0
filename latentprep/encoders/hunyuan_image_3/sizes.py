"""The sizes that the VAE and the ViT are given."""

import math

from latentprep.media.windows import Size

CELL = 16  # pixels on the side of a VAE token, and of a ViT patch
# The Instruct release appends these to the buckets of base size 1024.
EXTRA_BUCKETS = ((768, 1024), (720, 1280), (1024, 768), (1280, 720))


def buckets(base: int, extras: bool) -> tuple[Size, ...]:
    """Gives the model's image sizes, from wide to tall. A size's position is the number of its ratio token."""
    wide = [(base + n * base // 16, max(base - n * base // 16, base // 2)) for n in range(16, 0, -1)]
    return (*wide, (base, base), *(size[::-1] for size in reversed(wide)), *(EXTRA_BUCKETS if extras else ()))


def vit_grid(width: int, height: int, max_patches: int) -> tuple[int, int]:
    """Rows and columns of patches. SigLIP2 finds the scale by bisection, and an exact answer would differ from it."""

    def grid(scale: float) -> tuple[int, int]:
        return max(1, math.ceil(height * scale / CELL)), max(1, math.ceil(width * scale / CELL))

    low, high = 1e-6, 100.0
    while high - low >= 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if math.prod(grid(middle)) <= max_patches else (low, middle)
    return grid(low)
