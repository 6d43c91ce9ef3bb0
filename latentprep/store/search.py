"""Finds a version's rows by name, caption, bucket, source, split and warning, without reading its samples.

A version has two tables for this. `names` lists the rows in the order of their names, and is read whole. `words` is an
inverted index, sorted by word, of which a search fetches only the parts that hold its words.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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
from latentprep.store.version_file import SearchTables, Version
from latentprep.store.versions import Versions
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


class Located(NamedTuple):
    row: int
    previous: str | None  # the id before it in the order of the names, and then the one after it
    following: str | None


class Search:
    """Gives rows as their numbers in the version's table of samples, in the order of their names."""

    def __init__(self, store: Backend, stored: SearchTables) -> None:
        self._store, self._stored, self.filters = store, stored, stored.filters

    def find(self, text: str, filters: Mapping[str, str]) -> NDArray[np.int64]:
        """Gives the rows that pass the filters, and have each part of the text in their file's name or their caption.

        A name may have the part anywhere. A caption must have it at the start of a word, so "man" finds no "woman".
        """
        parts = sorted(set(folded(text).split()), key=len, reverse=True)  # the longer, the likelier to end the search
        required = [_filter_word(kind, value) for kind, value in filters.items()]
        names = tables.whole(self._store, self._stored.names, ["row", "name"] if parts else ["row"])
        rows: NDArray[np.int64] = names["row"].to_numpy()
        found = self._rows_with_all(required, len(rows))[rows]
        for part in parts:
            if found.any():
                words = words_in(part)
                lacking = found & ~self._rows_with_all(words, len(rows))[rows] if words else found.copy()
                found[lacking] = pc.match_substring(names["name"].filter(lacking), part).to_numpy()
        return rows[found]

    def locate(self, sample_id: str | None) -> Located | None:
        """Finds the row with this id, or else the first row if no id is given."""
        names = tables.whole(self._store, self._stored.names, ["row", "id"])
        if (place := 0 if sample_id is None else pc.index(names["id"], sample_id).as_py()) < 0:
            return None
        beside = [names["id"][other].as_py() if 0 <= other < len(names) else None for other in (place - 1, place + 1)]
        return Located(names["row"][place].as_py(), *beside)

    def _rows_with_all(self, beginnings: Iterable[str], count: int) -> NDArray[np.bool_]:
        """Marks the rows that have, for each beginning, a word which begins so."""
        has_all = np.ones(count, bool)
        for beginning in sorted(beginnings, key=len, reverse=True):
            has_it = np.zeros(count, bool)
            groups = self._words.groups_between("word", beginning, beginning + _LAST_CHARACTER)
            for entries in ahead(self._words.group, groups, THREADS):
                has_it[_rows_in(entries.filter(pc.starts_with(entries["word"], beginning))["gaps"])] = True
            has_all &= has_it
            if not has_all.any():
                break
        return has_all

    @cached_property
    def _words(self) -> RangedTable:
        return RangedTable(self._store, self._stored.words)


def _rows_in(entries: pa.ChunkedArray) -> NDArray[np.int64]:
    """Turns many entries' gaps back into rows. They are summed as one list, and each entry's start is taken off."""
    gaps = np.frombuffer(b"".join(entries.to_pylist()), "<u4")
    lengths = pc.binary_length(entries).to_numpy() // 4
    sums = np.concatenate([[0], gaps.cumsum(dtype=np.int64)])
    rows: NDArray[np.int64] = sums[1:] - np.repeat(sums[lengths.cumsum() - lengths], lengths)
    return rows
