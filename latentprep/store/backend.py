"""What the rest of latentprep may ask of a folder or a bucket."""

import shutil
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from latentprep.schema.errors import Missing
from latentprep.store.temporary import full_disk_named, temporary_file, temporary_folder
from latentprep.store.walking import Links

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

    @cached_property
    def links(self) -> Links:
        """Only a folder has any."""
        return Links()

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

    def delete_if_allowed(self, keys: Iterable[str], require_leave: Callable[[], None]) -> None:
        """Calls `require_leave`, which may raise, before each deletion is sent, and before it is sent again."""
        for key in keys:
            require_leave()
            self.delete([key])

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        """The key's content as a file to read, for as long as the context lasts."""
        with temporary_file() as path:
            self.download(key, path)
            yield path

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}"


class Overlay(Backend):
    """Reads through to `base` and keeps every change in TMPDIR, so that the real steps can run and write nothing."""

    def __init__(self, base: Backend) -> None:
        self.url = base.url
        self._base = base
        self._changes: dict[str, Path | None] = {}

    def read(self, key: str) -> bytes:
        return self._changed(key).read_bytes() if key in self._changes else self._base.read(key)

    def read_range(self, key: str, start: int, size: int) -> bytes:
        if key in self._changes:
            return super().read_range(key, start, size)
        return self._base.read_range(key, start, size)

    def write(self, key: str, data: bytes) -> None:
        with self._new_file(key) as file:
            file.write_bytes(data)

    def create(self, key: str, data: bytes) -> bool:
        absent = self.stat(key) is None
        if absent:
            self.write(key, data)
        return absent

    def download(self, key: str, path: Path) -> None:
        if key in self._changes:
            shutil.copyfile(self._changed(key), path)
        else:
            self._base.download(key, path)

    def upload(self, key: str, path: Path) -> None:
        with self._new_file(key) as file:
            shutil.copyfile(path, file)

    def stat(self, key: str) -> Entry | None:
        if key not in self._changes:
            return self._base.stat(key)
        path = self._changes[key]
        return Entry(key, path.stat().st_size, time.time(), path.name) if path else None

    def list(self, folder: str = "") -> Iterator[Entry]:
        yield from (entry for entry in self._base.list(folder) if entry.key not in self._changes)
        yield from filter(None, [self.stat(key) for key in self._changes if key.startswith(folder)])

    def delete(self, keys: Iterable[str]) -> None:
        self._changes.update(dict.fromkeys(keys))

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        with nullcontext(self._changed(key)) if key in self._changes else self._base.local_file(key) as path:
            yield path

    def _changed(self, key: str) -> Path:
        if (path := self._changes[key]) is None:
            raise Missing(f"{self.url_of(key)} does not exist.")
        return path

    @contextmanager
    def _new_file(self, key: str) -> Iterator[Path]:
        with full_disk_named():
            yield (path := self._folder / uuid.uuid4().hex)
        self._changes[key] = path

    @cached_property
    def _folder(self) -> Path:
        lasting = ExitStack()
        weakref.finalize(self, lasting.close)
        return lasting.enter_context(temporary_folder())
