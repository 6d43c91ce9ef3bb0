"""How many of the last version's rows a source no longer has. What is renamed, replaced or edited is no loss."""

import math
from collections.abc import Sequence
from itertools import chain

from latentprep.schema.samples import Notice, Sample
from latentprep.store.scratch import Keyed, Scratch, Spool, Strings

_INPUTS_NOW = """
    SELECT coalesce(max(inputs), 0) FROM (
        SELECT count(DISTINCT input) AS inputs FROM now
        WHERE file_name IN (SELECT ?1 UNION SELECT file_name FROM now WHERE sha256 = ?2) GROUP BY file_name)"""


def lost_rows(before: Keyed[Sample], samples: Spool[Sample], rejections: Sequence[Notice]) -> tuple[int, str]:
    """Gives their number, and the id of one."""
    ids = Strings(each.id for each in chain[Sample | Notice](samples, rejections))
    if not (gone := Spool(Sample, (sample for sample in before if sample.id not in ids))):
        return 0, ""
    features = Strings(_features_of(sample) for sample in samples if not _is_of_a_file(sample))
    others = Spool(Sample, (s for s in gone if not _is_of_a_file(s) and _features_of(s) not in features))
    lost, example = _lost_of_files(before, gone, samples, rejections)
    return lost + len(others), example or next((sample.id for sample in others), "")


def _is_of_a_file(sample: Sample) -> bool:
    """The others are imported, or are more than one file and a caption. They are known by their features."""
    return bool(sample.file_sha256) and not sample.details


def _features_of(sample: Sample) -> str:
    return " ".join(sorted(sample.features.values()))


def _lost_of_files(
    before: Keyed[Sample], gone: Spool[Sample], samples: Spool[Sample], rejections: Sequence[Notice]
) -> tuple[int, str]:
    """Compares how many inputs each file had with how many it has, under its name or as a copy under another.

    Ids would not do: a window's time may be corrected, and deleting a line renumbers the later captions.
    """
    db = Scratch(
        "CREATE TABLE now (file_name TEXT, input, sha256 TEXT, start)",
        "CREATE TABLE before (file_name TEXT, input, sha256 TEXT, start, id)",
    )

    def row(each: Sample | Notice) -> tuple[object, ...]:
        content = (each.file_sha256, each.span_start) if isinstance(each, Sample) else (None, None)
        return each.file_name, each.id.rpartition("#")[2], *content

    names = Strings(sample.file_name for sample in gone)
    affected = (sample for sample in before if _is_of_a_file(sample) and sample.file_name in names)
    db.run_for_each("INSERT INTO before VALUES (?, ?, ?, ?, ?)", ((*row(sample), sample.id) for sample in affected))
    db.run_for_each("INSERT INTO now VALUES (?, ?, ?, ?)", map(row, chain[Sample | Notice](samples, rejections)))
    for column in ("file_name", "sha256"):
        db.run(f"CREATE INDEX by_{column} ON now ({column})")
    lost, example = 0, ""
    files = "SELECT file_name, sha256, count(DISTINCT input), count(*) FROM before GROUP BY file_name"
    for name, sha256, inputs, rows in db.rows(files):
        if (fewer := inputs - db.value(_INPUTS_NOW, name, sha256)) > 0:
            lost += math.ceil(rows * fewer / inputs)
            example = example or db.value(
                """SELECT id FROM before WHERE file_name = ?1
                ORDER BY start IN (SELECT start FROM now WHERE file_name = ?1 AND start IS NOT NULL), rowid""",
                name,
            )
    return lost, example
