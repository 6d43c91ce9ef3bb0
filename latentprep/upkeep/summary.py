"""Works out what a version's pages show, and the tables that they search. It is done once, before it is published."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import encoder_of
from latentprep.store.scratch import Scratch
from latentprep.store.search import write_search_tables
from latentprep.store.version_file import CaptionLengths, Changes, Examples, Summary, Version
from latentprep.store.versions import Versions
from latentprep.store.words import natural_key
from latentprep.upkeep.diff import Change, changes

_CLASSES = (0, 1, 50, 100, 200, 400, 800, 1600, 3200)  # where each class of captions begins, in characters
_EXAMPLES = 5


@dataclass(frozen=True, slots=True)
class ChangedRow:
    """A row of a table of changes. The table has all the added rows, then the removed ones, then the changed ones."""

    id: str
    how: str
    parts: str  # the columns and encoders that differ
    was: str  # the caption before, and then the caption after
    now: str

    def __str__(self) -> str:
        return f"{self.id}: {self.parts}" if self.parts else self.id


def summarised(versions: Versions, version: Version, parent: Version | None) -> Version:
    """Gives the version with its summary. One that it has from an earlier version needs only its changes made anew."""
    summary, since_parent, table = version.summary or summary_of_rows(versions, version), None, None
    if (search := summary.search) is None or not versions.has_files([search.names, search.words]):
        search = write_search_tables(versions, version)
    with suppress(DataError, Missing):  # the parent's table may be the very damage that this version mends
        since_parent, table = write_changes(versions, parent, version) if parent else (None, None)
    summary = summary.model_copy(update={"changes": since_parent, "changed_rows": table, "search": search})
    return version.model_copy(update={"summary": summary})


def summary_of_rows(versions: Versions, version: Version) -> Summary:
    lengths, with_input = Counter[int](), Counter[str]()
    for sample in versions.glance(version, ["caption", "features"]):
        lengths[len(sample["caption"])] += 1
        with_input.update(set(map(encoder_of, sample["features"])))
    in_order = sorted(lengths)
    reached = list(accumulate(lengths[length] for length in in_order))
    middle = [in_order[bisect_left(reached, row)] for row in ((reached[-1] + 1) // 2, reached[-1] // 2 + 1)]
    rows_from = dict.fromkeys(_CLASSES, 0)
    for length, rows in lengths.items():
        rows_from[_CLASSES[bisect_right(_CLASSES, length) - 1]] += rows
    captions = CaptionLengths(median=round(sum(middle) / 2), longest=in_order[-1], rows_from=rows_from)
    return Summary(captions=captions, rows_with_input=dict(sorted(with_input.items())))


def write_changes(versions: Versions, old: Version, new: Version) -> tuple[Changes, str]:
    """Gives the counts of what differs between two versions, and the key of the table that lists it."""
    counted, rows = tallied(changes(versions, old, new))
    return counted, versions.write_table(ChangedRow, rows)


def tallied(found: Iterable[Change]) -> tuple[Changes, Iterator[ChangedRow]]:
    """Counts the changes, and puts them in the order of their table."""
    db = Scratch("CREATE TABLE changes (id TEXT, how TEXT, parts TEXT, was TEXT, now TEXT, sort_key TEXT)")
    cells = ((each.id, each.how, ", ".join(each.parts), each.was, each.now, natural_key(each.id)) for each in found)
    db.run_for_each("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)", cells)
    db.run("CREATE INDEX in_order ON changes (how, sort_key, id)")

    def rows(how: str, limit: int = -1) -> Iterator[ChangedRow]:
        query = "SELECT id, how, parts, was, now FROM changes WHERE how = ? ORDER BY sort_key, id LIMIT ?"
        return (ChangedRow(*row) for row in db.rows(query, how, limit))

    def examples(how: str) -> Examples:
        count = db.value("SELECT count(*) FROM changes WHERE how = ?", how)
        return Examples(count=count, first=tuple(map(str, rows(how, _EXAMPLES))))

    counted = Changes(**{how: examples(how) for how in Changes.model_fields})
    return counted, (row for how in Changes.model_fields for row in rows(how))
