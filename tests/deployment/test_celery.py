"""The compose stack's Airflow services as processes, with its commands and variables, on real Postgres and Redis."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import create_engine, inspect

from tests.support import compose, servers
from tests.support.airflow_server import Api
from tests.support.project import assert_same_rows
from tests.support.servers import ACCESS_KEY, SECRET_KEY, free_port, wait_for

pytestmark = pytest.mark.services

NO_PAUSE_BETWEEN_TRIES = """
from datetime import timedelta
def task_policy(task):
    task.retry_delay = timedelta(0)
"""


class Stack:
    def __init__(self, project, engine, s3, exits):
        self.folder, self.home, self.running = project.folder, project.folder / "airflow", {}
        self.settings = compose.write_env(self.folder, self.folder, engine.folder)
        self.services, self.port = compose.services(self.folder, "cpu"), free_port()
        self.here = {
            "postgres:5432": exits.enter_context(servers.postgres(self.settings["POSTGRES_PASSWORD"])),
            "redis:6379": exits.enter_context(servers.redis(self.settings["REDIS_PASSWORD"])),
            "api-server:8080": f"127.0.0.1:{self.port}",
            "http://s3:9000": s3,
            self.settings["S3_PASSWORD"]: SECRET_KEY,
            '"login": "latentprep"': f'"login": "{ACCESS_KEY}"',
        }
        (self.home / "config").mkdir(parents=True)
        (self.home / "config/airflow_local_settings.py").write_text(NO_PAUSE_BETWEEN_TRIES)
        exits.callback(lambda: [self.kill(name) for name in list(self.running)])

    def start(self, name):
        variables = dict(self.services[name]["environment"])
        for there, here in self.here.items():
            variables = {key: value.replace(there, here) for key, value in variables.items()}
        inherited = {key: value for key, value in os.environ.items() if "ACCESS_KEY" not in key}
        variables = inherited | variables | ({"AWS_ACCESS_KEY_ID": ACCESS_KEY} if name == "init" else {})
        variables |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "25",
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
        }
        command = [word.replace("$$", "$") for word in self.services[name]["command"]]
        with (self.home / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(command, env=variables, stdout=log, stderr=log, cwd=self.home)
        return self.running[name]

    def kill(self, name):
        process = self.running.pop(name)
        with suppress(psutil.NoSuchProcess):
            for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture
def stack(project, engine, minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    with ExitStack() as exits:
        yield Stack(project, engine, minio, exits)


def test_two_workers_build_one_dataset_and_one_killed_mid_batch_loses_no_finished_clip(project, stack, engine):
    for index in range(6):
        project.add(f"clip{index}", "A plain street.", frames=9)
    project.set(video={"sizes": ["160x160"], "frames": [9]}).run()
    local_rows, vae = project.rows(), project.versions.get().made_with.encoders["vae"].fingerprint
    compose.dataset_in_the_stack(project, gpus=0, docker_url=engine.url)
    frozen = []

    def freeze_the_first_vae(container):
        if not frozen and b"encode_vae: 1 of 6" in container.output:
            container.process.send_signal(signal.SIGSTOP)
            frozen.append(container)

    engine.on_output = freeze_the_first_vae
    assert stack.start("init").wait() == 0
    del stack.running["init"]
    for name in ("api-server", "scheduler", "dag-processor", "cpu-worker", "gpu-worker"):
        stack.start(name)
    login = (f"http://127.0.0.1:{stack.port}", "admin", stack.settings["ADMIN_PASSWORD"])
    api = wait_for(lambda: Api().log_in_at(*login), 300, "Airflow")
    api.trigger("signs_refresh")

    wait_for(lambda: frozen, 400, "the first latent")
    stack.kill("gpu-worker")
    finished = list(project.store.list(f"features/{vae}/"))
    assert (frozen[0].id in engine.present, 1 <= len(finished) < 6) == (True, True)
    stack.start("gpu-worker")
    (run,) = api.finished_runs("signs_refresh")
    assert (run["state"], engine.present, frozen[0].process.poll()) == ("success", {}, -signal.SIGKILL)
    assert_same_rows(project.rows(), local_rows)
    assert frozen[0].request["HostConfig"]["NetworkMode"] == "latentprep-encoders"

    tasks = f"/api/v2/dags/signs_refresh/dagRuns/{run['dag_run_id']}/taskInstances"
    encoded = api.call(f"{tasks}/publish/xcomEntries/return_value")["value"]["encoded"]
    assert encoded["vae"] == 6 - len(finished)
    ran = [task for task in api.call(tasks)["task_instances"] if task["state"] == "success"]
    assert {task["task_id"] for task in ran if task["queue"] == "gpu"} == {"encode_vae", "encode_qwen"}

    logs = [path.read_text() for path in stack.home.rglob("*.log")]
    assert any("which an earlier try left" in log for log in logs)
    database = stack.services["init"]["environment"]["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
    assert SECRET_KEY not in str([logs, whole_database(database.replace("postgres:5432", stack.here["postgres:5432"]))])


def whole_database(address):
    """Serialized DAGs, rendered fields, XComs and all else."""
    with create_engine(address).connect() as link:
        tables = inspect(link).get_table_names()
        assert {"serialized_dag", "xcom", "rendered_task_instance_fields"} <= {*tables}
        return [link.exec_driver_sql(f'SELECT t::text FROM "{table}" t').scalars().all() for table in tables]
