import pytest
import torch

from latentprep.pipeline import work
from latentprep.pipeline.artifacts import Planned
from latentprep.pipeline.run import Run
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.store.runs import cut
from latentprep.upkeep.validate import validate


def test_clips_in_s3_become_a_dataset_in_s3(project, bucket):
    project.add_three().run()
    local_rows = project.rows()
    report = project.upload_source(f"{bucket}/raw").set(output=f"{bucket}/datasets/signs/").run()
    assert (report.version, report.changed, report.encoded) == (1, True, {"vae": 3, "qwen": 3, "byt5": 2})
    assert project.rows() == local_rows
    assert validate(project.settings["output"], None, Progress()).errors == []
    assert not project.run().changed


def test_a_version_says_how_its_tensors_were_made(project):
    project.add_three().run()
    made_with = project.versions.get().made_with
    assert made_with.latents.model_dump(exclude_none=True) == {
        "posterior": "mean",
        "scaled": False,
        "scaling_factor": 1.03682,
    }
    assert made_with.stand_in


def test_each_clip_gets_its_nearest_size_and_longest_length_and_each_shard_one_shape(project):
    project.add("wide", frames=8, width=96, height=48)
    project.add("long", frames=30)
    project.add("tall", frames=9, width=32, height=64)
    assert project.run().buckets == {"48x32x5": 1, "48x32x9": 1, "32x48x9": 1}
    assert sorted(shard.bucket for shard in project.versions.get().shards) == ["32x48x9", "48x32x5", "48x32x9"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_shards_stay_within_the_cap_and_lose_no_row(project, precision):
    for index in range(9):
        project.add(f"clip{index}", str(index) * 200)  # each row is 54 kB
    project.set(shard_size="250kB", precision=precision).run()
    shards = project.versions.get().shards
    assert [shard.rows for shard in shards] == [4, 4, 1]
    assert max(shard.bytes for shard in shards) <= 250_000
    assert len(project.rows()) == 9


def test_identical_inputs_share_one_feature(project, calls):
    project.add("a", 'One says "hi".', seed=1)
    project.add("b", 'Two says "hi".', seed=1)
    assert project.run().rows == 2
    assert calls.take() == {"vae": 1, "qwen": 2, "byt5": 1}


def test_many_batches_load_each_model_once(project, calls, monkeypatch):
    monkeypatch.setattr(work, "_PIXELS_PER_BATCH", 1)
    report = project.add_three().run()
    run = Run.open(report.output, report.run, open_backend, Progress())
    assert (len(Planned(run.folder).work(run.dataset.recipe.encoder("vae")).sizes()), report.encoded["vae"]) == (3, 3)
    assert calls.loads == {"vae": 1, "qwen": 1, "byt5": 1}


def test_batches_have_similar_cost_and_stay_under_airflows_limit():
    assert list(cut([8, 1, 1, 1, 1, 4], int, total=16, target=8)) == [[8], [1, 1, 1, 1, 4]]
    assert list(cut([], int, total=0, target=8)) == []
    assert [len(batch) for batch in cut(range(5000), lambda _: 1, total=5000, target=1)] == [5] * 1000


def test_bad_inputs_are_rejections_and_the_rest_is_built(project):
    project.add_three().add("short", frames=2)
    (project.source / "b.mp4").write_text("not a clip")
    (project.source / "c.txt").unlink()
    (project.source / "gone.mp4").symlink_to("nowhere")
    project.caption("gone", "A broken link.")
    report = project.set(max_rejected=0.8).run()
    assert (report.inputs, project.file_names()) == (5, ["a.mp4"])
    reasons = {"b.mp4": "unreadable", "c.mp4": "no_caption", "short.mp4": "too_short", "gone.mp4": "missing"}
    assert {rejection.file_name: rejection.reason for rejection in report.rejected} == reasons
    assert project.versions.rejections(project.versions.get()) == report.rejected


def test_too_many_rejections_stop_the_run_before_any_encoding(project, calls):
    project.add_three().add("short", frames=2)
    report = project.attempt()
    assert "1 of 4 inputs were rejected (1 too_short)" in report.error
    assert (calls.take(), project.versions.numbers(), len(report.rejected)) == ({}, [], 1)


def test_no_captions_or_no_clips_is_a_failure_and_not_an_empty_success(project):
    assert "holds no clips" in project.set(max_rejected=1).attempt().error
    for caption in project.add_three().source.glob("*.txt"):
        caption.unlink()
    assert "Every input was rejected (3 no_caption)" in project.attempt().error


def test_nan_rejects_that_sample_is_not_cached_and_is_not_tried_again(project, calls):
    calls.tamper = lambda name, given, tensor: tensor * torch.nan if name == "qwen" and "plain" in given else tensor
    assert "1 of 3 inputs were rejected (1 not_finite)" in project.add_three().attempt().error
    calls.take()
    report = project.set(max_rejected=0.5).run()
    assert [(rejection.file_name, rejection.reason) for rejection in report.rejected] == [("b.mp4", "not_finite")]
    fingerprint = project.versions.get().made_with.encoders["qwen"].fingerprint
    assert len(project.run().rejected) == 1
    assert (calls.take(), project.versions.numbers()) == ({}, [1])
    assert len(list((project.folder / "out/features" / fingerprint).glob("*.safetensors"))) == 3  # with ""


@pytest.mark.parametrize("encoder", ["vae", "qwen"])
def test_a_nan_that_does_not_come_again_is_no_rejection(project, calls, encoder):
    factors = iter([torch.nan])
    calls.tamper = lambda name, given, tensor: tensor * next(factors, 1) if name == encoder else tensor
    report = project.add_three().run()
    assert (report.rejected, report.encoded[encoder], calls.take()[encoder]) == ([], 3, 4)
    project.assert_as_from_scratch()


@pytest.mark.parametrize("damage", [b"", b'{"format": 2}'])
def test_a_damaged_rejection_is_found_out_anew(project, calls, damage):
    calls.tamper = lambda name, given, tensor: tensor * torch.nan if name == "qwen" and "plain" in given else tensor
    first = project.add_three().set(max_rejected=0.5).run()
    (stored,) = (project.folder / "out/features").rglob("*.rejected.json")
    whole = stored.read_bytes()
    stored.write_bytes(damage)
    assert (project.run().rejected, stored.read_bytes()) == (first.rejected, whole)


def test_a_dry_run_forecasts_the_run_and_writes_nothing(project, calls):
    planned = project.add_three().run(dry_run=True)
    assert not (project.folder / "out").exists()
    assert calls.take() == {}
    done = project.run()
    fields = {"version", "changed", "inputs", "rows", "encoded", "buckets", "rejected"}
    assert planned.model_dump(include=fields) == done.model_dump(include=fields)
    assert project.run(dry_run=True).model_dump(include={"version", "changed"}) == {"version": 1, "changed": False}


def test_an_output_inside_the_source_is_not_scanned(project):
    project.add_three().set(output=str(project.source / "out")).run()
    assert project.run().warnings == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_fails_where_there_is_none(project):
    with pytest.raises(SettingsError, match="no GPU"):
        project.add_three().set(device="cuda").run()
