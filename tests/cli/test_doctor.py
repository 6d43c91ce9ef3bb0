import json
import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from latentprep.cli import app
from latentprep.encoders import devices
from tests.support.faults import faulty_proxy


@pytest.fixture(autouse=True)
def _no_compiling(monkeypatch):
    """It takes half a minute. The doctor's test in a container does compile."""
    monkeypatch.setattr("latentprep.encoders.parts.fusing.compiler_problem", lambda device: None)


def doctor(project):
    result = CliRunner().invoke(app, ["doctor", str(project.file), "--json"])
    answer = json.loads(result.stdout)
    problems = {found["subject"]: found["detail"] for found in answer["findings"] if found["state"] == "problem"}
    assert (result.exit_code, answer["ok"]) == ((1, False) if problems else (0, True))
    return problems


def test_a_sound_setup_passes_and_leaves_no_file(project):
    result = CliRunner().invoke(app, ["doctor", str(project.add_three().set(device="cpu").file)])
    assert (result.exit_code, "PROBLEM" in result.stdout, list(project.store.list())) == (0, False, [])
    for subject in ("source", "output", "conditional writes", "checkpoint", "device", "memory", "disk", "compiler"):
        assert f"ok         {subject} " in result.stdout


def test_all_that_is_wrong_is_listed_at_once_with_its_cure(project, new_bucket, monkeypatch):
    output = new_bucket("moto")
    weights = project.own_checkpoint() / "text_encoder/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    monkeypatch.setattr(devices, "visible", dict)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], lambda *_: "unconditional") as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        problems = doctor(project.set(source="nowhere", output=output, device="cuda"))
    cures = {
        "conditional writes": "Upgrade the server",
        "source": "Give a folder",
        "checkpoint": "model.safetensors is not whole",
        "disk": "Free some",
        "device": "set `device: cpu`",
    }
    assert {subject: cure for subject, cure in cures.items() if cure in problems.pop(subject)} == cures
    assert problems == {}


def test_an_output_that_cannot_be_used_hides_no_other_problem(project, new_bucket):
    problems = doctor(project.set(output=f"{new_bucket('moto')}-typo/signs", device="cpu"))
    assert list(problems) == ["output", "source"]
    assert ("Create it first" in problems["output"], "holds no clips" in problems["source"]) == (True, True)


def test_clips_without_captions_are_a_problem(project):
    project.add_three()
    (project.source / "a.txt").unlink()
    assert "1 of 3 inputs are rejected" in doctor(project.set(device="cpu"))["source"]


def test_a_gpu_that_is_too_small_is_a_problem(project, monkeypatch):
    monkeypatch.setattr(devices, "visible", lambda: {"GPU-a": torch.device("cuda", 0)})
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "A small card")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**9, 10**9))
    assert "cuda:0 has 1.0 GB free of 1.0 GB, but" in doctor(project.add_three())["memory"]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (80 * 10**9, 80 * 10**9))
    assert doctor(project) == {}


def test_an_engine_that_does_not_answer_is_a_problem(project):
    problems = doctor(project.add_three().set(runner={"kind": "docker", "image": "encoder"}))
    assert (list(problems), "Docker does not answer" in problems["engine"]) == (["engine"], True)


def test_a_wrong_dataset_file_is_a_problem(project):
    assert "Did you mean source?" in doctor(project.set(sorce="clips"))["dataset file"]
