"""Expiring old versions, and deleting the files that no kept version needs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice

from latentprep.schema.progress import Progress
from latentprep.store import features, thumbnails
from latentprep.store.backend import Backend, Overlay
from latentprep.store.held import Dropped
from latentprep.store.leases import CleanupLease
from latentprep.store.runs import new_run_id
from latentprep.store.scratch import Spool, Strings
from latentprep.store.shards import BUCKET_PATTERN
from latentprep.store.versions import Marks, Version, Versions
from latentprep.upkeep import Policy
from latentprep.upkeep.needs import Needs

_RUN_ID = r"\d{8}T\d{6}Z-[0-9a-f]{12}"
# Only what we could have written is ever deleted, whatever else someone keeps under the output.
_OURS = {
    "features/": r"([0-9a-f]{32}|imported)/[0-9a-f]{32}\.(safetensors|rejected\.json)",
    "shards/": rf"{BUCKET_PATTERN}/[0-9a-f]{{64}}\.parquet",
    "tables/": r"[0-9a-f]{64}\.(parquet|safetensors)",
    thumbnails.FOLDER: r"[0-9a-f]{32}\.jpg",
    "runs/": rf"{_RUN_ID}/.+\.(json|parquet)",
    "marks/leases/runs/": rf"{_RUN_ID}\.json",
    "tmp/": r"[0-9a-f]{32}",
}


@dataclass(frozen=True, slots=True)
class _File:
    key: str
    size: int
    modified: float


@dataclass
class Tally:
    files: int = 0
    bytes: int = 0

    def add(self, file: _File) -> None:
        self.files += 1
        self.bytes += file.size


@dataclass
class Cleaned:
    deleted: bool  # False in a dry run
    kept: list[int]
    expired: list[int]
    unneeded: dict[str, Tally] = field(default_factory=dict)  # by folder
    too_young: Tally = field(default_factory=Tally)
    # With drop_features, the needed features: those that a shard holds without loss, and the rest.
    dropped: Tally = field(default_factory=Tally)
    not_dropped: Tally = field(default_factory=Tally)
    restored: int = 0  # dropped features that get their file back, since no kept shard holds them without loss


def cleanup(store: Backend, policy: Policy, delete: bool, progress: Progress | None = None) -> Cleaned:
    progress = progress or Progress()
    Versions(store).get()  # before anything is written: is this a dataset at all?
    if not delete:
        return _survey(Overlay(store), policy, progress, lambda: None)[0]
    with CleanupLease(store, new_run_id(datetime.now(UTC))) as lease:
        cleaned, needs, doomed = _survey(store, policy, progress, lease.hold)
        # In this order: wherever we stop, no version that can still be opened lacks a file or a feature.
        needs.restore()
        for number in cleaned.expired:
            lease.hold()
            Marks(store, "expired").add(number)
        lease.hold()
        Dropped(store).write(needs.held)
        keys = (file.key for file in doomed)
        while page := list(islice(keys, 1000)):
            lease.hold()
            store.delete(page)
    cleaned.deleted = True
    return cleaned


def _survey(
    store: Backend, policy: Policy, progress: Progress, keep_alive: Callable[[], None]
) -> tuple[Cleaned, Needs, Spool[_File]]:
    versions, now = Versions(store), datetime.now(UTC)
    expired, pinned = Marks(store, "expired").numbers(), Marks(store, "pinned").numbers()
    live = [versions.read(number) for number in versions.numbers() if number not in expired]
    kept = {version.number: version for version in _recent_or_pinned(live, pinned, policy, now)}
    expiring = [version for version in live if version.number not in kept]
    cleaned = Cleaned(False, list(kept), [version.number for version in expiring])

    needs = Needs(store, list(kept.values()), keep_alive)
    oldest_young = (now - timedelta(days=policy.orphan_days)).timestamp()
    # A run that lasted weeks has old features. They age from when it stopped.
    for plan in _plans_of_stopped_runs(store, oldest_young):
        needs.add_plan(plan)
    ours = Spool(_File, _our_files(store, keep_alive))
    has_file = Strings(features.name_of(file.key) for file in ours if _is_feature(file.key))
    needs.find_rows(has_file, expiring, policy.drop_features, progress)
    cleaned.restored = len(needs.to_restore)

    doomed = Spool(_File)
    for file in ours:
        keep_alive()
        name = features.name_of(file.key)
        if _is_feature(file.key) and name in needs.held:
            cleaned.dropped.add(file)
            doomed.append(file)
        elif _is_needed(file.key, needs):
            if policy.drop_features and _is_feature(file.key) and name in needs.of_rows:
                cleaned.not_dropped.add(file)
        elif file.modified > oldest_young:
            cleaned.too_young.add(file)
        else:
            cleaned.unneeded.setdefault(file.key.partition("/")[0], Tally()).add(file)
            doomed.append(file)
    return cleaned, needs, doomed


def _our_files(store: Backend, keep_alive: Callable[[], None]) -> Iterator[_File]:
    for folder, pattern in _OURS.items():
        for entry in store.list(folder):
            keep_alive()
            if re.fullmatch(pattern, entry.key.removeprefix(folder)):
                yield _File(entry.key, entry.size, entry.modified)


def _is_feature(key: str) -> bool:
    return key.startswith(features.FOLDER) and features.is_tensor(key)


def _is_needed(key: str, needs: Needs) -> bool:
    if not key.startswith(features.FOLDER):
        return key in needs.keys
    name = features.name_of(key)
    # A stored rejection saves work for as long as its encoder is in use.
    return name in needs or (features.is_rejection(key) and name.partition("/")[0] in needs.precisions)


def _plans_of_stopped_runs(store: Backend, since: float) -> list[str]:
    """The sample tables of the runs that wrote something lately, and have no outcome."""
    entries = list(store.list("runs/"))
    keys = {entry.key for entry in entries}
    lately = {entry.key.split("/")[1] for entry in entries if entry.modified > since}
    stopped = (run for run in lately if f"runs/{run}/outcome.json" not in keys)
    return [plan for run in stopped if (plan := f"runs/{run}/plan/samples.parquet") in keys]


def _recent_or_pinned(live: list[Version], pinned: set[int], policy: Policy, now: datetime) -> Iterator[Version]:
    """Age counts from when a version stopped being the newest: a job may have opened it just before."""
    replaced_at = [version.published_at for version in live[1:]] + [now]
    for position, (version, replaced) in enumerate(zip(live, replaced_at, strict=True)):
        recent = len(live) - position <= max(policy.keep, 1) or now - replaced < timedelta(days=policy.keep_days)
        if recent or version.number in pinned:
            yield version
