"""A private Airflow home, in .airflow beside the dataset files."""

import json
import os
import secrets
import subprocess
import sys
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from latentprep.config.dataset_file import files_in
from latentprep.schema.errors import LatentprepError, SettingsError


def require_airflow() -> None:
    if find_spec("airflow") is None:
        raise SettingsError("This command needs Airflow. Install latentprep with its `demo` extra.")


class Home:
    user = "admin"

    def __init__(self, datasets: Path, port: int = 8080, tasks_at_once: int = 1) -> None:
        require_airflow()
        if not files_in(datasets):
            raise SettingsError(f"{datasets} holds no dataset file (*.yaml). `latentprep init` writes one.")
        self.datasets, self.port, self.tasks_at_once = datasets.resolve(), port, tasks_at_once
        self.url = f"http://127.0.0.1:{port}"
        self.folder = self.datasets / ".airflow"
        self.logs = self.folder / "logs"
        self.folder.mkdir(mode=0o700, exist_ok=True)  # it holds the password and Airflow's keys
        self.logs.mkdir(exist_ok=True)
        passwords = self.folder / "passwords.json"
        if not passwords.exists():
            passwords.write_text(json.dumps({self.user: secrets.token_urlsafe(12)}))
        self.password: str = json.loads(passwords.read_text())[self.user]

    def environment(self) -> dict[str, str]:
        # Settings meant for another Airflow, such as its database, must not reach this one. Connections may.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AIRFLOW__") and name != "AIRFLOW_CONFIG"
        }
        return inherited | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "LATENTPREP_DATASETS": str(self.datasets),
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__CORE__DAGS_FOLDER": str(resources.files("latentprep_dags")),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": str(self.tasks_at_once),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.folder / "passwords.json"),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{self.user}:admin",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
        }

    def start(self, log_name: str, *arguments: str) -> "subprocess.Popen[bytes]":
        """Starts an airflow command in a process group of its own, so that it can be stopped with all its children."""
        with self.log(log_name).open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                env=self.environment(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def failure(self, name: str, what: str) -> LatentprepError:
        return LatentprepError(f"{what} See {self.log(name)}")
