"""Parquet files of training rows, named by their SHA-256."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from latentprep.schema.columns import Columns, arrow_schema
from latentprep.schema.errors import DataError
from latentprep.schema.hashing import file_sha256
from latentprep.store.backend import Backend
from latentprep.store.records import Record
from latentprep.store.temporary import temporary_file

FOLDER = "shards/"
FOOTER_KEY = b"latentprep"
BUCKET_PATTERN = r"[a-z0-9][a-z0-9-]*"
AT_ONCE = 4  # shards that one process writes or reads side by side. Each may take its size in TMPDIR


class Shard(BaseModel, frozen=True):
    """A file as one version sees it. Another version may have the same file, with other rows live."""

    # The patterns keep a version file from naming a path outside the store, or outside a pulled folder.
    bucket: str = Field(pattern=f"^{BUCKET_PATTERN}$")
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    rows: int  # those that are live
    bytes: int
    dead: tuple[int, ...] = ()  # the numbers of the file's other rows

    @property
    def name(self) -> str:
        return f"{self.bucket}/{self.sha256}.parquet"

    @property
    def key(self) -> str:
        return FOLDER + self.name

    @property
    def rows_in_file(self) -> int:
        return self.rows + len(self.dead)

    @property
    def live(self) -> list[int]:
        return live_rows(self.rows, self.dead)


def live_rows(count: int, dead: Collection[int]) -> list[int]:
    """Gives the numbers of a file's `count` live rows, in order."""
    return sorted(set(range(count + len(dead))).difference(dead))


def sha256_in(key: str) -> str:
    return key.rpartition("/")[2].removesuffix(".parquet")


class _Footer(Record, frozen=True):
    # A shard is the same in store formats 1 and 2. Its rows thus give the same name, and mend a damaged copy.
    format: int = 1
    columns: Columns


def columns_in(metadata: Mapping[bytes, bytes] | None) -> Columns | None:
    """Reads a parquet file's own metadata. Gives None for a file that we did not write."""
    footer = (metadata or {}).get(FOOTER_KEY)
    return _Footer.parse(footer, "the file's footer").columns if footer else None


def write_rows(path: Path, columns: Columns, rows: Iterable[Mapping[str, Any]]) -> int:
    """Holds one row in memory at a time. Columns that a row lacks are written as nulls. Returns the row count."""
    schema = arrow_schema(columns.layout, columns.types).with_metadata({FOOTER_KEY: _Footer(columns=columns).dump()})
    count = 0
    # Dictionaries and statistics would copy each tensor's bytes and gain nothing.
    with pq.ParquetWriter(
        path, schema, compression="zstd", use_dictionary=False, write_statistics=False, write_page_checksum=True
    ) as writer:
        for row in rows:
            # One row per group: FastVideo reads a whole group for each sample.
            writer.write_table(pa.Table.from_pylist([row], schema))
            count += 1
    return count


def store_shard(store: Backend, bucket: str, columns: Columns, rows: Iterable[Mapping[str, Any]]) -> Shard:
    with temporary_file() as path:
        count = write_rows(path, columns, rows)
        shard = Shard(bucket=bucket, sha256=file_sha256(path), rows=count, bytes=path.stat().st_size)
        # Not conditional: the name is the content, so writing again changes nothing, or mends a damaged copy.
        store.upload(shard.key, path)
    return shard


@contextmanager
def open_shard(store: Backend, shard: Shard) -> Iterator["RowFile"]:
    with store.local_file(shard.key) as path:
        if file_sha256(path) != shard.sha256:
            raise DataError("the file is damaged: its SHA-256 is not the one in its name.")
        with RowFile(path) as file:
            yield file


class RowFile:
    """Any parquet file of rows, ours or not. Page checksums are verified where the file has them."""

    def __init__(self, path: Path) -> None:
        with unreadable():
            # With a buffer, Arrow reads a huge row group page by page instead of all at once.
            self._file = pq.ParquetFile(path, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False)
            self.schema: pa.Schema = self._file.schema_arrow
        self.num_rows: int = self._file.metadata.num_rows
        self.num_groups: int = self._file.metadata.num_row_groups
        self.columns = columns_in(self.schema.metadata)

    def __enter__(self) -> "RowFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with unreadable():
            for batch in self._file.iter_batches(batch_size=1, use_threads=False):
                yield from batch.to_pylist()

    def row(self, index: int) -> dict[str, Any]:
        """Reads one row of a file that has one row in each group."""
        with unreadable():
            row: dict[str, Any] = self._file.read_row_group(index).to_pylist()[0]
        return row


@contextmanager
def unreadable() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"the file cannot be read as parquet: {error}") from error
