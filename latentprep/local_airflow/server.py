"""Starting Airflow's parts, and stopping all of them again."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from typing import Self

from latentprep.local_airflow.home import Home
from latentprep.schema.errors import SettingsError

# Not `airflow standalone`, whose log servers listen on every interface. No task here needs a triggerer.
_PARTS = {"api-server": [], "scheduler": ["--skip-serve-logs"], "dag-processor": []}
_START_SECONDS, _STOP_SECONDS = 300, 10


class Processes:
    """Airflow commands that end with the context, also on Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        self._handlers = {number: signal.signal(number, signal.default_int_handler) for number in signals}
        return self

    def __exit__(self, *_: object) -> None:
        import psutil

        for number in self._handlers:
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not leave anything behind
        # Tasks leave their parent's process group, so they are found as descendants while it still lives.
        family = []
        for process in self._running.values():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if process.poll() is None:
                    family += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                os.killpg(process.pid, signal.SIGTERM)
        for survivor in psutil.wait_procs(family, timeout=_STOP_SECONDS)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def start(self, name: str, *arguments: str) -> "subprocess.Popen[bytes]":
        self._running[name] = self._home.start(name, *arguments)
        return self._running[name]

    def migrate(self) -> None:
        if self.start("migrate", "db", "migrate").wait():
            raise self._home.failure("migrate", "Airflow could not set up its database.")
        del self._running["migrate"]

    def require_running(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._home.failure(name, f"Airflow's {name} stopped with status {process.returncode}.")

    def wait(self) -> None:
        """Waits until Ctrl-C, or raises if a process stops."""
        with suppress(KeyboardInterrupt):
            while True:
                self.require_running()
                time.sleep(0.5)


@contextmanager
def running(home: Home, tell: Callable[[str], None]) -> Iterator[Processes]:
    try:
        socket.create_server(("127.0.0.1", home.port)).close()
    except OSError as error:
        raise SettingsError(f"Port {home.port} is not free. Choose another with --port.") from error
    with Processes(home) as processes:
        tell("Starting Airflow. This takes about half a minute.")
        processes.migrate()
        for name, options in _PARTS.items():
            processes.start(name, name, *options)
        deadline = time.monotonic() + _START_SECONDS
        while not _is_healthy(home.port):
            processes.require_running()
            if time.monotonic() > deadline:
                raise home.failure("api-server", f"Airflow was not ready after {_START_SECONDS} s.")
            time.sleep(0.5)
        yield processes
        tell("Stopping Airflow.")


def _is_healthy(port: int) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", "/api/v2/monitor/health")
            health = json.load(connection.getresponse())
    except (OSError, ValueError):
        return False
    return all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))
