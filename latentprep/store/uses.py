"""How a version's rows are used in training: each one's split, and how often an epoch has it.

This is kept beside the shards and not in them, so that changing `repeats` or `holdout` rewrites none.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import TRAIN
from latentprep.store.backend import Backend
from latentprep.store.version_file import USES, PulledVersion, Version
from latentprep.store.versions import Versions

if TYPE_CHECKING:
    from numpy.typing import NDArray

ALL = "all"  # stands for every split


@dataclass(frozen=True, slots=True)
class Use:
    split: str
    repeats: int


class Uses(NamedTuple):
    """Each array has a value for each live row, in the order of the version's shards."""

    names: list[str]
    splits: "NDArray[np.int32]"  # places in `names`
    repeats: "NDArray[np.int64]"

    @classmethod
    def plain(cls, rows: int) -> "Uses":
        return cls([TRAIN], np.zeros(rows, np.int32), np.ones(rows, np.int64))

    def in_split(self, split: str, where: str) -> "NDArray[np.bool_]":
        if split == ALL:
            return np.ones(len(self.splits), bool)
        if split not in self.names:
            advice = " `select.holdout` in the dataset file makes another." if self.names == [TRAIN] else ""
            raise SettingsError(f"{where} has no split {split!r}, only {', '.join(sorted(self.names))}.{advice}")
        return np.equal(self.splits, self.names.index(split))


def uses_of(store: Backend, version: Version) -> Uses:
    if version.uses is None:
        return Uses.plain(version.rows)
    data = Versions(store).read_file(version.uses, USES if isinstance(version, PulledVersion) else None)
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    splits = table["split"].combine_chunks().dictionary_encode()
    return Uses(splits.dictionary.to_pylist(), splits.indices.to_numpy(), table["repeats"].to_numpy())


def with_uses(versions: Versions, version: Version) -> Version:
    """Adds the table to a version whose samples have been written."""
    counts = Counter[Use]()

    def noted(use: Use) -> Use:
        counts[use] += 1
        return use

    key = versions.write_table(Use, (noted(Use(**row)) for row in versions.glance(version, ["split", "repeats"])))
    splits = Counter[str]()
    for use, rows in counts.items():
        splits[use.split] += rows
    return version.model_copy(update={"uses": key, "splits": dict(sorted(splits.items()))})


def only_split(store: Backend, version: Version, split: str) -> Version:
    """Gives the version with the rows of other splits dead. It writes their table, so give it an Overlay."""
    uses = uses_of(store, version)
    if (chosen := uses.in_split(split, store.url)).all():
        return version
    marks, shards = iter(chosen), []
    for shard in version.shards:
        others = [row for row, mark in zip(shard.live, islice(marks, shard.rows), strict=True) if not mark]
        if rows := shard.rows - len(others):
            shards.append(shard.model_copy(update={"rows": rows, "dead": tuple(sorted([*shard.dead, *others]))}))
    table = Versions(store).write_table(Use, (Use(split, int(repeats)) for repeats in uses.repeats[chosen]))
    rows = int(chosen.sum())
    changes = {"shards": tuple(shards), "shards_as_published": (), "rows": rows, "splits": {split: rows}}
    return version.model_copy(update=changes | {"uses": table})
