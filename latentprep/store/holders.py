"""Who holds a store's leases, and whether they still live."""

import os
import shlex
import socket
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.hashing import digest
from latentprep.store.backend import Backend
from latentprep.store.records import Record

FOLDER = "marks/leases/"
Side = Literal["runs", "cleanups"]

held_here: set[str] = set()  # the names of this process's leases. One that it failed to delete is not among them


class Process(BaseModel, frozen=True):
    host: str
    pid: int
    namespace: str  # in which that number means something: one boot of one machine, and one container on it

    @classmethod
    def this(cls) -> Self:
        namespace = ""
        with suppress(OSError):  # only Linux says
            boot, container = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
            namespace = digest(boot, str(container))
        return cls(host=socket.gethostname(), pid=os.getpid(), namespace=namespace)

    def lives(self) -> bool | None:
        """Gives None if that cannot be seen from here."""
        if not self.namespace or self.namespace != self.this().namespace:
            return None
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:  # another user's
            return True
        with suppress(OSError):  # one that has ended keeps its number until its parent has asked how
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
        return None


class Term(Record, frozen=True):
    """A lease's file. In store format 1 it has only `until`."""

    until: datetime
    renewed_at: datetime | None = None
    what: str = "an earlier release of latentprep"
    process: Process | None = None


@dataclass(frozen=True)
class Holder:
    side: Side
    name: str
    term: Term
    last_sign: datetime  # of life

    @property
    def key(self) -> str:
        return key_of(self.side, self.name)

    @property
    def is_live(self) -> bool:
        return self.term.until > datetime.now(UTC) and self._lives() is not False

    def is_silent_since(self, moment: datetime) -> bool:
        return not self.is_live or (self.last_sign < moment and not self._lives())

    def _lives(self) -> bool | None:
        process = self.term.process
        if process and process.namespace and process == Process.this():
            return self.name in held_here
        return process.lives() if process else None

    def __str__(self) -> str:
        process, seconds = self.term.process, max(0, (datetime.now(UTC) - self.last_sign).total_seconds())
        where = f" (process {process.pid} on {process.host})" if process else ""
        ago = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
        return f"{self.term.what}{where}, whose last sign of life was {ago} ago, at {self.last_sign:%H:%M:%S} UTC"

    def explained(self, store: Backend) -> str:
        command = shlex.join(["latentprep", "leases", store.url, "--end", self.name])
        return (
            f"The lease is held by {self}. Unless it is renewed, it ends at {self.term.until:%Y-%m-%d %H:%M} UTC. "
            f"It is safe to end it now, with `{command}`."
        )


def of_dag_run(dag_id: str, run_id: str) -> str:
    """Gives what the lease of an Airflow run says of its holder."""
    return f"the Airflow run {run_id} of {dag_id}"


def key_of(side: Side, name: str) -> str:
    return f"{FOLDER}{side}/{name}.json"


def listed(store: Backend, *sides: Side, but: str = "") -> list[Holder]:
    """Gives the leases of these sides, or of both, live or not. The one with the latest sign of life comes first."""
    found = []
    for side in sides or get_args(Side):
        for entry in store.list(f"{FOLDER}{side}/"):
            name = entry.key.removeprefix(f"{FOLDER}{side}/").removesuffix(".json")
            if name == but or entry.key != key_of(side, name) or "/." in entry.key:  # such as a file browser's
                continue
            with suppress(Missing, DataError):  # released since the listing. A holder that lives writes it anew
                term = Term.load(store, entry.key)
                found.append(Holder(side, name, term, term.renewed_at or datetime.fromtimestamp(entry.modified, UTC)))
    return sorted(found, key=lambda holder: holder.last_sign, reverse=True)
