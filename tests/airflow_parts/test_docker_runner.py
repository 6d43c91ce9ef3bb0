"""The Docker operator on a real engine, with the encoder image."""

import json
import os
from pathlib import Path

import pytest

from latentprep.pipeline.work import EncoderWork
from tests.support import hub
from tests.support.engine import empty_registry, mounts_of, variables_of
from tests.support.faults import picky_proxy
from tests.support.rows import assert_close_rows
from tests.support.servers import SECRET_KEY

pytestmark = pytest.mark.engine
without_a_gpu = pytest.mark.skipif(Path("/dev/nvidia0").exists(), reason="the engine must have no GPU to give")


@pytest.fixture
def in_docker(project, engine):
    return lambda **keys: project.set(runner=engine.runner(**keys))


@pytest.fixture
def vae_only(project):
    """The next run has one batch, of three clips for the VAE. Each takes long enough to be interrupted."""
    project.add_three().run()
    return project.set(video={"sizes": ["256x256"], "frames": [5]})


def why_it_stopped(result):
    return next(xcom for xcom in result.xcoms if isinstance(xcom, str) and "container" in xcom)


def test_containers_give_the_local_runners_tensors_with_the_workers_settings_and_show_no_secret(
    connected, in_docker, engine, run_dag, capfd, monkeypatch
):
    with picky_proxy(os.environ["AWS_ENDPOINT_URL"], connected.folder) as (endpoint, certificate):
        config = {"request_checksum_calculation": "when_required", "s3": {"addressing_style": "path"}}
        extra = {"endpoint_url": endpoint, "verify": str(certificate), "config_kwargs": config}
        connection = json.loads(os.environ["AIRFLOW_CONN_STORE"]) | {"extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(connection))
        in_docker()
        result = run_dag()
    assert (result.state, len(engine.created), engine.present) == ("success", 3, [])
    assert_close_rows(connected.rows(), connected.local_rows)
    logs = "".join(capfd.readouterr())
    assert "encode_vae: 3 of 3 done" in logs

    requests = [container | {"Config": container["Config"] | {"Env": None}} for container in engine.created]
    stored = [connected.store.read(entry.key) for entry in connected.store.list()]
    places = str([result.serialized, result.rendered, result.xcoms, result.events, logs, requests, stored])
    assert [SECRET_KEY in places, hub.TOKEN in places, "HF_TOKEN" in os.environ] == [False] * 3
    for container in engine.created:
        assert {SECRET_KEY, hub.TOKEN} <= {*variables_of(container).values()}
        assert mounts_of(container) == {"/cache": (engine.cache_volume, True)}
        labels = container["Config"]["Labels"]
        assert (labels["airflow.dag_id"], labels["airflow.run_id"]) == (result.dag_id, result.run_id)
        assert container["Name"].startswith(f"/{result.dag_id}-{labels['airflow.task_id']}-0-")
    tasks = {container["Config"]["Labels"]["airflow.task_id"] for container in engine.created}
    assert tasks == {"encode_vae", "encode_qwen", "encode_byt5"}


def test_a_container_follows_links_writes_as_its_user_and_cannot_change_the_source(
    vae_only, in_docker, engine, run_dag
):
    project, elsewhere, output = vae_only, vae_only.folder / "{{ elsewhere }}", Path(vae_only.settings["output"])
    elsewhere.mkdir()
    (project.source / "a.mp4").symlink_to((project.source / "a.mp4").rename(elsewhere / "a.mp4"))
    read = [project.source, elsewhere, project.own_checkpoint()]
    user = 4321 if os.getuid() == 0 else os.getuid()  # one that the image's /etc/passwd does not know
    for path in project.folder.rglob("*"):
        os.chown(path, user, -1)
    before, refusals = set(output.glob("features/*/*")), []

    def try_to_write(container, text):
        if not refusals:
            refusals.extend(container.exec_run(["touch", str(folder / "new")]).output for folder in read)

    engine.on_output = try_to_write
    in_docker(user=f"{user}:{os.getgid()}", shm_size="1GiB")
    # The worker makes these two first, and here it is not the container's user.
    for folder in ("tmp", "runs", "marks/leases/runs"):
        (output / folder).chmod(0o777)
    umask = os.umask(0)
    try:
        result = run_dag()
    finally:
        os.umask(umask)
    assert (result.state, [b"Read-only file system" in said for said in refusals]) == ("success", [True] * 3)
    assert [path.stat().st_uid for path in set(output.glob("features/*/*")) - before] == [user] * 3

    (container,) = engine.created
    assert (container["HostConfig"]["ShmSize"], container["HostConfig"]["CpuShares"]) == (2**30, 4 * 1024)
    assert mounts_of(container) == {
        "/cache": (engine.cache_volume, True),
        str(output): (str(output), True),
        **{str(folder): (str(folder), False) for folder in read},
    }
    assert not [name for name in variables_of(container) if "KEY" in name and name.startswith("AWS")]


@without_a_gpu
@pytest.mark.parametrize(("keys", "asked"), [({}, (-1, None)), ({"gpu_ids": [2, 3]}, (0, ["2", "3"]))])
def test_a_gpu_that_the_engine_cannot_give_fails_at_once(vae_only, in_docker, engine, run_dag, capfd, keys, asked):
    in_docker(gpus=1, **keys)
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.present) == ("failed", 1, [])
    assert "Docker has no GPU to give" in "".join(capfd.readouterr())
    (container,) = engine.created
    (request,) = container["HostConfig"]["DeviceRequests"]
    assert (request["Count"], request["DeviceIDs"] or None, request["Capabilities"]) == (*asked, [["gpu"]])
    assert mounts_of(container)["/gpu-locks"] == ("latentprep-gpu-locks", True)


