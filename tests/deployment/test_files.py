import os
import re
import subprocess

import pytest

from tests.support import compose
from tests.support.compose import ROOT


def pins(name):
    lines = (line.split("==") for line in (ROOT / name).read_text().splitlines() if not line.startswith("#"))
    return {(re.sub(r"[-_.]", "-", package.lower()), version) for package, version in lines}


@pytest.mark.parametrize("image", ["encoder", "airflow"])
def test_the_images_pin_the_versions_that_are_tested(image):
    assert pins(f"docker/{image}-requirements.txt") < pins("requirements.txt")
    (torch,) = set(re.findall(r"torch==([\d.]+)", (ROOT / f"docker/{image}.Dockerfile").read_text()))
    assert ("torch", torch) in pins(f"docker/{image}-requirements.txt")


def test_secrets_are_generated_once_for_each_stack_and_kept_private(tmp_path):
    (other := tmp_path / "other").mkdir()
    first, again, second = (compose.write_env(folder, tmp_path, tmp_path) for folder in (tmp_path, tmp_path, other))
    secret = {name for name in first if re.search("PASSWORD|SECRET|KEY", name)}
    assert (first, {name for name in first if first[name] != second[name]}) == (again, secret)
    assert (len(secret), (tmp_path / "stack.env").stat().st_mode & 0o777) == (7, 0o600)


@pytest.mark.services
@pytest.mark.parametrize("device", ["cuda", "cuda12", "cpu"])
def test_the_stack_is_valid_binds_loopback_and_gives_one_service_the_socket(tmp_path, device):
    data = tmp_path / "my clips: it's"
    compose.write_env(tmp_path, data, tmp_path)
    services = compose.services(tmp_path, device)
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"] * 2
    mounts = {name: [volume["target"] for volume in service.get("volumes", [])] for name, service in services.items()}
    assert [name for name in mounts if "/var/run/docker.sock" in mounts[name]] == ["gpu-worker"]
    assert str(data) in mounts["gpu-worker"]
    assert ("deploy" in services["encoder"]) == (device != "cpu")
    assert [services[name]["build"]["args"]["DEVICE"] for name in ("encoder", "init")] == [device] * 2
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["encoder", "init"]


@pytest.mark.services
def test_every_outside_image_and_index_can_come_from_a_mirror(tmp_path):
    compose.write_env(tmp_path, tmp_path, tmp_path)
    names = ["PYTHON_IMAGE", "POSTGRES_IMAGE", "REDIS_IMAGE", "MICROMAMBA_IMAGE", "TORCH_CPU_INDEX"]
    services = compose.services(tmp_path, "cpu", **{name: f"mirror/{name.lower()}" for name in names})
    assert [services[name]["image"] for name in ("postgres", "redis")] == [
        "mirror/postgres_image",
        "mirror/redis_image",
    ]
    assert services["s3"]["build"]["args"] == {"MICROMAMBA_IMAGE": "mirror/micromamba_image"}
    for name in ("encoder", "init"):
        given = services[name]["build"]["args"]
        assert (given["PYTHON_IMAGE"], given["TORCH_CPU_INDEX"]) == ("mirror/python_image", "mirror/torch_cpu_index")


def test_make_stack_says_when_the_compose_plugin_is_missing(tmp_path):
    (tmp_path / "docker").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "docker").chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["make", "stack", f"ENV_FILE={tmp_path / 'env'}"]
    made = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (made.returncode, "compose plugin" in made.stderr, (tmp_path / "env").exists()) == (2, True, False)


@pytest.mark.services
def test_the_workflow_is_valid():
    checked = subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*")], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
