"""A backend for dry runs."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from latentprep.errors import Missing
from latentprep.store.backend import Backend, Entry


class Overlay(Backend):
    """Reads through to `base` and keeps every change in memory, so that the real steps can run and write nothing."""

    def __init__(self, base: Backend) -> None:
        self.url = base.url
        self._base = base
        self._changes: dict[str, bytes | None] = {}

    def read(self, key: str) -> bytes:
        data = self._changes[key] if key in self._changes else self._base.read(key)
        if data is None:
            raise Missing(f"{self.url_of(key)} does not exist.")
        return data

    def write(self, key: str, data: bytes) -> None:
        self._changes[key] = data

    def create(self, key: str, data: bytes) -> bool:
        absent = self.stat(key) is None
        if absent:
            self.write(key, data)
        return absent

    def download(self, key: str, path: Path) -> None:
        path.write_bytes(self.read(key))

    def upload(self, key: str, path: Path) -> None:
        self.write(key, path.read_bytes())

    def stat(self, key: str) -> Entry | None:
        if key not in self._changes:
            return self._base.stat(key)
        data = self._changes[key]
        return None if data is None else Entry(key, len(data), time.time(), str(hash(data)))

    def list(self, folder: str = "") -> Iterator[Entry]:
        yield from (entry for entry in self._base.list(folder) if entry.key not in self._changes)
        yield from filter(None, [self.stat(key) for key in self._changes if key.startswith(folder)])

    def delete(self, keys: Iterable[str]) -> None:
        self._changes.update(dict.fromkeys(keys))
