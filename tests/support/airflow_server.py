"""`latentprep up` as a user starts it, and Airflow's REST API."""

import json
import re
import signal
import subprocess
from urllib.request import Request, urlopen

import psutil

from tests.support.project import PROGRAM
from tests.support.servers import free_port, wait_for


class Api:
    token = None

    def log_in_at(self, url, user, password):
        self.url, self.user, self.password = url, user, password
        self.token = self.call("/auth/token", {"username": user, "password": password})["access_token"]
        return self

    def call(self, path, body=None, method=None):
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        data = None if body is None else json.dumps(body).encode()
        with urlopen(Request(self.url + path, data, headers, method=method), timeout=60) as reply:
            return json.load(reply)

    def wait_for_dag(self, dag_id):
        return wait_for(lambda: self.call(f"/api/v2/dags/{dag_id}"), 120, dag_id)

    def trigger(self, dag_id, **conf):
        self.wait_for_dag(dag_id)
        return self.call(f"/api/v2/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})

    def finished_runs(self, dag_id, at_least=1, seconds=400):
        def finished():
            runs = self.call(f"/api/v2/dags/{dag_id}/dagRuns?order_by=id")["dag_runs"]
            return len(runs) >= at_least and all(run["state"] in ("success", "failed") for run in runs) and runs

        return wait_for(finished, seconds, f"runs of {dag_id}", every=2)


class Airflow(Api):
    def __init__(self, folder):
        self.output = folder / "up.out"
        with self.output.open("w") as output:
            command = [PROGRAM, "up", str(folder), "--port", str(free_port())]
            self.process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    def log_in(self):
        pattern = r"Airflow is at (\S+)\s+user\s+(\S+)\s+password\s+(\S+)"
        self.log_in_at(*wait_for(lambda: re.search(pattern, self.output.read_text()), 300, "Airflow").groups())

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)
