"""Which rows an epoch has, and how often: one split of each dataset, by its repeats and its weight."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import starmap
from typing import Literal, NamedTuple

import numpy as np

from latentprep.schema.hashing import digest
from latentprep.sources.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from latentprep.training.catalog import Catalog
from latentprep.training.schedule import Numbers, shuffler

Captions = Literal["all", "one"]
_MEDIA_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES


class Pool(NamedTuple):
    """One dataset's rows in one bucket. They are drawn by unit: a row, or all the rows of a window."""

    bucket: str
    weight: Fraction
    rows: Numbers  # unit after unit
    sizes: Numbers  # of the units
    repeats: Numbers  # of the units


class Mix:
    """Rows are numbered through the datasets, in order."""

    def __init__(self, pools: Sequence[Pool], seed: int) -> None:
        self._pools, self._seed = pools, seed

    @property
    def buckets(self) -> set[str]:
        return {pool.bucket for pool in self._pools}

    def draws(self, epoch: int) -> dict[str, Numbers]:
        """Gives each bucket's rows, each as often as this epoch has it."""
        drawn = defaultdict(list)
        for number, pool in enumerate(self._pools):
            drawn[pool.bucket].append(self._draw(pool, number, epoch))
        return {bucket: rows for bucket, parts in drawn.items() if len(rows := np.concatenate(parts))}

    def _draw(self, pool: Pool, number: int, epoch: int) -> Numbers:
        """Goes round and round the units. An epoch takes `weight` turns, and the next goes on where it stopped.

        So a weight of 1/2 gives every unit exactly once in two epochs. A unit's draws take its captions in turn.
        """
        if pool.weight == 1 and len(pool.sizes) == len(pool.rows):
            return np.repeat(pool.rows, pool.repeats)
        shuffled, units = shuffler("mix", self._seed, number), np.arange(len(pool.sizes))
        turn = shuffled(np.repeat(units, pool.repeats))
        start, stop = (math.floor(each * pool.weight * len(turn)) for each in (epoch, epoch + 1))
        turns_done, at = divmod(start, len(turn))
        drawn = np.sort(turn[np.arange(at, at + stop - start) % len(turn)])
        before = turns_done * pool.repeats + np.bincount(turn[:at], minlength=len(units))
        draws_so_far = before[drawn] + np.arange(len(drawn)) - drawn.searchsorted(drawn)
        caption = (shuffled(units)[drawn] + draws_so_far) % pool.sizes[drawn]
        rows: Numbers = pool.rows[(np.cumsum(pool.sizes) - pool.sizes)[drawn] + caption]
        return rows


def pools_of(catalog: Catalog, weight: Fraction, first_row: int, split: str, captions: Captions) -> list[Pool]:
    uses = catalog.uses()
    chosen, pools = uses.in_split(split, catalog.location), []
    has_repeats = bool((uses.repeats > 1).any())
    windows = _windows(catalog) if captions == "one" else None
    for bucket, numbers in sorted(catalog.buckets.items()):
        rows = numbers[chosen[numbers]]
        sizes = np.broadcast_to(np.int64(1), len(rows))  # which takes no memory
        if windows is not None:
            rows = rows[np.argsort(windows[rows], kind="stable")]
            sizes = np.unique(windows[rows], return_counts=True)[1]
        repeats = uses.repeats[rows[np.cumsum(sizes) - 1]] if has_repeats else np.broadcast_to(np.int64(1), len(sizes))
        if len(rows):
            pools.append(Pool(bucket, weight, rows + first_row, sizes, repeats))
    return pools


def _windows(catalog: Catalog) -> Numbers:
    """Gives the rows of one window the same number, and no two windows the same."""

    def window_of(number: int, name: str) -> int:
        found = re.fullmatch(r"(.*)@\d+#\d+", name, re.DOTALL)
        # A row with no file is named after its manifest, and other people's ids say nothing.
        is_of_a_file = found and suffix_of(found[1]) in _MEDIA_SUFFIXES
        return int(digest(name.rpartition("#")[0] if is_of_a_file else number)[:15], 16)

    return np.fromiter(starmap(window_of, enumerate(catalog.ids())), np.int64, catalog.rows)
