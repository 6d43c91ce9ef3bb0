"""Weights that come as one file for each encoder."""

import os
import shutil
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

from latentprep.encoders.single_files.reading import in_dtype, require_plain_or_fp8
from latentprep.encoders.trial import relative_error
from latentprep.recipes import get_recipe
from latentprep.recipes.identify import identify
from latentprep.schema.errors import SettingsError
from latentprep.store.local import LocalBackend
from tests.support import single_files as files
from tests.support.encoders import results, small_inputs

CPU = torch.device("cpu")
# The recipe, its encoder, how the file names the weights, and the file's suffix.
LAYOUTS = [
    ("wan-2.1", "vae", files.wan_vae, ".pth"),
    ("wan-2.1", "vae", files.weights_in, ".safetensors"),
    ("wan-2.2-ti2v-5b", "vae", files.wan_vae, ".safetensors"),
    ("qwen-image", "vae", files.wan_vae, ".safetensors"),
    ("z-image", "vae", files.ldm_vae, ".safetensors"),
    ("z-image", "vae", files.weights_in, ".safetensors"),
    ("hunyuan-video-1.5", "vae", files.tencent_vae, ".safetensors"),
    ("wan-2.1", "umt5", files.wan_umt5, ".pth"),
    ("wan-2.1", "umt5", files.comfy_umt5, ".safetensors"),
    ("wan-2.1-i2v", "clip", files.wan_clip, ".pth"),
    ("wan-2.1-i2v", "clip", files.comfy_vision, ".safetensors"),
    ("hunyuan-video-1.5", "qwen", files.comfy_qwen, ".safetensors"),
    ("hunyuan-video-1.5", "byt5", files.weights_in, ".safetensors"),
    ("hunyuan-video-1.5", "byt5", files.glyph_byt5, ".pt"),
    ("hunyuan-video-1.5-i2v", "siglip", files.comfy_vision, ".safetensors"),
    ("qwen-image", "qwen", files.comfy_qwen, ".safetensors"),
    ("qwen-image", "qwen", files.newer_qwen, ".safetensors"),
    ("z-image", "qwen", files.weights_in, ".safetensors"),
]


@pytest.fixture
def subfolder(tiny_checkpoints):
    return lambda recipe, name: tiny_checkpoints(recipe) / get_recipe(recipe).encoder(name).files.folders[0]


@pytest.fixture
def identified(tiny_checkpoints, tmp_path):
    def with_file(recipe, name, path):
        store = LocalBackend(tmp_path / "out")
        return identify(str(tiny_checkpoints(recipe)), get_recipe(recipe), store, {name: str(path)})

    return with_file


@pytest.mark.parametrize(("recipe", "name", "named", "suffix"), LAYOUTS)
def test_a_file_gives_the_same_tensors_as_its_folder(
    tiny_checkpoints, subfolder, identified, tmp_path, recipe, name, named, suffix
):
    path = files.save(tmp_path / f"a{suffix}", named(subfolder(recipe, name))).rename(tmp_path / "renamed.bin")
    spec = get_recipe(recipe).encoder(name)
    folders = tiny_checkpoints(recipe), identified(recipe, name, path).fetch(spec)
    assert not list(folders[1].rglob("*.safetensors"))
    inputs = small_inputs(spec, frames=5)
    expected, found = (results(spec, spec.load(folder, torch.float32, CPU), inputs) for folder in folders)
    assert max(map(relative_error, found, expected)) < 1e-6
    checked = results(spec, spec.load_reference(folders[1], torch.float32, CPU), inputs[:1])
    assert relative_error(checked[0], expected[0]) < 1e-4
    if spec.decoder:
        pictures = (resolve_name(spec.decoder)(folder, torch.float32, CPU)(expected[0][:, :1]) for folder in folders)
        assert np.abs(np.subtract(*pictures, dtype=int)).max() <= 1


