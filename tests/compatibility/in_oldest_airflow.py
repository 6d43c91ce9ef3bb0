"""What test_oldest_airflow.py has the old environment do: `python -m ...in_oldest_airflow ACTION ANSWER_FILE ...`."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

from tests.compatibility import fixed, surface


def versions(*packages):
    return {package: version(package) for package in packages}


def parse(*folders):
    """Describe the DAGs of each folder of dataset files, once Airflow has serialized them, and the plugins."""
    from airflow import plugins_manager
    from airflow.serialization.serialized_objects import DagSerialization

    found = {"plugins": [plugin["name"] for plugin in plugins_manager.get_plugin_info()], "plugin": surface.plugin()}
    for folder in folders:
        os.environ["LATENTPREP_DATASETS"] = folder
        dags = surface.parse_dags()
        stored = {dag_id: DagSerialization.from_dict(DagSerialization.to_dict(dag)) for dag_id, dag in dags.items()}
        operator = stored["wan-21_refresh"].get_task("encode_vae").task_type
        found[Path(folder).name] = {"dags": surface.dags(dags), "operator": operator}
    return found


def refresh():
    """Run the refresh DAG of the dataset `signs`, and ask for its pages as a user who is logged in."""
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from airflow.utils.db import upgradedb
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    upgradedb()
    run = surface.parse_dags()["signs_refresh"].test()
    server = FastAPI()
    for mounted in surface.load_plugin().fastapi_apps:
        server.mount(mounted["url_prefix"], mounted["app"])
    token = init_auth_manager().generate_jwt(SimpleAuthManagerUser(username="reader", role="viewer"))
    client = TestClient(server, "http://airflow/latentprep/", cookies={"_token": token})
    query = {"dag_id": run.dag_id, "run_id": run.run_id}
    pages = {page: client.get(page, params=query).status_code for page in ("", "datasets/signs", "report")}
    return {"state": run.state, "pages": pages}


def run(*files):
    return [fixed.report("run", file)["state"] for file in files]


if __name__ == "__main__":
    action, answer_file, *arguments = sys.argv[1:]
    actions = {function.__name__: function for function in (versions, parse, refresh, run)}
    Path(answer_file).write_text(json.dumps(actions[action](*arguments)))
