"""Lists of dataclasses as parquet, for data that grows with the number of samples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.errors import DataError
from latentprep.schema.samples import Attachment
from latentprep.store.records import FORMAT, require_known_format

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")

_FORMAT_KEY = b"latentprep.format"
_TYPES: dict[Any, pa.DataType] = {
    str: pa.string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    dict[str, str]: pa.map_(pa.string(), pa.string()),
    list[Attachment]: pa.list_(
        pa.struct({"name": pa.string(), "sha256": pa.string(), "width": pa.int64(), "height": pa.int64()})
    ),
}
# Converted this many at a time, which bounds memory and stays below Arrow's 2 GiB for one array.
_ROWS_PER_GROUP = 10_000


def dump(kind: type[T], items: Sequence[T]) -> bytes:
    schema = pa.schema([(field.name, _TYPES[field.type]) for field in fields(kind)], {_FORMAT_KEY: str(FORMAT)})
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True) as writer:
        for start in range(0, len(items), _ROWS_PER_GROUP):
            group = items[start : start + _ROWS_PER_GROUP]
            writer.write_table(
                pa.table([[getattr(item, name) for item in group] for name in schema.names], schema=schema)
            )
    return bytes(sink.getvalue())


def parse(kind: type[T], data: bytes, where: str, rows: Sequence[int] | None = None) -> list[T]:
    """Columns are matched by name, so a field with a default can be added without a new format."""
    with _opened(data, where) as file:
        stored = file.schema_arrow.names
        names = [field.name for field in fields(kind) if field.name in stored]
        groups = file.iter_batches(_ROWS_PER_GROUP, columns=names) if rows is None else _taken(file, names, rows)
        values = (row for group in groups for row in zip(*map(_values, group.columns), strict=True))
        return [kind(**dict(zip(names, row, strict=True))) for row in values]


def _values(column: pa.Array) -> list[Any]:
    """Converts a column to Python values. Arrow's own maps_as_pydicts makes every column ten times as slow."""
    values: list[Any] = column.to_pylist()
    return [*map(dict, values)] if pa.types.is_map(column.type) else values


def columns(data: bytes, where: str, names: Sequence[str]) -> pa.Table:
    with _opened(data, where) as file:
        return file.read(names)


def _taken(file: pq.ParquetFile, names: list[str], rows: Sequence[int]) -> Iterator[pa.Table]:
    """Yields these rows in the table's order. Groups that hold none of them are not decoded."""
    first = 0
    for group in range(file.num_row_groups):
        end = first + file.metadata.row_group(group).num_rows
        if inside := [row - first for row in rows if first <= row < end]:
            yield file.read_row_group(group, names).take(inside)
        first = end


@contextmanager
def _opened(data: bytes, where: str) -> Iterator[pq.ParquetFile]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        require_known_format(int(file.metadata.metadata[_FORMAT_KEY]), where)
        yield file
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{where} is damaged: {error}") from error
