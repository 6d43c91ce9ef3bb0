"""Which rows go into which shard, chosen so that a small change rewrites little."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from latentprep.schema.samples import Sample
from latentprep.store.shards import Shard

Filled = tuple[Shard, list[Sample]]


def pack(
    samples: Sequence[Sample], earlier: Sequence[Filled], size: Callable[[Sample], int], cap: int
) -> tuple[list[Filled], list[list[Sample]]]:
    """Gives the earlier shards to keep, and the rows of each shard to write.

    A shard is kept if all its rows are still wanted as they are. Other rows first fill up their bucket's last shard,
    so that frequent small refreshes do not leave a trail of small files.
    """
    wanted = {sample.id: sample for sample in samples}
    kept: dict[str, list[Filled]] = defaultdict(list)
    for shard, rows in earlier:
        if all(wanted.get(row.id) == row for row in rows):
            kept[shard.bucket].append((shard, [wanted.pop(row.id) for row in rows]))

    loose: dict[str, list[Sample]] = defaultdict(list)
    for sample in wanted.values():
        loose[sample.bucket].append(sample)

    to_write = []
    for bucket, rows in loose.items():
        if kept[bucket] and sum(map(size, kept[bucket][-1][1])) + size(rows[0]) <= cap:
            rows = kept[bucket].pop()[1] + rows
        to_write += _fill(rows, size, cap)
    return [filled for bucket in kept.values() for filled in bucket], to_write


def _fill(rows: list[Sample], size: Callable[[Sample], int], cap: int) -> list[list[Sample]]:
    """Cuts rows into shards within the cap. A row that is larger than the cap gets a shard to itself."""
    shards: list[list[Sample]] = []
    used = 0
    for row in rows:
        if not shards or used + size(row) > cap:
            shards.append([])
            used = 0
        shards[-1].append(row)
        used += size(row)
    return shards


def place(rows: Sequence[Sample], shard: str) -> list[Sample]:
    """Notes in each sample which row of which shard it is."""
    return [replace(sample, shard=shard, row=row) for row, sample in enumerate(rows)]