@pytest.mark.parametrize("factor", ["scale_weight", "weight_scale"])
@pytest.mark.parametrize(("recipe", "name"), [("wan-2.1", "umt5"), ("qwen-image", "qwen")])
def test_scaled_fp8_is_multiplied_out(subfolder, identified, tmp_path, recipe, name, factor):
    spec, full = get_recipe(recipe).encoder(name), files.weights_in(subfolder(recipe, name))
    versions = dict(zip(["fp8", "meant", "full"], [*files.in_scaled_fp8(full, factor), full], strict=True))
    found = {kind: identified(recipe, name, files.save(tmp_path / kind, each)) for kind, each in versions.items()}
    fp8, meant, full = (
        results(spec, spec.load(checkpoint.fetch(spec), torch.float32, CPU), small_inputs(spec))[0]
        for checkpoint in found.values()
    )
    assert relative_error(fp8, meant) < 1e-6 < 1e-3 < relative_error(fp8, full) < 0.3
    assert [bool(checkpoint.in_fp8) for checkpoint in found.values()] == [True, False, False]
    assert len({checkpoint.fingerprint(spec, "float32") for checkpoint in found.values()}) == 3


def test_a_factor_for_each_row_is_multiplied_along_its_row():
    weights = {"a.weight": torch.ones(2, 2).to(torch.float8_e4m3fn), "a.weight_scale": torch.tensor([[2.0], [3.0]])}
    require_plain_or_fp8(None, weights)
    assert {name: each.tolist() for name, each in in_dtype(weights, torch.float32).items()} == {
        "a.weight": [[2, 2], [3, 3]]
    }


def test_fp8_in_a_folder_is_not_cast_without_its_factors(tiny_checkpoints, tmp_path):
    folder = shutil.copytree(tiny_checkpoints("wan-2.1"), tmp_path / "own")
    stored, _ = files.in_scaled_fp8(files.weights_in(folder / "text_encoder"), "scale_weight")
    files.save(tmp_path / "new", stored).replace(folder / "text_encoder/model.safetensors")
    with pytest.raises(SettingsError, match=r"is in fp8\. Name it"):
        get_recipe("wan-2.1").encoder("umt5").load(folder, torch.float32, CPU)


@pytest.mark.parametrize(
    ("wanted", "given", "message"),
    [
        (("wan-2.1", "vae"), LAYOUTS[2], "is Wan 2.2's VAE for the 5B model. This encoder needs Wan 2.1's"),
        (("wan-2.2-ti2v-5b", "vae"), LAYOUTS[0], "is Wan 2.1's or Qwen-Image's VAE. This encoder needs Wan 2.2's"),
        (("wan-2.1", "vae"), LAYOUTS[7], "is UMT5"),
        (("qwen-image", "vae"), LAYOUTS[4], "is the VAE of Z-Image"),
        (("z-image", "vae"), LAYOUTS[6], "is HunyuanVideo 1.5's VAE"),
        (("hunyuan-video-1.5", "vae"), LAYOUTS[3], "is Wan 2.1's"),
        (("wan-2.1", "umt5"), LAYOUTS[12], "is a T5, such as T5-XXL or ByT5. This encoder needs UMT5"),
        (("hunyuan-video-1.5", "byt5"), LAYOUTS[8], "is UMT5. This encoder needs ByT5"),
        (("qwen-image", "qwen"), LAYOUTS[17], "is Qwen3. This encoder needs Qwen2.5-VL"),
        (("z-image", "qwen"), LAYOUTS[15], "is Qwen2.5-VL. This encoder needs Qwen3"),
        (("z-image", "qwen"), ("ltx-2", "gemma", files.weights_in, ""), "is Gemma"),
        (("wan-2.1-i2v", "clip"), LAYOUTS[14], "is SigLIP"),
        (("hunyuan-video-1.5-i2v", "siglip"), LAYOUTS[9], "is CLIP's vision model"),
    ],
)
def test_another_models_file_is_refused_by_its_name(subfolder, identified, tmp_path, wanted, given, message):
    recipe, name, named, suffix = given
    path = files.save(tmp_path / f"a{suffix}", named(subfolder(recipe, name)))
    with pytest.raises(SettingsError, match=f"checkpoint.{wanted[1]}: {path} {message}"):
        identified(*wanted, path)


