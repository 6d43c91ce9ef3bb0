"""What watching each file has measured. It is kept under index/ by the file's content, so a file is decoded once."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

from latentprep.media.signals import REVISION, Signals
from latentprep.schema.errors import DataError, Missing, Rejected
from latentprep.schema.samples import PROBE_REVISION
from latentprep.store.backend import Backend
from latentprep.store.features import StoredRejection

_SECONDS_PER_DEADLINE = 60  # of footage


class Watched:
    def __init__(self, store: Backend, decode_timeout: float) -> None:
        self._store, self._timeout = store, decode_timeout

    def find(self, sha256: str) -> Signals | Rejected | None:
        with suppress(Missing, BadZipFile, ZlibError, ValueError, LookupError, EOFError, NotImplementedError):
            return Signals.parse(self._store.read(_key(sha256, "npz")))
        with suppress(Missing, DataError):
            found = StoredRejection.load(self._store, _key(sha256, "rejected.json"))
            if found.reason != "timeout" or self._timeout <= found.decode_timeout:
                return Rejected(found.reason, found.detail)
        return None

    def watch(self, path: Path, name: str, sha256: str, duration: float) -> Signals | Rejected:
        from latentprep.media.isolation import isolated

        try:
            with isolated(path, name, self._timeout * max(1, duration / _SECONDS_PER_DEADLINE)) as media:
                data = media.watch()
        except Rejected as why:
            stored = StoredRejection(
                reason=why.reason, detail=why.detail, decode_timeout=self._timeout, probe_revision=PROBE_REVISION
            )
            self._store.write(_key(sha256, "rejected.json"), stored.dump())
            return why
        self._store.write(_key(sha256, "npz"), data)
        return Signals.parse(data)

    def forget(self, sha256: str) -> None:
        self._store.delete([_key(sha256, "npz"), _key(sha256, "rejected.json")])


def _key(sha256: str, suffix: str) -> str:
    return f"index/watched-{PROBE_REVISION}-{REVISION}/{sha256}.{suffix}"
