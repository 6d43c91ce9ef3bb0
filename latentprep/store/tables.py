"""Dataclasses as parquet, for data that grows with the number of samples. They are written and read as streams."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from io import RawIOBase
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.errors import DataError
from latentprep.schema.samples import Attachment
from latentprep.store.backend import Backend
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
def written(kind: type[T], items: Iterable[T], per_group: int) -> Iterator[Path]:
    """The items as a temporary file."""
    schema = pa.schema([(field.name, _TYPES[field.type]) for field in fields(kind)], {_FORMAT_KEY: str(FORMAT)})
    rows = map(values_of(kind), items)
    with temporary_file() as path:
        with pq.ParquetWriter(
            path, schema, compression="zstd", write_statistics=False, write_page_checksum=True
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
    with _damage_named(where), pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=True) as file:
        require_known_format(int(file.metadata.metadata[_FORMAT_KEY]), where)
        stored = [name for name in names if name in file.schema_arrow.names]
        for group in _groups(file, stored, rows):
            for row in zip(*map(_values, group.columns), strict=True):
                yield dict(zip(stored, row, strict=True))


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
