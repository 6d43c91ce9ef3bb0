"""Dataclasses as parquet, for data that grows with the number of samples. They are written and read as streams."""

from bisect import bisect_right
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from io import RawIOBase
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Attachment
from latentprep.store.backend import THREADS, Backend
from latentprep.store.parallel import ahead
from latentprep.store.ranges import RangedBytes
from latentprep.store.records import FORMAT, require_known_format
from latentprep.store.scratch import T, values_of
from latentprep.store.temporary import temporary_file

_FORMAT_KEY = b"latentprep.format"
_TYPES: dict[Any, pa.DataType] = {
    str: pa.string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    dict[str, str]: pa.map_(pa.string(), pa.string()),
    list[Attachment]: pa.list_(
        pa.struct(
            {
                "name": pa.string(),
                "sha256": pa.string(),
                "width": pa.int64(),
                "height": pa.int64(),
                "treatments": pa.string(),
            }
        )
    ),
}
# This many are in memory at a time, which also stays below Arrow's 2 GiB for one array.
ROWS_PER_GROUP = 2000

ParquetSource: TypeAlias = Path | RawIOBase | pa.NativeFile


@contextmanager
def written(kind: type[T], items: Iterable[T], per_group: int, sorted_by: str = "") -> Iterator[Path]:
    """The items as a temporary file. If they are sorted by a column, each group notes its first and last value."""
    schema = pa.schema([(field.name, _TYPES[field.type]) for field in fields(kind)], {_FORMAT_KEY: str(FORMAT)})
    rows = map(values_of(kind), items)
    statistics = [sorted_by] if sorted_by else False
    with temporary_file() as path:
        with pq.ParquetWriter(
            path, schema, compression="zstd", write_statistics=statistics, write_page_checksum=True
        ) as writer:
            while group := list(islice(rows, per_group)):
                writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))
        yield path


def save(store: Backend, key: str, kind: type[T], items: Iterable[T], per_group: int = ROWS_PER_GROUP) -> None:
    with written(kind, items, per_group) as path:
        store.upload(key, path)


def load(store: Backend, key: str, kind: type[T]) -> Iterator[T]:
    with store.local_file(key) as path:
        yield from read(kind, path, store.url_of(key))


def read(kind: type[T], source: ParquetSource, where: str, rows: Iterable[int] | None = None) -> Iterator[T]:
    """Columns are matched by name, so a field with a default can be added without a new format."""
    with _damage_named(where):
        for values in columns(source, where, [field.name for field in fields(kind)], rows):
            yield kind(**values)


def columns(
    source: ParquetSource, where: str, names: Sequence[str], rows: Iterable[int] | None = None
) -> Iterator[dict[str, Any]]:
    """Reads some columns, of all rows or of those whose rising numbers are given. No other part is read."""
    with _opened(source, where) as file:
        for group in _groups(file, [name for name in names if name in file.schema_arrow.names], rows):
            yield from _dicts(group)


def whole(store: Backend, key: str, names: Sequence[str] | None = None) -> pa.Table:
    """Reads a narrow table at once, for a page to count or filter. Page checksums guard it."""
    with store.local_file(key) as path, _opened(path, store.url_of(key)) as file:
        return file.read(names)


class RangedTable:
    """A stored table of which only some groups of rows are fetched. Several threads may use it."""

    def __init__(self, store: Backend, key: str) -> None:
        self._where = store.url_of(key)
        if (entry := store.stat(key)) is None:
            raise Missing(f"{self._where} does not exist.")
        self._bytes = partial(RangedBytes, store, key, entry.size)
        with _opened(self._bytes(), self._where) as file:
            self._metadata = file.metadata
        self._groups = [self._metadata.row_group(group) for group in range(self._metadata.num_row_groups)]

    def group(self, number: int) -> pa.Table:
        with _opened(self._bytes(), self._where, self._metadata) as file:
            return file.read_row_group(number, use_threads=False)

    def groups_between(self, sorted_by: str, low: str, high: str) -> list[int]:
        """Gives the groups that may have a value from `low` to `high` in the column that the table is sorted by."""
        column = self._metadata.schema.names.index(sorted_by)
        spans = (group.column(column).statistics for group in self._groups)
        return [number for number, span in enumerate(spans) if span.max >= low and span.min <= high]

    def pick(self, kind: type[T], rows: Sequence[int]) -> list[T]:
        """Gives the rows with these numbers, in the same order. Their groups are fetched side by side."""
        starts = list(accumulate((group.num_rows for group in self._groups), initial=0))
        by_group = defaultdict(list)
        for row in rows:
            by_group[bisect_right(starts, row) - 1].append(row)

        def from_group(group: int) -> dict[int, T]:
            taken = self.group(group).take([row - starts[group] for row in by_group[group]])
            known = taken.select([field.name for field in fields(kind) if field.name in taken.column_names])
            return {row: kind(**values) for row, values in zip(by_group[group], _dicts(known), strict=True)}

        found = dict(ChainMap(*ahead(from_group, by_group, THREADS)))
        return [found[row] for row in rows]


@contextmanager
def _opened(source: ParquetSource, where: str, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    options = {"metadata": metadata, "page_checksum_verification": True, "pre_buffer": True}
    with _damage_named(where), pq.ParquetFile(source, **options) as file:
        require_known_format(int(file.metadata.metadata[_FORMAT_KEY]), where)
        yield file


def _dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    names = table.column_names
    return (dict(zip(names, row, strict=True)) for row in zip(*map(_values, table.columns), strict=True))


def _groups(file: pq.ParquetFile, names: list[str], rows: Iterable[int] | None) -> Iterator[pa.Table]:
    if rows is None:
        yield from (file.read_row_group(group, names, use_threads=False) for group in range(file.num_row_groups))
        return
    starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
    for group, inside in groupby(rows, key=lambda row: int(starts.searchsorted(row, side="right")) - 1):
        yield file.read_row_group(group, names, use_threads=False).take(np.fromiter(inside, int) - starts[group])


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Converts a column to Python values. Arrow's own maps_as_pydicts makes every column ten times as slow."""
    values: list[Any] = column.to_pylist()
    return [*map(dict, values)] if pa.types.is_map(column.type) else values


@contextmanager
def _damage_named(where: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"{where} is damaged: {error}") from error
