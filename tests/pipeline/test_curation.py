import numpy as np
import pytest
from PIL import Image

from benchmarks import cuts
from latentprep.media.isolation import IsolatedFile
from latentprep.sources.watched import Watched
from tests.support.clips import write_clip


def shot(seed, frames, width=96, height=64):
    """A slow pan over blocks of colour, none of them dark."""
    blocks = np.random.default_rng(seed).integers(60, 256, (height // 16 + 1, 20, 3), np.uint8)
    picture = blocks.repeat(16, axis=0).repeat(16, axis=1)[:height]
    return np.stack([picture[:, at : at + width] for at in range(frames)])


def starts(project):
    return sorted((sample.file_name, round(sample.start * 24), sample.num_frames) for sample in project.samples())


@pytest.fixture
def watched(monkeypatch):
    names, watch = [], IsolatedFile.watch
    monkeypatch.setattr(IsolatedFile, "watch", lambda file: (names.append(file._name), watch(file))[1])
    return names


@pytest.fixture
def film(project):
    """Its cuts are before frames 4, 24 and 35."""
    write_clip(project.source / "film.mp4", np.concatenate([shot(0, 4), shot(1, 20), shot(2, 11), shot(3, 6)]))
    project.caption("film", 'A sign reads "OPEN".')
    return project.set(video=project.settings["video"] | {"clips": "all"}, max_rejected=1)


def test_a_file_is_watched_once_and_only_if_it_is_curated(film, watched):
    film.run()
    assert (watched, [start for _, start, _ in starts(film)]) == ([], [0, 9, 18, 27, 36])
    film.set(curate={"cuts": "split"}).run()
    assert [each[1:] for each in starts(film)] == [(4, 9), (13, 9), (24, 9), (35, 5)]
    assert all("byt5" in sample.features for sample in film.samples())

    for path in [*film.source.iterdir()]:
        path.rename(path.with_stem("renamed"))
    report = film.set(curate={"cuts": "reject", "cut_threshold": 0.3}).run()
    assert [each[1:] for each in starts(film)] == [(9, 9), (36, 5)]
    assert [(each.id, each.reason) for each in report.rejected] == [
        (f"renamed.mp4@{ms}#0", "cut") for ms in (0, 1125, 750)
    ]
    film.set(curate={"cuts": "split"}).run(kind="backfill")
    assert (len(starts(film)), watched, film.problems()) == (4, ["film.mp4"], [])


def test_a_manifests_window_is_split_within_itself(film):
    (film.source / "film.txt").unlink()
    (film.source / "m.csv").write_text("path,caption,start,end\nfilm.mp4,One,0.75,1.5\nfilm.mp4,Two,0,0.3\n")
    report = film.set(curate={"cuts": "split"}).run()
    assert [each[1:] for each in starts(film)] == [(18, 5), (24, 9)]
    assert [(each.id, each.reason) for each in report.rejected] == [("film.mp4@0#1", "cut")]


def test_a_cut_at_the_very_time_of_a_windows_last_frame_stays_out_of_it(project):
    """Matroska has whole milliseconds. The ninth frame at 16 fps is taken 501 ms into the second shot."""
    first, second, third = (shot(seed, 2) for seed in range(3))
    times = [0, 14_000, 14_431, 14_600, 14_932, 15_000]
    write_clip(project.source / "film.mkv", np.concatenate([first, second, third]), times_ms=times)
    project.caption("film", "A film.")
    project.set(video={"sizes": ["96x64"], "frames": [9, 5], "fps": 16}, curate={"cuts": "split"}).run()
    assert sorted((each.start, each.num_frames) for each in project.samples()) == [(0, 9), (14.431, 5)]


def test_a_files_measurements_are_fetched_once_for_all_its_captions(project, monkeypatch):
    project.add_lines(20).set(curate={"cuts": "split"}).run()
    fetched, find = [], Watched.find
    monkeypatch.setattr(Watched, "find", lambda *given: (fetched.append(given), find(*given))[1])
    assert (project.run(dry_run=True).rows, len(fetched)) == (20, 1)


def test_black_and_static_are_rejected_and_dark_or_calm_is_not(project):
    grain = np.random.default_rng(0).integers(0, 4, (9, 64, 96, 3), np.uint8)
    calm = shot(1, 1).repeat(9, axis=0)
    for number, frame in enumerate(calm):
        frame[30:36, 10 + number : 16 + number] = 0
    clips = {
        "black": grain,
        "leader": np.concatenate([grain[:3], shot(0, 6)]),
        "frozen": shot(0, 1) // 2 + grain,
        "dark": shot(0, 9) // 5,
        "calm": calm,
    }
    for name, frames in clips.items():
        write_clip(project.source / f"{name}.mp4", frames, yuv={})
    Image.fromarray(shot(0, 1)[0]).save(project.source / "still.png")
    Image.new("RGB", (48, 32)).save(project.source / "cap.png")
    report = project.set(curate={"black": "reject", "static": "reject"}, captions={"default": "x"}).run(force=True)
    assert project.file_names() == ["calm.mp4", "dark.mp4", "still.png"]
    rejected = {each.file_name: each.reason for each in report.rejected}
    assert rejected == {"black.mp4": "black", "cap.png": "black", "frozen.mp4": "static", "leader.mp4": "black"}


def test_bars_are_cropped_before_the_bucket_is_chosen(project, calls):
    tall, wide = shot(0, 5, 64, 96), shot(1, 5)
    pillared, sky = np.pad(tall, ((0, 0), (0, 0), (48, 48), (0, 0))), np.pad(wide, ((0, 0), (16, 0), (0, 0), (0, 0)))
    write_clip(project.source / "pillared.mp4", pillared, yuv={})
    write_clip(project.source / "turned.mp4", pillared, prepare=lambda stream: stream.set_display_rotation(90))
    write_clip(project.source / "sky.mp4", sky)
    Image.fromarray(np.pad(wide[0], ((40, 40), (0, 0), (0, 0)))).save(project.source / "boxed.png")
    project.set(captions={"default": "x"}).run()
    calls.take()
    darkest = []
    calls.tamper = lambda name, given, tensor: (darkest.append(given.max(axis=-1).min()), tensor)[1]
    project.set(curate={"bars": "crop"}).run()
    buckets = {sample.file_name: sample.bucket for sample in project.samples()}
    assert buckets == {"pillared.mp4": "32x48x5", "turned.mp4": "48x32x5", "sky.mp4": "48x32x5", "boxed.png": "48x32x1"}
    assert calls.take() == {"vae": 3}  # the sky has no bars, and keeps its feature
    assert min(darkest) > 40


@pytest.fixture(scope="module")
def footage():
    return cuts.shots()


def test_the_cuts_of_real_footage_are_found_to_the_frame(footage, tmp_path):
    film, known = cuts.joined(footage, 16, seed=5)
    assert cuts.ours(cuts.write(tmp_path / "film.mp4", film)) == known


def test_a_brief_shot_is_no_flash_and_a_flash_hides_no_cut(footage, tmp_path):
    dark, bright, white = footage[2] // 2, footage[0], np.full_like(footage[0][:1], 255)
    film = np.concatenate([dark[:10], bright[:5], dark[10:20], footage[4][:10], white, footage[5][:10]])
    assert cuts.ours(cuts.write(tmp_path / "film.mp4", film)) == {10, 15, 25, 35, 36}


@pytest.mark.parametrize("effect", [cuts.panned, cuts.flashed])
def test_fast_pans_and_flashes_are_no_cuts(footage, tmp_path, effect):
    film = np.concatenate([effect(each[:30]) for each in footage[::2]])
    assert cuts.ours(cuts.write(tmp_path / "film.mp4", film)) == set(range(30, len(film), 30))
