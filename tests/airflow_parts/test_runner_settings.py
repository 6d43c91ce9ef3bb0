import tarfile
from datetime import timedelta

import pytest

from latentprep.pipeline.run import Run
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep_dags.factory import build_dags
from latentprep_operators import encode
from latentprep_operators.mounts import _with_links, folders_to_read

DOCKER, PODS = {"kind": "docker", "image": "encoder"}, {"kind": "kubernetes", "image": "encoder"}


@pytest.mark.parametrize("runner", [{}, DOCKER, PODS])
def test_only_the_encoders_take_the_queue_the_pool_and_the_timeout(project, runner):
    project.set(runner=runner | {"queue": "gpu", "pool": "gpus", "timeout_minutes": 90})
    project.set(source="s3://raw/clips", output="s3://out/signs", checkpoint="owner/model")
    tasks = build_dags()[f"{project.settings['name']}_backfill"].tasks
    assert {(task.task_id.startswith("encode_"), task.queue, task.pool, task.execution_timeout) for task in tasks} == {
        (True, "gpu", "gpus", timedelta(minutes=90)),
        (False, "default", "default_pool", None),
    }


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        ({}, "auto"),
        ({"runner": {"gpus": 1}}, "cuda"),
        ({"runner": DOCKER}, "cuda"),
        ({"runner": DOCKER | {"gpus": 0}}, "cpu"),
        ({"runner": DOCKER, "device": "cpu"}, "cpu"),
    ],
)
def test_a_container_is_for_a_gpu_unless_told_otherwise(project, settings, device):
    assert Dataset.load(project.set(**settings).file).device_of("vae") == device


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"runner": "docker"}, "runner: write it like {kind: docker"),
        ({"runner": {"kind": "podman"}}, "The kinds are: local, docker, kubernetes"),
        ({"runner": {"kind": "docker"}}, "runner.image: this key is required"),
        ({"runner": DOCKER | {"gpu": 1}}, "unknown key 'gpu'. Did you mean gpus?"),
        ({"runner": DOCKER | {"gpus": 8}}, "runner.gpus: use 1 or 0"),
        ({"runner": DOCKER | {"image": "{{ var.value.x }}"}}, "runner.image: write it like"),
        ({"runner": DOCKER | {"gpus": 1}, "device": "cpu"}, "contradicts"),
        ({"runner": PODS}, "output: pods cannot write to a local folder"),
        ({"runner": PODS, "output": "s3://out/signs"}, "source: pods cannot read"),
    ],
)
def test_a_wrong_runner_is_one_clear_message(project, settings, message):
    with pytest.raises(SettingsError) as raised:
        Dataset.load(project.set(**settings).file)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(("settings", "asked"), [({}, {"vae": 10, "gemma": 4}), ({"cpus": 4}, {"vae": 4, "gemma": 4})])
def test_a_pod_asks_for_its_encoders_cores_unless_the_file_says_how_many(project, settings, asked):
    runner = {"kind": "kubernetes", "image": "encoder"} | settings
    project.set(
        recipe="ltx-2", video={}, source="s3://raw/clips", output="s3://out/signs", checkpoint="a/b", runner=runner
    )
    dataset = Dataset.load(project.file)
    assert {name: dataset.runner.cpus_for(dataset.recipe.encoder(name).cores) for name in asked} == asked


def test_a_missing_provider_breaks_only_its_dataset(project, monkeypatch):
    monkeypatch.setitem(encode._OPERATORS, "docker", "absent_provider:Operator")
    (project.folder / "other.yaml").write_text("{name: other, source: a, output: b, runner: {kind: docker, image: x}}")
    dags = build_dags()
    assert "with its `docker` extra" in dags["other_yaml_broken"].doc_md
    assert f"{project.settings['name']}_refresh" in dags


def test_mounts_follow_links_to_files_and_folders_hop_by_hop(tmp_path):
    for folder in ("source", "snapshot", "blobs", "disk/part"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("blobs/1", "disk/part/b", "source/c"):
        (tmp_path / file).touch()
    links = {"source/a": "../snapshot/a", "snapshot/a": "../blobs/1", "source/part": tmp_path / "disk/part"}
    for link, target in (links | {"source/d": "c", "source/broken": "/nowhere/x", "source/loop": "loop"}).items():
        (tmp_path / link).symlink_to(target)
    found = _with_links(tmp_path / "source", ["a", "part/b", "c", "d", "broken", "loop"])
    assert found == {tmp_path / folder for folder in ("source", "snapshot", "blobs", "disk/part")}


def test_a_container_gets_every_sources_root_and_what_a_shard_links_to(project):
    folder = project.add_three().folder
    for name in ("blobs", "shards", "lists"):
        (folder / name).mkdir()
    project.add("d")
    with tarfile.open(folder / "blobs/0", "w") as shard:
        for name in ("d.mp4", "d.txt"):
            shard.add(project.source / name, name)
    (folder / "shards/0.tar").symlink_to("../blobs/0")
    (folder / "lists/m.csv").write_text("id,caption\na,One.\n")
    listed = {"name": "listed", "source": "lists/m.csv", "manifest": {"root": "clips", "path": "{id}.mp4"}}
    report = project.set(source=None, sources=[listed, {"name": "packed", "source": "shards"}]).run()
    run = Run.open(project.settings["output"], report.run, open_backend, Progress())
    mounted = folders_to_read(run, run.dataset.recipe.encoders[0], 0)
    assert {each.name for each in mounted if each.parent == folder} == {"clips", "shards", "blobs"}
