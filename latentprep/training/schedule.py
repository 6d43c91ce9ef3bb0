"""Which rows each rank gets at each step. Every rank works out the same answer by itself."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from latentprep.schema.hashing import digest

Numbers = NDArray[np.int64]
Leftovers = Literal["drop", "pad"]
BatchSize = int | Mapping[str, int]  # or by bucket, with DEFAULT for the rest
DEFAULT = "default"


def shuffler(*seeds: object) -> Callable[[Numbers], Numbers]:
    # Raw bits, since numpy promises only those to stay the same in later releases.
    bits = np.random.PCG64(int(digest(*seeds), 16))
    return lambda items: items[np.argsort(bits.random_raw(len(items)), kind="stable")]


@dataclass(frozen=True)
class Steps:
    """An epoch's batches. Each is a stretch of `rows`, so one bucket's large batches cost the others no memory."""

    rows: Numbers  # batch after batch
    bounds: Numbers  # where each batch starts in `rows`, and where the last one ends
    batches: Numbers  # their numbers, as [steps, ranks]

    def __len__(self) -> int:
        return len(self.batches)

    @property
    def draws(self) -> int:
        return int(np.diff(self.bounds)[self.batches].sum())

    def of_rank(self, rank: int, first_step: int = 0) -> Iterator[list[int]]:
        return (self.rows[self.bounds[n] : self.bounds[n + 1]].tolist() for n in self.batches[first_step:, rank])

    def seen_in(self, steps: int) -> Numbers:
        """Gives the rows of all ranks in the first so many steps."""
        sizes = np.diff(self.bounds)
        times = np.bincount(self.batches[:steps].ravel(), minlength=len(sizes))
        return np.repeat(self.rows, np.repeat(times, sizes))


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

    def epoch(self, epoch: int) -> Steps:
        """A step's ranks share a bucket if they can, so that none waits."""
        shuffled = shuffler("shuffle", self.seed, epoch)
        rows, bounds, counts = self._batches(shuffled)
        together, spare = [np.arange(0)], [np.arange(0)]
        for first, end in pairwise([0, *accumulate(counts)]):
            whole = end - (end - first) % self.world_size
            together.append(np.arange(first, whole))
            spare.append(np.arange(whole, end))
        batches = np.concatenate([*together, shuffled(np.concatenate(spare))])
        return Steps(rows, bounds, shuffled(self._grouped(batches, self.world_size)))

    def _batches(self, shuffled: Callable[[Numbers], Numbers]) -> tuple[Numbers, Numbers, list[int]]:
        """Gives the rows and bounds of `Steps`, and how many batches each bucket has."""
        counts = self._uneven_counts() if self.uneven else {}
        in_order, sizes = [np.arange(0)], list[Numbers]()
        for bucket, rows in sorted(self.buckets.items()):
            if self.uneven:  # dealt out like cards, so that the batches differ by one row at most
                hands = np.arange(len(rows)) % counts[bucket]
                in_order.append(shuffled(rows)[np.argsort(hands, kind="stable")])
                sizes.append(np.bincount(hands))
            else:
                batches = self._grouped(shuffled(rows), self.size_of(bucket))
                in_order.append(batches.ravel())
                sizes.append(np.broadcast_to(self.size_of(bucket), len(batches)))
        return np.concatenate(in_order), np.cumsum(np.concatenate([[0], *sizes])), [*map(len, sizes)]

    def without(self, seen: Numbers) -> dict[str, Numbers]:
        """Gives the draws that are left once these rows have been seen."""
        seen, left = np.sort(seen), {}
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
        filled = items[: groups * size] if groups * size <= len(items) else np.resize(items, groups * size)
        return filled.reshape(groups, size)
