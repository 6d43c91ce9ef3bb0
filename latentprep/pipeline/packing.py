"""Which rows go into which shard, chosen so that a small change writes little.

New and changed rows go to new shards, and the rows that they replace stay where they are, dead. A shard's live rows
are written again only when too much of it is dead, or when its bucket has too many small shards.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from latentprep.schema.samples import Sample
from latentprep.store.scratch import Scratch, packed, unpacked
from latentprep.store.shards import Shard

MOST_DEAD = 0.25  # of a shard's rows
MOST_SMALL = 8  # shards in a bucket

# Gives each sample with an upper bound on the bytes of its row.
Measure = Callable[[Iterable[Sample]], Iterator[tuple[Sample, int]]]


class NewShard(NamedTuple):
    rows: list[Sample]
    size: int


class Packing:
    """Is given every sample of the version, then settles, and then says what to keep and what to write."""

    def __init__(self, earlier: Mapping[str, Shard], measure: Measure, cap: int) -> None:
        self._earlier, self._measure, self._cap = earlier, measure, cap
        self._db = Scratch(
            "CREATE TABLE samples (shard TEXT, row, sample)",  # the shard is '' for a row that none has yet
            "CREATE TABLE loose (bucket, size, sample)",
        )
        self._live = Counter[str]()  # rows, by the key of a shard that is still to be kept
        self._buckets: dict[str, int] = {}  # numbered as they first come
        self._loose_rows, self._loose_bytes = Counter[str](), Counter[str]()  # by bucket

    def add(self, sample: Sample) -> None:
        """The sample's `shard` and `row` say where an earlier shard has its row, if one does."""
        self._live[sample.shard] += 1
        self._db.run("INSERT INTO samples VALUES (?, ?, ?)", sample.shard, sample.row, packed(sample))

    def settle(self) -> None:
        self._db.run("CREATE INDEX by_shard ON samples (shard)")
        worn = [key for key, live in self._live.items() if key and is_worn(self._earlier[key].rows_in_file, live)]
        self._loosen(["", *worn])
        kept: dict[str, list[Shard]] = defaultdict(list)
        for key, live in self._live.items():
            kept[self._earlier[key].bucket].append(self._earlier[key].model_copy(update={"rows": live}))
        for bucket, rows in list(self._loose_rows.items()):
            merged = to_merge(kept[bucket], rows, self._loose_bytes[bucket] / rows, self._cap)
            self._loosen([shard.key for shard in merged])

    def kept(self) -> Iterator[tuple[Shard, list[Sample]]]:
        """Gives the earlier shards that stay, in their order, each with its live rows."""
        for key in filter(self._live.get, self._earlier):
            rows = list(self._samples_in(key, order="row"))
            dead = sorted(set(range(self._earlier[key].rows_in_file)) - {sample.row for sample in rows})
            yield self._earlier[key].model_copy(update={"rows": len(rows), "dead": tuple(dead)}), rows

    @property
    def rows_to_write(self) -> int:
        return self._loose_rows.total()

    @property
    def bytes_to_write(self) -> int:
        return self._loose_bytes.total()

    def to_write(self) -> Iterator[NewShard]:
        """Cuts each bucket's other rows into shards within the cap. A row that is larger gets a shard to itself."""
        loose = self._db.rows("SELECT bucket, size, sample FROM loose ORDER BY bucket, rowid")
        for _, in_bucket in groupby(loose, key=lambda row: row[0]):
            rows, used = list[Sample](), 0
            for _, size, cell in in_bucket:
                if rows and used + size > self._cap:
                    yield NewShard(rows, used)
                    rows, used = [], 0
                rows.append(unpacked(Sample, cell))
                used += size
            yield NewShard(rows, used)

    def _loosen(self, keys: Sequence[str]) -> None:
        """Moves the live rows of these shards among those that are to be written."""
        samples = (sample for key in keys for sample in self._samples_in(key, order="rowid"))
        for sample, size in self._measure(samples):
            number = self._buckets.setdefault(sample.bucket, len(self._buckets))
            self._db.run("INSERT INTO loose VALUES (?, ?, ?)", number, size, packed(sample))
            self._loose_rows[sample.bucket] += 1
            self._loose_bytes[sample.bucket] += size
        for key in keys:
            self._live.pop(key, None)

    def _samples_in(self, key: str, order: str) -> Iterator[Sample]:
        cells = self._db.rows(f"SELECT sample FROM samples WHERE shard = ? ORDER BY {order}", key)
        return (unpacked(Sample, cell) for (cell,) in cells)


def is_worn(rows_in_file: int, live: int) -> bool:
    return rows_in_file - live > MOST_DEAD * rows_in_file


def to_merge(kept: Sequence[Shard], loose: int, row_size: float, cap: int) -> list[Shard]:
    """Picks the shards of a bucket to write again together with its `loose` rows, whose mean size is given.

    At the limit, the smallest shard goes. So does each next one that is no larger than what has been gathered. Like
    the digits of a counter, large shards are thus rewritten seldom.
    """
    full = max(cap // row_size, 1)  # rows
    # By rows and by bytes, since the loose rows may be unlike the others, and a full shard may compress well.
    small = sorted((each for each in kept if each.rows < full / 2 and each.bytes < cap / 2), key=lambda each: each.rows)
    gathered = loose % full  # the rows that fill no shard of their own
    if len(small) < MOST_SMALL or not 0 < gathered < full / 2:
        return []
    merged: list[Shard] = []
    for shard in small:
        if merged and (shard.rows > gathered or gathered >= full / 2):
            break
        merged.append(shard)
        gathered += shard.rows
    return merged


def place(rows: Iterable[Sample], shard: str) -> list[Sample]:
    """Notes in each sample which row of which new shard it is."""
    return [replace(sample, shard=shard, row=row) for row, sample in enumerate(rows)]
