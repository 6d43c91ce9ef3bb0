"""Rejections and warnings: by reason, as pages and as CSV. They stay Arrow tables, since there may be millions."""

import csv
import io
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Response

from latentprep.schema.samples import Notice
from latentprep_plugins.paging import Paging

PER_PAGE, _EXAMPLES = 100, 5
_CSV_COLUMNS = ["kind", "reason", "file_name", "id", "detail"]


class Group(NamedTuple):
    kind: str
    reason: str
    size: int
    first: list[dict[str, str]]


class Notices:
    def __init__(self, rejections: pa.Table, warnings: pa.Table) -> None:
        by_kind = {"rejection": rejections, "warning": warnings}
        marked = [table.append_column("kind", pa.repeat(kind, len(table))) for kind, table in by_kind.items()]
        self._table = pa.concat_tables(table.select(_CSV_COLUMNS) for table in marked)

    @classmethod
    def of_run(cls, rejected: Sequence[Notice], warnings: Sequence[pa.Table]) -> Self:
        """A run has its warnings in several tables, and a backfill has some of them twice."""
        names = [field.name for field in fields(Notice)]
        rejections = pa.table({name: pa.array(map(attrgetter(name), rejected), pa.string()) for name in names})
        warned = pa.concat_tables([rejections.slice(0, 0), *warnings])
        return cls(rejections, warned.group_by(names, use_threads=False).aggregate([]))

    def groups(self) -> list[Group]:
        """Gives the rejections and then the warnings by reason, the commonest first."""
        sizes = self._table.group_by(["kind", "reason"]).aggregate([([], "count_all")]).to_pylist()
        groups = []
        for each in sorted(sizes, key=lambda each: (each["kind"], -each["count_all"], each["reason"])):
            first = self.matching(kind=each["kind"], reason=each["reason"]).slice(0, _EXAMPLES).to_pylist()
            groups.append(Group(each["kind"], each["reason"], each["count_all"], first))
        return groups

    def matching(self, text: str = "", **exactly: str) -> pa.Table:
        """Gives those that have each part of the text in their file's name, and the values that are not empty."""
        table = self._table
        for column, value in exactly.items():
            table = table.filter(pc.equal(table[column], value)) if value else table
        for part in text.split():
            table = table.filter(pc.match_substring(table["file_name"], part, ignore_case=True))
        return table

    def facts(self, text: str, kind: str, reason: str, number: int) -> dict[str, Any]:
        found = self.matching(text, kind=kind, reason=reason)
        paging = Paging(number, len(found), PER_PAGE)
        return {
            "groups": self.groups(),
            "rows": found.slice(paging.start, PER_PAGE).to_pylist(),
            "paging": paging,
            "query": {"q": text, "kind": kind, "reason": reason},
        }

    def as_csv(self, name: str) -> Response:
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerow(_CSV_COLUMNS)
        for batch in self._table.to_batches(10_000):
            writer.writerows(zip(*(map(_inert, column.to_pylist()) for column in batch.columns), strict=True))
        headers = {"Content-Disposition": f'attachment; filename="{name}-notices.csv"', "Cache-Control": "no-store"}
        # Without the byte-order mark, Excel garbles every name that is not ASCII.
        return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=headers)


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, even in quotes."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
