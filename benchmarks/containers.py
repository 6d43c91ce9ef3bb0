"""What containers cost: the images' sizes, a rebuild after a change to the code, and the wait for a first sample.

    .ci/with-images .venv/bin/python -m benchmarks.containers

The wait is from the start of an encode task to its first stored feature, with the demo's clips and tiny checkpoint.
The peer is the local runner, in the same run.
"""

import os
import re
import subprocess
import time
import uuid
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import docker

from latentprep.local_airflow import demo
from latentprep.local_airflow.home import Home

ROOT = Path(__file__).parents[1]
IMAGES = ("latentprep-encoder:test", "latentprep-airflow:test")


def sizes(client: docker.DockerClient) -> None:
    first, second = ({step["Id"]: step["Size"] for step in client.images.get(name).history()} for name in IMAGES)
    for name in IMAGES:
        print(f"{name}: {client.images.get(name).attrs['Size'] / 1e9:.2f} GB")
    print(f"They share {sum(first[step] for step in first.keys() & second.keys()) / 1e9:.2f} GB")


def rebuild() -> None:
    change = ROOT / "latentprep" / f"changed_{uuid.uuid4().hex}.py"
    change.touch()
    try:
        start = time.perf_counter()
        command = ["make", "images", "ENV_FILE=.tools/images.env", "DATA=.tools"]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        print(f"All images again, after a change to the code: {time.perf_counter() - start:.0f} s")
    finally:
        change.unlink()


def seconds_to_first_sample(file: Path, runner: str) -> dict[str, float]:
    """By task. Each runner starts on an empty output, so each includes the check against the reference."""
    settings = file.read_text()
    file.write_text(settings.replace("output: dataset", f"output: {uuid.uuid4().hex}") + f"runner: {runner}\n")
    demo.refresh(file, lambda news: None)
    file.write_text(settings)
    log = Home(file.parent).log("demo").read_text()

    def when(text: str) -> datetime:
        line = next(line for line in log.splitlines() if text in line)
        return datetime.fromisoformat(re.findall(r"\d{4}-\d\d-\d\dT[\d:.]+", line)[0])

    tasks = ("encode_vae", "encode_qwen")
    return {task: (when(f"{task}: 1 of") - when(f"starting task_id={task} ")).total_seconds() for task in tasks}


def main() -> None:
    client, volume = docker.from_env(), f"latentprep-benchmark-{uuid.uuid4().hex[:8]}"
    gpus = int(os.environ["DEVICE"] != "cpu")
    sizes(client)
    with TemporaryDirectory() as folder:
        file = demo.prepare(Path(folder), lambda news: None)
        local = seconds_to_first_sample(file, f"{{gpus: {gpus}}}")
        runner = f"{{kind: docker, image: '{IMAGES[0]}', gpus: {gpus}, cache_volume: {volume}}}"
        contained = seconds_to_first_sample(file, runner)
    client.volumes.get(volume).remove()
    for task, seconds in contained.items():
        print(f"{task}, to its first sample: {seconds:.1f} s in a container, {local[task]:.1f} s in the task's process")
    rebuild()


if __name__ == "__main__":
    main()
