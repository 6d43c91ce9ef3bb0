"""A `checkpoint` that names a place for each encoder, from the dataset file to the rows."""

import json
import shutil

import pytest
import torch

from latentprep.pipeline.run import Run
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep_operators.mounts import folders_to_read
from tests.support import hub, reference
from tests.support import single_files as files
from tests.support.project import tensor_of
from tests.support.recipes import with_recipe


@pytest.fixture
def wan(project, tiny_checkpoints):
    """It has been built from the folder. Its checkpoint is now ComfyUI's files, and a base that has no weights."""
    folder = tiny_checkpoints("wan-2.2-i2v")
    with_recipe(project, "wan-2.2-i2v", folder).run()
    shutil.copytree(folder, project.folder / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    (project.folder / "models").mkdir()
    files.save(project.folder / "models/vae.pth", files.wan_vae(folder / "vae"))
    files.save(project.folder / "models/umt5.safetensors", files.comfy_umt5(folder / "text_encoder"))
    return project.set(checkpoint={"base": "base", "vae": "models/vae.pth", "umt5": "models/umt5.safetensors"})


def assert_alike(found, expected, columns):
    for name, row in expected.items():
        assert max(reference.error(tensor_of(found[name], each), tensor_of(row, each)) for each in columns) < 1e-6


@pytest.mark.automatic_check
def test_single_files_give_the_folders_rows_and_may_be_moved(wan):
    assert wan.run().encoded == {"vae": 3, "umt5": 3, "condition": 3}
    assert_alike(wan.rows(2), wan.rows(1), ["vae_latent", "text_embedding", "first_frame_latent"])
    assert f"vae from {wan.folder}/models/vae.pth" in wan.versions.get().settings()["checkpoint"]
    (wan.folder / "models/vae.pth").rename(wan.folder / "other name.safetensors")
    assert not wan.set(checkpoint=wan.settings["checkpoint"] | {"vae": "other name.safetensors"}).run().changed
    assert wan.cli("preview", wan.file, "--decode").returncode == 0


def test_fp8_is_a_warning_in_the_plan_the_version_and_the_doctors_report(wan, monkeypatch):
    monkeypatch.setattr("latentprep.encoders.parts.fusing.compiler_problem", lambda device: None)  # which is slow
    path = wan.folder / "models/umt5.safetensors"
    stored, _ = files.in_scaled_fp8(files.weights_in(path.parent), "scale_weight")
    files.save(wan.folder / "new", stored).replace(path)
    for command in ("plan", "run", "backfill"):
        (warning,) = json.loads(wan.cli(command, wan.file, "--json").stdout)["warnings"]
        assert (warning["file_name"], warning["reason"]) == ("umt5.safetensors", "fp8")
        assert "not the full model" in warning["detail"]
    assert f"{path}: Its weights are rounded to fp8" in wan.cli("doctor", wan.file).stdout


def test_a_file_that_is_replaced_during_a_run_is_not_stored_under_the_old_fingerprint(wan, steps):
    path = wan.folder / "models/vae.pth"
    halved = {name: weight / 2 for name, weight in torch.load(path, weights_only=True).items()}
    steps.before("encode_vae", lambda: files.save(path, halved))
    wan.run()
    assert not wan.run().changed
    assert wan.versions.numbers() == [1, 2]


def test_the_base_on_the_hub_gives_only_its_small_files(wan, tiny_checkpoints, monkeypatch):
    with hub.serve(tiny_checkpoints("wan-2.2-i2v")) as (endpoint, downloads):
        hub.use(monkeypatch, endpoint, wan.folder / "hub-cache")
        wan.set(checkpoint=wan.settings["checkpoint"] | {"base": "owner/model"}).run()
    assert "vae/config.json" in downloads
    assert [name for name in downloads if name.endswith(".safetensors")] == []
    assert_alike(wan.rows(2), wan.rows(1), ["vae_latent", "text_embedding"])


def test_one_models_folder_or_hub_id_serves_for_its_encoder_and_then_no_base_is_needed(
    project, tiny_checkpoints, monkeypatch, calls
):
    folder = tiny_checkpoints("z-image")
    with_recipe(project, "z-image", folder).run()
    calls.take()
    for part in ("text_encoder", "tokenizer"):
        shutil.copytree(folder / part, project.folder / "language", dirs_exist_ok=True)
    with hub.serve(folder / "vae") as (endpoint, _):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")
        project.set(checkpoint={"vae": "owner/model", "qwen": "language"})
        assert not project.run().changed
        project.set(output=str(project.folder / "new")).run()
    assert calls.take() == {"vae": 3, "qwen": 3}


def test_another_pipelines_folder_serves_for_one_encoder(project, tiny_checkpoints, calls):
    with_recipe(project, "wan-2.1", tiny_checkpoints("wan-2.1")).run()
    calls.take()
    places = {"base": str(tiny_checkpoints("wan-2.1")), "clip": str(tiny_checkpoints("wan-2.1-i2v"))}
    project.set(recipe="wan-2.1-i2v", checkpoint=places).run()
    assert calls.take() == {"condition": 3, "clip": 3}


@pytest.mark.parametrize(
    ("recipe", "checkpoint", "message"),
    [
        ("wan-2.2-i2v", {"t5": "a.pth"}, "wan-2.2-i2v has no key 't5'. Choose from: base, vae, umt5.$"),
        ("wan-2.1", {"vae": ["a.pth"]}, "checkpoint: use a hub id, a folder, or a map by encoder"),
        ("wan-2.1", {"vae": "models/typo.safetensors"}, "checkpoint.vae: /.*/models/typo.safetensors does not exist"),
        ("wan-2.1", {"vae": "clips"}, "has neither config.json nor vae/config.json"),
        ("wan-2.1", "clips/a.txt", "is a file. Name the encoder that it is for"),
        ("ltx-2", {"vae": "clips/a.txt"}, "checkpoint.vae: this encoder cannot be read from a single file"),
    ],
)
def test_a_wrong_place_is_named(project, recipe, checkpoint, message):
    with pytest.raises(SettingsError, match=message):
        project.add_three().set(recipe=recipe, checkpoint=checkpoint, video=None).attempt(dry_run=True)


def test_a_container_is_given_the_folders_of_its_own_encoders_files(wan, monkeypatch):
    (wan.folder / "vaes").mkdir()
    (wan.folder / "models/vae.pth").rename(wan.folder / "vaes/vae.pth")
    mounted, perform = {}, Run.perform

    def noting(run, step, batches=None):
        if step.name.startswith("encode_"):
            mounted[step.subject.name] = [folder.name for folder in folders_to_read(run, step.subject, 0)]
        return perform(run, step, batches)

    monkeypatch.setattr(Run, "perform", noting)
    wan.set(checkpoint=wan.settings["checkpoint"] | {"vae": "vaes/vae.pth"}).run()
    frames = ["base", "clips", "vaes"]
    assert mounted == {"vae": frames, "condition": frames, "umt5": ["base", "models"]}


def test_pods_must_be_able_to_reach_each_file(tmp_path):
    runner = {"kind": "kubernetes", "image": "encoder", "volumes": {"/mnt/models": "models"}}
    settings = {"name": "a", "source": "s3://a/b", "output": "s3://a/c", "recipe": "wan-2.1", "runner": runner}
    Dataset.parse(settings | {"checkpoint": {"vae": "/mnt/models/vae.pth"}}, tmp_path)
    with pytest.raises(SettingsError, match=r"pods cannot read /home/vae\.pth"):
        Dataset.parse(settings | {"checkpoint": {"vae": "/home/vae.pth"}}, tmp_path)
