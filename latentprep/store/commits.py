"""Publishing a version whose files are all there, even if the publisher's lease has lapsed or been ended.

The publisher first writes a claim, which lists the files. A clean-up that begins later keeps them, whatever became of
the lease. The publisher then waits for any clean-up that began earlier, and only then looks for the files.
"""

from collections.abc import Iterator
from contextlib import suppress

from latentprep.schema.errors import DataError, Missing, PassingFault, StartAgain
from latentprep.store import shards
from latentprep.store.backend import Backend
from latentprep.store.leases import RunLease
from latentprep.store.records import Record
from latentprep.store.versions import Version, Versions

FOLDER = "marks/claims/"


class Claim(Record, frozen=True):
    number: int  # once a version has it, the claim is void: its own files need none, and no other can be published
    keys: list[str]


def commit(store: Backend, version: Version, lease: RunLease) -> bool:
    """Gives True if the version now holds its number, and False if another does. Raises if it lacks a file."""
    key = f"{FOLDER}{version.commit}.json"
    store.write(key, Claim(number=version.number, keys=sorted(version.keys)).dump())
    lease.renew()
    listed = {entry.key for entry in store.list(shards.FOLDER)}
    lost = next((each for each in version.keys - listed if store.stat(each) is None), None)
    # If this raises, the claim stays, since the request may yet arrive.
    is_ours = lost is None and Versions(store).commit(version)
    with suppress(PassingFault):
        store.delete([key])
    if lost:
        raise StartAgain(f"{store.url_of(lost)} was deleted before it could be published.")
    return is_ours


def claims(store: Backend) -> Iterator[tuple[str, Claim]]:
    """Gives each claim with its own key."""
    for entry in store.list(FOLDER):
        with suppress(Missing, DataError):
            yield entry.key, Claim.load(store, entry.key)
