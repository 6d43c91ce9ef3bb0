"""How much work each kind of change costs, counted at the real encoders."""

import os

import pytest
import safetensors.torch

from latentprep.media import isolation
from latentprep.schema.errors import PassingFault
from latentprep.store.local import LocalBackend


@pytest.fixture
def built(project, calls):
    project.add_three().own_checkpoint()
    project.run()
    assert calls.take() == {"vae": 3, "qwen": 3, "byt5": 2}
    return project


def test_no_change_encodes_nothing_reads_no_source_file_and_publishes_nothing(built, calls, monkeypatch):
    built.store.delete(["index/last-refresh.json"])  # so that it plans in full
    opened, local_file = [], LocalBackend.local_file
    monkeypatch.setattr(LocalBackend, "local_file", lambda self, key: opened.append(key) or local_file(self, key))
    # Only child processes decode. With none left over and none able to start, any decoding fails the run.
    isolation.end_idle_children()
    monkeypatch.setattr(isolation, "COMMAND", ["false"])
    report = built.run()
    assert (report.changed, report.version, calls.take(), built.versions.numbers()) == (False, 1, {}, [1])
    assert "index/captions.parquet" in opened
    assert not [key for key in opened if key.endswith(".mp4") or key in ("a.txt", "b.txt", "c.txt")]
    assert not [key for key in opened if key.startswith(("shards/", "features/"))]
    built.add("d")
    with pytest.raises(PassingFault, match="ended as it started"):  # which shows that the guard is in force
        built.run()


def test_touched_files_are_read_again_but_change_nothing(built, calls):
    for path in [*built.source.iterdir(), *(built.folder / "checkpoint").rglob("*.*")]:
        path.touch()
    assert (built.run().changed, calls.take()) == (False, {})


def test_an_added_clip_is_the_only_one_encoded(built, calls):
    built.add("d", 'A van marked "POST".')
    assert built.run().encoded == calls.take() == {"vae": 1, "qwen": 1, "byt5": 1}
    built.assert_as_from_scratch()


def test_a_clip_replaced_under_its_name_is_encoded_again_even_with_the_same_size_and_time(built, calls):
    path, before = built.source / "b.mp4", built.rows()["b.mp4@0#0"]
    os.truncate(path, 100_000)  # pads it with zeros, which a player ignores
    built.run()
    calls.take()
    old = path.stat()
    built.add("b", "A plain street.", seed="another")
    os.truncate(path, 100_000)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    built.run()
    assert calls.take() == {"vae": 1}
    assert built.rows()["b.mp4@0#0"]["vae_latent_bytes"] != before["vae_latent_bytes"]
    built.assert_as_from_scratch()


@pytest.mark.parametrize(
    ("caption", "work"),
    [
        ('A neon sign reads "OPEN".', {"qwen": 1}),
        ('A sign reads "CLOSED".', {"qwen": 1, "byt5": 1}),
        ("A blank sign.", {"qwen": 1}),
    ],
)
def test_a_caption_edit_runs_qwen_and_byt5_only_for_new_quotes_and_never_the_vae(built, calls, caption, work):
    built.caption("a", caption)
    assert built.run(dry_run=True).encoded == {"vae": 0, "byt5": 0} | work
    built.run()
    assert calls.take() == work
    built.assert_as_from_scratch()


def test_renamed_and_moved_files_are_not_encoded(built, calls):
    (built.source / "sub").mkdir()
    for suffix in ("mp4", "txt"):
        (built.source / f"a.{suffix}").rename(built.source / f"sub/z.{suffix}")
    built.set(source=str(built.source.rename(built.folder / "moved"))).run()
    assert (calls.take(), built.file_names()) == ({}, ["b.mp4", "c.mp4", "sub/z.mp4"])
    built.assert_as_from_scratch()


def test_a_moved_checkpoint_changes_nothing(built, calls):
    built.set(checkpoint=str((built.folder / "checkpoint").rename(built.folder / "elsewhere")))
    assert (built.run(unattended=True).changed, calls.take()) == (False, {})


def test_a_removed_clip_leaves_the_new_version_and_stays_in_the_old(built, calls):
    built.remove("b")
    built.run()
    assert calls.take() == {}
    assert (built.file_names(2), built.file_names(1)) == (["a.mp4", "c.mp4"], ["a.mp4", "b.mp4", "c.mp4"])


@pytest.mark.parametrize("change", [{"sizes": ["32x32"]}, {"frames": [1]}, {"fps": 30}])
def test_a_new_size_length_or_rate_runs_the_vae_only_and_going_back_runs_nothing(built, calls, change):
    video = built.settings["video"]
    built.set(video=video | change).run()
    assert calls.take() == {"vae": 3}
    built.set(video=video).run()
    assert (calls.take(), built.rows(3)) == ({}, built.rows(1))


@pytest.mark.parametrize(
    ("folder", "work"), [("vae", {"vae": 3}), ("text_encoder", {"qwen": 3}), ("text_encoder_2", {"byt5": 2})]
)
def test_new_weights_run_that_encoder_only_and_never_unattended(built, calls, folder, work):
    (path,) = (built.folder / "checkpoint" / folder).glob("*.safetensors")
    weights = {name: tensor * 1.01 for name, tensor in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    assert "Trigger signs_backfill" in built.attempt(unattended=True).error
    built.run()
    assert calls.take() == work
    assert built.rows(2) != built.rows(1)
    built.assert_as_from_scratch()
