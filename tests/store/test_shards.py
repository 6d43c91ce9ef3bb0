import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentprep
from latentprep.recipes import HUNYUAN_VIDEO
from latentprep.schema.columns import Columns
from latentprep.schema.errors import DataError
from latentprep.store.shards import RowFile, write_rows
from tests.support import fastvideo
from tests.support.rows import make_row, nulls

COLUMNS = Columns(recipe=HUNYUAN_VIDEO.name, layout=HUNYUAN_VIDEO.layout, dtype="float32", shapes={})


def test_a_shard_has_fastvideos_columns_in_zstd_with_one_row_per_group(project):
    project.add_three().run()
    (shard,) = project.versions.get().shards
    file = pq.ParquetFile(project.store.url_of(shard.key))
    second = [
        pa.field("text_embedding_2_bytes", pa.binary()),
        pa.field("text_embedding_2_shape", pa.list_(pa.int64())),
        pa.field("text_embedding_2_dtype", pa.string()),
    ]
    assert list(file.schema_arrow) == [*fastvideo.load("dataloader.schema").pyarrow_schema_t2v, *second]
    assert [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)] == [1, 1, 1]
    blob = file.metadata.row_group(0).column(1)
    assert (blob.compression, blob.has_dictionary_page, blob.is_stats_set) == ("ZSTD", False, False)


def test_a_record_with_no_second_embedding_writes_nulls_and_reads_back(tmp_path):
    row = make_row("a")
    write_rows(tmp_path / "shard", COLUMNS, [row])
    rows = pq.read_table(tmp_path / "shard").to_pylist()
    assert rows == [row | nulls("text_embedding_2")]
    assert "text_embedding_2" not in latentprep.collate(rows)


def test_a_flipped_bit_is_caught_by_the_page_checksum(tmp_path):
    path = tmp_path / "shard"
    write_rows(path, COLUMNS, [make_row("a", latent=(32, 9, 9, 9))])
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)
    with RowFile(path) as file, pytest.raises(DataError, match="CRC"):
        list(file)
