"""Which features a run can have without encoding, and which are known to be impossible."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from latentprep.schema.samples import Notice, Sample
from latentprep.store import features
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features, StoredRejection
from latentprep.store.held import Held
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Keyed, Scratch

# Given a test of which features are wanted, it finds those that sound shards hold.
FindHeld = Callable[[Callable[[str], bool]], Iterable[Held]]


class Inventory:
    """It makes one listing for each fingerprint, when it is first asked, and no request for each feature."""

    def __init__(self, store: Backend, fingerprints: Iterable[str], decode_timeout: float, find_held: FindHeld) -> None:
        self._store, self._fingerprints = store, set(fingerprints)
        self._timeout, self._find_held = decode_timeout, find_held
        self.rejections_used: set[str] = set()  # the keys of the stored rejections that have turned a sample away

    def __contains__(self, name: str) -> bool:
        """Whether the feature is in a file or a shard, or has a rejection in its place."""
        return self.file_size(name) is not None or name in self._held or name in self._rejected

    @property
    def has_rejections(self) -> bool:
        return bool(self._rejected)

    def is_rejected(self, name: str) -> bool:
        return name in self._rejected

    def file_size(self, name: str) -> int | None:
        size: int | None = self._listed.value("SELECT size FROM files WHERE name = ?", name)
        return size

    def held(self, name: str) -> Held | None:
        """Gives the row to read a feature from, if it has no file."""
        return self._held.get(name)

    def rejection_of(self, sample: Sample) -> Notice | None:
        """Says why a sample cannot be a row, if it needs a feature that cannot be made."""
        for name in sample.features.values():
            if stored := self._rejected.get(name):
                self.rejections_used.add(features.rejection_key_of(name))
                return sample.notice(stored.reason, stored.detail)
        return None

    @cached_property
    def _listed(self) -> Scratch:
        listed = Scratch(
            "CREATE TABLE files (name TEXT PRIMARY KEY, size) WITHOUT ROWID", "CREATE TABLE rejections (name)"
        )

        def files() -> Iterator[tuple[str, int]]:
            for fingerprint in self._fingerprints:
                for entry in self._store.list(f"{features.FOLDER}{fingerprint}/"):
                    if features.is_tensor(entry.key):
                        yield features.name_of(entry.key), entry.size
                    elif features.is_rejection(entry.key):
                        listed.run("INSERT INTO rejections VALUES (?)", features.name_of(entry.key))

        listed.run_for_each("INSERT OR REPLACE INTO files VALUES (?, ?)", files())
        return listed

    @cached_property
    def _held(self) -> Keyed[Held]:
        def has_no_file(name: str) -> bool:
            return name.partition("/")[0] in self._fingerprints and self.file_size(name) is None

        return Keyed(Held, self._find_held(has_no_file))

    @cached_property
    def _rejected(self) -> dict[str, StoredRejection]:
        # A rejection beside its feature is from an attempt before the one that succeeded.
        alone = self._listed.rows("SELECT name FROM rejections WHERE name NOT IN (SELECT name FROM files)")
        names = [name for (name,) in alone if name not in self._held]
        read = zip(names, ahead(Features(self._store).rejection, names, THREADS), strict=True)
        return {name: each for name, each in read if each and each.holds_with(self._timeout)}
