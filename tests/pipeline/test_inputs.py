"""Whole runs on input as people really have it."""

import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from latentprep.encoders.catalog import QWEN
from latentprep.encoders.hunyuan_video_vae.streaming import StreamingVae
from latentprep.store.local import LocalBackend
from tests.support import reference
from tests.support.clips import noise, numbered, write_clip
from tests.support.project import tensor_of
from tests.support.sources import reasons


@pytest.fixture
def given(calls):
    """The clips that the VAE was given."""
    clips = []
    calls.tamper = lambda name, frames, tensor: (name == "vae" and clips.append(frames)) or tensor
    return clips


def numbers(clips):
    return sorted(clip[:, 0, 0, 0].tolist() for clip in clips)


def with_clip(project, length, source_fps, **video):
    write_clip(project.source / "a.mp4", numbered(length), source_fps)
    project.caption("a", 'A "sign".')
    return project.set(video={"sizes": ["32x32"], "frames": [9, 5], "fps": 24} | video)


def with_manifest(project, *rows):
    for caption in project.source.glob("*.txt"):
        caption.unlink()
    (project.source / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return project


def test_exactly_enough_frames_are_enough(project, given):
    with_clip(project, 65, 16, frames=[65], fps=16).run()
    assert numbers(given) == [list(range(65))]


def test_plan_rejects_a_short_clip_with_its_length_both_rates_and_the_need(project):
    (rejection,) = with_clip(project, 49, 30, frames=[49]).attempt(dry_run=True).rejected
    assert "1.63 s long at 30 fps, but 49 frames at 24 fps need 2.04 s" in rejection.detail


def test_a_long_clip_gives_a_window_at_natural_speed(project, given):
    with_clip(project, 240, 24, frames=[81]).run()
    assert numbers(given) == [list(range(81))]


def test_the_real_length_decides_and_not_the_headers(project, given):
    with_clip(project, 9, 24)
    with av.open(project.source / "a.mp4") as source, av.open(project.folder / "cut.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            # Before zero, which makes an edit list that hides three frames.
            packet.pts = packet.dts = packet.pts - 3 * packet.duration
            packet.stream = stream
            target.mux(packet)
    with av.open((project.folder / "cut.mp4").replace(project.source / "a.mp4")) as container:
        assert container.streams.video[0].frames == 9
    project.run()
    assert numbers(given) == [[3, 4, 5, 6, 7]]


@pytest.mark.real_models
def test_white_and_black_reach_the_vae_as_one_and_minus_one(project, monkeypatch):
    seen, real = set(), StreamingVae._to_device
    monkeypatch.setattr(StreamingVae, "_to_device", lambda *a: seen.update(real(*a).unique().tolist()) or real(*a))
    for value in (0, 255):
        write_clip(project.source / f"{value}.mp4", np.full((5, 32, 48, 3), value, np.uint8), yuv={})
        project.caption(value, "Flat.")
    project.run()
    assert seen == {-1, 1}


def test_broken_files_are_rejected_and_the_rest_is_built(project):
    whole = (project.add_three().set(max_rejected=1).source / "a.mp4").read_bytes()
    for name, content in {"cut": whole[:2000], "empty": b"", "text": b"Not a video."}.items():
        (project.source / f"{name}.mp4").write_bytes(content)
        project.caption(name, "Broken.")
    assert reasons(project.run().rejected) == [(f"{name}.mp4", "unreadable") for name in ("cut", "empty", "text")]
    assert project.file_names() == ["a.mp4", "b.mp4", "c.mp4"]


def test_a_broken_audio_track_is_ignored(project, given):
    with av.open(project.source / "a.mp4", "w") as container:
        video = container.add_stream("libx264rgb", rate=24, width=48, height=32, pix_fmt="rgb24", options={"qp": "0"})
        audio = container.add_stream("aac", rate=48000)
        for index, pixels in enumerate(numbered(5, 48, 32)):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels.copy(), format="rgb24")))
            junk = av.Packet(noise(index).tobytes()[:400])
            junk.stream, junk.time_base, junk.pts, junk.dts = audio, Fraction(1, 48000), 1024 * index, 1024 * index
            container.mux(junk)
        container.mux(video.encode())
    project.caption("a", "Loud.")
    project.run()
    assert numbers(given) == [[0, 1, 2, 3, 4]]


def test_clips_without_captions_fail_and_say_so(project):
    for caption in project.add_three().source.glob("*.txt"):
        caption.unlink()
    assert "Every input was rejected (3 no_caption)" in project.attempt().error


def test_cap_may_be_a_string_or_a_list_and_a_removed_row_leaves(project, calls):
    project.add_three().add("d")
    rows = [
        {"path": f"{name}.mp4", "cap": cap}
        for name, cap in zip("abcd", ["One.", ["Two.", "Three."], [], None], strict=True)
    ]
    report = with_manifest(project.set(max_rejected=1), *rows).run()
    assert (list(project.rows()), calls.take()) == (["a.mp4@0#0", "b.mp4@0#0", "b.mp4@0#1"], {"vae": 2, "qwen": 3})
    assert reasons(report.rejected) == [("c.mp4", "no_caption"), ("d.mp4", "no_caption")]
    with_manifest(project, rows[1]).run()
    assert (project.file_names(), calls.take()) == (["b.mp4"] * 2, {})


