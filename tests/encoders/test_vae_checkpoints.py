"""The causal VAEs read a checkpoint's files themselves, and must take from them what diffusers takes."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from latentprep.encoders.catalog import WAN_CONDITION, WAN_VAE
from latentprep.encoders.trial import outputs, relative_error, trial_clip
from latentprep.schema.errors import SettingsError

ON_CPU = (torch.float32, torch.device("cpu"))
WHOLE = "diffusion_pytorch_model.safetensors"


@pytest.fixture
def vae(tiny_checkpoints, tmp_path):
    return shutil.copytree(tiny_checkpoints("wan-2.1-i2v") / "vae", tmp_path / "vae")


def drop_from_config(vae, *keys):
    config = json.loads((vae / "config.json").read_text())
    (vae / "config.json").write_text(json.dumps({key: value for key, value in config.items() if key not in keys}))


def another_file_beside(vae):
    save_file({name: 2 * weight for name, weight in load_file(vae / WHOLE).items()}, vae / "older_copy.safetensors")


def in_shards(vae):
    weights = list(load_file(vae / WHOLE).items())
    for half in (0, 1):
        save_file(dict(weights[half::2]), vae / f"diffusion_pytorch_model-0000{half + 1}-of-00002.safetensors")
    (vae / WHOLE).unlink()


def without_optional_keys(vae):
    drop_from_config(vae, "base_dim", "patch_size", "is_residual", "in_channels")


@pytest.mark.parametrize("change", [another_file_beside, in_shards, without_optional_keys])
def test_a_folder_that_holds_the_same_model_gives_diffusers_latent(vae, change, monkeypatch):
    monkeypatch.setattr("latentprep.encoders.wan_vae.streaming.WORTH_COMPILING", 1000)
    clips = [trial_clip(16, 16, 5)]
    (expected,) = outputs(WAN_VAE.load_reference(vae.parent, *ON_CPU), clips)
    change(vae)
    assert relative_error(outputs(WAN_VAE.load(vae.parent, *ON_CPU), clips)[0], expected) < 1e-5


def test_the_condition_names_the_statistics_that_it_lacks(vae):
    drop_from_config(vae, "latents_std")
    with pytest.raises(SettingsError, match=r"config\.json lacks latents_mean or latents_std"):
        WAN_CONDITION.load(vae.parent, *ON_CPU)
