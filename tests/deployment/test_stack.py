"""`make stack` as a user starts it, with real footage and the encoders in real containers."""

import os
import subprocess
import uuid
from urllib.request import Request, urlopen

import pytest

from latentprep.local_airflow.footage import write_clips
from tests.support import compose
from tests.support.airflow_server import Api
from tests.support.engine import SOCKET
from tests.support.rows import assert_close_rows
from tests.support.servers import free_port, wait_for

pytestmark = pytest.mark.engine
DEVICE = os.environ.get("DEVICE")


class Stack:
    def __init__(self, folder):
        self.folder, self.name = folder, f"latentprep-test-{uuid.uuid4().hex[:8]}"
        self.settings = compose.write_env(folder, folder, SOCKET)
        self.port, self.s3_port = free_port(), free_port()
        self.variables = os.environ | {
            "DOCKER_HOST": f"unix://{SOCKET}",
            "STACK": self.name,
            "AIRFLOW_PORT": str(self.port),
            "S3_PORT": str(self.s3_port),
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "45",
        }

    def make(self):
        command = ["make", "stack", f"ENV_FILE={self.folder / 'stack.env'}"]
        subprocess.run(command, cwd=compose.ROOT, env=self.variables, check=True)

    def compose(self, *arguments):
        command = ["docker", "compose", *compose.options(self.folder, DEVICE), *arguments]
        return subprocess.run(command, env=self.variables, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def stack(project, engine):
    stack = Stack(project.folder)
    yield stack
    print(stack.compose("logs", "--tail=60"))  # pytest shows it after a failure
    stack.compose("kill")
    for container in encoders_of(stack, engine):
        container.remove(force=True)
    stack.compose("down", "--volumes")


def encoders_of(stack, engine, *labels):
    filters = {"network": f"{stack.name}-encoders", "label": ["latentprep.batch", *labels]}
    return engine.client.containers.list(all=True, filters=filters, ignore_removed=True)


def test_the_stack_gives_the_local_runners_tensors_although_its_worker_dies_mid_batch(
    project, stack, engine, monkeypatch
):
    write_clips(project.source)
    project.set(video={"sizes": ["224x128", "128x224"], "frames": [17]}, max_rejected=0.2).own_checkpoint()
    project.run()
    local_rows, vae = project.rows(), project.versions.get().made_with.encoders["vae"].fingerprint
    runner = engine.runner(queue="gpu", gpus=int(DEVICE != "cpu")) | {"docker_url": None}
    project.set(output="s3://datasets/signs", aws_conn_id="store", runner=runner)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{stack.s3_port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "latentprep")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", stack.settings["S3_PASSWORD"])

    stack.make()
    # At once, and with no second try: the command returns only when Airflow is ready.
    api = Api().log_in_at(f"http://127.0.0.1:{stack.port}", "admin", stack.settings["ADMIN_PASSWORD"])
    api.trigger("signs_refresh")

    (first,) = wait_for(lambda: encoders_of(stack, engine, "airflow.task_id=encode_vae"), 900, "the VAE", every=1)
    wait_for(lambda: b"encode_vae: 1 of 5" in first.logs(), 600, "the first latent")
    first.pause()
    stack.compose("kill", "gpu-worker")
    finished = list(project.store.list(f"features/{vae}/"))
    assert (first in encoders_of(stack, engine), 1 <= len(finished) < 5) == (True, True)
    stack.compose("start", "gpu-worker")
    (run,) = api.finished_runs("signs_refresh", seconds=1200)
    assert (run["state"], encoders_of(stack, engine)) == ("success", [])
    assert_close_rows(project.rows(), local_rows)

    tasks = f"/api/v2/dags/signs_refresh/dagRuns/{run['dag_run_id']}/taskInstances"
    encoded = api.call(f"{tasks}/publish/xcomEntries/return_value")["value"]["encoded"]
    assert (encoded["vae"], project.share_of_the_last_try() < 1) == (5, True)
    on_the_gpu_worker = {task["task_id"] for task in api.call(tasks)["task_instances"] if task["queue"] == "gpu"}
    assert on_the_gpu_worker == {"encode_vae", "encode_qwen", "encode_byt5"}

    def page(path):
        return urlopen(Request(f"{api.url}/latentprep/{path}", headers={"Cookie": f"_token={api.token}"})).read()

    assert b"cannot be read" not in page("")
    assert b"224x128x17" in page("datasets/signs")

    logs = stack.compose("exec", "-T", "cpu-worker", "grep", "-rh", "", "/airflow/logs") + stack.compose("logs")
    assert "which an earlier try left" in logs
    dump = "PGPASSWORD=$POSTGRES_PASSWORD pg_dump --host 127.0.0.1 --username airflow airflow"
    database = stack.compose("exec", "-T", "postgres", "sh", "-c", dump)
    assert all(f"COPY public.{table} " in database for table in ("serialized_dag", "xcom"))
    assert stack.settings["S3_PASSWORD"] not in logs + database
