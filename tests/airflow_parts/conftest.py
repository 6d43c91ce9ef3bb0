import subprocess
import sys
import uuid

import pytest

from tests.support.project import Project


@pytest.fixture(scope="session")
def database():
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, capture_output=True)


@pytest.fixture
def project(tmp_path, checkpoint, monkeypatch):
    """Its own name, since all tests share one Airflow database."""
    monkeypatch.setenv("LATENTPREP_DATASETS", str(tmp_path))
    return Project(tmp_path, checkpoint, name=f"d{uuid.uuid4().hex[:8]}")


@pytest.fixture
def run_dag(database, project):
    from tests.support.dag_runs import DagResult

    return lambda kind="refresh", **conf: DagResult(project.settings["name"], kind, conf)
