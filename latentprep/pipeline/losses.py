"""How many of the last version's rows a source no longer has. What is renamed, replaced or edited is no loss."""

import math
from itertools import chain

from latentprep.schema.samples import Notice, Sample
from latentprep.store.scratch import Keyed, Scratch, Spool, Strings

# For each file that had rows and has fewer inputs now: how many fewer, and its inputs and rows then.
_SHRUNK = """
    SELECT file_name, sha256, then_.inputs - coalesce(now_.inputs, 0) AS fewer, then_.inputs, rows
    FROM (SELECT file_name, sha256, count(DISTINCT input) AS inputs, count(*) AS rows FROM before GROUP BY 1) AS then_
    LEFT JOIN (SELECT file_name, count(DISTINCT input) AS inputs FROM now GROUP BY 1) AS now_ USING (file_name)
    WHERE fewer > 0"""
# For each content: the inputs of its files under new names, and the most that any of its files has.
_COPIES = """
    CREATE TABLE copies AS SELECT sha256, sum(inputs * is_new) AS moved, max(inputs) AS most
    FROM (SELECT max(sha256) AS sha256, count(DISTINCT input) AS inputs, max(is_new) AS is_new
        FROM now GROUP BY file_name)
    GROUP BY sha256"""


def lost_rows(before: Keyed[Sample], samples: Spool[Sample], notices: Spool[Notice]) -> tuple[int, str]:
    """Gives their number, and the id of one. An input that is rejected or excluded, and so in `notices`, is no loss."""
    ids = Strings(each.id for each in chain[Sample | Notice](samples, notices))
    if not (gone := Spool(Sample, (sample for sample in before if sample.id not in ids))):
        return 0, ""
    features = Strings(_features_of(sample) for sample in samples if not _is_of_a_file(sample))
    others = Spool(Sample, (s for s in gone if not _is_of_a_file(s) and _features_of(s) not in features))
    lost, example = _lost_of_files(before, gone, samples, notices)
    return lost + len(others), example or next((sample.id for sample in others), "")


def _is_of_a_file(sample: Sample) -> bool:
    """The others are imported, or are more than one file and a caption. They are known by their features."""
    return bool(sample.file_sha256) and not sample.details


def _features_of(sample: Sample) -> str:
    return " ".join(sorted(sample.features.values()))


def _lost_of_files(
    before: Keyed[Sample], gone: Spool[Sample], samples: Spool[Sample], notices: Spool[Notice]
) -> tuple[int, str]:
    """Compares how many inputs each file had with how many it has, under its name or as a copy under another.

    Ids would not do: a window's time may be corrected, and deleting a line renumbers the later captions.
    """
    db = Scratch(
        "CREATE TABLE now (file_name TEXT, input, sha256 TEXT, start, is_new)",
        "CREATE TABLE before (file_name TEXT, input, sha256 TEXT, start, id)",
    )

    def row(each: Sample | Notice) -> tuple[object, ...]:
        content = (each.file_sha256, each.span_start) if isinstance(each, Sample) else (None, None)
        return each.file_name, each.id.rpartition("#")[2], *content

    names, earlier = Strings(sample.file_name for sample in gone), Strings(sample.file_name for sample in before)
    affected = (sample for sample in before if _is_of_a_file(sample) and sample.file_name in names)
    db.run_for_each("INSERT INTO before VALUES (?, ?, ?, ?, ?)", ((*row(sample), sample.id) for sample in affected))
    inputs_now = ((*row(each), each.file_name not in earlier) for each in chain[Sample | Notice](samples, notices))
    db.run_for_each("INSERT INTO now VALUES (?, ?, ?, ?, ?)", inputs_now)
    for statement in ("CREATE INDEX by_name ON now (file_name)", _COPIES, "CREATE INDEX by_hash ON copies (sha256)"):
        db.run(statement)
    lost, example = 0, ""
    for name, sha256, fewer, inputs, rows in db.rows(_SHRUNK):
        moved, most = db.run("SELECT moved, most FROM copies WHERE sha256 = ?", sha256).fetchone() or (0, 0)
        is_a_removed_copy = fewer == inputs <= most
        if fewer > moved and not is_a_removed_copy:
            lost += math.ceil(rows * (fewer - moved) / inputs)
            example = example or db.value(
                """SELECT id FROM before WHERE file_name = ?1
                ORDER BY start IN (SELECT start FROM now WHERE file_name = ?1 AND start IS NOT NULL), rowid""",
                name,
            )
    return lost, example
