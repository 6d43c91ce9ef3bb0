"""Reads frames or sound from a source file, for as long as it is the one that the run planned with."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from latentprep.media.windows import SoundWindow, Window
from latentprep.schema.errors import Missing, PassingFault, Rejected
from latentprep.schema.hashing import file_sha256
from latentprep.schema.progress import Stopwatch
from latentprep.sources.composition import DatasetFiles

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from latentprep.media.isolation import IsolatedFile


class FileChanged(Exception):
    def __str__(self) -> str:
        return "The file has just changed."


class PlannedFile:
    """The file is fetched on the first read, and once for all its windows."""

    def __init__(self, files: DatasetFiles, name: str, sha256: str, timeout: float, watch: Stopwatch) -> None:
        self._files, self._name, self._sha256, self._timeout, self._watch = files, name, sha256, timeout, watch
        self._opened = ExitStack()
        self._media: IsolatedFile | None = None
        self._changed = False

    def close(self) -> None:
        self._opened.close()

    def read(self, window: Window | SoundWindow) -> "NDArray[Any] | Rejected | FileChanged":
        outcome: NDArray[Any] | Rejected | FileChanged = FileChanged()
        try:
            if not self._changed:
                outcome = self._decode(self._media or self._fetch(), window)
        except (Missing, FileNotFoundError, FileChanged):
            self._changed = True
        except OSError as error:
            raise PassingFault(f"{self._files.url_of(self._name)}: {error.strerror}.") from error
        return outcome

    def _fetch(self) -> "IsolatedFile":
        from latentprep.media.isolation import isolated

        with self._watch("fetch"):
            self._path = self._opened.enter_context(self._files.local_file(self._name))
            self._seen = self._path.stat()
            if file_sha256(self._path) != self._sha256:
                raise FileChanged
        self._media = self._opened.enter_context(isolated(self._path, self._name, self._timeout))
        return self._media

    def _decode(self, media: "IsolatedFile", window: Window | SoundWindow) -> "NDArray[Any] | Rejected":
        with self._watch("decode"):
            try:
                return media.read(window)
            except Rejected as rejected:
                return rejected
            finally:  # whatever came of a file that was rewritten meanwhile is void
                now = self._path.stat()
                if _version(now) != _version(self._seen):
                    if file_sha256(self._path) != self._sha256:
                        raise FileChanged
                    self._seen = now


def _version(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
