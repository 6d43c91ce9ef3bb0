"""Pins and rollbacks. Both hold a lease, so that a clean-up cannot take the version from under them."""

from datetime import UTC, datetime

from latentprep.schema.errors import DataError, SettingsError
from latentprep.store.backend import Backend
from latentprep.store.leases import RunLease
from latentprep.store.records import FORMAT
from latentprep.store.runs import new_run_id
from latentprep.store.soundness import Soundness
from latentprep.store.versions import Marks, Version, Versions
from latentprep.upkeep.summary import summarised


def pin(store: Backend, number: int) -> None:
    Versions(store).get()  # before anything is written: is this a dataset at all?
    with RunLease(store, new_run_id(datetime.now(UTC))):
        Marks(store, "pinned").add(Versions(store).get(number).number)


def unpin(store: Backend, number: int) -> None:
    Marks(store, "pinned").remove(Versions(store).get(number).number)


def rollback(store: Backend, number: int) -> Version:
    """Publishes an earlier version's rows again, under the next number."""
    versions, commit = Versions(store), new_run_id(datetime.now(UTC))
    if versions.get().number == number:
        raise SettingsError(f"Version {number} is the newest already.")
    with RunLease(store, commit):
        target = versions.get(number)
        with versions.checked_file(target.samples):  # raises if the table is damaged
            sound = Soundness(store).of_shards(target.shards, target.published_at)
        if damaged := [shard.key for shard in target.shards if shard.key not in sound]:
            raise DataError(f"Version {number} cannot be restored: {store.url_of(damaged[0])} is missing or damaged.")
        while True:
            parent, now = versions.get(), datetime.now(UTC)
            # Dated now, so that it supersedes every run that is under way.
            changes: dict[str, object] = {
                "number": parent.number + 1,
                "parent": parent.number,
                "scanned_at": now,
                "published_at": now,
            }
            changes |= {"format": FORMAT, "commit": commit, "kind": "rollback", "restores": number}
            restored = summarised(versions, target.model_copy(update=changes), parent)
            if versions.commit(restored):
                return restored
