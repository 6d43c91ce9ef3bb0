"""The dataset files in examples/, with nothing changed but their checkpoint and their sizes."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

from benchmarks import cuts
from latentprep import dataloader
from latentprep.config.yaml_file import read_yaml
from tests.support.clips import noise, write_clip
from tests.support.project import ROOT, Project


@pytest.fixture
def example(tmp_path, tiny_checkpoints):
    def example(name):
        project = Project(tmp_path, None, name)
        project.settings = settings = read_yaml(ROOT / "examples" / f"{name}.yaml")
        small = {"video": settings.get("video", {}) | {"sizes": ["48x32", "32x48"]}, "image": {"sizes": ["64x64"]}}
        checkpoint, output = tiny_checkpoints(settings["recipe"]), tmp_path / settings["output"]
        return project.set(checkpoint=str(checkpoint), output=str(output), **small)

    return example


def infos(project):
    return [info for batch in dataloader(project.settings["output"], split="all") for info in batch["info_list"]]


def test_a_character(example, tmp_path):
    for name in ("wave", "drafts/wave"):
        write_clip(tmp_path / f"character/clips/{name}.mp4", noise(name, 33), fps=16)
    (tmp_path / "character/clips/wave.txt").write_text("waving\n")
    (tmp_path / "character/stills").mkdir()
    Image.fromarray(noise(0, 1, 64, 64)[0]).save(tmp_path / "character/stills/face.jpg")
    project = example("character")
    assert project.run().excluded == 1
    assert Counter((each["id"], each["caption"], each["width"]) for each in infos(project)) == {
        ("clips/wave.mp4@0#0", "ohwx woman, waving", 48): 3,
        ("stills/face.jpg@0#0", "ohwx woman, a portrait", 64): 1,
    }


def test_a_scored_list(example, tmp_path):
    write_clip(tmp_path / "stock/clips/001_050/7.mp4", noise(0, 81), fps=16)
    (tmp_path / "stock/lists").mkdir()
    rows = ["7,001_050,A tram.,5.5,en,CC BY", "8,001_050,A blur.,3.1,en,CC0", "9,051_100,Ein Zug.,6,de,CC0"]
    header = "video_id,page_dir,caption,aesthetic,language,licence"
    (tmp_path / "stock/lists/train.csv").write_text("\n".join([header, *rows]))
    project = example("scored")
    assert project.run().excluded_by == {"where aesthetic": 1, "where language": 1}
    found = [(each["id"], each["aesthetic"], each["licence"]) for each in infos(project)]
    assert found == [("001_050/7.mp4@0#0", 5.5, "CC BY")]


def test_long_footage(example, tmp_path):
    bunny, *_, carphone = cuts.shots()
    shots = [np.zeros_like(bunny[:80]), bunny, np.pad(carphone[:, 20:-20], ((0, 0), (20, 20), (0, 0), (0, 0)))]
    (tmp_path / "footage").mkdir()
    cuts.write(tmp_path / "footage/reel.mp4", np.concatenate([*shots, bunny[:20], carphone[::-1]]))
    report = (project := example("footage")).run()
    assert [(each.id, each.reason) for each in report.rejected] == [("reel.mp4@0#0", "black")]
    found = sorted((round(each.start * cuts.FPS), each.num_frames, bool(each.crop)) for each in project.samples())
    assert found == [(80, 81, False), (212, 49, True), (352, 49, False)]
