"""Folders in TMPDIR. Each is locked while it is in use, so that the next process can remove those of a killed one."""

import errno
import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from latentprep.schema.errors import NoSpace
from latentprep.schema.hashing import digest

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Several machines may share a TMPDIR, and not see each other's locks.
_PREFIX = f"latentprep-{digest(socket.gethostname())[:8]}-"
_SECONDS_TO_LOCK = 60  # a new and empty folder may be about to get its lock


@contextmanager
def temporary_file() -> Iterator[Path]:
    """A path in TMPDIR to write to. The file is deleted when the context ends."""
    with temporary_folder() as folder, full_disk_named():
        yield folder / "content"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    try:
        _remove_abandoned_once()
        folder = tempfile.mkdtemp(prefix=_PREFIX)
    except OSError as error:
        raise no_temporary_space(error.strerror) from error
    try:
        with _opened(folder) as descriptor:
            with suppress(OSError):  # a file system without locks, where nothing is then taken for abandoned
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def full_disk_named() -> Iterator[None]:
    """For writes to a temporary folder, whose errors do not say which disk they are about."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise no_temporary_space(os.strerror(error.errno)) from error


def no_temporary_space(why: str | None) -> NoSpace:
    folder = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")  # the first is unset if no folder takes a file
    return NoSpace(
        f"The temporary folder {folder} takes no more: {why}. Free some space there, or set TMPDIR to a larger disk."
    )


@cache
def _remove_abandoned_once() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _opened(folder) as descriptor:
            if any(folder.iterdir()) or time.time() - os.fstat(descriptor).st_mtime > _SECONDS_TO_LOCK:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


@contextmanager
def _opened(folder: str | Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
