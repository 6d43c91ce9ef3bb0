"""Existing FastVideo parquet as a source."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from latentprep.schema.errors import SettingsError
from latentprep.store.shards import RowFile
from tests.support import reference
from tests.support.project import Project, flip_bit, tensor_of
from tests.support.rows import columns, make_row, nulls

KEPT = [f"{name}_{part}" for name in ("vae_latent", "text_embedding") for part in ("bytes", "shape", "dtype")]


def write(project, name, rows):
    """In one row group, as FastVideo's scripts write them."""
    path = project.source / f"{name}.parquet"
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return rows


@pytest.fixture
def theirs(project):
    """15 columns with mixed shapes, and 18 with nulls. One row has its sides swapped and counts latent frames."""
    swapped = make_row("swapped", latent=(32, 3, 3, 2), caption="门上写着“出口”两个字", num_frames=3)
    first = write(project, "worker_0/data", [make_row("a", caption='A sign reads "OPEN".'), swapped])
    second = write(project, "worker_1/data", [make_row("plain", text=(30, 64)) | nulls("text_embedding_2")])
    return {row["id"]: row for row in first + second}


@pytest.mark.real_models
def test_an_import_keeps_their_bytes_computes_byt5_and_touches_no_original(project, theirs, calls, checkpoint):
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in project.source.rglob("*.*")}
    report = project.run(kind="backfill")
    assert report.encoded == {"vae": 0, "qwen": 0, **calls.take()} == {"vae": 0, "qwen": 0, "byt5": 2}
    rows = project.rows()
    assert {name: [row[key] for key in KEPT] for name, row in rows.items()} == {
        name: [row[key] for key in KEPT] for name, row in theirs.items()
    }
    expected = reference.byt5(checkpoint, theirs["a"]["caption"])
    assert reference.error(tensor_of(rows["a"], "text_embedding_2"), expected) < 1e-4
    assert rows["plain"]["text_embedding_2_shape"][0] == 0
    assert report.buckets == {"48x32x5": 2, "32x48x9": 1}
    assert [warning.reason for warning in report.warnings] == ["size_corrected"]
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in project.source.rglob("*.*")} == before
    assert project.problems() == []
    assert project.versions.get().made_with.encoders["vae"].fingerprint == "imported"


def test_a_second_import_reads_only_new_files(project, theirs, calls, monkeypatch):
    project.run(kind="backfill")
    calls.take()
    read, iterate = [], RowFile.__iter__
    monkeypatch.setattr(RowFile, "__iter__", lambda file: read.append(file.columns) or iterate(file))
    assert (project.run(kind="backfill").changed, read) == (False, [])
    write(project, "more", [make_row("new")])
    assert (project.run().rows, calls.take(), read.count(None)) == (4, {}, 1)


def test_a_dry_run_of_an_import_counts_the_work_and_writes_nothing(project, theirs):
    report = project.run(kind="backfill", dry_run=True)
    assert (report.rows, report.encoded["byt5"], (project.folder / "out").exists()) == (3, 2, False)


def test_one_huge_row_group_is_read_in_pieces_and_becomes_one_group_for_each_row(project):
    from latentprep.formats.fastvideo.importer import Importer

    write(project, "small", [make_row("a")])
    project.run(kind="backfill")
    shapes = project.versions.get().columns
    rows = [make_row(str(index), latent=(32, 9, 30, 30)) for index in range(80)]  # 1 MB each
    path, peak = project.folder / "huge.parquet", []
    pq.write_table(pa.Table.from_pylist(rows), path, write_batch_size=1)
    floor = pa.total_allocated_bytes()
    importer = Importer(shapes, {"vae_latent": "vae"}, 24, lambda *_: peak.append(pa.total_allocated_bytes() - floor))
    assert (pq.read_metadata(path).num_row_groups, len(importer.read(path, "huge").samples)) == (1, 80)
    assert max(peak) < path.stat().st_size / 4


