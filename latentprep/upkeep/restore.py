"""Pins and rollbacks. Both hold a lease, so that a clean-up cannot take the version from under them."""

from datetime import UTC, datetime

from latentprep.schema.errors import DataError, SettingsError
from latentprep.store.backend import Backend
from latentprep.store.commits import commit
from latentprep.store.leases import RunLease
from latentprep.store.marks import Marks
from latentprep.store.records import FORMAT
from latentprep.store.runs import new_run_id
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.summary import summarised


def pin(store: Backend, number: int) -> None:
    Versions(store).require_any()  # before anything is written
    with RunLease(store, new_run_id(datetime.now(UTC)), "latentprep pin") as lease:
        Marks(store, "pinned").add(Versions(store).get(number).number)
        lease.renew()  # if it had lapsed, a clean-up may not have seen the pin
        if number in Marks(store, "expired"):
            Marks(store, "pinned").remove(number)
            raise SettingsError(f"Version {number} has just been expired by a clean-up.")


def unpin(store: Backend, number: int) -> None:
    """It works even if the version's file is damaged or gone."""
    if number not in (pins := Marks(store, "pinned")):
        Versions(store).get(number)  # names a wrong number
    elif number not in (used := Marks(store, "published")):
        used.add(number)  # the pin may be all that is left of it
    pins.remove(number)


def rollback(store: Backend, number: int) -> Version:
    """Publishes an earlier version's rows again, under the next number."""
    versions, own_id = Versions(store), new_run_id(datetime.now(UTC))
    if versions.require_any()[-1] == number and not versions.head().damage:
        raise SettingsError(f"Version {number} is the newest already.")
    with RunLease(store, own_id, "latentprep rollback") as lease:
        target = versions.get(number)
        with versions.checked_file(target.samples):  # raises if the table is damaged
            sound = Soundness(store).of_shards(target.shards, target.published_at)
        if damaged := [shard.key for shard in target.shards if shard.key not in sound]:
            found = f"{store.url_of(damaged[0])} is missing or damaged"
            raise DataError(f"Version {number} cannot be restored: {found}. `latentprep mend` may bring it back.")
        while True:
            head, now = versions.head(target.dataset), datetime.now(UTC)
            # Dated now, so that it supersedes every run that is under way.
            changes: dict[str, object] = {
                "number": head.next_number,
                "parent": head.parent and head.parent.number,
                "scanned_at": now,
                "published_at": now,
            }
            changes |= {"format": FORMAT, "commit": own_id, "kind": "rollback", "restores": number}
            restored = summarised(versions, target.model_copy(update=changes), head.parent)
            if commit(store, restored, lease):
                return restored
