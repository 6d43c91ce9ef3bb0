"""How inputs reach an encoder: ahead of time, stills in batches, and a file's windows together."""

import threading

import pytest
import safetensors.torch
import torch
from PIL import Image
from tokenizers import Tokenizer

from latentprep.encoders.running import Running
from latentprep.media.isolation import IsolatedFile
from latentprep.pipeline import feeding, work
from latentprep.schema import stopping
from latentprep.schema.errors import Rejected
from latentprep.schema.progress import Timing
from latentprep.sources.composition import DatasetFiles
from latentprep.sources.planned_file import PlannedFile
from latentprep.store.features import Features
from tests.support.clips import noise


def with_stills(project, count):
    for number in range(count):
        width, height = [(48, 32), (32, 48)][number % 2]
        Image.fromarray(noise(number, 1, width, height)[0]).save(project.folder / "clips" / f"{number}.png")
        (project.folder / "clips" / f"{number}.txt").write_text("A still.")
    return project.set(video={"sizes": ["48x32", "32x48"], "frames": [5, 1]})


def test_the_next_clip_is_decoded_and_the_last_is_stored_while_the_encoder_works(project, calls, monkeypatch):
    decoded, second_encoded = threading.Semaphore(0), threading.Event()
    read, write = IsolatedFile.read, Features.write
    monkeypatch.setattr(IsolatedFile, "read", lambda *given: (read(*given), decoded.release())[0])

    def slow_write(*given):
        assert second_encoded.wait(30)
        write(*given)

    def while_encoding(name, given, tensor):
        if calls.inputs.total() == 1:
            assert [decoded.acquire(timeout=30), decoded.acquire(timeout=30)] == [True, True]
        else:
            second_encoded.set()
        return tensor

    monkeypatch.setattr(Features, "write", slow_write)
    calls.tamper = while_encoding
    assert project.add_three().run().encoded["vae"] == 3


def test_clips_that_were_encoded_before_a_crash_are_stored(project, calls):
    calls.tamper = lambda name, given, tensor: tensor if calls.inputs["vae"] < 3 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        project.add_three().run()
    assert len(list(project.store.list("features/"))) == 2


def test_a_run_reports_the_stages_of_the_encoders_that_ran(project):
    timing = project.add_three().run().timing
    assert [name for name, seconds in timing["vae"] if not seconds] == []
    assert [name for name, seconds in timing["qwen"] if not seconds] == ["fetch", "decode"]
    project.caption("b", "Edited.")
    assert list(project.run().timing) == ["qwen"]


def test_batches_add_up_to_one_busy_share():
    total = Timing.total([Timing(load=50, encode=9, elapsed=10), Timing(decode=4, encode=21, elapsed=30)])
    assert str(total) == "load 50.0 s, decode 4.0 s, encode 30.0 s; device busy 75%"


def test_stills_reach_the_encoder_in_batches_that_mostly_have_one_size(project, monkeypatch):
    batches, encode = [], Running.__call__

    def watched(running, inputs):
        if not isinstance(inputs[0], str):
            batches.append([clip.shape[2] for clip in inputs])
        return encode(running, inputs)

    monkeypatch.setattr(Running, "__call__", watched)
    monkeypatch.setattr(feeding, "lanes_for", lambda spec: 1)
    project.add("clip")
    assert with_stills(project, 20).run().rows == 21
    assert sorted(map(len, batches)) in ([5, 16], [10, 11], [1, 4, 16])  # by where the clip falls
    assert all(widths in (sorted(widths), sorted(widths)[::-1]) for widths in (batch[:-1] for batch in batches))
    project.assert_as_from_scratch()


def test_a_stop_amid_stills_keeps_what_was_encoded_and_a_broken_still_costs_only_itself(project, calls, monkeypatch):
    monkeypatch.setattr(feeding, "lanes_for", lambda spec: 1)
    with_stills(project, 6).set(max_rejected=0.5)
    # Probing finds a file that is cut short, so this one fails only in the encoder's task.
    damage, read = Rejected("unreadable", "It is damaged."), PlannedFile.read
    monkeypatch.setattr(PlannedFile, "read", lambda file, at: damage if file._name == "2.png" else read(file, at))
    calls.tamper = lambda name, given, tensor: tensor if calls.inputs["vae"] < 3 else stopping.ask()
    with pytest.raises(stopping.Stopped), stopping.stoppable():
        project.attempt()
    calls.tamper = lambda name, given, tensor: tensor
    report = project.run()
    assert (report.encoded["vae"], report.rows, [each.file_name for each in report.rejected]) == (3, 5, ["2.png"])


@pytest.mark.real_models
def test_a_caption_that_gives_nan_does_not_reject_those_that_shared_its_pass(project):
    folder = project.own_checkpoint()
    (token,) = Tokenizer.from_file(str(folder / "tokenizer/tokenizer.json")).encode("~").ids
    (path,) = folder.glob("text_encoder/*.safetensors")
    weights = safetensors.torch.load_file(path)
    next(weight for name, weight in weights.items() if "embed_tokens" in name)[token] = torch.nan
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    project.add_three().set(max_rejected=0.5).caption("b", "A ~ sign.")
    assert [(each.file_name, each.reason) for each in project.run().rejected] == [("b.mp4", "not_finite")]


def test_a_file_is_fetched_once_for_all_its_windows_unless_they_fill_more_than_a_batch(project, monkeypatch):
    fetched, fetch = [], DatasetFiles.local_file
    for name in "abc":
        project.add(name, frames=15)
    project.set(video={"sizes": ["48x32"], "frames": [5], "clips": "all"})
    monkeypatch.setattr(work, "_PIXELS_PER_BATCH", 5 * 48 * 32 * 5)  # two batches for the nine windows
    monkeypatch.setattr(DatasetFiles, "local_file", lambda files, name: fetched.append(name) or fetch(files, name))
    project.attempt(dry_run=True)
    to_probe, fetched[:] = len(fetched), []
    assert project.run().encoded["vae"] == 9
    assert sorted(fetched[to_probe:]) == ["a.mp4", "b.mp4", "c.mp4"]

    monkeypatch.setattr(work, "_PIXELS_PER_BATCH", 2 * 32 * 32 * 5)
    fetched.clear()
    project.set(video={"sizes": ["32x32"], "frames": [5], "clips": "all"}).run()
    assert len(fetched) > 3
