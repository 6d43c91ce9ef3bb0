"""What differs between two versions."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentprep.store.shards import Shard
from latentprep.store.versions import Version, Versions

_COMPARED = ("file_name", "caption", "media_type", "width", "height", "num_frames", "fps", "details")


@dataclass(frozen=True)
class Diff:
    old: int
    new: int
    settings: list[str]
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]  # by sample id: the columns and encoders that differ
    shards_reused: int
    shards_written: int
    bytes_written: int

    def changed_lines(self, limit: int | None = None) -> list[str]:
        return [f"{name}: {', '.join(parts)}" for name, parts in islice(self.changed.items(), limit)]


def diff(versions: Versions, old: Version, new: Version) -> Diff:
    """Compares whole columns with Arrow, and not row by row, since a page waits for it."""
    before, after = (versions.sample_columns(version, ["id", *_COMPARED, "features"]) for version in (old, new))
    places = pc.index_in(after["id"], before["id"].combine_chunks())
    stays = pc.is_in(before["id"], after["id"].combine_chunks())
    chunks = [*before["features"].chunks, *after["features"].chunks]
    slots = list(dict.fromkeys(slot for chunk in chunks for slot in chunk.keys.unique().to_pylist()))
    written = new_shards(old, new)
    return Diff(
        old=old.number,
        new=new.number,
        settings=[f"{key}: {was} -> {now}" for key, (was, now) in changed_settings(old, new).items()],
        added=sorted(after["id"].filter(places.is_null()).to_pylist()),
        removed=sorted(before["id"].filter(pc.invert(stays)).to_pylist()),
        changed=_changed(before.take(places.drop_null()), after.filter(places.is_valid()), slots),
        shards_reused=len(new.shards) - len(written),
        shards_written=len(written),
        bytes_written=sum(shard.bytes for shard in written),
    )


def new_shards(old: Version, new: Version) -> set[Shard]:
    return set(new.shards) - set(old.shards)


def changed_settings(old: Version, new: Version) -> dict[str, tuple[str, str]]:
    was, now = old.settings(), new.settings()
    return {key: (was.get(key, "none"), now.get(key, "none")) for key in was | now if was.get(key) != now.get(key)}


def _changed(before: pa.Table, after: pa.Table, slots: list[str]) -> dict[str, list[str]]:
    """Names what differs in each row of two tables that have the same ids in the same order."""

    def column(table: pa.Table, name: str) -> pa.ChunkedArray:
        return table[name] if name in _COMPARED else pc.map_lookup(table["features"], name, "first").fill_null("")

    if not len(after):
        return {}
    names = [*(name for name in _COMPARED if name in before.column_names and name in after.column_names), *slots]
    # A bit for each name. Rows that differ in the same way then share one list.
    ways = sum(
        pc.not_equal(column(before, name), column(after, name)).to_numpy().astype(np.int64) << bit
        for bit, name in enumerate(names)
    )
    changed = pa.table({"id": after["id"], "way": ways}).filter(pc.field("way") != 0).sort_by("id")
    found = changed["way"].to_numpy().tolist()
    words = {way: [name for bit, name in enumerate(names) if way >> bit & 1] for way in set(found)}
    return dict(zip(changed["id"].to_numpy().tolist(), map(words.__getitem__, found), strict=True))