def test_clips_all_gives_consecutive_windows_from_one_fetch(project, given, calls, monkeypatch):
    with_clip(project, 48, 48).run()
    opened, real = [], LocalBackend.local_file
    monkeypatch.setattr(LocalBackend, "local_file", lambda self, key: opened.append(key) or real(self, key))
    project.set(video=project.settings["video"] | {"clips": "all"}).run()
    assert numbers(given) == [list(range(0, 18, 2)), list(range(18, 36, 2)), list(range(36, 46, 2))]
    assert (opened.count("a.mp4"), calls.take()) == (1, {"vae": 3, "qwen": 1, "byt5": 1})
    assert (sorted(project.rows()), project.problems()) == (["a.mp4@0#0", "a.mp4@375#0", "a.mp4@750#0"], [])
    assert not project.run().changed


def test_start_and_end_choose_the_frames(project, given):
    rows = [
        {"path": "a.mp4", "cap": "x", "start": start, "end": end}
        for start, end in [(4, 4.3), (0.5, 99), (5, 6), (1, 1.1)]
    ]
    report = with_manifest(with_clip(project, 120, 24).set(max_rejected=1), *rows).run()
    assert numbers(given) == [list(range(12, 21)), list(range(96, 101))]
    assert sorted(r.reason for r in report.rejected) == ["bad_time", "too_short"]


@pytest.mark.parametrize("change", [{"frames": [5]}, {"fps": 12}, {"clips": "first"}])
def test_a_backfill_cuts_the_windows_again(project, change):
    with_manifest(
        with_clip(project, 72, 24, clips="all"), {"path": "a.mp4", "cap": ["x", "y"], "start": 1, "end": 2}
    ).run()
    project.set(video=project.settings["video"] | change).run(kind="backfill")
    project.assert_as_from_scratch()


@pytest.mark.real_models
def test_a_still_is_a_one_frame_row_whatever_the_rate(project, calls, checkpoint):
    pixels = noise(0, 1, 32, 48)
    Image.fromarray(pixels[0]).save(project.source / "still.png")
    project.add_three().caption("still", "A photo.")
    project.run()
    row = project.rows()["still.png@0#0"]
    assert (row["media_type"], row["width"], row["height"], row["num_frames"]) == ("image", 32, 48, 1)
    assert reference.error(tensor_of(row, "vae_latent"), reference.latent(checkpoint, pixels)) < 1e-4
    assert project.set(video=project.settings["video"] | {"fps": 25}).run().encoded["vae"] == 3


def test_a_manifest_in_s3_reads_from_an_allowed_prefix(project, bucket):
    project.add_three().upload_source(f"{bucket}/raw")
    for path in project.source.iterdir():
        path.unlink()
    (project.source / "list.csv").write_text(f"video;prompt\n../raw/a.mp4;One\n{bucket}/raw/b.mp4;Two")
    assert "2 outside" in project.upload_source(f"{bucket}/lists").attempt().error
    project.set(source=f"{bucket}/lists/list.csv", manifest={"allow": [f"{bucket}/raw"]}).run()
    assert project.file_names() == [f"{bucket}/raw/a.mp4", f"{bucket}/raw/b.mp4"]


def test_plan_warns_of_copies_and_of_enlarging_and_a_backfill_drops_what_no_longer_holds(project):
    project.add_three().add("small", width=30, height=20)
    shutil.copy(project.source / "b.mp4", project.source / "copy.mp4")
    project.caption("copy", "Again.")
    assert reasons(project.run(dry_run=True).warnings) == [("small.mp4", "enlarged"), ("copy.mp4", "duplicate")]
    project.run()
    report = project.set(video={"sizes": ["32x16"], "frames": [5]}).run(kind="backfill")
    assert reasons(report.warnings) == [("copy.mp4", "duplicate")]


@pytest.mark.real_models
def test_plan_warns_of_exactly_the_captions_that_qwen_cuts_off(project, checkpoint, monkeypatch):
    encoder = QWEN.load(checkpoint, torch.float32, torch.device("cpu"))
    fits = "~" * (1000 - len(next(encoder(["~"]))[1]) + 1)
    assert [len(states) for _, states in encoder([fits[1:], fits])] == [999, 1000]
    project.add("fits", fits)
    project.add("over", fits + "~")
    assert reasons(project.run().warnings) == [("over.mp4", "caption_truncated")]
    monkeypatch.setattr("latentprep.encoders.qwen.count_tokens", None)
    assert reasons(project.run(dry_run=True).warnings) == [("over.mp4", "caption_truncated")]
