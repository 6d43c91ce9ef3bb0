"""`make test-docker`: builds the images, and runs the refresh DAG in the compose stack."""

import os
import subprocess
import uuid

import pytest

from tests.support import compose, reference
from tests.support.airflow_server import Api
from tests.support.project import tensor_of
from tests.support.servers import free_port, wait_for

SOCKET, DEVICE = os.environ.get("LATENTPREP_TEST_SOCKET"), os.environ.get("LATENTPREP_TEST_DEVICE")

pytestmark = [pytest.mark.engine, pytest.mark.skipif(not SOCKET, reason="run `make test-docker`")]


def test_real_containers_give_the_local_runners_tensors(project, monkeypatch):
    project.add_three().own_checkpoint()
    project.run()
    local_rows, settings = project.rows(), compose.write_env(project.folder, project.folder, SOCKET)
    name, port, s3_port = f"latentprep-test-{uuid.uuid4().hex[:8]}", free_port(), free_port()
    compose.dataset_in_the_stack(project, gpus=int(DEVICE != "cpu"))
    variables = {"DOCKER_HOST": f"unix://{SOCKET}", "STACK": name, "AIRFLOW_PORT": str(port), "S3_PORT": str(s3_port)}

    def docker_compose(*arguments):
        command = ["docker", "compose", *compose.options(project.folder, DEVICE), *arguments]
        subprocess.run(command, env=os.environ | variables, check=True)

    try:
        docker_compose("build")
        docker_compose("up", "--detach")
        login = (f"http://127.0.0.1:{port}", "admin", settings["ADMIN_PASSWORD"])
        api = wait_for(lambda: Api().log_in_at(*login), 300, "Airflow")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "latentprep")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", settings["S3_PASSWORD"])
        for count, output in enumerate(["s3://datasets/signs", str(project.folder / "from-containers")], start=1):
            project.set(output=output)
            api.trigger("signs_refresh")
            assert api.finished_runs("signs_refresh", count)[-1]["state"] == "success"
            for key, row in project.rows().items():
                for column in ("vae_latent", "text_embedding", "text_embedding_2"):
                    assert reference.error(tensor_of(row, column), tensor_of(local_rows[key], column)) < 1e-4
        assert {path.stat().st_uid for path in project.folder.glob("from-containers/**/*")} == {os.getuid()}
    except BaseException:
        docker_compose("logs", "--tail=100")
        raise
    finally:
        docker_compose("down", "--volumes")
