"""The sizes that the model was trained on."""

from latentprep.recipes.spec import Size

_CELL = 16
_MAX_ASPECT = 4


def aspect_buckets(base: int) -> tuple[Size, ...]:
    """From wide to tall: the sizes, in whole cells, that cannot grow on both sides and stay within base squared."""
    cells = (base // _CELL) ** 2
    return tuple(
        (across * _CELL, down * _CELL)
        for across in range(cells, 0, -1)
        for down in range(max(1, cells // (across + 1)), cells // across + 1)
        if max(across, down) <= _MAX_ASPECT * min(across, down)
    )
