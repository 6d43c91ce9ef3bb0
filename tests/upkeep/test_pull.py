import pyarrow.parquet as pq
import pytest
import torch

import latentprep
from latentprep.schema.errors import DataError, SettingsError
from latentprep.schema.progress import Progress
from latentprep.upkeep.pull import pull
from latentprep.upkeep.validate import validate
from tests.support import fastvideo
from tests.support.project import flip_bit, tensor_of


def pulled(project, name="pulled", number=None):
    return pull(project.store, project.folder / name, number, Progress())


def parquet_files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.parquet"))


def fastvideo_batches(folder, batch_size):
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    build = fastvideo.load("parquet_dataset_map_style").build_parquet_map_style_dataloader
    return list(build(str(folder), batch_size, 0, schema, text_padding_length=100)[1])


@pytest.mark.filterwarnings("ignore:.*(pin_memory|set_vital)")
def test_fastvideos_own_loader_reads_a_pulled_dataset(project, new_bucket):
    project.add_three().add("tall", width=32, height=48)
    project.set(output=new_bucket("moto")).run()
    pulled(project)
    rows = project.rows()
    for batch in fastvideo_batches(project.folder / "pulled", 1):
        row = rows.pop(batch["info_list"][0]["id"])
        assert batch["caption_text"] == [row["caption"]]
        assert batch["vae_latent"][0].equal(tensor_of(row, "vae_latent"))
        assert batch["text_embedding"][batch["text_attention_mask"] == 1].equal(tensor_of(row, "text_embedding"))
    assert not rows
    (batch,) = fastvideo_batches(project.folder / "pulled" / "48x32x5", 3)
    assert batch["vae_latent"].shape == torch.Size([3, 32, 2, 2, 3])

    # FastVideo's index would hide new files, so it must go with the old version.
    project.add("d")
    project.run()
    pulled(project)
    assert len(fastvideo_batches(project.folder / "pulled", 1)) == 5


@pytest.fixture
def two_versions(project):
    project.add_three().add("tall", width=32, height=48)
    project.run()
    project.add("d")
    project.caption("tall", "Edited.")
    project.run()
    return project


def test_a_pull_downloads_only_what_earlier_pulls_lack_and_never_mixes_versions(two_versions):
    project = two_versions
    assert pulled(project, number=1).downloaded == 2
    assert pulled(project).downloaded == 2
    assert pulled(project, "beside").downloaded == 0
    expected = sorted(shard.name for shard in project.versions.get(2).shards)
    assert parquet_files(project.folder / "pulled") == parquet_files(project.folder / "beside") == expected


def test_a_damaged_shard_leaves_the_folder_as_it_was_and_the_next_pull_resumes(two_versions):
    project, folder = two_versions, two_versions.folder / "pulled"
    shard = project.versions.get().shards[-1]
    flip_bit(project.store, shard.key)
    with pytest.raises(DataError, match=shard.sha256):
        pulled(project)
    assert not folder.exists()
    flip_bit(project.store, shard.key)
    assert pulled(project).downloaded == 1

    before = parquet_files(folder)
    flip_bit(project.store, next(s for s in project.versions.get(1).shards if s.name not in before).key)
    with pytest.raises(DataError):
        pulled(project, number=1)
    assert parquet_files(folder) == before


def test_a_pull_has_only_live_rows_and_cuts_them_from_an_earlier_pull_where_it_can(project):
    def captions(name):
        files = (project.folder / name).rglob("*.parquet")
        return sorted(text for path in files for text in pq.read_table(path)["caption"].to_pylist())

    for edited in ([], [5], [2, 5, 9]):
        project.add_lines(20, edited).run()
    assert project.versions.get(3).shards[0].dead == (2, 5, 9)
    # The shard of version 1 is cut twice here, and is needed whole again at the end.
    for number, downloaded in [(2, 2), (3, 1), (3, 0), (1, 1)]:
        assert pulled(project, number=number).downloaded == downloaded
        assert captions("pulled") == sorted(sample.caption for sample in project.samples(number))
        assert validate(str(project.folder / "pulled"), None, Progress()).errors == []


def test_an_interrupted_pull_keeps_the_shards_that_it_has_cut(project):
    project.add_lines(20).run()
    project.add_lines(20, edited=[5]).run()
    flip_bit(project.store, last := project.versions.get().shards[-1].key)
    with pytest.raises(DataError):
        pulled(project)
    flip_bit(project.store, last)
    assert pulled(project).downloaded == 1
    assert len(list(project.folder.glob("pulled/*/*"))) == 2


def test_a_loader_state_moves_between_the_store_and_a_pull_without_dead_rows(project):
    project.add_lines(20).run()
    project.add_lines(20, edited=[0, 7]).run()
    pulled(project)
    in_store, local = latentprep.dataloader(project.store.url), latentprep.dataloader(project.folder / "pulled")
    batches = iter(in_store)
    next(batches)
    local.load_state_dict(in_store.state_dict())
    assert [batch["caption_text"] for batch in local] == [batch["caption_text"] for batch in batches]


def test_a_damaged_local_copy_is_downloaded_again(two_versions):
    shard = pulled(two_versions).version.shards[0]
    (two_versions.folder / "pulled" / shard.name).write_bytes(b"x" * shard.bytes)
    assert pulled(two_versions).downloaded == 1


@pytest.mark.parametrize("earlier_pull", [False, True])
def test_a_folder_with_other_files_is_refused_and_untouched(two_versions, earlier_pull):
    folder = two_versions.folder / "pulled"
    pulled(two_versions) if earlier_pull else folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(SettingsError, match=r"notes\.txt"):
        pulled(two_versions)
    assert (folder / "notes.txt").read_text() == "mine"


def test_pulling_the_same_version_again_leaves_the_folder_to_the_job_that_reads_it(two_versions):
    pulled(two_versions)
    (cache := two_versions.folder / "pulled/map_style_cache").mkdir()
    assert (pulled(two_versions).downloaded, cache.exists()) == (0, True)
