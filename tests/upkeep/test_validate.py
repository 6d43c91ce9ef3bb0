import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import latentprep
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.upkeep.validate import validate
from tests.support.project import flip_bit, tensor_of
from tests.support.rows import make_row, nulls


def verdict_on(folder, *files):
    for index, rows in enumerate(files):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{index}.parquet")
    return validate(str(folder), None, Progress())


def test_other_peoples_parquet_is_valid_with_mixed_shapes_in_one_group(tmp_path):
    verdict = verdict_on(tmp_path, [make_row("a"), make_row("b", latent=(32, 1, 2, 3), num_frames=1)])
    assert (verdict.rows, verdict.errors, verdict.warnings) == (2, [], [])


def test_wrong_size_metadata_and_null_byt5_are_warnings_in_files_that_we_did_not_write(tmp_path):
    rows = [make_row("a", width=32, height=48, glyphs=(0, 8)), make_row("b") | nulls("text_embedding_2")]
    verdict = verdict_on(tmp_path, rows)
    assert verdict.errors == []
    assert ["does not fit" in verdict.warnings[0], "is null" in verdict.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (make_row("a"), "'a' is used 2 times"),
        (make_row("b") | {"vae_latent_bytes": b"short"}, "1.parquet: row 'b': vae_latent has 5 bytes"),
        (make_row("b", text=(0, 8)), "text_embedding is null or empty"),
        ({"id": "b"}, "vae_latent_bytes is missing"),
    ],
)
def test_unusable_rows_are_errors(tmp_path, row, message):
    assert message in verdict_on(tmp_path, [make_row("a")], [row]).errors[0]


def test_a_file_that_is_no_parquet_is_an_error_and_an_empty_folder_a_wrong_call(tmp_path):
    with pytest.raises(SettingsError, match="holds neither"):
        verdict_on(tmp_path)
    (tmp_path / "a.parquet").write_text("text")
    assert "a.parquet: the file cannot be read as parquet" in verdict_on(tmp_path).errors[0]


def test_a_damaged_or_missing_shard_of_a_published_version_is_named(project):
    project.add_three().run()
    key = project.versions.get().shards[0].key
    flip_bit(project.store, key)
    assert validate(project.store.url, None, Progress()).errors[0].startswith(f"{key}: the file is damaged")
    project.store.delete([key])
    assert "does not exist" in validate(project.store.url, None, Progress()).errors[0]


# Real channels, compressions and text shapes. The clips are small, and the values random.
@pytest.mark.parametrize(
    ("latent", "size", "texts"),
    [
        pytest.param((16, 3, 4, 6), (48, 32, 9), [(12, 1024), (40, 1024)], id="Cosmos"),
        pytest.param((16, 3, 4, 6), (48, 32, 9), [(512, 100352)], id="Cosmos 2.5"),
        pytest.param((16, 2, 4, 6), (48, 32, 5), [(1 + 20, 4096), (1 + 256, 4096)], id="HunyuanVideo 1"),
        pytest.param((16, 2, 4, 6), (48, 32, 5), [(1 + 20, 3584), (1 + 9, 3584)], id="Kandinsky 5"),
        pytest.param((128, 2, 2, 3), (96, 64, 9), [(1024, 3840), (1024, 3840)], id="LTX-2"),
    ],
)
def test_other_models_files_pass_validate_and_the_collator(tmp_path, latent, size, texts):
    metadata = dict(zip(["width", "height", "num_frames"], size, strict=True))
    rows = [make_row(str(index), latent, text, **metadata) for index, text in enumerate(texts)]
    verdict = verdict_on(tmp_path, rows)
    assert (verdict.rows, verdict.errors, verdict.warnings) == (len(rows), [], [])
    batch = latentprep.collate(pq.read_table(tmp_path / "0.parquet").to_pylist())
    assert "text_embedding_2" not in batch
    assert batch["vae_latent"].equal(torch.stack([tensor_of(row, "vae_latent") for row in rows]))
    for text, mask, row in zip(batch["text_embedding"], batch["text_attention_mask"], rows, strict=True):
        assert text[mask == 1].equal(tensor_of(row, "text_embedding"))


def test_a_pulled_folder_must_be_whole_but_a_filtered_copy_is_valid(project):
    project.add_three().add("tall", width=32, height=48)
    project.run()
    project.cli("pull", "out", "pulled")
    (shard,) = project.folder.glob("pulled/48x32x5/*")
    pq.write_table(pq.read_table(shard).slice(0, 2), project.folder / "copy.parquet")
    shard.unlink()
    assert validate(str(project.folder / "copy.parquet"), None, Progress()).errors == []
    assert "is missing" in validate(str(project.folder / "pulled"), None, Progress()).errors[0]
    assert project.cli("validate", project.file).returncode == 0
