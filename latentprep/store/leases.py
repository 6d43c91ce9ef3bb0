"""Keeps clean-ups and runs apart.

Age alone cannot make a deletion safe, since a run may reuse an old orphan. So each side writes an expiring lease and
then lists the other side's. At least one of them sees the other: a clean-up backs off, and a run waits.

A lease can end while its holder lives, by a long pause or by hand. A clean-up then stops. A run goes on, since what it
publishes is guarded by a claim: see `commits`.
"""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Self

from latentprep.schema import stopping
from latentprep.schema.errors import LatentprepError, NoSpace, PassingFault
from latentprep.store import holders
from latentprep.store.backend import Backend
from latentprep.store.holders import Holder, Process, Side, Term
from latentprep.store.marks import Marks
from latentprep.store.versions import Versions

RENEW_AFTER = timedelta(seconds=30)
_POLL_SECONDS = 1.0
_CHECK_SECONDS = 1.0  # the longest that a clean-up goes on deleting after its lease was ended

_log = logging.getLogger(__name__)


class _Lease:
    side: ClassVar[Side]
    term = timedelta(minutes=10)

    def __init__(self, store: Backend, name: str, what: str) -> None:
        self._store, self._name, self._what, self._key = store, name, what, holders.key_of(self.side, name)
        self._process: Process | None = Process.this()

    def __enter__(self) -> Self:
        try:
            self.hold()
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self) -> None:
        raise NotImplementedError

    def release(self, *other_keys: str) -> None:
        holders.held_here.discard(self._name)
        with suppress(PassingFault, stopping.Stopped):  # then it is seen to have no process, or expires
            self._store.delete([self._key, *other_keys])

    def _write(self) -> datetime:
        now = datetime.now(UTC)
        holders.held_here.add(self._name)
        term = Term(until=now + self.term, renewed_at=now, what=self._what, process=self._process)
        self._store.write(self._key, term.dump())
        return now

    def _live(self, side: Side) -> list[Holder]:
        return [holder for holder in holders.listed(self._store, side) if holder.is_live]


class RunLease(_Lease):
    """For whatever makes files needed: a run, a pin or a rollback. Any number can hold one at once."""

    side = "runs"

    def __init__(self, store: Backend, name: str, what: str) -> None:
        super().__init__(store, name, what)
        self._turn = threading.RLock()  # a signal handler may release it in the midst of a renewal
        self._is_over = threading.Event()
        self._is_over.set()

    def hold(self) -> None:
        """Takes the lease, and has a thread renew it until it is released or left."""
        if self._is_over.is_set():
            self._is_over = threading.Event()
            threading.Thread(target=self._beat, args=[self._is_over], daemon=True).start()
            self.renew()

    def renew(self) -> None:
        """Returns when no clean-up is under way. None can then begin for a term."""
        self._write_unless(self._is_over)
        told = set[str]()
        while cleanups := self._live(CleanupLease.side):
            if cleanups[0].name not in told:
                told.add(cleanups[0].name)
                _log.warning("Waiting for a clean-up to end. %s", cleanups[0].explained(self._store))
            stopping.pause(_POLL_SECONDS)

    def leave(self) -> None:
        """Stops renewing it. It stays for the rest of its term."""
        self._is_over.set()
        with self._turn:  # so that no write is still on its way
            pass

    def release(self, *other_keys: str) -> None:
        self.leave()
        super().release(*other_keys)

    def release_with_the_silent(self, since: datetime) -> None:
        """A run that has succeeded also ends the leases of runs that have shown no sign of life since it began."""
        since, silent = min(since, datetime.now(UTC) - 2 * RENEW_AFTER), list[str]()
        with suppress(PassingFault):
            others = holders.listed(self._store, self.side, but=self._name)
            silent = [each.key for each in others if each.is_silent_since(since)]
        self.release(*silent)

    def _write_unless(self, is_over: threading.Event) -> None:
        with self._turn:
            if not is_over.is_set():
                self._write()

    def _beat(self, is_over: threading.Event) -> None:
        while not is_over.wait(RENEW_AFTER.total_seconds()):
            with suppress(LatentprepError, stopping.Stopped):  # the work meets the same fault, and reports it
                self._write_unless(is_over)


class TaskLease(RunLease):
    """That of a run whose steps are a scheduler's tasks. It belongs to no process, and lasts while they are queued."""

    term = timedelta(hours=1)

    def __init__(self, store: Backend, name: str, what: str) -> None:
        super().__init__(store, name, what)
        self._process = None


class CleanupLease(_Lease):
    """On a full disk it cannot be written. Until it can, the clean-up looks for runs before each deletion instead."""

    side = "cleanups"

    def __init__(self, store: Backend, name: str, what: str) -> None:
        super().__init__(store, name, what)
        self._checked_at, self._state = 0.0, _state_of(store)
        self._written_at: datetime | None = None

    def hold(self) -> None:
        """Takes the lease or renews it, and raises if that is too late. It is cheap enough to call for each file."""
        stopping.check()
        # The wall's clock, since the other stands still while a laptop sleeps.
        if abs(time.time() - self._checked_at) >= _CHECK_SECONDS:
            self.confirm()

    def confirm(self) -> None:
        now = time.time()
        if self._written_at is None:
            self._take()
        # Half the term leaves room for clocks that differ. A run may have begun and ended in a longer pause.
        elif datetime.now(UTC) - self._written_at > self.term / 2:
            raise PassingFault("The clean-up stalled for so long that a run may have begun. Start it again.")
        elif self._store.stat(self._key) is None:
            raise PassingFault("The clean-up has stopped, since its lease was ended. Start it again to go on.")
        elif datetime.now(UTC) - self._written_at > RENEW_AFTER:
            self._write_if_it_fits()
        self._checked_at = now

    def _take(self) -> None:
        self._write_if_it_fits()
        if runs := self._live(RunLease.side):
            others = f" And {len(runs) - 1} more: `latentprep leases` lists them." if runs[1:] else ""
            raise PassingFault(
                f"A run is in progress, so the clean-up cannot delete now. {runs[0].explained(self._store)}{others}"
            )
        if _state_of(self._store) != self._state:
            raise PassingFault("A version was published or pinned as the clean-up began. Start it again.")

    def _write_if_it_fits(self) -> None:
        with suppress(NoSpace):
            self._written_at = self._write()


def _state_of(store: Backend) -> tuple[list[int], set[int]]:
    """What a run, a rollback or a pin leaves changed once its lease has gone."""
    return Versions(store).numbers(), Marks(store, "pinned").numbers()
