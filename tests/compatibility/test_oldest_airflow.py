"""latentprep works beside the oldest Airflow, providers and libraries that it accepts. oldest.mk installs them."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import safetensors.torch
import torch
from packaging.requirements import Requirement
from packaging.version import Version

from tests.compatibility import fixed, surface
from tests.compatibility.surface import losses, released

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".tools" / "oldest-airflow" / "bin" / "python"
_LINES = Path(__file__).with_name("oldest-airflow.txt").read_text().splitlines()
PINS = dict(line.split("==") for line in _LINES if line and not line.startswith("#"))
# torch is linked from the main environment. jinja2 and psutil come with Airflow.
UNPINNED = {"latentprep", "torch", "jinja2", "psutil"}


@pytest.fixture
def in_oldest(tmp_path):
    """Call with an action of in_oldest_airflow.py and its arguments. It has an Airflow home of its own."""
    assert PYTHON.exists(), "`make test-services` builds this environment."

    def call(action, *arguments):
        answer = tmp_path / "answer.json"
        command = [PYTHON, "-m", "tests.compatibility.in_oldest_airflow", action, answer, *arguments]
        variables = os.environ | {"AIRFLOW_HOME": str(tmp_path / "airflow"), "LATENTPREP_DATASETS": str(tmp_path)}
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=900)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return json.loads(answer.read_text())

    return call


def test_the_floors_of_the_extras_are_the_versions_that_are_tried():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    needs = [Requirement(line) for name in extras.keys() - {"demo", "dev"} for line in extras[name]]
    floors = {
        need.name: [Version(bound.version) for bound in need.specifier if bound.operator == ">="]
        for need in needs
        if need.name not in UNPINNED
    }
    assert floors == {name: [Version(pin)] for name, pin in PINS.items()}


@pytest.mark.services
def test_the_environment_holds_the_pinned_versions(in_oldest):
    assert in_oldest("versions", *PINS) == PINS


@pytest.mark.services
def test_the_dags_parse_for_every_runner_and_the_plugin_loads(tmp_path, in_oldest):
    for runner in surface.RUNNERS:
        (tmp_path / runner).mkdir()
        surface.write_dataset_files(tmp_path / runner, runner)
    found = in_oldest("parse", *(tmp_path / runner for runner in surface.RUNNERS))
    for runner in surface.RUNNERS:
        assert losses(released("dags"), found[runner]["dags"]) == []
    operators = [found[runner]["operator"] for runner in ("local", "docker", "kubernetes")]
    assert operators == ["EncodeOperator", "DockerEncodeOperator", "KubernetesEncodeOperator"]
    assert "latentprep" in found["plugins"]
    assert losses(released("plugin"), found["plugin"]) == []


@pytest.mark.services
def test_the_refresh_dag_publishes_and_its_pages_open(tmp_path, in_oldest):
    recipe = "hunyuan-video-1.5"
    shutil.copytree(fixed.RELEASED / recipe / "features", tmp_path / "out" / "features")
    file = fixed.write_whole_dataset(tmp_path, recipe, precision="float32")
    assert in_oldest("refresh") == {"state": "success", "pages": {"": 200, "datasets/signs": 200, "report": 200}}
    assert "is valid: 3 rows" in fixed.command("validate", file)


@pytest.mark.services
@pytest.mark.real_models
def test_the_oldest_libraries_store_the_same_features_as_the_newest(tmp_path, in_oldest, tiny_checkpoints):
    """These three recipes have every encoder between them."""

    def write(side, recipe):
        checkpoint = str(tiny_checkpoints(recipe))
        return fixed.write_whole_dataset(tmp_path / side / recipe, recipe, checkpoint=checkpoint, precision="float32")

    def features(side):
        paths = (tmp_path / side).glob("*/out/features/*/*.safetensors")
        return {str(path.relative_to(tmp_path / side)): safetensors.torch.load_file(path)["value"] for path in paths}

    recipes = ["hunyuan-video-1.5-i2v", "wan-2.1", "hunyuan-image-3"]
    assert in_oldest("run", *(write("oldest", recipe) for recipe in recipes)) == ["published"] * 3
    for recipe in recipes:
        fixed.command("run", write("newest", recipe))
    assert len(features("newest")) == 11 + 7 + 6
    torch.testing.assert_close(features("oldest"), features("newest"), rtol=1e-4, atol=1e-4)
