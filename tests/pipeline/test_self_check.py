import json

import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

from latentprep.cli import app
from latentprep.encoders import trial
from latentprep.encoders.catalog import QWEN
from latentprep.encoders.hunyuan_video_vae import streaming
from latentprep.encoders.parts import fusing, winograd
from latentprep.encoders.trial import trial_clip
from latentprep.encoders.wan_vae.streaming import WanVae
from latentprep.recipes.dataset import Dataset

pytestmark = pytest.mark.automatic_check


@pytest.fixture
def trials(monkeypatch):
    made, make = [], trial.Trial.__init__
    monkeypatch.setattr(
        trial.Trial, "__init__", lambda self, spec, *a, **k: made.append(spec.name) or make(self, spec, *a, **k)
    )
    return made


@pytest.fixture
def overflowing(project):
    """Sound in float32, since every norm undoes the scale, but past float16's range."""
    (path,) = (project.own_checkpoint() / "vae").glob("*.safetensors")
    weights = safetensors.torch.load_file(path)
    weights["encoder.conv_in.conv.weight"] *= 1e5
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    return project.add_three().set(precision="auto")


def test_the_check_runs_once_for_each_fingerprint_and_kind_of_device(project, trials, monkeypatch):
    project.add_three().run()
    project.add("d", 'Says "hi".')
    project.run()
    assert trials == ["vae", "qwen", "byt5"]
    project.set(precision={"vae": "bfloat16", "qwen": "float32"}).run()
    monkeypatch.setattr(trial, "device_name", lambda device: "another GPU")
    project.caption("b", "Edited.")
    project.run()
    assert trials[3:] == ["vae", "qwen"]


def test_a_check_that_earlier_code_passed_is_made_again(project, trials, monkeypatch):
    project.add("a", "Plain.")
    project.run()
    trials.clear()
    monkeypatch.setattr("latentprep.pipeline.model._CODE_REVISION", "a later one")
    project.caption("a", "Edited.")
    project.run()
    assert trials == ["qwen"]


def test_a_pass_with_tf32_has_a_wider_bound_and_is_no_pass_for_exact_float32(project, tiny_checkpoints, monkeypatch):
    def rounded(self, *given, exact=WanVae.encode):
        return exact(self, *given) * 1.002

    monkeypatch.setattr(WanVae, "encode", rounded)
    monkeypatch.setattr(Dataset, "uses_tf32", lambda self, spec, _, real=Dataset.uses_tf32: real(self, spec, "cuda"))
    project.set(recipe="wan-2.1", checkpoint=str(tiny_checkpoints("wan-2.1")), precision={"umt5": "float32"}).add("a")
    project.run()
    assert not project.set(precision="float32").run().changed  # the fingerprint is the same
    project.add("b")
    assert "is off by 2.0e-03, over 0.0001" in project.attempt().error


def test_a_mismatch_stops_the_run_before_any_feature_even_by_force(project, monkeypatch):
    monkeypatch.setitem(QWEN.parameters, "unused_blocks", 1)
    project.add("a")
    assert "qwen in float32 on " in project.attempt(force=True).error
    assert (len(list(project.store.list("features/"))), project.versions.numbers()) == (1, [])


def test_float16_overflow_stops_the_run_and_its_advice_works(overflowing):
    assert "NaN, infinity or a wrong shape. Try `precision: {vae: float32}`" in overflowing.attempt().error
    assert list(overflowing.store.list("features/")) == []
    assert overflowing.set(precision={"vae": "float32"}).run().rows == 3


def test_a_compiled_path_that_is_wrong_gives_way_to_the_portable_one_in_later_runs_too(project, trials, monkeypatch):
    used = []

    def wrong(*given):
        used.append(True)
        return 1.1 * winograd.from_tiles(*given)

    def miscompile(function, **_):
        return wrong if function is winograd.from_tiles else function

    monkeypatch.setattr(fusing.torch, "compile", miscompile)
    with monkeypatch.context() as patch:
        patch.setattr(streaming, "WORTH_COMPILING", 0)
        project.add("a")
        project.run()
        project.add("b")
        project.run()
    assert (trials.count("vae"), bool(used)) == (1, True)
    project.assert_as_from_scratch()


def test_the_command_gives_errors_and_speeds_and_fails_on_a_mismatch(overflowing, monkeypatch):
    monkeypatch.setattr("latentprep.encoders.trial.trial_clips", lambda *_: [trial_clip(32, 32, 9)])  # float16 is slow
    result = CliRunner().invoke(app, ["verify", str(overflowing.file), "--json"])
    found = {each["encoder"]: each for each in json.loads(result.stdout)["encoders"]}
    assert (result.exit_code, found["vae"]["error"], "vae in float16" in result.stderr) == (1, None, True)
    assert (found["byt5"]["error"] < 1e-5, found["qwen"]["problem"], found["qwen"]["seconds"] > 0) == (True, None, True)
    assert not (overflowing.folder / "out").exists()


@pytest.mark.parametrize("found", [torch.ones(3), torch.tensor([1, torch.nan]), torch.tensor([1, torch.inf])])
def test_a_wrong_shape_or_nan_is_never_within_a_bound(found):
    assert trial.relative_error(found, torch.ones(2)) > 1
