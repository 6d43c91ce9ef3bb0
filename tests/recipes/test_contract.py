"""What every recipe must do. A new one is tested here as soon as it is in the table."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

import latentprep
from latentprep.cli import app
from latentprep.encoders import trial
from latentprep.recipes import RECIPES
from latentprep.recipes.dataset import Dataset
from latentprep.schema.progress import Progress
from latentprep.schema.samples import encoder_of
from latentprep.upkeep.pull import pull
from latentprep.upkeep.validate import validate
from tests.support.recipes import with_recipe


@pytest.fixture(params=RECIPES)
def recipe(request):
    return RECIPES[request.param]


@pytest.fixture
def project(project, recipe, tiny_checkpoints):
    return with_recipe(project, recipe.name, tiny_checkpoints(recipe.name))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_table_of_recipes_imports_no_model_library():
    code = "import sys, latentprep.recipes; print({'torch', 'transformers', 'diffusers', 'av'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_it_publishes_a_sound_dataset_that_pulls_and_loads(project):
    report = project.run()
    assert (report.rows, report.stand_in, project.problems()) == (3, True, [])
    pull(project.store, project.folder / "pulled", None, Progress())
    assert validate(str(project.folder / "pulled"), None, Progress()).errors == []
    rows = project.rows()
    for place in (project.store.url, project.folder / "pulled"):
        (batch,) = latentprep.dataloader(place, batch_size=3)
        assert sorted(info["id"] for info in batch["info_list"]) == sorted(rows)
        assert batch.keys() == latentprep.collate(list(rows.values())).keys()
    stored = sum(len(value) for row in rows.values() for value in row.values() if isinstance(value, bytes))
    assert 0.4 < project.attempt(dry_run=True).bytes / stored < 2  # a tiny tokenizer makes more tokens of a text


def test_it_does_no_work_twice(project, recipe, calls):
    planned = project.attempt(dry_run=True)
    assert (calls.take(), planned.encoded) == ({}, project.run().encoded)
    used = {encoder_of(slot) for sample in project.samples() for slot in sample.features}
    assert calls.take().keys() == used
    assert (project.run().changed, calls.take()) == (False, {})

    project.caption("b", "Edited.")
    project.run()
    assert calls.take() == {spec.name: 1 for spec in recipe.encoders if not spec.reads_files and not spec.caption_step}

    for path in list(project.source.glob("b.*")):
        path.rename(path.with_stem("moved"))
    project.own_checkpoint()
    assert (project.run().changed, calls.take()) == (True, {})
    assert project.set(storage_dtype="bfloat16").run(kind="backfill").changed
    assert (calls.take(), project.problems()) == ({}, [])


def test_each_encoder_with_weights_matches_its_reference(project, recipe, monkeypatch):
    monkeypatch.setattr(trial, "trial_clips", lambda *_: [trial.trial_clip(64, 32, 9)])
    monkeypatch.setattr(trial, "trial_images", lambda *_: [trial.trial_clip(64, 48, 1)])
    monkeypatch.setattr(trial.Trial, "seconds", lambda self, encoder: 1.0)  # the timing would run each once more
    found = json.loads(command("verify", project.file, "--json").stdout)["encoders"]
    assert [each["encoder"] for each in found] == [spec.name for spec in recipe.encoders if spec.precision]
    assert max(each["error"] for each in found) < 1e-4


def test_preview_draws_the_input_and_decodes_if_it_can(project, recipe):
    project.run()
    plain, decoded = project.folder / "plain.png", project.folder / "decoded.png"
    assert command("preview", project.file, "--out", plain, "--samples", 1).exit_code == 0
    result = command("preview", project.file, "--out", decoded, "--samples", 1, "--decode")
    if recipe.encoders[0].decoder:
        sample = project.samples()[0]
        line = min(200, 300 * sample.height // sample.width) + 8
        assert Image.open(decoded).height == Image.open(plain).height + line  # one more line of frames
    else:
        assert "has no decoder" in str(result.exception)


def test_init_and_tiny_checkpoint_give_a_start(project, recipe, monkeypatch):
    monkeypatch.chdir(project.folder)
    command("init", "clips", "new", "--recipe", recipe.name)
    assert Dataset.load(project.folder / "new.yaml").checkpoint == recipe.checkpoint
    project.run()
    command("tiny-checkpoint", "again", "--recipe", recipe.name)
    assert not project.set(checkpoint="again").run().changed  # the same seed gives the same fingerprints


def test_only_encoders_formats_recipes_and_exports_name_a_model():
    """A trainer has its own names and scales for each model, so its export must know them."""
    core = Path(latentprep.__file__).parent
    layers = [path for path in core.iterdir() if path.name not in ("encoders", "formats", "recipes", "export")]
    files = [path for layer in layers for path in layer.rglob("*.py")]
    files += core.parent.glob("[dop]*/latentprep_*/**/*.*[yl]")
    names_a_model = re.compile(r"hunyuan|cond_images|\bt2i\b|umt5", re.IGNORECASE)
    assert (len(files) > 100, [path for path in files if names_a_model.search(path.read_text())]) == (True, [])
