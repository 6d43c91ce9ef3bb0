"""What differs between two versions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from latentprep.schema.hashing import digest
from latentprep.schema.samples import Sample
from latentprep.store.scratch import Scratch, Spool, packed, unpacked
from latentprep.store.shards import Shard
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions

_COMPARED = ("file_name", "caption", "media_type", "width", "height", "num_frames", "fps", "details", "kept")


class Change(NamedTuple):
    id: str
    how: Literal["added", "removed", "changed"]
    parts: list[str]  # the columns and encoders that differ
    was: str = ""  # the caption before, and then the caption after
    now: str = ""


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
    found = sorted(change._replace(was="", now="") for change in changes(versions, old, new))
    written = new_shards(old, new)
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
    return changes_among(_samples_not_in(versions, old, new), _samples_not_in(versions, new, old))


def changes_among(old: Iterable[Sample], new: Iterable[Sample]) -> Iterator[Change]:
    """Compares two sets of rows. Those that are in both may be left out of both.

    Deleting a line of a manifest renumbers the file's later captions. So rows are matched by their content first,
    then by their id, and then by their window.
    """
    db = Scratch("CREATE TABLE unmatched (content TEXT, id TEXT, window TEXT, sample)")
    rows = ((*_marks_of(sample), packed(sample)) for sample in old)
    db.run_for_each("INSERT INTO unmatched VALUES (?, ?, ?, ?)", rows)
    left = new
    for position, mark in enumerate(("content", "id", "window")):
        db.run(f"CREATE INDEX by_{mark} ON unmatched ({mark})")
        samples, left = left, (unmatched := Spool(Sample))
        for sample in samples:
            found = db.run(f"SELECT rowid, sample FROM unmatched WHERE {mark} = ?", _marks_of(sample)[position])
            if (match := found.fetchone()) is None:
                unmatched.append(sample)
                continue
            db.run("DELETE FROM unmatched WHERE rowid = ?", match[0])
            if parts := differences(earlier := unpacked(Sample, match[1]), sample):
                yield Change(sample.id, "changed", parts, earlier.caption, sample.caption)
    yield from (Change(sample.id, "added", [], now=sample.caption) for sample in left)
    gone = (unpacked(Sample, cell) for (cell,) in db.rows("SELECT sample FROM unmatched"))
    yield from (Change(sample.id, "removed", [], was=sample.caption) for sample in gone)


def _marks_of(sample: Sample) -> tuple[str, str, str]:
    """Gives a digest of what the sample's line says, its id, and that without the caption's number."""
    window = sample.id if sample.imported else sample.id.rpartition("#")[0]
    return digest(window, sample.caption, sample.details), sample.id, window


def differences(earlier: Sample, sample: Sample) -> list[str]:
    """Names the columns and the encoders in which two states of a row differ."""
    parts = [name for name in _COMPARED if getattr(earlier, name) != getattr(sample, name)]
    slots = earlier.features | sample.features
    return parts + [slot for slot in slots if earlier.features.get(slot) != sample.features.get(slot)]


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
