"""The compose stack's files, with generated settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def write_env(folder, data, socket):
    """Returns the settings."""
    subprocess.run([sys.executable, ROOT / "docker/write_env.py", folder / "stack.env", data, socket], check=True)
    lines = (line.split("=", 1) for line in (folder / "stack.env").read_text().splitlines())
    return {name: value.strip("'") for name, value in lines}


def options(folder, device):
    files = ["compose.yaml", *(["compose.cpu.yaml"] if device == "cpu" else [])]
    return [f"--env-file={folder / 'stack.env'}", *(f"--file={ROOT / 'docker' / name}" for name in files)]


def services(folder, device, **variables):
    command = ["docker-compose", *options(folder, device), "config", "--format=json"]
    variables |= {"PATH": os.environ["PATH"], "DEVICE": device}
    return json.loads(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)["services"]
