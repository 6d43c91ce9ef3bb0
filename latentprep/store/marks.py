"""Facts about versions that are noted after they are published."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

from latentprep.store.backend import Backend
from latentprep.store.records import Record

# "resumed": someone has refreshed by hand since this rollback, so it no longer holds scheduled runs.
# "published": the number is used, even if the version's file is lost.
Kind = Literal["pinned", "expired", "resumed", "published"]


class _Mark(Record, frozen=True):
    at: datetime


class Marks:
    """One kind of fact."""

    def __init__(self, store: Backend, kind: Kind) -> None:
        self._store, self._kind = store, kind

    def __contains__(self, number: int) -> bool:
        return self._store.stat(self._key(number)) is not None

    def numbers(self) -> set[int]:
        return marked(self._store, f"{self._kind}/")[self._kind]

    def add(self, number: int) -> None:
        self._store.create(self._key(number), _Mark(at=datetime.now(UTC)).dump())

    def remove(self, number: int) -> None:
        self._store.delete([self._key(number)])

    def _key(self, number: int) -> str:
        return f"marks/{self._kind}/{number:06d}.json"


def marked(store: Backend, folder: str = "") -> dict[str, set[int]]:
    """Gives the versions that have each kind of mark, from one listing."""
    numbers = defaultdict(set)
    for entry in store.list(f"marks/{folder}"):
        if found := re.fullmatch(r"marks/([a-z]+)/(\d+)\.json", entry.key):
            numbers[found[1]].add(int(found[2]))
    return numbers
