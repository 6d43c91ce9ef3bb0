"""What was learnt by reading a file, remembered until the file's stamp changes. All of it can be rebuilt."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from latentprep.schema.errors import DataError, Missing
from latentprep.store import tables
from latentprep.store.backend import Backend


@dataclass(frozen=True, slots=True)
class Stamped:
    file_name: str
    stamp: str


T = TypeVar("T", bound=Stamped)


class Index(Generic[T]):
    """One table under index/. Racing runs may overwrite each other's, which only costs reading a file again."""

    def __init__(self, store: Backend, name: str, kind: type[T]) -> None:
        self._store, self._key, self._kind = store, f"index/{name}.parquet", kind
        try:
            items = tables.parse(kind, store.read(self._key), store.url_of(self._key))
        except (Missing, DataError):
            items = []
        self._known = {item.file_name: item for item in items}

    def get(self, file_name: str, stamp: str) -> T | None:
        item = self._known.get(file_name)
        return item if item and item.stamp == stamp else None

    def replace(self, items: Iterable[T]) -> None:
        # An empty stamp marks a finding that must not be remembered.
        known = {item.file_name: item for item in items if item.stamp}
        if known != self._known:
            self._store.write(self._key, tables.dump(self._kind, list(known.values())))
            self._known = known