LAYER = "encoder.block.1.layer.0.SelfAttention.q."
FP8, BYTES = (torch.ones(32, 48).to(dtype) for dtype in (torch.float8_e4m3fn, torch.uint8))
NVFP4 = torch.tensor(list(b'{"format": "nvfp4"}'), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{LAYER}weight": None}, f"the file lacks {LAYER}weight"),
        ({f"{LAYER}weight": torch.ones(8, 48)}, r"has shape \[8, 48\], not \[32, 48\]"),
        ({"encoder.block.2.layer.0.layer_norm.weight": torch.ones(48)}, "no place for the file's encoder.block.2"),
        ({f"{LAYER}lora_up.weight": torch.ones(1)}, "is a LoRA"),
        ({f"{LAYER}weight": BYTES, f"{LAYER}comfy_quant": NVFP4}, "is in fp4"),
        ({f"{LAYER}weight": BYTES, f"{LAYER}weight_scale": torch.ones(32, 3)}, "is in fp4"),
        ({f"{LAYER}weight": BYTES, f"{LAYER}weight_scale_2": torch.ones(())}, "is in fp4"),
        ({f"{LAYER}weight": BYTES.view(torch.float4_e2m1fn_x2)}, "is in fp4"),
        ({f"{LAYER}weight": BYTES.to(torch.int8), f"{LAYER}weight_scale": torch.ones(32, 1)}, "whole numbers"),
        ({f"{LAYER}weight": FP8, f"{LAYER}weight_scale": torch.ones(2, 3)}, "block-wise"),
        ({f"{LAYER}weight": FP8, f"{LAYER}weight_scale_inv": torch.ones(1, 1)}, "block-wise"),
        ({f"{LAYER}weight": FP8, "scaled_fp8": FP8[0]}, f"has no factor for {LAYER}weight"),
    ],
)
def test_a_file_must_have_exactly_the_models_weights(subfolder, identified, tmp_path, change, message):
    weights = files.comfy_umt5(subfolder("wan-2.1", "umt5")) | change
    path = files.save(tmp_path / "a", {name: weight for name, weight in weights.items() if weight is not None})
    with pytest.raises(SettingsError, match=message):
        identified("wan-2.1", "umt5", path)


@pytest.mark.parametrize(
    ("extra", "message"), [("bn.running_mean", "is FLUX.2's VAE"), ("x.y", "no place for the file's x.y")]
)
def test_a_weight_that_diffusers_converter_would_drop_is_noticed(subfolder, identified, tmp_path, extra, message):
    path = files.save(tmp_path / "ae", files.ldm_vae(subfolder("z-image", "vae")) | {extra: torch.ones(4)})
    with pytest.raises(SettingsError, match=message):
        identified("z-image", "vae", path)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("", lambda _: b"GGUF\x03\0\0\0" + bytes(99), "is a GGUF file"),
        ("", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("", lambda _: b"<!doctype html>", "is neither a safetensors nor a PyTorch file"),
        ("", lambda _: b"", "is neither a safetensors nor a PyTorch file"),
        ("", lambda whole: whole[:-9], "is not whole"),
        (".pth", lambda whole: whole[:-999], "is not a whole PyTorch file"),
    ],
)
def test_what_is_no_whole_file_of_weights_is_named(subfolder, identified, tmp_path, suffix, damage, message):
    path = files.save(tmp_path / f"a{suffix}", files.wan_vae(subfolder("wan-2.1", "vae")))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SettingsError, match=message):
        identified("wan-2.1", "vae", path)


def test_a_pickle_runs_no_code(identified, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"conv1.weight": MakesAFolder()}, tmp_path / "a.pth")
    with pytest.raises(SettingsError, match="could run code"):
        identified("wan-2.1", "vae", tmp_path / "a.pth")
    assert not (tmp_path / "made").exists()
