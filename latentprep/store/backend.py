"""What the rest of latentprep may ask of a folder or a bucket."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from latentprep.schema.errors import Missing

# Requests in flight at once. They wait on the network, not the processor.
THREADS = 16


class Entry(NamedTuple):
    key: str
    size: int
    modified: float  # seconds since the epoch
    stamp: str  # changes whenever the content does


class Backend(ABC):
    """Keys are relative and use slashes. Every write is atomic: a reader sees all of it or none.

    Methods raise Missing for an absent key, SettingsError when access is refused, and PassingFault otherwise.
    """

    url: str
    server: str = ""  # the endpoint that answers for `url`, if it is not this machine

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    def read_range(self, key: str, start: int, size: int) -> bytes:
        """Reads `size` bytes, which is at least 1, or fewer if the content ends first."""
        return self.read(key)[start : start + size]

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is absent. False can also follow our own write, if its reply was lost."""

    @abstractmethod
    def download(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def upload(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Lists everything under `folder`, which is empty or ends with a slash, in no promised order."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Absent keys are no error."""

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        """The key's content as a file to read, for as long as the context lasts."""
        with TemporaryDirectory(prefix="latentprep-") as folder:
            path = Path(folder, "content")
            self.download(key, path)
            yield path

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}"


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
