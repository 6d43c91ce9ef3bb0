"""Everywhere that the loader can read from, and what it does when that is damaged or away."""

import os
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from latentprep import dataloader
from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.training import batches
from latentprep.upkeep.pull import pull
from tests.support import fastvideo
from tests.support.batches import ids
from tests.support.faults import faulty_proxy
from tests.support.project import tensor_of
from tests.support.rows import make_row


def assert_same(found, expected):
    found, expected = list(found), list(expected)
    assert ids(found) == ids(expected)
    for ours, wanted in zip(found, expected, strict=True):
        assert all(ours[key].equal(value) for key, value in wanted.items() if isinstance(value, torch.Tensor))


@pytest.fixture
def uploaded(published, bucket):
    store = open_backend(f"{bucket}/out")
    for folder in ("versions/", "tables/", "shards/"):
        for entry in published.store.list(folder):
            store.write(entry.key, published.store.read(entry.key))
    return store.url


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_s3_gives_the_same_batches_in_workers_started_after_the_parent_has_read(published, uploaded, start):
    loader = dataloader(uploaded, batch_size=3, num_workers=1 + (start == "fork"), multiprocessing_context=start)
    assert loader.dataset[batches.Order(0, [0])]["caption_text"]
    assert_same(loader, dataloader(published.store.url, batch_size=3))


def test_reading_outlasts_an_outage(published, uploaded, monkeypatch):
    faults = ["cut_body", "drop", None, *[503] * 7]  # more in a row than the backend tries

    def choose(method, path, headers):
        return faults.pop(0) if faults and "Range" in headers else None

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setenv("LATENTPREP_S3_PATIENCE", "0")
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], choose) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert_same(dataloader(uploaded), dataloader(published.store.url))
    assert faults == []


def test_a_pulled_folder_is_the_same_version(published, tmp_path):
    pull(published.store, tmp_path / "data", None, Progress())
    options = {"batch_size": 3, "cfg_rate": 0.5, "empty_caption": True}
    pulled, stored = dataloader(tmp_path / "data", **options), dataloader(published.store.url, **options)
    assert pulled.state_dict() == stored.state_dict()
    assert_same(pulled, stored)
    with pytest.raises(SettingsError, match="holds version 1, not 2"):
        dataloader(tmp_path / "data", version=2)


def test_a_version_without_a_table_of_footers_opens(published, tmp_path):
    copy = shutil.copytree(published.store.url, tmp_path / "copy")
    (copy / published.versions.get().footers).write_bytes(b"damaged")
    assert_same(dataloader(copy), dataloader(published.store.url))


@pytest.mark.parametrize("group", [1, 4, 100])
def test_fastvideos_own_files_are_read_with_mixed_shapes_and_wrong_sizes(tmp_path, group, caplog):
    rows = [make_row(f"r{index}", latent=(32, 1 + index % 2, 2, 3), text=(1 + index, 8)) for index in range(12)]
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    (tmp_path / "worker_0").mkdir()
    for name, part in {"a": rows[:7], "b": [], "worker_0/c": rows[7:]}.items():
        pq.write_table(pa.Table.from_pylist(part, schema), tmp_path / f"{name}.parquet", group, compression="zstd")
    (tmp_path / "._a.parquet").write_bytes(b"macOS")
    found = list(dataloader(tmp_path, batch_size=2))
    assert sorted(name for batch in ids(found) for name in batch) == sorted(row["id"] for row in rows)
    for batch, names in zip(found, ids(found), strict=True):
        assert batch["vae_latent"].equal(torch.stack([tensor_of(rows[int(n[1:])], "vae_latent") for n in names]))
        assert "text_embedding_2" not in batch
    assert ("row groups of up to" in caplog.text) == (group > 1)
    with pytest.raises(SettingsError, match="no embedding of the empty caption"):
        dataloader(tmp_path, empty_caption=True)


def test_what_is_no_dataset_is_refused_by_name(published, tmp_path):
    with pytest.raises(SettingsError, match=r"not a folder with a published version"):
        dataloader(tmp_path / "typo")
    unpublished = shutil.copytree(published.store.url, tmp_path / "first", ignore=shutil.ignore_patterns("versions"))
    with pytest.raises(SettingsError, match="no published version"):
        dataloader(unpublished)
    (tmp_path / "other").mkdir()
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "other/metadata.parquet")
    with pytest.raises(DataError, match=r"metadata.parquet: it is not FastVideo parquet"):
        dataloader(tmp_path / "other")
    (tmp_path / "other/metadata.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DataError, match=r"metadata.parquet: it is cut off"):
        dataloader(tmp_path / "other")


@pytest.fixture
def shard(published, tmp_path):
    shutil.copytree(published.store.url, tmp_path / "copy")
    return Path(tmp_path, "copy", published.versions.get().shards[0].key)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_flipped_bit_raises_with_the_shard_and_the_id(shard, workers):
    latent = pq.read_metadata(shard).row_group(1).column(1)
    name, data = pq.read_table(shard)["id"][1].as_py(), bytearray(shard.read_bytes())
    data[latent.data_page_offset + latent.total_compressed_size // 2] ^= 1
    shard.write_bytes(data)
    with pytest.raises(DataError, match=f"{shard.name}: row '{name}' is damaged.*checksum"):
        list(dataloader(shard.parents[2], num_workers=workers))


def test_a_cut_or_deleted_shard_raises_with_its_name(shard):
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(DataError, match=f"{shard.name}: row .* is damaged"):
        list(dataloader(shard.parents[2]))
    shard.unlink()
    with pytest.raises(Missing, match=f"{shard.name} does not exist.*Pin"):
        list(dataloader(shard.parents[2]))


def test_the_manuals_query_runs_in_duckdb(published, tmp_path, monkeypatch):
    pull(published.store, tmp_path / "data/signs", None, Progress())
    monkeypatch.chdir(tmp_path)
    query = (
        (Path(__file__).parents[2] / "docs/guides/training.md").read_text().partition("```sql")[2].partition("```")[0]
    )
    assert duckdb.sql(query).fetchall() == [(48, 32, 5, 15, 5), (32, 48, 5, 6, 2), (48, 32, 9, 3, 1)]


def test_folders_that_mix_versions_or_schemas_are_refused(published, tmp_path):
    for name in ("v1", "v2"):
        pull(published.store, tmp_path / "pulls" / name, None, Progress())
    for place in (tmp_path / "pulls", f"{published.store.url}/shards", f"{published.store.url}/shards/48x32x5"):
        with pytest.raises(SettingsError, match="several versions"):
            dataloader(place)
    assert len(dataloader(tmp_path / "pulls/v1/48x32x5")) == 15
    (tmp_path / "mixed").mkdir()
    for name, glyphs in {"a": None, "b": (1, 4)}.items():
        pq.write_table(pa.Table.from_pylist([make_row(name, glyphs=glyphs)]), tmp_path / f"mixed/{name}.parquet")
    with pytest.raises(DataError, match="has text_embedding_2"):
        dataloader(tmp_path / "mixed")


def test_a_pulled_shards_own_footer_is_not_relied_on(published, tmp_path):
    pull(published.store, tmp_path / "data", None, Progress())
    for path in tmp_path.glob("data/*/*.parquet"):
        path.write_bytes(path.read_bytes()[:-500] + bytes(500))
    assert_same(dataloader(tmp_path / "data"), dataloader(published.store.url))
