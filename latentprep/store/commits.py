"""Publishing a version whose files are all there, even if the publisher's lease has lapsed or been ended.

The publisher first writes a claim, which lists the files. A clean-up that begins later keeps them, whatever became of
the lease. The publisher then waits for any clean-up that began earlier, and only then looks for the files.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from latentprep.schema.errors import DataError, Missing, PassingFault, StartAgain
from latentprep.store import shards
from latentprep.store.backend import Backend
from latentprep.store.leases import RunLease
from latentprep.store.records import Record
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions

FOLDER = "marks/claims/"


class Claim(Record, frozen=True):
    # Once a version has this number, the claim is void: no other can be published under it. None if it is for mending.
    number: int | None
    keys: list[str]


def commit(store: Backend, version: Version, lease: RunLease) -> bool:
    """Gives True if the version now holds its number, and False if another does. Raises if it lacks a file."""
    with claimed(store, Claim(number=version.number, keys=sorted(version.keys)), lease):
        return Versions(store).commit(version)


@contextmanager
def claimed(store: Backend, claim: Claim, lease: RunLease) -> Iterator[None]:
    """Inside, the claim's files are there and stay. It outlasts an error inside, since a request may yet arrive."""
    key = f"{FOLDER}{lease.name}.json"
    store.write(key, claim.dump())
    lease.renew()
    listed = {entry.key for entry in store.list(shards.FOLDER)}
    if lost := next((each for each in claim.keys if each not in listed and store.stat(each) is None), None):
        store.delete([key])
        raise StartAgain(f"{store.url_of(lost)} was deleted before it could be published.")
    yield
    with suppress(PassingFault):
        store.delete([key])


def claims(store: Backend) -> Iterator[tuple[str, Claim]]:
    """Gives each claim with its own key."""
    for entry in store.list(FOLDER):
        with suppress(Missing, DataError):
            yield entry.key, Claim.load(store, entry.key)
