"""An export's folder or S3 prefix, and the ledger that says which of the files there are ours.

A file's size and checksum go into the ledger before the file takes its place. So wherever an export is interrupted,
the next can tell each file that an export wrote from any other, even one that has taken the same name since.
"""

import fcntl
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from latentprep.schema.errors import DataError, Missing, PassingFault, SettingsError
from latentprep.store import tables
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.local import LocalBackend
from latentprep.store.parallel import ahead
from latentprep.store.records import Record
from latentprep.store.temporary import temporary_folder

OWN_FOLDER = ".latentprep"
_MARKER, _LEDGER = "export.json", "ledger/"
_CHUNK = 1 << 20


class Marker(Record, frozen=True):
    dataset: str
    to: str
    version: int | None = None  # None until an export has finished


@dataclass(frozen=True, slots=True)
class Written:
    """A line of the ledger."""

    key: str
    made_of: str
    size: int
    crc32: int
    stamp: str = ""  # once the file is in its place. While that stays the same, the file need not be read


class Staged(NamedTuple):
    path: Path
    written: Written
    replaces: str | None  # the stamp of the file that was found in its place


class Destination:
    def __init__(self, files: Backend, own: Backend, staging: Path) -> None:
        self.files, self._own, self._staging = files, own, staging
        self._pages: list[str] = []  # of the ledger: those that this export has read or written

    def claim(self, dataset: str, to: str) -> Marker:
        """Gives the marker as it was found. Another dataset's or trainer's files would all be taken for stale."""
        try:
            found = Marker.load(self._own, _MARKER)
        except (Missing, DataError):
            return Marker(dataset=dataset, to=to)
        if (found.dataset, found.to) != (dataset, to):
            raise SettingsError(
                f"{self.files.url} holds the export of {found.dataset} for {found.to}. Give each its own folder."
            )
        return found

    def mark(self, marker: Marker) -> None:
        self._own.write(_MARKER, marker.dump())

    def listing(self) -> Iterator[Entry]:
        return (entry for entry in self.files.list() if not entry.key.startswith(f"{OWN_FOLDER}/"))

    def ledger(self) -> Iterator[Written]:
        self._pages = [entry.key for entry in self._own.list(_LEDGER)]
        try:
            for page in self._pages:
                yield from tables.load(self._own, page, Written)
        except DataError as error:
            raise DataError(f"{error} It says which files are the export's. Export to a new folder.") from error

    @property
    def has_loose_pages(self) -> bool:
        return len(self._pages) > 1

    def rewrite_ledger(self, lines: Iterable[Written]) -> None:
        old, self._pages = self._pages, []
        tables.save(self._own, self._new_page(), Written, lines)
        self._own.delete(old)

    def _new_page(self) -> str:
        self._pages.append(key := f"{_LEDGER}{uuid.uuid4().hex}.parquet")
        return key

    def checksums(self, keys: Iterable[str]) -> Iterator[tuple[str, int]]:
        return ahead(self._checksum, keys, THREADS // 4)

    def _checksum(self, key: str) -> tuple[str, int]:
        crc32 = 0
        with self.files.local_file(key) as path, path.open("rb") as file:
            for chunk in iter(partial(file.read, _CHUNK), b""):
                crc32 = zlib.crc32(chunk, crc32)
        return key, crc32

    def stage(self, key: str, made_of: str, write: Callable[[BinaryIO], None], replaces: str | None) -> Staged:
        path = self._staging / uuid.uuid4().hex  # with no suffix, so that no trainer takes it for a sample
        with _Summing(path) as summing:
            try:
                write(summing)
            except RuntimeError as error:  # torch.save's word for a full disk
                raise summing.failure or error from None
            if isinstance(self.files, LocalBackend):
                # So that a power cut leaves no hollow file. The other workers compute while this one waits.
                summing.flush()
                os.fsync(summing.fileno())
        return Staged(path, Written(key, made_of, summing.size, summing.crc32), replaces)

    def is_beginning_of(self, staged: Staged) -> bool:
        """Whether the file in its place is a copy that was cut off, so that replacing it loses nothing."""
        with (
            self.files.local_file(staged.written.key) as path,
            path.open("rb") as part,
            staged.path.open("rb") as whole,
        ):
            return all(chunk == whole.read(len(chunk)) for chunk in iter(partial(part.read, _CHUNK), b""))

    def place(self, staged: Sequence[Staged]) -> list[Written]:
        """Moves the files in, each whole or not at all, and gives their lines of the ledger."""
        if not staged:
            return []
        page = self._new_page()
        tables.save(self._own, page, Written, [each.written for each in staged])
        placed = [replace(each.written, stamp=self._move_in(each)) for each in staged]
        tables.save(self._own, page, Written, placed)
        return placed

    def _move_in(self, staged: Staged) -> str:
        key = staged.written.key
        if self._stamp(key) not in (None, staged.replaces):  # the listing may be hours old
            raise not_ours(self.files.url_of(key))
        if isinstance(self.files, LocalBackend):
            if (target := self.files.root / key).is_dir():
                raise not_ours(str(target))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged.path, target)
        else:
            self.files.upload(key, staged.path)
            staged.path.unlink()
        return self._stamp(key) or ""

    def remove(self, stale: Iterable[Written]) -> None:
        """Leaves a file that has been written to since it was listed."""
        checked = ahead(lambda each: (each.key, self._stamp(each.key) == each.stamp), stale, THREADS)
        self.files.delete(key for key, is_the_same in checked if is_the_same)

    def _stamp(self, key: str) -> str | None:
        entry = self.files.stat(key)
        return entry.stamp if entry else None


def not_ours(where: str, more: int = 0) -> SettingsError:
    others = f", and so are {more:,} more" if more else ""
    return SettingsError(
        f"{where} is in the way{others}. No export is known to have written it. Move it, or export to another folder. "
        f"A copy of an export needs its hidden folder {OWN_FOLDER} too."
    )


@contextmanager
def opened(files: Backend, own: Backend) -> Iterator[Destination]:
    """`own` is OWN_FOLDER inside `files`. In a local folder, files are staged there, so that they move by a rename."""
    with ExitStack() as held:
        if isinstance(own, LocalBackend):
            staging = own.root / "staged"
            own.root.mkdir(parents=True, exist_ok=True)
            held.enter_context(_alone_in(own.root))
            shutil.rmtree(staging, ignore_errors=True)  # what a killed export left
            staging.mkdir()
            held.callback(shutil.rmtree, staging, ignore_errors=True)
        else:
            staging = held.enter_context(temporary_folder())
        yield Destination(files, own, staging)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("a") as lock:
        with suppress(OSError):  # a file system without locks
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PassingFault(f"Another export is writing to {folder.parent}. Wait for it to end.") from None
        yield


class _Summing(io.BufferedWriter):
    """A new file that keeps the size and checksum of what is written to it."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "x"))
        self.size = self.crc32 = 0
        self.failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            count = super().write(data)
        except OSError as error:
            self.failure = error
            raise
        self.size, self.crc32 = self.size + count, zlib.crc32(data, self.crc32)
        return count
