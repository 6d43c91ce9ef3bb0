"""Keeps clean-ups and runs apart.

Age alone cannot make a deletion safe, since a run may reuse an old orphan. So each side writes an expiring lease and
then lists the other side's. At least one of them sees the other: a clean-up backs off, and a run waits.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Self

from latentprep.schema.errors import Missing, PassingFault
from latentprep.store.backend import Backend
from latentprep.store.records import Record

FOLDER = "marks/leases/"
_RENEW_AFTER = timedelta(minutes=1)
_POLL_SECONDS = 2.0


class _Term(Record, frozen=True):
    until: datetime


class _Lease:
    side: ClassVar[str]
    term: ClassVar[timedelta]

    def __init__(self, store: Backend, holder: str) -> None:
        self._store, self._key = store, f"{FOLDER}{self.side}/{holder}.json"
        self._written_at: datetime | None = None

    def __enter__(self) -> Self:
        self.hold()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self) -> None:
        """Takes the lease, or renews it. It is cheap enough to call for each sample."""
        now = datetime.now(UTC)
        if self._written_at is None or now - self._written_at > _RENEW_AFTER:
            self._renew(now)
            self._written_at = now

    def release(self) -> None:
        self._written_at = None
        with suppress(PassingFault):  # then it expires
            self._store.delete([self._key])

    def _renew(self, now: datetime) -> None:
        self._store.write(self._key, _Term(until=now + self.term).dump())

    def _held_until(self, side: str) -> datetime | None:
        """When the last live lease of that side ends."""
        ends = []
        for entry in self._store.list(f"{FOLDER}{side}/"):
            if not entry.key.endswith(".json") or "/." in entry.key:  # such as a file browser's
                continue
            with suppress(Missing):  # released since the listing
                ends.append(_Term.load(self._store, entry.key).until)
        return max((end for end in ends if end > datetime.now(UTC)), default=None)


class RunLease(_Lease):
    """For whatever makes files needed: a run, a pin or a rollback. Any number can hold one at once."""

    side = "runs"
    term = timedelta(hours=6)  # nothing renews it while a task waits for a worker

    def _renew(self, now: datetime) -> None:
        super()._renew(now)
        while self._held_until(CleanupLease.side):
            time.sleep(_POLL_SECONDS)


class CleanupLease(_Lease):
    side = "cleanups"
    term = timedelta(minutes=20)

    def _renew(self, now: datetime) -> None:
        if self._written_at is not None:
            # Half the term leaves room for clocks that differ. A run may have begun and ended in a longer pause.
            if now - self._written_at > self.term / 2:
                raise PassingFault("The clean-up stalled for so long that a run may have begun. Start it again.")
            super()._renew(now)
            return
        super()._renew(now)
        if until := self._held_until(RunLease.side):
            self.release()
            raise PassingFault(
                "A run is in progress, so nothing was deleted. Try again when it has ended, "
                f"or after {until:%Y-%m-%d %H:%M} UTC if it was killed."
            )
