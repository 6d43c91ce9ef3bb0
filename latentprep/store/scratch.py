"""Working space on local disk, for whatever grows with the number of samples.

SQLite does the look-ups, joins and sorts. It keeps a few megabytes in memory, and spills the rest to a file in TMPDIR
that has no name, so a small dataset never touches the disk and a killed process leaves nothing behind.
"""

import marshal
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import fields
from functools import cache
from operator import attrgetter
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from latentprep.store.temporary import no_temporary_space

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")

_CACHE_KIB = 8192


class Scratch:
    """One temporary database, which lasts as long as this object. Use it in one thread at a time."""

    def __init__(self, *statements: str) -> None:
        _spill_where_python_does()
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        # Nothing is ever committed or rolled back, so pages are written only when the cache is full.
        for statement in ("PRAGMA journal_mode = OFF", f"PRAGMA cache_size = -{_CACHE_KIB}", "BEGIN", *statements):
            self.run(statement)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._db.execute(statement, values)
        except sqlite3.OperationalError as error:
            _raise(error)

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._db.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            _raise(error)

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        cursor = self.run(query, *values)
        try:
            while page := cursor.fetchmany(256):
                yield from page
        except sqlite3.OperationalError as error:
            _raise(error)

    def value(self, query: str, *values: object) -> Any:
        """Gives the first column of the first row, or None if there is no row."""
        row = self.run(query, *values).fetchone()
        return row and row[0]


@cache
def _spill_where_python_does() -> None:
    """Without TMPDIR, SQLite would take /var/tmp. The setting holds for the whole process."""
    # Python finds no folder if every disk is full. A small database needs none, so a clean-up can still free some.
    with suppress(FileNotFoundError), closing(sqlite3.connect(":memory:")) as db:
        db.execute("PRAGMA temp_store_directory = '{}'".format(gettempdir().replace("'", "''")))


def _raise(error: sqlite3.OperationalError) -> NoReturn:
    if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
        raise no_temporary_space(str(error)) from error
    raise error


@cache
def values_of(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    """Gives a function from a dataclass of two or more fields to their values."""
    return attrgetter(*(field.name for field in fields(kind)))


def packed(item: object) -> bytes:
    """Turns a dataclass of plain values into a cell. Only the process that wrote it ever reads it."""
    kind: type = type(item)
    return marshal.dumps(values_of(kind)(item))


def unpacked(kind: type[T], cell: bytes) -> T:
    return kind(*marshal.loads(cell))


class Spool(Generic[T]):
    """A list of dataclasses that is appended to, and read from its start any number of times."""

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        self._kind, self._db = kind, Scratch("CREATE TABLE items (item)")
        self._db.run_for_each("INSERT INTO items VALUES (?)", ((packed(item),) for item in items))

    def append(self, item: T) -> None:
        self._db.run("INSERT INTO items VALUES (?)", packed(item))

    def __len__(self) -> int:
        return self._db.value("SELECT max(rowid) FROM items") or 0

    def __iter__(self) -> Iterator[T]:
        return (unpacked(self._kind, cell) for (cell,) in self._db.rows("SELECT item FROM items ORDER BY rowid"))


class Keyed(Generic[T]):
    """Dataclasses by their first field. As in a dict, a later one replaces an earlier one, and takes its place."""

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        self._kind, self._key_of = kind, attrgetter(fields(kind)[0].name)
        self._db = Scratch("CREATE TABLE items (key TEXT UNIQUE, item)")
        self.update(items)

    def update(self, items: Iterable[T]) -> None:
        self._db.run_for_each(
            "INSERT INTO items VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET item = excluded.item",
            ((self._key_of(item), packed(item)) for item in items),
        )

    def get(self, key: str) -> T | None:
        cell = self._db.value("SELECT item FROM items WHERE key = ?", key)
        return unpacked(self._kind, cell) if cell else None

    def __getitem__(self, key: str) -> T:
        if (item := self.get(key)) is None:
            raise KeyError(key)
        return item

    def __contains__(self, key: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM items WHERE key = ?", key))

    def __len__(self) -> int:
        return self._db.value("SELECT max(rowid) FROM items") or 0

    def __iter__(self) -> Iterator[T]:
        return self._in_order_of("rowid")

    def by_key(self) -> Iterator[T]:
        return self._in_order_of("key")

    def _in_order_of(self, column: str) -> Iterator[T]:
        return (unpacked(self._kind, cell) for (cell,) in self._db.rows(f"SELECT item FROM items ORDER BY {column}"))


class Strings:
    """A set of strings."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._db = Scratch("CREATE TABLE strings (string TEXT PRIMARY KEY) WITHOUT ROWID")
        self.update(strings)

    def update(self, strings: Iterable[str]) -> None:
        self._db.run_for_each("INSERT OR IGNORE INTO strings VALUES (?)", zip(strings))

    def add(self, string: str) -> bool:
        """Gives True if it is new."""
        return self._db.run("INSERT OR IGNORE INTO strings VALUES (?)", string).rowcount == 1

    def __contains__(self, string: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM strings WHERE string = ?", string))

    def __len__(self) -> int:
        return int(self._db.value("SELECT count(*) FROM strings"))

    def __iter__(self) -> Iterator[str]:
        return (string for (string,) in self._db.rows("SELECT string FROM strings"))


class Counts:
    """How often each string has come."""

    def __init__(self) -> None:
        self._db = Scratch("CREATE TABLE counts (string TEXT PRIMARY KEY, count) WITHOUT ROWID")

    def add(self, string: str) -> int:
        """Counts it, and gives how often it had come before."""
        before: int = self._db.value("SELECT count FROM counts WHERE string = ?", string) or 0
        self._db.run("INSERT OR REPLACE INTO counts VALUES (?, ?)", string, before + 1)
        return before

    def repeated(self) -> Iterator[tuple[str, int]]:
        return self._db.rows("SELECT string, count FROM counts WHERE count > 1")
