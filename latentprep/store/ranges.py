"""Reading single rows of a parquet file, by fetching only their bytes."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.errors import DataError
from latentprep.store.backend import Backend
from latentprep.store.shards import unreadable

_TRAILER = 8  # the footer's length, and "PAR1"


@dataclass(frozen=True, slots=True)
class Footer:
    """Where a file's rows are. It is kept compressed, since plain it takes ten times the space."""

    key: str
    size: int
    packed: bytes

    @classmethod
    def fetch(cls, store: Backend, key: str, file_size: int) -> Self:
        trailer = store.read_range(key, max(file_size - _TRAILER, 0), _TRAILER)
        size = int.from_bytes(trailer[:4], "little") + _TRAILER
        if trailer[4:] != b"PAR1" or size > file_size:
            raise DataError("it is cut off, or is not parquet.")
        return cls(key, size, pa.compress(store.read_range(key, file_size - size, size), "zstd", asbytes=True))

    def parse(self) -> pq.FileMetaData:
        with unreadable():
            return pq.read_metadata(pa.BufferReader(pa.decompress(self.packed, self.size, "zstd")))


class RangedFile:
    """Page checksums are verified where the file has them. Use each instance in one thread."""

    def __init__(self, store: Backend, key: str, size: int, metadata: pq.FileMetaData) -> None:
        self._bytes, self._metadata = RangedBytes(store, key, size), metadata

    def row(self, index: int, columns: Sequence[str] | None = None) -> dict[str, Any]:
        """Tensor payloads are views of Arrow's buffers. A whole row that has its own group costs one request."""
        group, position = self._place(index)
        with unreadable():
            if self._metadata.row_group(group).num_rows == 1:
                if columns is None:
                    self._bytes.hold(*self._span(group))
                batches = self._open().read_row_group(group, columns, use_threads=False).to_batches()
            else:
                batches = self._open().iter_batches(1, [group], columns, use_threads=False)
            for batch in islice(batches, position, None):
                return {name: _value(column) for name, column in zip(batch.schema.names, batch, strict=True)}
        raise DataError("its row group has fewer rows than the footer says.")

    def values(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Reads these columns of every row at once, so they should be small."""
        with unreadable():
            yield from self._open().read(columns, use_threads=False).to_pylist()

    def _open(self) -> pq.ParquetFile:
        # With a buffer, Arrow reads a huge row group page by page instead of all at once.
        buffer = 0 if self._bytes.held else 1 << 20
        options = {"page_checksum_verification": True, "buffer_size": buffer, "pre_buffer": False}
        return pq.ParquetFile(self._bytes, metadata=self._metadata, **options)

    def _place(self, index: int) -> tuple[int, int]:
        if self._metadata.num_row_groups == self._metadata.num_rows and self._metadata.row_group(index).num_rows == 1:
            return index, 0
        for group in range(self._metadata.num_row_groups):
            if index < (rows := self._metadata.row_group(group).num_rows):
                return group, index
            index -= rows
        raise DataError("the file has fewer rows than it should.")

    def _span(self, group: int) -> tuple[int, int]:
        found = self._metadata.row_group(group)
        chunks = [found.column(column) for column in range(found.num_columns)]
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        end = max(start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True))
        return min(starts), end - min(starts)


def _value(array: pa.Array) -> Any:
    """Gives the element of an array of one. Bytes come as a view, since Arrow's own way would copy them."""
    if array.type != pa.binary() or array.null_count:
        return array[0].as_py()
    _, offsets, data = array.buffers()
    start, end = memoryview(offsets).cast("i")[array.offset : array.offset + 2]
    return memoryview(data)[start:end]


class RangedBytes(io.RawIOBase):
    """A key as a file. Reads within the held range make no request."""

    def __init__(self, store: Backend, key: str, size: int) -> None:
        self._store, self._key, self._size = store, key, size
        self._position = self._held_from = 0
        self.held = memoryview(b"")

    def hold(self, start: int, size: int) -> None:
        self._held_from, self.held = start, memoryview(self._store.read_range(self._key, start, size))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start, within = self._position, self._position - self._held_from
        self._position += size
        if 0 <= within <= len(self.held) - size:
            return self.held[within : within + size]
        return self._store.read_range(self._key, start, size) if size else b""
