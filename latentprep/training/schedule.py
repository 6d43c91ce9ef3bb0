"""Which rows each rank gets at each step. Every rank works out the same answer by itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from latentprep.schema.hashing import digest

Numbers = NDArray[np.int64]
Leftovers = Literal["drop", "pad"]


@dataclass(frozen=True)
class Schedule:
    buckets: dict[str, Numbers]
    batch_size: int
    world_size: int
    seed: int
    leftovers: Leftovers

    @cached_property
    def rows(self) -> int:
        return sum(map(len, self.buckets.values()))

    @cached_property
    def steps(self) -> int:
        batches = sum(self._fit(len(rows), self.batch_size) for rows in self.buckets.values())
        return self._fit(batches, self.world_size)

    @property
    def surplus(self) -> int:
        """Rows that an epoch repeats or, if negative, leaves out."""
        return self.steps * self.world_size * self.batch_size - self.rows

    def epoch(self, epoch: int) -> Numbers:
        """Gives row numbers as [steps, ranks, batch]. A step's ranks share a bucket if they can, so none waits."""
        # Raw bits, since numpy promises only those to stay the same in later releases.
        bits = np.random.PCG64(int(digest("shuffle", self.seed, epoch), 16))

        def shuffled(items: Numbers) -> Numbers:
            return items[np.argsort(bits.random_raw(len(items)), kind="stable")]

        together, spare = [], []
        for _, rows in sorted(self.buckets.items()):
            batches = self._grouped(shuffled(rows), self.batch_size)
            whole = len(batches) - len(batches) % self.world_size
            together.append(batches[:whole])
            spare.append(batches[whole:])
        batches = np.concatenate([*together, shuffled(np.concatenate(spare))])
        return shuffled(self._grouped(batches, self.world_size))

    def _fit(self, count: int, size: int) -> int:
        return count // size if self.leftovers == "drop" else -(-count // size)

    def _grouped(self, items: Numbers, size: int) -> Numbers:
        """Cuts items into groups of `size`. The last is dropped, or filled up from the start."""
        groups = self._fit(len(items), size)
        return items[np.arange(groups * size) % len(items)].reshape(groups, size, *items.shape[1:])
