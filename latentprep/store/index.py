"""What was learnt by reading a file, remembered until the file's stamp changes. All of it can be rebuilt."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from latentprep.schema.errors import DataError, LatentprepError, Missing
from latentprep.store import tables
from latentprep.store.backend import Backend
from latentprep.store.scratch import Keyed

_SECONDS_PER_PIECE = 5.0  # of findings: the most that a kill loses


@dataclass(frozen=True, slots=True)
class Stamped:
    """An empty stamp marks a finding that must not be remembered."""

    file_name: str
    stamp: str


T = TypeVar("T", bound=Stamped)


class Index(Generic[T]):
    """One table under index/. Racing runs may overwrite each other's, which only costs reading a file again."""

    def __init__(self, store: Backend, name: str, kind: type[T], per_group: int = tables.ROWS_PER_GROUP) -> None:
        self._store, self._name, self._kind, self._per_group = store, f"index/{name}", kind, per_group

    @cached_property
    def known(self) -> Keyed[T]:
        return Keyed(self._kind, self._read([f"{self._name}.parquet"]))

    def get(self, file_name: str, stamp: str) -> T | None:
        item = self.known.get(file_name)
        return item if item and item.stamp == stamp else None

    def write(self, items: Iterable[T]) -> None:
        lasting = (item for item in items if item.stamp)
        tables.save(self._store, f"{self._name}.parquet", self._kind, lasting, self._per_group)

    def _read(self, keys: Iterable[str]) -> Iterator[T]:
        for key in keys:
            with suppress(Missing, DataError):
                yield from tables.load(self._store, key, self._kind)


class GrowingIndex(Index[T]):
    """An index of findings that take long to make. They are kept in pieces as they come, until the table is written."""

    @cached_property
    def known(self) -> Keyed[T]:
        return Keyed(self._kind, self._read([f"{self._name}.parquet", *self.pieces]))

    @cached_property
    def pieces(self) -> list[str]:
        return self._pieces_under("")

    def found_by(self, finder: str) -> dict[str, T]:
        """Gives what an earlier attempt of this finder has kept, by file name."""
        return {item.file_name: item for item in self._read(self._pieces_under(f"{finder}/"))}

    @contextmanager
    def growing(self, finder: str) -> Iterator[Callable[[T], None]]:
        """Gives a function that takes each finding. They are kept even if the context ends in an error."""
        waiting: list[T] = []
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal saved_at
            if waiting:
                key = f"{self._name}/{finder}/{secrets.token_hex(8)}.parquet"
                tables.save(self._store, key, self._kind, waiting, self._per_group)
            waiting.clear()
            saved_at = time.monotonic()

        def add(item: T) -> None:
            if item.stamp:
                waiting.append(item)
            if time.monotonic() - saved_at > _SECONDS_PER_PIECE or len(waiting) >= 10 * self._per_group:
                save()

        try:
            yield add
        except BaseException:
            with suppress(LatentprepError):  # the first error is the one to report
                save()
            raise
        save()

    def write(self, items: Iterable[T]) -> None:
        pieces = self._pieces_under("")
        super().write(items)
        self._store.delete(pieces)

    def _pieces_under(self, folder: str) -> list[str]:
        """Lists the oldest first, so that the latest finding on a file counts."""
        entries = sorted(self._store.list(f"{self._name}/{folder}"), key=lambda entry: entry.modified)
        return [entry.key for entry in entries if entry.key.endswith(".parquet")]
