"""The compose stack's files, with generated settings."""

import json
import subprocess
import sys

from tests.support.image import ROOT


def write_env(folder, data, socket):
    """Returns the settings."""
    subprocess.run([sys.executable, ROOT / "docker/write_env.py", folder / "stack.env", data, socket], check=True)
    lines = (line.split("=", 1) for line in (folder / "stack.env").read_text().splitlines())
    return {name: value.strip("'") for name, value in lines}


def options(folder, device):
    files = ["compose.yaml", *(["compose.cpu.yaml"] if device == "cpu" else [])]
    return [f"--env-file={folder / 'stack.env'}", *(f"--file={ROOT / 'docker' / name}" for name in files)]


def services(folder, device):
    command = ["docker-compose", *options(folder, device), "config", "--format=json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["services"]


def dataset_in_the_stack(project, **runner):
    runner = {"kind": "docker", "image": "latentprep-encoder", "queue": "gpu"} | runner
    return project.set(output="s3://datasets/signs", aws_conn_id="store", runner=runner)
