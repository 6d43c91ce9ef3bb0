"""Published versions. Creating a version's file is a dataset's only commit point."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.hashing import file_sha256
from latentprep.schema.samples import Notice, Sample
from latentprep.store import tables
from latentprep.store.backend import THREADS, Backend
from latentprep.store.marks import Marks, marked
from latentprep.store.parallel import ahead
from latentprep.store.ranges import Footer, RangedBytes
from latentprep.store.scratch import T
from latentprep.store.shards import Shard
from latentprep.store.version_file import MARKER, Version

TABLES = "tables/"
# A version with more shards has no table of footers, which every reader would fetch whole before its first row.
MOST_FOOTERS = 2000
_WAYS_OUT = (
    "Put back a copy of the file, if there is one. Other versions still open: `latentprep versions` lists them. "
    "If it is the newest, `latentprep run` or `rollback` publishes another."
)


class Head(NamedTuple):
    """What a new version builds on."""

    parent: Version | None  # the newest that can be read
    next_number: int
    damage: DataError | None  # if the file of a newer one is damaged or gone
    is_marked: bool  # whether the last number has its "published" mark, which store format 1 does not have


class Versions:
    def __init__(self, store: Backend, parse: Callable[[bytes, str], Version] = Version.parse) -> None:
        self._store, self._parse = store, parse

    def numbers(self) -> list[int]:
        names = (re.fullmatch(r"versions/(\d{6,})\.json", entry.key) for entry in self._store.list("versions/"))
        return sorted(int(name[1]) for name in names if name)

    def read(self, number: int) -> Version:
        try:
            return self._parse(self._store.read(_key(number)), self._store.url_of(_key(number)))
        except DataError as error:
            raise DataError(f"{error} {_WAYS_OUT}") from error

    def survey(self, numbers: Iterable[int]) -> tuple[list[Version], list[int]]:
        """Gives those of the versions that can be read, and the numbers of the others."""

        def find(number: int) -> Version | int:
            with suppress(DataError, Missing):
                return self.read(number)
            return number

        found = list(ahead(find, numbers, THREADS))
        return [each for each in found if isinstance(each, Version)], [each for each in found if isinstance(each, int)]

    def newest_of(self, dataset: str) -> Version | None:
        """The newest version that can be read. It must be this dataset's: a run would replace another's rows."""
        return self._newest_among(self.numbers(), dataset)[0]

    def head(self, dataset: str | None = None) -> Head:
        # The marks first. A version that is published between the two listings is then the parent, and not skipped.
        marks, numbers = marked(self._store), self.numbers()
        parent, damage = self._newest_among(numbers, dataset)
        last = max(chain(numbers, *marks.values()), default=0)
        if last and last not in numbers:
            damage = self._gone(last)
        return Head(parent, last + 1, damage, is_marked=not last or last in marks["published"])

    def _gone(self, number: int) -> DataError:
        return DataError(f"{self._store.url_of(_key(number))} was published, and has gone. {_WAYS_OUT}")

    def _newest_among(self, numbers: list[int], dataset: str | None) -> tuple[Version | None, DataError | None]:
        damage = None
        for number in reversed(numbers):
            try:
                newest = self.read(number)
            except DataError as error:
                damage = damage or error
                continue
            if dataset and newest.dataset != dataset:
                raise SettingsError(
                    f"output: {self._store.url} belongs to the dataset {newest.dataset}, not {dataset}. "
                    "Give each dataset an output of its own."
                )
            return newest, damage
        return None, damage

    def require_any(self) -> list[int]:
        """Gives the numbers, or refuses a place that is no dataset's output."""
        if not (numbers := self.numbers()) and self._store.stat(MARKER):
            raise SettingsError(f"{self._store.url} is a pulled folder. This command needs the dataset's `output`.")
        if not numbers:
            raise SettingsError(f"{self._store.url} holds no published version. Give a dataset file's `output`.")
        return numbers

    def get(self, number: int | None = None) -> Version:
        """The version that a user asked for, the newest by default."""
        numbers = self.require_any()
        if number is not None and number not in numbers:
            if number in Marks(self._store, "published"):
                raise self._gone(number)
            raise SettingsError(f"{self._store.url} has no version {number}. The newest is {numbers[-1]}.")
        if number is not None and number in Marks(self._store, "expired"):
            raise SettingsError(f"Version {number} was expired by a clean-up. The newest is {numbers[-1]}.")
        return self.read(numbers[-1] if number is None else number)

    def holding(self, newest: Version) -> Version | None:
        """The rollback that keeps scheduled runs waiting. A backfill changes nothing about that."""
        with suppress(DataError, Missing):
            while newest.kind == "backfill" and newest.parent is not None:
                newest = self.read(newest.parent)
        return newest if newest.kind == "rollback" and newest.number not in Marks(self._store, "resumed") else None

    def commit(self, version: Version) -> bool:
        """Creates the version's file. Gives True if this run's version now holds the number."""
        used = Marks(self._store, "published")
        created = version.number not in used and self._store.create(_key(version.number), version.dump())
        # A refusal may follow our own success, whose reply was lost.
        is_ours = created or self.is_published_by(version.number, version.commit)
        if is_ours:
            used.add(version.number)
        return is_ours

    def is_published_by(self, number: int, commit: str) -> bool:
        return any(version.commit == commit for version in self.survey([number])[0])

    def rewrite(self, version: Version) -> None:
        """Only for mending, which gives a version the same rows in other files."""
        self._store.write(_key(version.number), version.dump())

    def samples(self, version: Version) -> Iterator[Sample]:
        """Reads the samples, which are in the order of the version's shards and their live rows."""
        return self.read_table(Sample, version.samples)

    def sample_columns(self, version: Version, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Gives some fields of every sample, from a table that has been checked whole."""
        with self.checked_file(version.samples) as path:
            yield from tables.columns(path, self._store.url_of(version.samples), names)

    def glance(
        self, version: Version, names: Sequence[str], rows: Iterable[int] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Fetches only some fields of the samples, or of those with these rising numbers. Page checksums guard them."""
        key, where = version.samples, self._store.url_of(version.samples)
        if (entry := self._store.stat(key)) is None:
            raise Missing(f"{where} does not exist.")
        return tables.columns(RangedBytes(self._store, key, entry.size), where, names, rows)

    def rejections(self, version: Version) -> list[Notice]:
        return list(self.read_table(Notice, version.rejections))

    def warnings(self, version: Version) -> list[Notice]:
        return list(self.read_table(Notice, version.warnings))

    def footers(self, version: Version, copy: str | None = None) -> dict[str, Footer]:
        """Reads the footers by shard key. A table that is large or damaged gives none: the shards have them too."""
        if version.footers is None or len(version.shards) > MOST_FOOTERS:
            return {}
        try:
            data = pa.BufferReader(self.read_file(version.footers, copy))
            return {footer.key: footer for footer in tables.read(Footer, data, version.footers)}
        except (DataError, Missing):
            return {}

    def write_footers(self, shards: Sequence[Shard], parent: Version | None) -> str | None:
        """Gives the table's key. Only the footers that the parent's table lacks are fetched."""
        if len(shards) > MOST_FOOTERS:
            return None
        known = self.footers(parent) if parent else {}
        footers = ahead(lambda s: known.get(s.key) or Footer.fetch(self._store, s.key, s.bytes), shards, THREADS)
        return self.write_table(Footer, list(footers))

    def write_table(self, kind: type[T], items: Iterable[T], per_group: int = 0, sorted_by: str = "") -> str:
        with tables.written(kind, items, per_group or tables.ROWS_PER_GROUP, sorted_by) as path:
            key = f"{TABLES}{file_sha256(path)}.parquet"
            self._store.upload(key, path)
        return key

    def read_table(self, kind: type[T], key: str, copy: str | None = None) -> Iterator[T]:
        with self.checked_file(key, copy) as path:
            yield from tables.read(kind, path, self._store.url_of(copy or key))

    def has_files(self, keys: Iterable[str]) -> bool:
        return all(map(self._store.stat, keys))

    def write_file(self, data: bytes, suffix: str) -> str:
        key = f"{TABLES}{hashlib.sha256(data).hexdigest()}{suffix}"
        self._store.write(key, data)
        return key

    def read_file(self, key: str, copy: str | None = None) -> bytes:
        with self.checked_file(key, copy) as path:
            return path.read_bytes()

    @contextmanager
    def checked_file(self, key: str, copy: str | None = None) -> Iterator[Path]:
        """Fetches a file that is named by its SHA-256, and checks it. `copy` is where a pulled folder has it."""
        with self._store.local_file(copy or key) as path:
            if key.partition(".")[0] != TABLES + file_sha256(path):
                raise DataError(f"{self._store.url_of(copy or key)} is damaged: it has not the SHA-256 that it should.")
            yield path


def _key(number: int) -> str:
    return f"versions/{number:06d}.json"
