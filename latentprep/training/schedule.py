"""Which rows each rank gets at each step. Every rank works out the same answer by itself."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from latentprep.schema.hashing import digest

Numbers = NDArray[np.int64]
Leftovers = Literal["drop", "pad"]
BatchSize = int | Mapping[str, int]  # or by bucket, with DEFAULT for the rest
DEFAULT = "default"
NO_ROW = -1  # fills up a batch that is shorter than the longest


def shuffler(*seeds: object) -> Callable[[Numbers], Numbers]:
    # Raw bits, since numpy promises only those to stay the same in later releases.
    bits = np.random.PCG64(int(digest(*seeds), 16))
    return lambda items: items[np.argsort(bits.random_raw(len(items)), kind="stable")]


@dataclass(frozen=True)
class Schedule:
    """A row that `buckets` has several times is drawn that often."""

    buckets: dict[str, Numbers]
    batch_size: BatchSize
    world_size: int
    seed: int
    leftovers: Leftovers
    uneven: bool = False  # whether batches may be short, so that fewer rows are left over

    @cached_property
    def rows(self) -> int:
        return sum(map(len, self.buckets.values()))

    def size_of(self, bucket: str) -> int:
        sizes = self.batch_size
        return sizes if isinstance(sizes, int) else sizes.get(bucket) or sizes[DEFAULT]

    def epoch(self, epoch: int) -> Numbers:
        """Gives row numbers as [steps, ranks, batch]. A step's ranks share a bucket if they can, so none waits."""
        shuffled, width = shuffler("shuffle", self.seed, epoch), max(map(self.size_of, self.buckets), default=1)
        counts, nothing = self._uneven_counts() if self.uneven else {}, np.empty((0, width), np.int64)
        together, spare = [nothing], [nothing]
        for bucket, rows in sorted(self.buckets.items()):
            rows = shuffled(rows)
            batches = _dealt(rows, counts[bucket]) if self.uneven else self._grouped(rows, self.size_of(bucket))
            batches = np.pad(batches, ((0, 0), (0, width - batches.shape[1])), constant_values=NO_ROW)
            whole = len(batches) - len(batches) % self.world_size
            together.append(batches[:whole])
            spare.append(batches[whole:])
        batches = np.concatenate([*together, shuffled(np.concatenate(spare))])
        return shuffled(self._grouped(batches, self.world_size))

    def without(self, seen: Numbers) -> dict[str, Numbers]:
        """Gives the draws that are left once these rows have been seen."""
        seen, left = np.sort(seen, axis=None), {}
        for bucket, rows in self.buckets.items():
            distinct, counts = np.unique(rows, return_counts=True)
            counts -= seen.searchsorted(distinct, side="right") - seen.searchsorted(distinct)
            left[bucket] = np.repeat(distinct, counts.clip(0))
        return {bucket: rows for bucket, rows in left.items() if len(rows)}

    def _uneven_counts(self) -> dict[str, int]:
        """The batches of each bucket: enough for all its rows, and more until the ranks have equally many."""
        rows = {bucket: len(numbers) for bucket, numbers in self.buckets.items()}
        counts = {bucket: -(-rows[bucket] // self.size_of(bucket)) for bucket in rows}
        fullest = sorted((-rows[bucket] / counts[bucket], bucket) for bucket in rows)
        for _ in range(min(-sum(counts.values()) % self.world_size, self.rows - sum(counts.values()))):
            counts[bucket := fullest[0][1]] += 1
            heapq.heapreplace(fullest, (-rows[bucket] / counts[bucket], bucket))
        return counts

    def _grouped(self, items: Numbers, size: int) -> Numbers:
        """Cuts items into groups of `size`. The last is dropped, or filled up from the start."""
        groups = len(items) // size if self.leftovers == "drop" else -(-len(items) // size)
        return items[np.arange(groups * size) % max(len(items), 1)].reshape(groups, size, *items.shape[1:])


def _dealt(rows: Numbers, batches: int) -> Numbers:
    """Deals rows out like cards, so that the batches differ by one row at most."""
    return np.pad(rows, (0, -len(rows) % batches), constant_values=NO_ROW).reshape(-1, batches).T
