"""What differs between two versions."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentprep.samples import Sample
from latentprep.store.versions import Version, Versions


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


def diff(versions: Versions, old: Version, new: Version) -> Diff:
    before, after = ({sample.id: sample for sample in versions.samples(version)} for version in (old, new))
    had = set(old.shards)
    written = [shard for shard in new.shards if shard not in had]
    was, now = old.settings(), new.settings()
    return Diff(
        old=old.number,
        new=new.number,
        settings=[f"{key}: {was.get(key)} -> {now.get(key)}" for key in was | now if was.get(key) != now.get(key)],
        added=sorted(after.keys() - before.keys()),
        removed=sorted(before.keys() - after.keys()),
        changed={
            name: list(_differences(before[name], after[name]))
            for name in sorted(before.keys() & after.keys())
            if before[name] != after[name]
        },
        shards_reused=len(new.shards) - len(written),
        shards_written=len(written),
        bytes_written=sum(shard.bytes for shard in written),
    )


def _differences(old: Sample, new: Sample) -> Iterator[str]:
    was, now = old.metadata() | old.features, new.metadata() | new.features
    return (key for key in was | now if was.get(key) != now.get(key))
