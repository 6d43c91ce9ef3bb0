"""Groups stills to go through a model at once, since one small picture leaves most of a GPU idle."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.uint8]


def batches_of_one_size(clips: Sequence[Frames], batch_size: Callable[[Frames], int]) -> Iterator[list[int]]:
    """Yields the positions in each batch. `batch_size` is asked just before each, with the batch's first clip."""
    by_shape = defaultdict(list)
    for position, clip in enumerate(clips):
        by_shape[clip.shape].append(position)
    for left in by_shape.values():
        while left:
            count = batch_size(clips[left[0]])
            yield left[:count]
            del left[:count]
