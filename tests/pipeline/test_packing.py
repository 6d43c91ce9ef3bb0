"""Packing, on made-up rows of 100 bytes and shards that hold 60."""

import random
from dataclasses import replace
from itertools import count

import pytest

from latentprep.pipeline.packing import MOST_SMALL, Packing, place, to_merge
from latentprep.schema.samples import Sample
from latentprep.store.shards import Shard

ROW, PER_SHARD = 100, 60
CAP = ROW * PER_SHARD


class Packed:
    """One version after another, as layout and assemble would make them."""

    def __init__(self, samples):
        self.shards, self.rows, self._names = {}, {}, count()
        self.refresh(samples)

    def refresh(self, samples):
        """Gives the number of rows that were written."""
        packing = Packing(self.shards, lambda loose: ((sample, ROW) for sample in loose), CAP)
        for sample in samples:
            packing.add(self.rows[sample.id] if self.rows.get(sample.id) == sample else sample)
        packing.settle()
        filled = list(packing.kept())
        for rows, size in packing.to_write():
            shard = Shard(bucket=rows[0].bucket, sha256=f"{next(self._names):064}", rows=len(rows), bytes=size)
            filled.append((shard, place(rows, shard.key)))
        self.shards = {shard.key: shard for shard, _ in filled}
        self.rows = {row.id: row for _, rows in filled for row in rows}
        assert all([row.row for row in rows] == shard.live and shard.bytes <= CAP for shard, rows in filled)
        assert self.rows == {sample.id: sample for sample in samples}
        return packing.rows_to_write

    @property
    def bytes(self):
        return sum(shard.bytes for shard in self.shards.values())


def samples_of(number, buckets=1):
    return [Sample(str(n), str(n), "", group=f"bucket-{n % buckets}") for n in range(number)]


def test_a_shard_is_rewritten_only_once_more_than_a_quarter_of_it_is_dead():
    samples = samples_of(120)
    packed = Packed(samples)
    assert packed.refresh(samples[15:]) == 0
    assert [shard.dead for shard in packed.shards.values()] == [tuple(range(15)), ()]
    assert packed.refresh(samples[16:]) == 44
    assert [(shard.rows, shard.dead) for shard in packed.shards.values()] == [(60, ()), (44, ())]


def test_two_hundred_edits_of_one_percent_keep_the_waste_and_the_number_of_shards_bounded():
    samples, draw, written = samples_of(1200, buckets=2), random.Random(0), []
    packed = Packed(samples)
    for edit in range(200):
        for number in draw.sample(range(1200), 12):
            samples[number] = replace(samples[number], caption=str(edit))
        written.append(packed.refresh(samples))
        assert packed.bytes <= 4 / 3 * 1200 * ROW
        # Every other shard was at least half full when it was written, and has lost at most a quarter since.
        assert len(packed.shards) <= 1200 / (PER_SHARD * 3 / 8) + 2 * MOST_SMALL
    assert written[:5] == [12] * 5
    assert sum(written) / 200 <= 0.05 * 1200  # each dead row has three live ones written again, and some merging


def test_adding_one_row_at_a_time_leaves_few_small_shards_and_rewrites_a_row_seldom():
    samples, packed, written = samples_of(300), Packed([]), 0
    for number in range(1, 301):
        written += packed.refresh(samples[:number])
        assert sum(shard.rows < PER_SHARD / 2 for shard in packed.shards.values()) <= MOST_SMALL
    assert written <= 3 * 300


@pytest.mark.parametrize(("rows", "size", "row_size"), [(60, CAP, 1), (60, 1, ROW)])
def test_full_shards_are_not_merged_because_the_new_rows_are_tiny_or_because_they_compress_well(rows, size, row_size):
    full = [Shard(bucket="b", sha256=f"{n:064}", rows=rows, bytes=size) for n in range(20)]
    assert to_merge(full, 1, row_size, CAP) == []