def test_16_bit_tensors_stay_as_they_are(project):
    (row,) = write(project, "half", [make_row("a", dtype=torch.bfloat16)])
    assert [warning.reason for warning in project.run(kind="backfill").warnings] == ["16_bit"]
    assert [project.rows()["a"][key] for key in KEPT] == [row[key] for key in KEPT]


@pytest.mark.parametrize(
    ("change", "reason", "detail"),
    [
        (columns("vae_latent", torch.zeros(16, 2, 4, 6)), "wrong_model", "the checkpoint makes [32,"),
        (columns("text_embedding", torch.zeros(7, 4096)), "wrong_model", "[at most 1000, 64]"),
        (columns("vae_latent", torch.full((32, 2, 2, 3), torch.nan)), "not_finite", "NaN"),
        ({"vae_latent_bytes": b"cut"}, "bad_tensor", "has 3 bytes"),
        ({"caption": None}, "no_caption", "null"),
    ],
)
def test_a_row_that_cannot_belong_to_the_checkpoint_is_refused_with_the_reason(project, change, reason, detail):
    write(project, "data", [make_row("good"), make_row("bad") | change])
    report = project.attempt(kind="backfill")
    assert ([rejection.reason for rejection in report.rejected], project.versions.numbers()) == ([reason], [])
    assert detail in report.error
    assert project.run(kind="backfill", force=True).rows == 1


def test_a_file_that_cannot_be_read_stops_the_import_even_by_force(project, theirs):
    (project.source / "cut.parquet").write_bytes((project.source / "worker_0/data.parquet").read_bytes()[:-100])
    assert "cut.parquet cannot be imported" in project.attempt(kind="backfill", force=True).error


def test_ids_that_repeat_across_files_are_all_kept(project):
    write(project, "one", [make_row("clip")])
    write(project, "two", [make_row("clip")])
    assert [warning.reason for warning in project.run(kind="backfill").warnings] == ["id_changed"]
    assert sorted(project.rows()) == ["clip", "clip#1"]


def test_a_damaged_imported_tensor_comes_back_from_its_file_or_the_rows_are_named(project, theirs):
    project.set(storage_dtype="bfloat16").run(kind="backfill")  # so that no row holds it
    sample = next(sample for sample in project.samples() if sample.id == "a")
    key = f"features/{sample.features['vae']}.safetensors"
    flip_bit(project.store, key)
    project.set(shard_size=1).run(kind="backfill")
    assert tensor_of(project.rows()["a"], "vae_latent").equal(tensor_of(theirs["a"], "vae_latent").bfloat16())

    flip_bit(project.store, key)
    project.source.rename(project.folder / "gone")
    assert project.set(storage_dtype="float32").attempt(kind="backfill").error.endswith("The rows: a")


def test_a_backfill_does_not_drop_the_rows_of_a_file_that_has_gone(project, theirs):
    project.run(kind="backfill")
    (project.source / "worker_1/data.parquet").unlink()
    assert "such as plain. A backfill drops no row" in project.attempt(kind="backfill").error
    assert project.run().rows == 2


def test_a_stray_clip_does_not_hide_the_parquet(project, theirs):
    project.add("preview")
    project.run(kind="backfill")
    write(project, "more", [make_row("new")])
    assert project.run().rows == 4


def test_imported_rows_cannot_change_size(project, theirs):
    project.run(kind="backfill")
    assert "imported without their videos" in project.set(video={"frames": [1]}).attempt(kind="backfill").error


def test_another_datasets_output_is_no_source(project, checkpoint):
    project.add_three().run()
    other = Project(project.folder / "other", checkpoint, "other").set(source=project.settings["output"])
    with pytest.raises(SettingsError, match="another dataset's output"):
        other.run(kind="backfill")


def test_imported_rows_do_not_fit_another_recipe(project, theirs, tiny_checkpoints):
    project.set(video=None).run(kind="backfill")
    report = project.set(recipe="wan-2.1", checkpoint=str(tiny_checkpoints("wan-2.1"))).attempt(kind="backfill")
    assert (report.state, {each.reason for each in report.rejected}) == ("failed", {"wrong_model"})
