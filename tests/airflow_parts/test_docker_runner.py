"""The real DockerOperator, against a stand-in engine that runs the image's entry point."""

import os
import signal
import subprocess

import pytest

from latentprep.steps import plan
from tests.support import hub
from tests.support.project import assert_same_rows
from tests.support.servers import SECRET_KEY

pytestmark = pytest.mark.services


@pytest.fixture
def in_docker(project, engine):
    return lambda **keys: project.set(
        runner={"kind": "docker", "image": "latentprep-encoder", "gpus": 0} | keys | {"docker_url": engine.url}
    )


@pytest.fixture
def vae_only(project):
    """The next run has one batch, of three clips for the VAE."""
    project.add_three().run()
    return project.set(video={"sizes": ["32x32"], "frames": [5]})


def test_the_image_has_no_airflow(image):
    found = subprocess.run([image.folder / "bin/python", "-c", "import airflow"], env={}, cwd="/", capture_output=True)
    assert b"No module named 'airflow'" in found.stderr


def test_containers_give_the_local_runners_tensors_and_no_secret_shows(connected, in_docker, engine, run_dag, capfd):
    in_docker()
    result = run_dag()
    assert (result.state, len(engine.created), engine.present) == ("success", 3, {})
    assert_same_rows(connected.rows(), connected.local_rows)
    logs = "".join(capfd.readouterr())
    assert "encode_vae: 3 of 3 done" in logs

    requests = [container.request | {"Env": None} for container in engine.created]
    stored = [connected.store.read(entry.key) for entry in connected.store.list()]
    places = str([result.serialized, result.rendered, result.xcoms, result.events, logs, requests, stored])
    for container in engine.created:
        assert {SECRET_KEY, hub.TOKEN} <= {*container.variables.values()}
        assert container.mounts == {"/cache": ("volume", "latentprep-models", False)}
        assert container.request["HostConfig"]["NetworkMode"] == "host"  # MinIO is on loopback
    assert [SECRET_KEY in places, hub.TOKEN in places, "HF_TOKEN" in os.environ] == [False] * 3


def test_a_gpu_container_gets_its_mounts_and_fails_at_once_without_a_gpu(vae_only, in_docker, engine, run_dag, capfd):
    project, elsewhere = vae_only, vae_only.folder / "{{ elsewhere }}"
    elsewhere.mkdir()
    (project.source / "a.mp4").symlink_to((project.source / "a.mp4").rename(elsewhere / "a.mp4"))
    in_docker(gpus=1, shm_size="1GiB")
    engine.image.variables["CUDA_VISIBLE_DEVICES"] = ""
    result = run_dag()
    assert (result.in_state("failed"), result.tries["encode_vae"], engine.present) == ({"encode_vae"}, 1, {})
    assert "refused the work: error: The dataset file asks for a GPU" in "".join(capfd.readouterr())

    (container,) = engine.created
    host, output = container.request["HostConfig"], project.settings["output"]
    assert [(request["Count"], request["Capabilities"]) for request in host["DeviceRequests"]] == [(-1, [["gpu"]])]
    assert (host["ShmSize"], container.request["User"]) == (2**30, f"{os.getuid()}:{os.getgid()}")
    assert container.mounts == {
        "/cache": ("volume", "latentprep-models", False),
        "/gpu-locks": ("volume", "latentprep-gpu-locks", False),
        output: ("bind", output, False),
        **{str(f): ("bind", str(f), True) for f in (project.source, elsewhere, project.settings["checkpoint"])},
    }
    assert not [name for name in container.variables if name.startswith("AWS")]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"gpus": 1, "gpu_ids": [2, 3]}, "Docker has no GPU to give"), ({"image": "typo"}, "a container from typo")],
)
def test_what_the_engine_cannot_do_fails_at_once(vae_only, in_docker, engine, run_dag, capfd, keys, message):
    engine.has_gpu_runtime = False
    in_docker(**keys)
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.present) == ("failed", 1, {})
    assert message in "".join(capfd.readouterr())
    assert all(c.request["HostConfig"]["DeviceRequests"][0]["DeviceIDs"] == ["2", "3"] for c in engine.created)


def test_an_image_of_another_release_refuses_the_work(vae_only, in_docker, run_dag, monkeypatch, capfd):
    monkeypatch.setattr("latentprep.checkpoint.FEATURE_FORMAT", 99)  # here, and not in the container
    monkeypatch.setattr(
        plan, "_work", lambda run, spec, *rest, work=plan._work: work(run, spec, *rest) * spec.reads_pixels
    )
    before = list(vae_only.store.list("features/"))
    in_docker()
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], list(vae_only.store.list("features/"))) == ("failed", 1, before)
    assert "does not have the planned fingerprint" in "".join(capfd.readouterr())


def test_a_container_that_dies_is_tried_again_and_its_finished_clips_are_kept(vae_only, in_docker, engine, run_dag):
    def die_once(container):
        if container is engine.created[0] and b"1 of 3 done" in container.output:
            container.process.kill()

    engine.on_output = die_once
    in_docker()
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.present) == ("success", 2, {})
    assert [xcom["encoded"]["vae"] < 3 for xcom in result.xcoms if isinstance(xcom, dict) and "encoded" in xcom] == [
        True
    ]
    vae_only.assert_as_from_scratch()


def test_a_container_that_hangs_is_removed_at_the_timeout(vae_only, in_docker, engine, run_dag, monkeypatch, capfd):
    start = engine.start
    monkeypatch.setattr(engine, "start", lambda c: start(c) or c.process.send_signal(signal.SIGSTOP))
    in_docker(timeout_minutes=0.03)
    result = run_dag()
    assert (result.state, len(engine.created), engine.present) == ("failed", 3, {})
    assert [container.process.returncode for container in engine.created] == [-signal.SIGKILL] * 3
    assert "AirflowTaskTimeout" in "".join(capfd.readouterr())


def test_a_task_that_is_killed_stops_and_removes_its_container(vae_only, in_docker, engine, run_dag, monkeypatch):
    from airflow.providers.docker.operators import docker

    from latentprep_operators.encode_docker import DockerEncodeOperator

    tasks, step, fetch = [], DockerEncodeOperator.step, docker.fetch_logs
    monkeypatch.setattr(DockerEncodeOperator, "step", lambda task, *rest: tasks.append(task) or step(task, *rest))

    def killed_once(stream, log):
        if len(tasks) == 1:
            next(stream)  # the container is at work
            tasks[0].on_kill()  # as Airflow does on SIGTERM
            seen.append((dict(engine.present), engine.created[0].process.poll()))
        return fetch(stream, log)

    seen = []
    monkeypatch.setattr(docker, "fetch_logs", killed_once)
    in_docker()
    assert (run_dag().state, seen) == ("success", [({}, 128 + signal.SIGTERM)])
