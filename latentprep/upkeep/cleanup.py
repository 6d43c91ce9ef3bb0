"""Expiring old versions, and deleting the files that no kept version needs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from latentprep.recipes import get_recipe
from latentprep.schema.samples import Sample
from latentprep.store import tables, thumbnails
from latentprep.store.backend import Backend, Entry
from latentprep.store.features import is_rejection, name_of
from latentprep.store.leases import CleanupLease
from latentprep.store.runs import new_run_id
from latentprep.store.shards import BUCKET_PATTERN
from latentprep.store.versions import Marks, Version, Versions
from latentprep.upkeep import Policy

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


@dataclass
class Tally:
    files: int = 0
    bytes: int = 0

    def add(self, entry: Entry) -> None:
        self.files += 1
        self.bytes += entry.size


@dataclass
class Cleaned:
    deleted: bool  # False in a dry run
    kept: list[int]
    expired: list[int]
    unneeded: dict[str, Tally] = field(default_factory=dict)  # by folder
    too_young: Tally = field(default_factory=Tally)


def cleanup(store: Backend, policy: Policy, delete: bool) -> Cleaned:
    Versions(store).get()  # before anything is written: is this a dataset at all?
    if not delete:
        return _survey(store, policy, lambda: None)[0]
    with CleanupLease(store, new_run_id(datetime.now(UTC))) as lease:
        cleaned, keys = _survey(store, policy, lease.hold)
        # Marked first: if we stop halfway, no version that can still be opened lacks a file.
        for number in cleaned.expired:
            lease.hold()
            Marks(store, "expired").add(number)
        for start in range(0, len(keys), 1000):
            lease.hold()
            store.delete(keys[start : start + 1000])
    cleaned.deleted = True
    return cleaned


def _survey(store: Backend, policy: Policy, keep_alive: Callable[[], None]) -> tuple[Cleaned, list[str]]:
    versions, now = Versions(store), datetime.now(UTC)
    expired, pinned = Marks(store, "expired").numbers(), Marks(store, "pinned").numbers()
    live = [versions.read(number) for number in versions.numbers() if number not in expired]
    kept = list(_recent_or_pinned(live, pinned, policy, now))
    cleaned = Cleaned(False, [v.number for v in kept], [v.number for v in live if v not in kept])

    needed: set[str] = set()  # keys, and features by name
    for version in kept:
        keep_alive()
        empty_caption = get_recipe(version.columns.recipe).empty_caption(version.made_with.fingerprints)
        needed |= {*version.keys, *empty_caption.values()}
        needed |= {feature for sample in versions.samples(version) for feature in sample.features.values()}
    fingerprints = {used.fingerprint for version in kept for used in version.made_with.encoders.values()}

    keys, oldest_young = [], (now - timedelta(days=policy.orphan_days)).timestamp()
    # A run that lasted weeks has old features. They age from when it stopped.
    for plan in _plans_of_stopped_runs(store, oldest_young):
        keep_alive()
        samples = tables.parse(Sample, store.read(plan), store.url_of(plan))
        needed |= {plan, *(feature for sample in samples for feature in sample.features.values())}
    pictured = {thumbnails.key_of(name) for name in needed}

    for folder, pattern in _OURS.items():
        for entry in store.list(folder):
            keep_alive()
            name = name_of(entry.key) if folder == "features/" else entry.key
            # A stored rejection saves work for as long as its encoder is in use.
            in_use = name in (pictured if folder == thumbnails.FOLDER else needed)
            in_use = in_use or (is_rejection(entry.key) and name.partition("/")[0] in fingerprints)
            if in_use or not re.fullmatch(pattern, entry.key.removeprefix(folder)):
                continue
            if entry.modified > oldest_young:
                cleaned.too_young.add(entry)
            else:
                cleaned.unneeded.setdefault(folder.partition("/")[0], Tally()).add(entry)
                keys.append(entry.key)
    return cleaned, keys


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
