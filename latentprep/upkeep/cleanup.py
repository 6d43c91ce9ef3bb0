"""Expiring old versions, and deleting the files that no kept version needs."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

from rich.filesize import decimal

from latentprep.schema.errors import DataError, Missing, NoSpace
from latentprep.schema.progress import Progress
from latentprep.store import commits, features, holders, thumbnails
from latentprep.store.backend import Backend, Overlay
from latentprep.store.held import Dropped
from latentprep.store.leases import CleanupLease
from latentprep.store.marks import Marks, marked
from latentprep.store.runs import new_run_id
from latentprep.store.scratch import Spool, Strings
from latentprep.store.shards import BUCKET_PATTERN
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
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
    holders.FOLDER: rf"(runs|cleanups)/{_RUN_ID}\.json",
    commits.FOLDER: rf"{_RUN_ID}\.json",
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
    Versions(store).require_any()  # before anything is written
    if not delete:
        return _survey(Overlay(store), policy, progress, lambda: None)[0]
    with CleanupLease(store, new_run_id(datetime.now(UTC)), "a clean-up") as lease:
        cleaned, needs, doomed = _survey(store, policy, progress, lease.hold)
        # In this order: wherever we stop, no version that can still be opened lacks a file or a feature.
        spare = _spare_first(doomed, needs, Versions(store).survey(cleaned.expired)[0])
        try:
            _making_room(needs.restore, spare, store, lease)
            for number in cleaned.expired:
                _making_room(partial(Marks(store, "expired").add, number), spare, store, lease)
            _making_room(partial(Dropped(store).write, needs.held), spare, store, lease)
        except NoSpace as error:
            raise NoSpace(f"There is no room for the clean-up's own notes. {_how_to_free_more(cleaned)}") from error
        keys = (file.key for file in doomed)
        while page := list(islice(keys, 1000)):
            _delete(page, store, lease)
    cleaned.deleted = True
    return cleaned


def _delete(keys: list[str], store: Backend, lease: CleanupLease) -> None:
    lease.confirm()
    store.delete_if_allowed(keys, lease.hold)


def _making_room(write: Callable[[], None], spare: Iterator[str], store: Backend, lease: CleanupLease) -> None:
    """On a full disk, a write cannot come before all deletions. So as few files as will do go ahead of it."""
    at_a_time = 1
    while True:
        lease.confirm()
        try:
            return write()
        except NoSpace:
            if not (keys := list(islice(spare, at_a_time))):
                raise
            _delete(keys, store, lease)
            at_a_time = min(2 * at_a_time, 1000)


def _how_to_free_more(cleaned: Cleaned) -> str:
    if cleaned.too_young.files:
        return f"With --orphan-days 0 it may also delete {decimal(cleaned.too_young.bytes)} that nothing needs."
    return "Keep fewer versions, or free some space in the output and the temporary folder by other means."


def _spare_first(doomed: Spool[_File], needs: Needs, expiring: list[Version]) -> Iterator[str]:
    """Orders the files that can go ahead: first those that no version has, then those of expiring ones."""
    still_open = Strings(key for version in expiring for key in version.keys)
    only_copies = {held.shard for held in needs.to_restore}
    yield from (file.key for file in doomed if file.key not in still_open)
    yield from (file.key for file in doomed if file.key in still_open and file.key not in only_copies)


def _survey(
    store: Backend, policy: Policy, progress: Progress, keep_alive: Callable[[], None]
) -> tuple[Cleaned, Needs, Spool[_File]]:
    claimed = dict(commits.claims(store))  # before the versions, since a claim goes once its version is there
    versions, now, marks = Versions(store), datetime.now(UTC), marked(store)
    numbers = versions.numbers()
    live, unreadable = versions.survey(sorted({*numbers, *marks["published"], *marks["pinned"]} - marks["expired"]))
    _require_known_needs(versions, marks["pinned"].intersection(unreadable))
    kept = {version.number: version for version in _recent_or_pinned(live, marks["pinned"], policy, now)}
    expiring = [version for version in live if version.number not in kept]
    cleaned = Cleaned(False, list(kept), sorted([*unreadable, *(version.number for version in expiring)]))

    needs = Needs(store, list(kept.values()), keep_alive)
    for key, claim in claimed.items():
        if claim.number is None:  # such a claim itself ages like any orphan
            needs.keys.update(claim.keys)
        elif claim.number > max(numbers):
            needs.keys.update([key, *claim.keys])
    needs.keys.update(holder.key for holder in holders.listed(store) if holder.is_live)
    oldest_young = (now - timedelta(days=policy.orphan_days)).timestamp()
    # A run that lasted weeks has old features. They age from when it stopped.
    for plan in _plans_of_stopped_runs(store, oldest_young):
        with suppress(DataError, Missing):  # no run could go on from it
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


def _require_known_needs(versions: Versions, damaged_pins: set[int]) -> None:
    """Nothing says which files a damaged version needs, and someone may have a copy of it to put back."""
    if damage := versions.head().damage:
        raise DataError(f"Nothing was deleted. {damage}")
    if damaged_pins:
        raise DataError(
            f"Nothing was deleted. Version {min(damaged_pins)} is pinned, and its file is damaged or gone. "
            "Put back a copy of the file, or let it go with `latentprep pin --remove`."
        )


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
