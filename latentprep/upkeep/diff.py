"""What differs between two versions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from latentprep.schema.samples import Sample
from latentprep.store.scratch import Keyed, Strings
from latentprep.store.shards import Shard
from latentprep.store.versions import Version, Versions

_COMPARED = ("file_name", "caption", "media_type", "width", "height", "num_frames", "fps", "details")


class Change(NamedTuple):
    id: str
    how: Literal["added", "removed", "changed"]
    parts: list[str]  # the columns and encoders that differ

    def __str__(self) -> str:
        return f"{self.id}: {', '.join(self.parts)}" if self.parts else self.id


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
    found, written = sorted(changes(versions, old, new)), new_shards(old, new)
    return Diff(
        old=old.number,
        new=new.number,
        settings=settings_lines(old, new),
        added=[change.id for change in found if change.how == "added"],
        removed=[change.id for change in found if change.how == "removed"],
        changed={change.id: change.parts for change in found if change.how == "changed"},
        shards_reused=len(new.shards) - len(written),
        shards_written=len(written),
        bytes_written=sum(shard.bytes for shard in written),
    )


def changes(versions: Versions, old: Version, new: Version) -> Iterator[Change]:
    """A row that is live in the same shard in both versions is the same, so only the others are read."""
    before, stayed = Keyed(Sample, _samples_not_in(versions, old, new)), Strings()
    for sample in _samples_not_in(versions, new, old):
        if (earlier := before.get(sample.id)) is None:
            yield Change(sample.id, "added", [])
            continue
        stayed.add(sample.id)
        parts = [name for name in _COMPARED if getattr(earlier, name) != getattr(sample, name)]
        slots = earlier.features | sample.features
        parts += [slot for slot in slots if earlier.features.get(slot) != sample.features.get(slot)]
        if parts:
            yield Change(sample.id, "changed", parts)
    yield from (Change(sample.id, "removed", []) for sample in before if sample.id not in stayed)


def _samples_not_in(versions: Versions, version: Version, other: Version) -> Iterator[Sample]:
    # Other encoders may give the very same bytes.
    has_same_encoders = version.made_with.fingerprints == other.made_with.fingerprints
    dead_there = {shard.key: shard.dead for shard in other.shards if has_same_encoders}

    def numbers() -> Iterator[int]:
        first = 0
        for shard in version.shards:
            if shard.key not in dead_there:
                yield from range(first, first + shard.rows)
            elif dead := set(dead_there[shard.key]).difference(shard.dead):
                yield from (first + number for number, row in enumerate(shard.live) if row in dead)
            first += shard.rows

    return (Sample(**fields) for fields in versions.glance(version, ["id", *_COMPARED, "features"], numbers()))


def new_shards(old: Version, new: Version) -> list[Shard]:
    earlier = {shard.key for shard in old.shards}
    return [shard for shard in new.shards if shard.key not in earlier]


def changed_settings(old: Version, new: Version) -> dict[str, tuple[str, str]]:
    was, now = old.settings(), new.settings()
    return {key: (was.get(key, "none"), now.get(key, "none")) for key in was | now if was.get(key) != now.get(key)}


def settings_lines(old: Version, new: Version) -> list[str]:
    return [f"{key}: {was} -> {now}" for key, (was, now) in changed_settings(old, new).items()]
