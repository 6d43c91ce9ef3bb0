import json
import os
import uuid

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.support import hub
from tests.support.project import Project
from tests.support.servers import ACCESS_KEY, SECRET_KEY


@pytest.fixture(scope="session")
def database():
    """One for all the tests of a worker."""
    from airflow.utils.db import upgradedb

    upgradedb()


@pytest.fixture
def project(tmp_path, checkpoint, monkeypatch):
    """Its own name, since all tests share one Airflow database."""
    monkeypatch.setenv("LATENTPREP_DATASETS", str(tmp_path))
    return Project(tmp_path, checkpoint, name=f"d{uuid.uuid4().hex[:8]}")


@pytest.fixture
def run_dag(database, project):
    from tests.support.dag_runs import DagResult

    return lambda kind="refresh", **conf: DagResult(project.settings["name"], kind, conf)


@pytest.fixture
def client(database):
    """Logged in to the plugin's pages."""
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

    from latentprep_plugins.app import app

    server, manager = FastAPI(), init_auth_manager()
    server.mount("/latentprep", app)
    token = manager.generate_jwt(SimpleAuthManagerUser(username="reader", role="viewer"))
    client = TestClient(server, "http://airflow/latentprep/", cookies={"_token": token})
    client.manager = manager
    return client


@pytest.fixture
def here(project):
    """The address of the project's page."""
    return f"datasets/{project.settings['name']}"


@pytest.fixture
def connected(project, new_bucket, checkpoint, monkeypatch):
    """A project in MinIO with its checkpoint on a private hub. While a DAG runs, only connections have the secrets."""
    bucket = new_bucket("minio")
    project.add_three().run()
    project.local_rows = project.rows()
    project.upload_source(f"{bucket}/raw").set(output=f"{bucket}/out", checkpoint="owner/model")
    project.set(aws_conn_id="store", hub_conn_id="hub").store.stat("now")  # its client is made while it has the keys
    extra = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    store = {"conn_type": "aws", "login": ACCESS_KEY, "password": SECRET_KEY, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(store))
    monkeypatch.setenv("AIRFLOW_CONN_HUB", json.dumps({"conn_type": "generic", "password": hub.TOKEN}))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with hub.serve(checkpoint, private=True) as (endpoint, _):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")
        yield project
