"""Puts several stills through a model at once, since one small picture leaves most of a GPU idle."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from latentprep.encoders.parts import offloading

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


class InBatches:
    """An encoder made of a function that puts first frames of one size, as [N, H, W, 3], through a model."""

    def __init__(
        self, model: Any, encode: Callable[[Frames], torch.Tensor], batch_size: Callable[[Frames], int]
    ) -> None:
        self.model, self._encode, self._batch_size = model, torch.no_grad()(encode), batch_size
        self._largest_batch = self._last_batch = 64

    def __call__(self, clips: Sequence[Frames]) -> Iterator[tuple[int, torch.Tensor]]:
        for positions in batches_of_one_size(clips, lambda clip: min(self._batch_size(clip), self._largest_batch)):
            self._last_batch = len(positions)
            results = self._encode(np.stack([clips[position][0] for position in positions])).cpu()
            yield from zip(positions, results, strict=True)

    def back_off(self) -> bool:
        """Smaller batches come first, because offloading costs more time."""
        if self._last_batch == 1:
            return offloading.offload_more(self.model)
        self._largest_batch = self._last_batch = self._last_batch // 2
        return True
