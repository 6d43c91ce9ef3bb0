"""The index, which leads from each exported file back to its rows."""

import hashlib
import json
from collections.abc import Iterator
from typing import BinaryIO

from latentprep.export.trainer import File, Group, Row
from latentprep.store.scratch import Strings

_KEY = "latentprep-index.jsonl"
_FORMAT = 1


class Index:
    """It is sorted, and has neither captions nor the version's number, so that an edit leaves it as it is."""

    def __init__(self) -> None:
        self._lines = Strings()

    def add(self, group: Group) -> None:
        rows = [{"name": item.name, "id": item.sample.id, "file_name": item.sample.file_name} for item in group.items]
        lines = ({"file": file.key, **row, "format": _FORMAT} for file in group.files for row in rows)
        self._lines.update(f"{json.dumps(line)}\n" for line in lines)

    def file(self) -> File:
        content = hashlib.sha256()
        for line in self._lines:
            content.update(line.encode())
        return File(_KEY, content.hexdigest(), self._write)

    def _write(self, file: BinaryIO, _: Iterator[Row]) -> None:
        for line in self._lines:
            file.write(line.encode())
