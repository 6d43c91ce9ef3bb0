"""The version that a request asks for, with the tables that its pages search.

Publishing writes those tables. If a version lacks them, or they are damaged, the first request makes them from its
samples. They then stay in the API server's temporary folder, since a page never writes to the store.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException

from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import DataError, Missing
from latentprep.store import tables
from latentprep.store.backend import Backend, Overlay
from latentprep.store.marks import Marks
from latentprep.store.search import Search, write_search_tables
from latentprep.store.tables import RangedTable
from latentprep.store.version_file import Changes, Version
from latentprep.store.versions import Versions
from latentprep.upkeep.summary import write_changes
from latentprep_plugins.access import LoggedIn, store_of
from latentprep_plugins.notices import Notices

T = TypeVar("T")
# A million rows have some 17,000 shards, and parsing their entries would take most of a page's time.
_parse_once = lru_cache(maxsize=16)(Version.parse)


def versions_in(store: Backend) -> Versions:
    """Reads each version's file anew, but parses only content that it has not seen lately."""
    return Versions(store, _parse_once)


@dataclass(frozen=True)
class Shown:
    store: Backend
    version: Version
    newest: int

    @classmethod
    def find(cls, dataset: Dataset, number: int | None) -> "Shown | None":
        """Gives the newest version by default, and None if the dataset has none yet."""
        store = store_of(dataset)
        if (newest := versions_in(store).newest_of(dataset.name)) is None:
            return None
        if number is None or number == newest.number:
            return cls(store, newest, newest.number)
        if not 1 <= number < newest.number:
            raise HTTPException(404, f"There is no such version. The newest is {newest.number}.")
        if number in Marks(store, "expired"):
            raise HTTPException(404, f"Version {number} was expired by a clean-up.")
        return cls(store, versions_in(store).read(number), newest.number)

    def notices(self) -> Notices:
        return Notices(*(tables.whole(self.store, key) for key in (self.version.rejections, self.version.warnings)))

    def searching(self, use: Callable[[Search], T]) -> T:
        """Calls `use` with the version's search. Damage may show only then, so it may be called a second time."""
        if self.version.summary and (stored := self.version.summary.search):
            try:
                return use(Search(self.store, stored))
            except (DataError, Missing):
                pass
        return use(Search(*self._made_here("search", lambda versions: write_search_tables(versions, self.version))))

    def with_changes(self, use: Callable[[Changes, RangedTable], T]) -> T | str:
        """Calls `use` with what changed since the version before, or gives a sentence on why that is not known."""
        summary, parent = self.version.summary, self.version.parent
        if parent is None:
            return "It is the first version, so all its rows are new."
        if summary and summary.changes and summary.changed_rows:
            try:
                return use(summary.changes, RangedTable(self.store, summary.changed_rows))
            except (DataError, Missing):
                pass
        if parent in Marks(self.store, "expired"):
            return "The version before it has expired."
        try:
            store, (changes, key) = self._made_here("changes", lambda v: write_changes(v, v.read(parent), self.version))
        except (DataError, Missing) as error:
            return f"It cannot be compared with version {parent}: {error}"
        return use(changes, RangedTable(store, key))

    def _made_here(self, what: str, make: Callable[[Versions], T]) -> tuple[Backend, T]:
        lock, made = _place_for(what, self.store.url, self.version.commit)
        with lock:  # a reload waits for the request that is making it
            if not made:
                overlay = Overlay(self.store)
                made += [overlay, make(Versions(overlay))]
        return made[0], made[1]


@lru_cache(maxsize=8)
def _place_for(what: str, output: str, commit: str) -> tuple[threading.Lock, list[Any]]:
    return threading.Lock(), []


def _requested(viewer: LoggedIn, name: str, version: int | None = None) -> Shown:
    if (shown := Shown.find(viewer.dataset(name), version)) is None:
        raise HTTPException(404, "This dataset has no version yet.")
    return shown


Requested = Annotated[Shown, Depends(_requested)]
