"""Finds a version's rows by name, caption, bucket, source, split and warning, without reading its samples.

A version has two tables for this. `names` lists the rows in the order of their names, and is read whole. `words` is an
inverted index, sorted by word, of which a search fetches only the parts that hold its words.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentprep.schema.samples import Notice, Sample
from latentprep.store import tables
from latentprep.store.backend import THREADS, Backend
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Scratch
from latentprep.store.tables import RangedTable
from latentprep.store.versions import SearchTables, Version, Versions
from latentprep.store.words import folded, natural_key, words_in

_ROWS_AT_ONCE = 50_000  # whose words are in memory while the index is written
_NAMES_PER_GROUP, _WORDS_PER_GROUP = 50_000, 2000
_LAST_CHARACTER = "\U0010ffff"
_INDEXED = ("id", "file_name", "caption", "width", "height", "num_frames", "group", "split")


@dataclass(frozen=True, slots=True)
class _Name:
    id: str
    name: str  # the file's, folded
    row: int  # its number in the table of samples


@dataclass(frozen=True, slots=True)
class _Word:
    """Some of the rows that have a word. A common word has an entry for every `_ROWS_AT_ONCE` rows."""

    word: str
    gaps: bytes  # from each row's number to the next, as little-endian uint32


def write_search_tables(versions: Versions, version: Version) -> SearchTables:
    db = Scratch(
        "CREATE TABLE names (sort_key TEXT, id TEXT, name TEXT, row)",
        "CREATE TABLE words (word TEXT, gaps)",
        "CREATE TABLE warned (input TEXT, reason TEXT, PRIMARY KEY (input, reason)) WITHOUT ROWID",
    )
    warned = ((input_key(each), each.reason) for each in versions.read_table(Notice, version.warnings))
    db.run_for_each("INSERT OR IGNORE INTO warned VALUES (?, ?)", warned)
    rows_with: dict[str, array[int]] = defaultdict(lambda: array("I"))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row, fields in enumerate(versions.glance(version, _INDEXED)):
        sample = Sample(**fields)
        sort_key = natural_key(f"{sample.file_name}\n{sample.id.removeprefix(sample.file_name)}")
        db.run("INSERT INTO names VALUES (?, ?, ?, ?)", sort_key, sample.id, folded(sample.file_name), row)
        words = words_in(sample.caption)
        for kind, value in _filters_of(sample, version, db):
            counts[kind][value] += 1
            words.add(_filter_word(kind, value))
        for word in words:
            rows_with[word].append(row)
        if (row + 1) % _ROWS_AT_ONCE == 0 or row + 1 == version.rows:
            db.run_for_each("INSERT INTO words VALUES (?, ?)", ((w, _gaps(rows)) for w, rows in rows_with.items()))
            rows_with.clear()
    names = (_Name(*cells) for cells in db.rows("SELECT id, name, row FROM names ORDER BY sort_key, id"))
    entries = (_Word(*cells) for cells in db.rows("SELECT word, gaps FROM words ORDER BY word, rowid"))
    return SearchTables(
        names=versions.write_table(_Name, names, _NAMES_PER_GROUP),
        words=versions.write_table(_Word, entries, _WORDS_PER_GROUP, sorted_by="word"),
        filters={kind: dict(sorted(rows.items())) for kind, rows in counts.items()},
    )


def input_key(each: Sample | Notice) -> str:
    """Names the input of a sample or a notice. A warning is given once for all the windows of an input."""
    return f"{each.file_name}#{each.id.rpartition('#')[2]}"


def _filters_of(sample: Sample, version: Version, db: Scratch) -> Iterator[tuple[str, str]]:
    yield "bucket", sample.bucket
    if version.has_named_sources:
        yield "source", sample.file_name.partition("/")[0]
    yield "split", sample.split
    for (reason,) in db.run("SELECT reason FROM warned WHERE input = ?", input_key(sample)):
        yield "warning", reason


def _filter_word(kind: str, value: str) -> str:
    """The index holds a filter as a word that no caption has, and that is the beginning of no other."""
    return f"={kind} {value}\n"


def _gaps(rows: "array[int]") -> bytes:
    gaps = np.array(rows, "<u4")
    gaps[1:] -= gaps[:-1].copy()
    return gaps.tobytes()


class Search:
    """Answers in places. A row's place is its position in the order of the names."""

    def __init__(self, store: Backend, stored: SearchTables) -> None:
        self._store, self._words_key, self.filters = store, stored.words, stored.filters
        with store.local_file(stored.names) as path:
            self._names = tables.whole(path, store.url_of(stored.names))
        self._rows = self._names["row"].to_numpy()

    def find(self, text: str, filters: Mapping[str, str]) -> NDArray[np.intp]:
        """Gives the rows that pass the filters, and have each part of the text in their file's name or their caption.

        A name may have the part anywhere. A caption must have it at the start of a word, so "man" finds no "woman".
        """
        parts = {part: words_in(part) for part in folded(text).split()}
        required = [_filter_word(kind, value) for kind, value in filters.items()]
        wanted = sorted(set(required).union(*parts.values()))
        having = dict(zip(wanted, self._places_with(wanted), strict=True))
        found = np.ones(len(self._rows), bool)
        for word in required:
            found &= having[word]
        for part, words in parts.items():
            in_name = pc.match_substring(self._names["name"], part).to_numpy()
            in_caption = np.logical_and.reduce([having[word] for word in words]) if words else False
            found &= in_name | in_caption
        return np.flatnonzero(found)

    def place_of(self, sample_id: str) -> int | None:
        place: int = pc.index(self._names["id"], sample_id).as_py()
        return place if place >= 0 else None

    def id_at(self, place: int) -> str | None:
        return self._names["id"][place].as_py() if 0 <= place < len(self._rows) else None

    def rows_at(self, places: Any) -> list[int]:
        """Gives the numbers of these rows in the table of samples."""
        return [int(row) for row in self._rows[places]]

    def _places_with(self, beginnings: list[str]) -> Iterator[NDArray[np.bool_]]:
        """Marks, for each beginning, the places of the rows that have a word which begins so."""
        for beginning in beginnings:
            has_it = np.zeros(len(self._rows), bool)
            groups = self._words.groups_between("word", beginning, beginning + _LAST_CHARACTER)
            for entries in ahead(self._words.group, groups, THREADS):
                has_it[_rows_in(entries.filter(pc.starts_with(entries["word"], beginning))["gaps"])] = True
            yield has_it[self._rows]

    @cached_property
    def _words(self) -> RangedTable:
        return RangedTable(self._store, self._words_key)


def _rows_in(entries: pa.ChunkedArray) -> NDArray[np.int64]:
    """Turns many entries' gaps back into rows. They are summed as one list, and each entry's start is taken off."""
    gaps = np.frombuffer(b"".join(entries.to_pylist()), "<u4")
    lengths = pc.binary_length(entries).to_numpy() // 4
    sums = np.concatenate([[0], gaps.cumsum(dtype=np.int64)])
    rows: NDArray[np.int64] = sums[1:] - np.repeat(sums[lengths.cumsum() - lengths], lengths)
    return rows
