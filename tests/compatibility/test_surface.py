"""What users' scripts, dataset files and DAGs rely on stays as release 0.1.0 had it. Additions are welcome."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from ruamel.yaml import YAML

import latentprep
from tests.compatibility import fixed, surface
from tests.compatibility.surface import losses, released
from tests.support.recipes import with_recipe

LEAST = {"name": "signs", "source": "s3://raw/clips", "output": "s3://latents/signs"}
EVERY_KEY = LEAST | {
    "manifest": {
        "columns": {"path": "clip", "caption": "text", "start": "from", "end": "to"},
        "allow": ["s3://raw/more"],
        "ignore": True,
    },
    "recipe": "wan-2.1",
    "checkpoint": "owner/model",
    "precision": {"vae": "float16", "umt5": "bfloat16"},
    "device": "cuda",
    "video": {"sizes": ["720p", "512x288"], "frames": [33, 17], "fps": 12, "clips": "all"},
    "decode_timeout": 60,
    "storage_dtype": "bfloat16",
    "shard_size": 1000,
    "max_rejected": 0.1,
    "max_removed": 0.2,
    "schedule": "0 3 * * *",
    "aws_conn_id": "store",
    "hub_conn_id": "hub",
}
ANY_RUNNER = {"gpus": 1, "queue": "gpu", "pool": "cards", "timeout_minutes": 90}
EVERY_RUNNER_KEY = {
    "local": {},
    "docker": {
        "gpu_ids": ["0", "1"],
        "shm_size": 1000,
        "cache_volume": "models",
        "network": "inner",
        "user": "1000:1000",
        "docker_url": "unix:///run/other.sock",
        "docker_conn_id": "registry",
    },
    "kubernetes": {
        "namespace": "latents",
        "cpus": 2,
        "memory": 1000,
        "node_selector": {"pool": "gpu"},
        "tolerations": [{"key": "spot", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}],
        "cache_volume": "models",
        "volumes": {"/mnt/clips": "clips"},
        "secrets": ["keys"],
        "service_account": "encoder",
        "image_pull_secrets": ["registry"],
        "kubernetes_conn_id": "cluster",
    },
}
LOADER_ATTRIBUTES = ["version", "scaling_factor", "latents_mean", "latents_std", "dropped", "padded"]
COLLATOR_DEFAULTS = {
    "hunyuan-video-1.5-i2v": {"cfg_rate": 0.0, "seed": 0, "epoch": 0, "text_length": None, "empty_caption": None},
    "hunyuan-image-3": {"cfg_factor": 1, "kv_cache": False, "posterior": "sample", "seed": 0, "epoch": 0},
}


def assert_kept(part, now):
    assert losses(released(part), now) == []


def read_back(folder, settings):
    (folder / "signs.yaml").write_text(json.dumps(settings))
    return surface.settings_of(folder / "signs.yaml")


def test_additions_are_no_loss_but_removals_changes_and_new_requirements_are():
    before = {"run": {"--force": {"default": False}, "--all": {}, "required": ["FILE"]}}
    added = {"run": {"--force": {"default": False}, "--all": {}, "--new": {}, "required": []}, "doctor": {}}
    broken = {"run": {"--force": {"default": True}, "required": ["FILE", "--to"]}}
    assert losses(before, added) == []
    assert losses(before, broken) == [
        "/run/--all: is gone",
        "/run/--force/default: was False, is now True",
        "/run/required: --to is now required",
    ]


def test_commands_keep_their_arguments_flags_and_defaults():
    assert_kept("commands", surface.commands())


def test_json_reports_keep_their_fields(tmp_path):
    recipe = "hunyuan-video-1.5"
    shutil.copytree(fixed.RELEASED / recipe, tmp_path / "out")
    file = fixed.write_whole_dataset(tmp_path, recipe, precision="float32", storage_dtype="bfloat16")
    # The second version gets a changed, an added and a removed row, and a warning, so that no list is empty.
    for suffix in ("mp4", "txt"):
        shutil.copy(tmp_path / "clips" / f"a.{suffix}", tmp_path / "clips" / f"copy.{suffix}")
        (tmp_path / "clips" / f"b.{suffix}").unlink()
    printed = {name: fixed.report(name, file) for name in ("plan", "run", "backfill", "versions", "show", "diff")}
    printed["cleanup"] = fixed.report("cleanup", file, "--keep", 1, "--keep-days", 0, "--orphan-days", 0)
    assert_kept("json", surface.fields(printed))


def test_a_story_and_a_failure_keep_their_fields(project):
    project.add_three().run()
    project.caption("a", "Another.")
    calls = {"explain": ["explain", project.file, "a.mp4"], "failure": ["run", "nowhere.yaml"]}
    printed = {name: json.loads(project.cli(*call, "--json").stdout) for name, call in calls.items()}
    assert_kept("json of explain and failures", surface.fields(printed))


def test_json_reports_of_real_encoders_keep_their_fields(project, tiny_checkpoints):
    with_recipe(project, "wan-2.1", tiny_checkpoints("wan-2.1")).set(video={"sizes": ["32x16"], "frames": [1]})
    printed = {"timing": fixed.report("run", project.file)["timing"], "verify": fixed.report("verify", project.file)}
    assert_kept("json of encoders", surface.fields(printed))


@pytest.mark.parametrize("runner", surface.RUNNERS)
def test_a_dataset_file_needs_no_more_keys_and_keeps_its_defaults(tmp_path, runner):
    given = LEAST if runner == "local" else LEAST | {"runner": surface.RUNNERS[runner]}
    settings = read_back(tmp_path, given)
    assert_kept(f"{runner} runner", settings.pop("runner"))
    assert_kept("dataset file", settings)


@pytest.mark.parametrize("runner", surface.RUNNERS)
def test_every_key_of_a_dataset_file_is_still_read(tmp_path, runner):
    given = EVERY_KEY | {"runner": surface.RUNNERS[runner] | ANY_RUNNER | EVERY_RUNNER_KEY[runner]}
    assert losses(given, read_back(tmp_path, given)) == []


def test_the_options_of_hunyuan_image_3_are_still_read(tmp_path):
    options = {"template": "pretrain", "system_prompt": "en_unified", "drop_think": True}
    file = fixed.write_whole_dataset(tmp_path, "hunyuan-image-3", options=options)
    assert fixed.report("plan", file)["rows"] == 3


def test_recipes_keep_their_names_checkpoints_and_video_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = {}
    for number, recipe in enumerate(fixed.CHECKPOINTS):
        fixed.command("init", "clips", "out", "--name", f"file{number}", "--recipe", recipe)
        settings = YAML(typ="safe").load(tmp_path / f"file{number}.yaml")
        written[recipe] = {key: settings.get(key) for key in ("checkpoint", "video")}
    assert_kept("recipes", written)


@pytest.mark.parametrize("runner", surface.RUNNERS)
def test_dags_keep_their_ids_tasks_order_params_and_assets(tmp_path, monkeypatch, runner):
    surface.write_dataset_files(tmp_path, runner)
    monkeypatch.setenv("LATENTPREP_DATASETS", str(tmp_path))
    assert_kept("dags", surface.dags(surface.parse_dags()))


def test_the_plugin_keeps_its_routes_views_and_macros():
    assert_kept("plugin", surface.plugin())


def test_python_names_keep_their_signatures():
    assert_kept("python", surface.python_names())


@pytest.mark.parametrize("recipe", COLLATOR_DEFAULTS)
def test_the_loader_keeps_its_members_and_its_batches_keep_their_keys(recipe):
    loader = latentprep.dataloader(fixed.RELEASED / recipe)
    attributes = {name: "attribute" for name in LOADER_ATTRIBUTES if hasattr(loader, name)}
    keys = {key: True for batch in loader for key in batch}
    assert_kept(f"{recipe} loader", {"members": surface.methods(type(loader)) | attributes, "batch": keys})


@pytest.mark.parametrize("recipe", COLLATOR_DEFAULTS)
def test_a_collator_takes_its_options_and_keeps_their_defaults(recipe):
    def tensors(batch):
        return {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}

    shards = (fixed.RELEASED / recipe).glob("shards/*/*.parquet")
    buckets = [pq.read_table(shard).to_pylist() for shard in shards]
    assert len(buckets) == 3
    for rows in buckets:
        plain, spelt_out = latentprep.collate(rows), latentprep.collate(rows, **COLLATOR_DEFAULTS[recipe])
        torch.testing.assert_close(tensors(plain), tensors(spelt_out), rtol=0, atol=0)
