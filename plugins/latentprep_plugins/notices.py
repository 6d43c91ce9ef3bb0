"""Rejections and warnings, by reason and as CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence

from fastapi import Response

from latentprep.schema.samples import Notice


def by_reason(notices: Sequence[Notice]) -> list[tuple[str, list[Notice]]]:
    """Groups notices by their reason, the commonest first."""
    groups = defaultdict(list)
    for notice in notices:
        groups[notice.reason].append(notice)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def as_csv(name: str, rejections: Sequence[Notice], warnings: Sequence[Notice]) -> Response:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(["kind", "reason", "file_name", "id", "detail"])
    for kind, notices in (("rejection", rejections), ("warning", warnings)):
        writer.writerows(map(_inert, (kind, n.reason, n.file_name, n.id, n.detail)) for n in notices)
    headers = {"Content-Disposition": f'attachment; filename="{name}-notices.csv"'}
    # Without the byte-order mark, Excel garbles every name that is not ASCII.
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=headers)


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, even in quotes."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) else cell
