"""How inputs reach an encoder: stills in batches, and a file's windows together."""

from PIL import Image

from latentprep.encoders.running import Running
from latentprep.pipeline import feeding, work
from latentprep.sources.composition import DatasetFiles
from tests.support.clips import noise


def test_stills_reach_the_encoder_in_batches_that_mostly_have_one_size(project, monkeypatch):
    batches, encode = [], Running.__call__

    def watched(running, inputs):
        if not isinstance(inputs[0], str):
            batches.append([clip.shape[2] for clip in inputs])
        return encode(running, inputs)

    monkeypatch.setattr(Running, "__call__", watched)
    monkeypatch.setattr(feeding, "lanes_for", lambda spec: 1)
    project.add("clip")
    for number in range(20):
        width, height = [(48, 32), (32, 48)][number % 2]
        Image.fromarray(noise(number, 1, width, height)[0]).save(project.folder / "clips" / f"{number}.png")
        (project.folder / "clips" / f"{number}.txt").write_text("A still.")
    assert project.set(video={"sizes": ["48x32", "32x48"], "frames": [5, 1]}).run().rows == 21
    assert sorted(map(len, batches)) in ([5, 16], [10, 11], [1, 4, 16])  # by where the clip falls
    assert all(widths in (sorted(widths), sorted(widths)[::-1]) for widths in (batch[:-1] for batch in batches))
    project.assert_as_from_scratch()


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
