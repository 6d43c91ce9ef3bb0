"""Facts about a version that can change after it is published."""

from datetime import UTC, datetime
from typing import Literal

from latentprep.store.backend import Backend
from latentprep.store.records import Record

# "resumed": someone has refreshed by hand since this rollback, so it no longer holds scheduled runs.
Kind = Literal["pinned", "expired", "resumed"]


class _Mark(Record, frozen=True):
    at: datetime


class Marks:
    def __init__(self, store: Backend, kind: Kind) -> None:
        self._store, self._folder = store, f"marks/{kind}/"

    def __contains__(self, number: int) -> bool:
        return self._store.stat(self._key(number)) is not None

    def numbers(self) -> set[int]:
        names = (entry.key.removeprefix(self._folder).removesuffix(".json") for entry in self._store.list(self._folder))
        return {int(name) for name in names if name.isdecimal()}

    def add(self, number: int) -> None:
        self._store.create(self._key(number), _Mark(at=datetime.now(UTC)).dump())

    def remove(self, number: int) -> None:
        self._store.delete([self._key(number)])

    def _key(self, number: int) -> str:
        return f"{self._folder}{number:06d}.json"
