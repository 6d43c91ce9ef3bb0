"""Each trainer's names, keys, shapes and scales. No trainer would notice a wrong scale."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import safetensors
import torch
import webdataset
from ruamel.yaml import YAML
from torch.testing import assert_close

from latentprep.export import webdataset as ours
from latentprep.recipes import RECIPES
from latentprep.recipes.trainers import RECIPES_OF
from tests.support.exports import export, files_by_row, normalised, stamps, wan_condition
from tests.support.project import ROOT, Project, tensor_of
from tests.support.scripts import python_in_this_process

WAN = ["wan-2.1", "wan-2.1-i2v", "wan-2.2", "wan-2.2-i2v"]
# Code, full name, whether latents are normalised, and the key of each text column.
MUSUBI = dict.fromkeys(WAN, ("wan", "wan", True, {"varlen_t5": "text_embedding"})) | {
    "qwen-image": ("qi", "qwen_image", True, {"varlen_vl_embed": "text_embedding"}),
    "z-image": ("zi", "z_image", False, {"varlen_llm_embed": "text_embedding"}),
    **dict.fromkeys(
        ["hunyuan-video-1.5", "hunyuan-video-1.5-i2v"],
        (
            "hv15",
            "hunyuan_video_1_5",
            False,
            {"varlen_vl_embed": "text_embedding", "varlen_byt5_embed": "text_embedding_2"},
        ),
    ),
}
DIFFSYNTH = [*WAN, "wan-2.2-ti2v-5b", "qwen-image", "z-image"]


def read_safetensors(path):
    with safetensors.safe_open(path, "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118


def argument(command, flag):
    words = shlex.split(command.replace("\\\n", ""))
    return words[words.index(flag) + 1]


def test_every_pairing_on_offer_is_tested_here():
    assert (set(RECIPES_OF["musubi-tuner"]), set(RECIPES_OF["diffsynth"])) == (set(MUSUBI), set(DIFFSYNTH))


@pytest.mark.parametrize("recipe", MUSUBI)
def test_musubi_tuner_gets_its_names_keys_and_scales(published_as, tmp_path, recipe):
    project, (code, architecture, is_normalised, texts) = published_as(recipe), MUSUBI[recipe]
    done, rows, has_clips = export(project, tmp_path), project.rows(), code in ("wan", "hv15")
    (config,) = tomllib.loads(Path(argument(done.commands[0], "--dataset_config")).read_text())["datasets"]
    cache, (most_wide, most_high) = Path(config.pop("cache_directory")), config.pop("resolution")
    kind = "video_directory" if has_clips else "image_directory"
    assert config == {kind: str(cache), "enable_bucket": True, "bucket_no_upscale": True, "batch_size": 1}
    row_of = {path: rows[name] for name, paths in files_by_row(tmp_path).items() for path in paths}
    listed = list(cache.glob(f"*_{code}.safetensors"))
    assert sorted(row_of[path]["id"] for path in listed) == sorted(rows)

    for path in listed:
        row = row_of[path]
        width, height, frames = row["width"], row["height"], row["num_frames"]
        name, *parts = path.stem.split("_")
        assert parts == [*[f"00000-{frames:03}"] * has_clips, f"{width:04}x{height:04}", code]
        assert width * height <= most_wide * most_high
        raw = tensor_of(row, "vae_latent")
        latent, size = normalised(row, project.checkpoint) if is_normalised else raw, "{}x{}x{}".format(*raw.shape[1:])
        expected = {f"latents_{size}_float32": latent[:, 0] if code == "zi" else latent}
        if recipe == "hunyuan-video-1.5-i2v":
            first = torch.cat([raw[:, :1], torch.ones_like(raw[:1, :1])])
            expected[f"latents_image_{size}_float32"] = torch.nn.functional.pad(
                first, (0, 0, 0, 0, 0, raw.shape[1] - 1)
            )
            expected["siglip_float32"] = tensor_of(row, "clip_feature")
        elif recipe.endswith("-i2v"):
            expected[f"latents_image_{size}_float32"] = wan_condition(row)
        if recipe == "wan-2.1-i2v":
            expected["clip_float32"] = tensor_of(row, "clip_feature")
        tensors, metadata = read_safetensors(path)
        assert_close(tensors, expected)
        about = {"architecture": architecture, "format_version": "1.0.1"}
        counted = {"frame_count": str(frames)} if has_clips else {}
        assert metadata == about | {"width": str(width), "height": str(height)} | counted

        tensors, metadata = read_safetensors(cache / f"{name}_{code}_te.safetensors")
        assert_close(tensors, {f"{key}_float32": tensor_of(row, column) for key, column in texts.items()})
        assert metadata == about | {"caption1": row["caption"]}


def test_a_dataset_in_bfloat16_is_exported_in_it(project, tmp_path):
    project.add_three().set(storage_dtype="bfloat16").run()
    export(project, tmp_path / "dest")
    text, latents = (read_safetensors(path)[0] for path in files_by_row(tmp_path / "dest")["b.mp4@0#0"])
    assert_close(latents, {"latents_2x2x3_bfloat16": tensor_of(project.rows()["b.mp4@0#0"], "vae_latent")})
    assert text["varlen_byt5_embed_bfloat16"].shape == (0, 48)


def test_a_store_of_the_first_release_is_exported_with_its_scale(tmp_path):
    project, dest = Project(tmp_path, None), tmp_path / "dest"
    shutil.copytree(ROOT / "tests/compatibility/store-1-release/wan-2.1", tmp_path / "out")
    assert export(project, dest).rows == 3
    for name, row in project.rows().items():
        (latents,) = read_safetensors(files_by_row(dest)[name][1])[0].values()
        assert_close(latents, (tensor_of(row, "vae_latent") - 0.5) / 2)  # its checkpoint's mean and deviation


def test_the_ltx_trainer_gets_its_folders_keys_and_scales(published_as, tmp_path):
    project = published_as("ltx-2")
    done, rows = export(project, tmp_path, "ltx-trainer"), project.rows()
    config = YAML(typ="safe").load(Path(shlex.split(done.commands[0])[-1]))
    assert config["data"] == {"preprocessed_data_root": str(tmp_path)}
    assert config["training_strategy"]["audio"] == {"is_generated": True, "latents_dir": "audio_latents"}
    assert (config["optimization"]["batch_size"], config["optimization"]["learning_rate"]) == (1, 1e-4)
    assert "1 of 4 rows have no sound" in done.notes[-1]
    names = {name: paths[0].name for name, paths in files_by_row(tmp_path).items()}
    assert names.keys() == rows.keys()

    for row in rows.values():
        video, text, sound = (
            torch.load(tmp_path / folder / names[row["id"]], weights_only=True)
            for folder in ("latents", "conditions", "audio_latents")
        )
        assert_close(video.pop("latents"), normalised(row, project.checkpoint).bfloat16())
        sizes = {"num_frames": (row["num_frames"] + 7) // 8, "height": row["height"] // 32, "width": row["width"] // 32}
        assert video == sizes | {"fps": 24.0}
        assert_close(sound.pop("latents"), normalised(row, project.checkpoint, "audio_latent"))
        _, steps, bins = row["audio_latent_shape"]
        assert sound == {"num_time_steps": steps, "frequency_bins": bins, "duration": row["num_frames"] / 24}
        padding = 1024 - row["video_text_embedding_shape"][0]
        expected = {"prompt_attention_mask": torch.tensor([0] * padding + [1] * (1024 - padding))}
        for half in ("video", "audio"):
            tokens = tensor_of(row, f"{half}_text_embedding")
            expected[f"{half}_prompt_embeds"] = torch.cat([torch.zeros(padding, tokens.shape[1]), tokens]).bfloat16()
        assert_close(text, expected)


@pytest.mark.parametrize("recipe", DIFFSYNTH)
def test_diffsynth_gets_its_keys_scales_and_boundaries(published_as, tmp_path, recipe):
    project = published_as(recipe)
    done, files = export(project, tmp_path, "diffsynth"), files_by_row(tmp_path)
    split = {"wan-2.2": 0.417, "wan-2.2-i2v": 0.358}.get(recipe)
    shares = {"high_noise_model": (0, split), "low_noise_model": (split, 1)} if split else {"": (0, 1)}

    for command, (weights, boundaries) in zip(done.commands, shares.items(), strict=True):
        assert weights in argument(command, "--model_id_with_origin_paths")
        found = set(Path(argument(command, "--dataset_base_path")).rglob("*.pth"))
        assert len(found) == len(files)
        for name, row in project.rows().items():
            (path,) = found.intersection(files[name])
            latents, text = normalised(row, project.checkpoint)[None], tensor_of(row, "text_embedding")
            shared = {"use_gradient_checkpointing": True, "use_gradient_checkpointing_offload": False}
            if recipe == "z-image":
                shared, caption = shared | {"input_latents": latents[:, :, 0]}, {"prompt_embeds": [text]}
            elif recipe == "qwen-image":
                shared |= {"input_latents": latents[:, :, 0], "height": 32, "width": 48}
                caption = {"prompt_emb": text[None], "prompt_emb_mask": torch.tensor([[1] * len(text)])}
            else:
                shared |= {"input_latents": latents}
                shared["min_timestep_boundary"], shared["max_timestep_boundary"] = map(float, boundaries)
                caption = {"context": torch.cat([text, torch.zeros(512 - len(text), 48)])[None]}
            if recipe.endswith("-i2v"):
                shared["y"] = wan_condition(row)[None]
            if recipe == "wan-2.1-i2v":
                shared["clip_feature"] = tensor_of(row, "clip_feature")[None]
            if recipe.endswith("5b") and row["num_frames"] > 1:
                shared |= {"first_frame_latents": latents[:, :, :1], "fuse_vae_embedding_in_latents": True}
            content = torch.load(path, weights_only=True)
            assert type(content) is tuple
            assert_close(content, (shared, caption, {}))


def test_diffsynths_own_dataset_and_loss_take_a_step_on_every_row(published_as, tmp_path):
    commands = {recipe: export(published_as(recipe), tmp_path / recipe, "diffsynth").commands for recipe in DIFFSYNTH}
    jobs = [
        (recipe, argument(command, "--dataset_base_path"), argument(command, "--lora_target_modules"))
        for recipe in DIFFSYNTH
        for command in commands[recipe]
    ]
    # In a process of its own, since it brings torchvision.
    script = [sys.executable, ROOT / "tests/support/diffsynth_steps.py", json.dumps(jobs)]
    done = subprocess.run(script, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])

    for (recipe, folder, _), steps in zip(jobs, results, strict=True):
        assert len(steps) == len(published_as(recipe).rows())
        assert all(0 < step["loss"] < 100 and step["has_learnt"] for step in steps), (recipe, steps)
        # Wan 2.2 hands over from one expert to the other at these timesteps.
        if handover := {"wan-2.2": 875, "wan-2.2-i2v": 900}.get(recipe):
            least, most = (handover, 1000) if folder.endswith("high_noise") else (0, handover)
            assert_close(steps[0]["timesteps"], [float(least), float(most)], atol=5, rtol=0)


@pytest.mark.parametrize("recipe", ["hunyuan-video-1.5", "wan-2.1-i2v", "ltx-2", "hunyuan-image-3"])
def test_the_webdataset_library_reads_every_row_as_it_is_stored(published_as, tmp_path, recipe):
    project = published_as(recipe)
    export(project, tmp_path, "webdataset")
    rows, files, described = project.rows(), files_by_row(tmp_path), json.loads((tmp_path / "dataset.json").read_text())
    assert sum(shard["nsamples"] for shard in described["shards"]) == len(rows)
    assert described["scaling"] == project.versions.get().made_with.scaling.model_dump(mode="json")
    tars = [str(tmp_path / shard["url"]) for shard in described["shards"]]
    for sample in webdataset.WebDataset(tars, shardshuffle=False).decode():
        row = rows.pop(sample["json"]["id"])
        assert (sample["txt"], [Path(sample["__url__"])]) == (row["caption"], files[row["id"]])
        assert sample["json"] == {key: row[key] for key in row if not re.search("_(bytes|shape|dtype)$", key)}
        columns = [key.removesuffix("_bytes") for key in row if key.endswith("_bytes")]
        assert_close({key: sample[f"{key}.pth"] for key in columns}, {key: tensor_of(row, key) for key in columns})
    assert not rows


def test_the_printed_webdataset_command_runs(published_as, tmp_path, capsys):
    (command,) = export(published_as("hunyuan-video-1.5"), tmp_path / "it's here", "webdataset").commands
    _, _, code, folder = shlex.split(command)
    (tmp_path / "read.py").write_text(code)
    python_in_this_process([sys.executable, tmp_path / "read.py", folder])
    assert "vae_latent.pth" in capsys.readouterr().out


def test_a_changed_row_leaves_the_other_tars_alone(project, tmp_path, monkeypatch):
    monkeypatch.setattr(ours, "TAR_BYTES", 8_500_000)
    dest = tmp_path / "dest"
    project.add_lines(40).run()
    export(project, dest, "webdataset")
    before, files = stamps(dest), files_by_row(dest)
    tars = [paths[0] for paths in files.values()]
    assert 4 <= max(map(tars.count, tars)) <= 8
    project.add_lines(40, edited=[7]).run()
    export(project, dest, "webdataset")
    assert [path for path, stamp in stamps(dest).items() if before[path] != stamp] == files["clip.mp4@0#7"]
    project.add_lines(41, edited=[7]).run()
    assert export(project, dest, "webdataset").written <= 4  # a tar or its two halves, the index and dataset.json
    assert len(list(webdataset.WebDataset(list(map(str, dest.glob("*.tar"))), shardshuffle=False))) == 41


def test_every_recipe_has_a_trainer_or_is_known_to_have_only_webdataset():
    taken = {recipe for recipes in RECIPES_OF.values() for recipe in recipes or ()}
    assert taken ^ RECIPES.keys() == {"hunyuan-image-3"}