def test_an_image_that_no_registry_has_fails_at_once(vae_only, in_docker, engine, run_dag):
    with empty_registry() as registry:
        in_docker(image=f"{registry}/typo")
        result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.created) == ("failed", 1, [])
    assert "cannot make a container from 127.0.0.1" in why_it_stopped(result)


@pytest.mark.parametrize(
    ("entry_point", "tries", "message"),
    [
        (["python", "-c", "import gone"], 3, "ended with status 1. Its last lines:\n  Traceback"),
        (["python", "/gone.py"], 3, "ended with status 2. Its last lines:\n  python: can't open file"),
        (["gone"], 1, "executable file not found"),
    ],
)
def test_a_broken_image_is_explained(vae_only, in_docker, engine, run_dag, entry_point, tries, message):
    in_docker(image=engine.image_with(f"ENTRYPOINT {json.dumps(entry_point)}"))
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.present) == ("failed", tries, [])
    assert message in why_it_stopped(result)


def test_a_container_that_runs_out_of_memory_says_so(vae_only, in_docker, engine, run_dag):
    engine.on_create = lambda container: container.update(mem_limit="24m", memswap_limit="24m")
    in_docker()
    result = run_dag()
    assert (result.state, engine.present) == ("failed", [])
    assert "was killed because it ran out of memory" in why_it_stopped(result)


def test_an_image_of_another_release_refuses_the_work(vae_only, in_docker, run_dag, monkeypatch):
    monkeypatch.setattr("latentprep.encoders.checkpoint.FEATURE_FORMAT", 99)  # here, and not in the container
    batches = EncoderWork.batches
    monkeypatch.setattr(EncoderWork, "batches", lambda work: batches(work) if work._spec.reads_files else [])
    before = list(vae_only.store.list("features/"))
    in_docker()
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], list(vae_only.store.list("features/"))) == ("failed", 1, before)
    assert "does not have the planned fingerprint" in why_it_stopped(result)


def test_a_container_that_hangs_is_removed_at_the_timeout(vae_only, in_docker, engine, run_dag, capfd):
    in_docker(image=engine.image_with('ENTRYPOINT ["sh", "-c", "sleep 600"]'), timeout_minutes=0.08)
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], engine.present) == ("failed", 3, [])
    assert engine.created
    assert "AirflowTaskTimeout" in "".join(capfd.readouterr())


def test_a_task_that_is_killed_removes_its_container_and_the_retry_keeps_its_clips(
    vae_only, in_docker, engine, run_dag, monkeypatch
):
    from latentprep_operators.encode_docker import DockerEncodeOperator

    tasks, real, left = [], DockerEncodeOperator.perform, []
    monkeypatch.setattr(DockerEncodeOperator, "perform", lambda task, *rest: tasks.append(task) or real(task, *rest))

    def kill_once(container, text):
        if not left and "1 of 3 done" in text:
            tasks[0].on_kill()  # as Airflow does on SIGTERM
            left.append(engine.present)

    engine.on_output = kill_once
    in_docker()
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], left, engine.present) == ("success", 2, [[]], [])
    (published,) = (xcom for xcom in result.xcoms if isinstance(xcom, dict) and "encoded" in xcom)
    assert (published["encoded"]["vae"], vae_only.share_of_the_last_try() < 1) == (3, True)
    assert vae_only.problems() == []
