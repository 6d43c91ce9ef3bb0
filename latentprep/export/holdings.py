"""Joins three lists that grow with the dataset: the files that are there, those in the ledger, and those wanted."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from latentprep.export.destination import Destination, Written
from latentprep.export.trainer import File
from latentprep.store.scratch import Scratch, values_of

# "changed" was ours, until something else wrote to it. "foreign" never was.
State = Literal["absent", "current", "outdated", "changed", "foreign"]


class Found(NamedTuple):
    """What is in a wanted file's place."""

    state: State
    stamp: str | None


_STALE = "FROM ours WHERE key NOT IN (SELECT key FROM wanted)"
_OTHERS = "FROM found WHERE key NOT IN (SELECT key FROM ours)"


class Holdings:
    def __init__(self, destination: Destination) -> None:
        columns = "made_of, size, crc32, stamp"
        self._db = db = Scratch(
            "CREATE TABLE found (key PRIMARY KEY, size, stamp) WITHOUT ROWID",
            f"CREATE TABLE ledger (key, {columns})",
            f"CREATE TABLE ours (key PRIMARY KEY, {columns}) WITHOUT ROWID",  # the lines that the files agree with
            "CREATE TABLE wanted (key PRIMARY KEY) WITHOUT ROWID",
            "CREATE TABLE doubtful (key)",
        )
        # A name that is no Unicode is not one of ours, and SQLite would refuse it.
        found = ((each.key.encode(errors="replace").decode(), each.size, each.stamp) for each in destination.listing())
        db.run_for_each("INSERT OR IGNORE INTO found VALUES (?, ?, ?)", found)
        db.run_for_each("INSERT INTO ledger VALUES (?, ?, ?, ?, ?)", map(values_of(Written), destination.ledger()))
        db.run("CREATE INDEX by_key ON ledger (key)")
        db.run("INSERT OR IGNORE INTO ours SELECT ledger.* FROM ledger JOIN found USING (key, stamp)")
        self.has_new_stamps = self._recognise_by_content(destination)

    def _recognise_by_content(self, destination: Destination) -> bool:
        """A file that was copied or touched has another stamp, and one that was being moved in has none."""
        db, alike = self._db, "FROM ledger JOIN found USING (key, size)"
        db.run(f"INSERT INTO doubtful SELECT DISTINCT key {alike} WHERE key NOT IN (SELECT key FROM ours)")
        lines = f"SELECT key, made_of, size, crc32, found.stamp {alike} WHERE key = ? AND crc32 = ?"
        checksums = destination.checksums(key for (key,) in db.rows("SELECT key FROM doubtful"))
        return sum(db.run(f"INSERT OR IGNORE INTO ours {lines}", *each).rowcount for each in checksums) > 0

    def want(self, file: File) -> State:
        is_new = self._db.run("INSERT OR IGNORE INTO wanted VALUES (?)", file.key).rowcount
        assert is_new, f"two rows have the name {file.key}"
        return self.found(file).state

    def found(self, file: File) -> Found:
        if (stamp := self._db.value("SELECT stamp FROM found WHERE key = ?", file.key)) is None:
            return Found("absent", None)
        if made_of := self._db.value("SELECT made_of FROM ours WHERE key = ?", file.key):
            return Found("current" if made_of == file.made_of else "outdated", stamp)
        return Found("changed" if self._db.value("SELECT 1 FROM ledger WHERE key = ?", file.key) else "foreign", stamp)

    def was_written(self, file: File) -> bool:
        """Whether an export has written this very content, whatever became of the file."""
        return bool(self._db.value("SELECT 1 FROM ledger WHERE key = ? AND made_of = ?", file.key, file.made_of))

    def add(self, placed: Iterable[Written]) -> None:
        self._db.run_for_each("INSERT OR REPLACE INTO ours VALUES (?, ?, ?, ?, ?)", map(values_of(Written), placed))

    def stale(self) -> Iterator[Written]:
        return (Written(*line) for line in self._db.rows(f"SELECT * {_STALE}"))

    def count_stale(self) -> int:
        return int(self._db.value(f"SELECT count(*) {_STALE}"))

    def strays(self, pattern: str) -> Iterator[str]:
        """Gives the files that match, and are neither ours nor wanted."""
        others = self._db.rows(f"SELECT key {_OTHERS} AND key NOT IN (SELECT key FROM wanted)")
        return (key for (key,) in others if re.fullmatch(pattern, key))

    def ledger(self) -> Iterator[Written]:
        """Gives the lines that are still of use, once the stale files have gone."""
        ours = "SELECT * FROM ours WHERE key IN (SELECT key FROM wanted)"
        changed = f"SELECT * FROM ledger WHERE key IN (SELECT key {_OTHERS})"
        return (Written(*line) for line in self._db.rows(f"{ours} UNION ALL {changed}"))
