"""Which size a picture gets, and how it is fitted to it."""

from collections.abc import Sequence


def nearest_size(sizes: Sequence[tuple[int, int]], width: int, height: int) -> tuple[int, int]:
    """The nearest height-to-width ratio, as Tencent's code chooses. Among equals, the first."""
    return min(sizes, key=lambda size: abs(size[1] / size[0] - height / width))


def margin(covering: int, side: int) -> int:
    """What a centre crop leaves out in front. Rounded as FFmpeg's crop filter does."""
    return round((covering - side) / 2)


def cover(source_width: float, source_height: float, width: int, height: int) -> tuple[int, int]:
    """The smallest size of the source's shape that covers width x height."""
    scale = max(width / source_width, height / source_height)
    return max(width, round(source_width * scale)), max(height, round(source_height * scale))
