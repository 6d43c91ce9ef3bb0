"""A folder as a backend."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from latentprep.schema.errors import Missing, NoSpace, PassingFault, SettingsError
from latentprep.store.backend import Backend, Entry
from latentprep.store.temporary import DISK_FULL
from latentprep.store.walking import Links, walk

# Writes are finished here and then moved, so that a killed process leaves nothing half-written under a real key.
UNFINISHED = "tmp/"


class LocalBackend(Backend):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def read(self, key: str) -> bytes:
        with self.local_file(key) as path:
            return path.read_bytes()

    def read_range(self, key: str, start: int, size: int) -> bytes:
        with self._errors(key), (self.root / key).open("rb") as file:
            file.seek(start)
            return file.read(size)

    def write(self, key: str, data: bytes) -> None:
        with self._staged(key, BytesIO(data)) as staged:
            staged.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._staged(key, BytesIO(data)) as staged:
            try:
                os.link(staged, self.root / key)  # unlike a rename, a link refuses to replace
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise SettingsError(
                    f"{self.root} is on a file system without hard links, such as exFAT or a mounted bucket, so two "
                    "runs could overwrite each other's version. Use another disk, or the bucket's s3:// address."
                ) from error
        return True

    def download(self, key: str, path: Path) -> None:
        with self.local_file(key) as source:
            shutil.copyfile(source, path)

    def upload(self, key: str, path: Path) -> None:
        with path.open("rb") as content, self._staged(key, content) as staged:
            staged.replace(self.root / key)

    def stat(self, key: str) -> Entry | None:
        with self._errors(key):
            return _entry(key, (self.root / key).stat()) if (self.root / key).is_file() else None

    def list(self, folder: str = "") -> Iterator[Entry]:
        with self._errors(folder):
            if (self.root / folder).is_dir():
                self.links = Links()
                for key, stat in walk(self.root, folder, self.links):
                    yield _entry(key, stat)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._errors(key):
                (self.root / key).unlink(missing_ok=True)

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        with self._errors(key):
            (self.root / key).open("rb").close()
            yield self.root / key

    @contextmanager
    def _staged(self, key: str, content: BinaryIO) -> Iterator[Path]:
        staged, folder = self.root / UNFINISHED / uuid.uuid4().hex, (self.root / key).parent
        with self._errors(key, writing=True):
            staged.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with staged.open("wb") as file:
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.fsync(file.fileno())
                yield staged
            finally:
                staged.unlink(missing_ok=True)
            # After a power cut, a version must not name a shard whose directory entry was never saved.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def _errors(self, key: str, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise Missing(f"{error.filename or self.url_of(key)} does not exist.") from error
        except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            raise SettingsError(f"{error.filename or self.url_of(key)}: {error.strerror}.") from error
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise Missing(f"{self.url_of(key)} is a link that leads back to itself.") from error
            if error.errno in DISK_FULL and not writing:
                raise  # it is the disk that the caller copies to
            if error.errno in DISK_FULL:
                advice = "Free some space, as with `latentprep cleanup`, and run again."
                raise NoSpace(f"{self.url_of(key)}: {error.strerror}. {advice}") from error
            raise PassingFault(f"{self.url_of(key)}: {error.strerror or error}.") from error


def _entry(key: str, stat: os.stat_result) -> Entry:
    # The change time catches a replacement that kept the size and the modification time, as `cp -p` can.
    return Entry(key, stat.st_size, stat.st_mtime, f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}")
