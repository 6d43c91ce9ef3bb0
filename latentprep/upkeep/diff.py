"""What differs between two versions."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentprep.store.shards import Shard
from latentprep.store.versions import Version, Versions

_COMPARED = ("file_name", "caption", "media_type", "width", "height", "num_frames", "fps")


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

    @property
    def changed_lines(self) -> list[str]:
        return [f"{name}: {', '.join(parts)}" for name, parts in self.changed.items()]


def diff(versions: Versions, old: Version, new: Version) -> Diff:
    """Column by column, since a page waits for it."""
    before, after = (versions.sample_columns(version, ["id", *_COMPARED, "features"]) for version in (old, new))
    places = pc.index_in(after["id"], before["id"].combine_chunks())
    encoders = list(old.made_with.encoders | new.made_with.encoders)
    written = new_shards(old, new)
    return Diff(
        old=old.number,
        new=new.number,
        settings=[f"{key}: {was} -> {now}" for key, (was, now) in changed_settings(old, new).items()],
        added=sorted(after["id"].filter(places.is_null()).to_pylist()),
        removed=sorted(
            before["id"].filter(pc.invert(pc.is_in(before["id"], after["id"].combine_chunks()))).to_pylist()
        ),
        changed=_changed(before.take(places.drop_null()), after.filter(places.is_valid()), encoders),
        shards_reused=len(new.shards) - len(written),
        shards_written=len(written),
        bytes_written=sum(shard.bytes for shard in written),
    )


def new_shards(old: Version, new: Version) -> set[Shard]:
    return set(new.shards) - set(old.shards)


def changed_settings(old: Version, new: Version) -> dict[str, tuple[str | None, str | None]]:
    was, now = old.settings(), new.settings()
    return {key: (was.get(key), now.get(key)) for key in was | now if was.get(key) != now.get(key)}


def _changed(before: pa.Table, after: pa.Table, encoders: list[str]) -> dict[str, list[str]]:
    """Of two tables with the same ids in the same order."""

    def column(table: pa.Table, name: str) -> pa.ChunkedArray:
        return table[name] if name in _COMPARED else pc.map_lookup(table["features"], name, "first").fill_null("")

    if not len(after):
        return {}
    names = [*_COMPARED, *encoders]
    differs = np.stack([pc.not_equal(column(before, name), column(after, name)).to_numpy() for name in names], axis=1)
    rows = np.flatnonzero(differs.any(axis=1))
    changed = zip(after["id"].take(rows).to_pylist(), differs[rows].tolist(), strict=True)
    return {sample: list(compress(names, flags)) for sample, flags in sorted(changed)}
